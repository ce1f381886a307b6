"""Alembic runs this file, inside the transaction that the store has opened."""

from alembic import context

from retinode.store.database import declared_tables

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=declared_tables(),
    transactional_ddl=True,
)
context.run_migrations()
