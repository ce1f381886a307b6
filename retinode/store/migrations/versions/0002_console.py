"""Accounts and their sessions, the audit trail, and confirmed genetic results."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def _create(table: str, *items: Any, **required: Any) -> None:
    columns = [sa.Column(name, kind, nullable=False) for name, kind in {"id": sa.Integer, **required}.items()]
    op.create_table(table, *columns, sa.PrimaryKeyConstraint("id", name=f"pk_{table}"), *items)


def upgrade() -> None:
    _create(
        "accounts",
        sa.UniqueConstraint("name", name="uq_accounts_name"),
        name=sa.Text,
        role=sa.String(32),
        password_hash=sa.Text,
    )
    _create(
        "logins",
        sa.ForeignKeyConstraint(["account_id"], ["accounts.id"], "fk_logins_account_id", ondelete="CASCADE"),
        sa.UniqueConstraint("token_hash", name="uq_logins_token_hash"),
        account_id=sa.Integer,
        token_hash=sa.Text,
        started_at=sa.DateTime,
        last_seen_at=sa.DateTime,
    )
    _create("attempts", name_hash=sa.Text, at=sa.DateTime)
    _create(
        "audit",
        sa.Column("study", sa.Integer),
        at=sa.DateTime,
        **dict.fromkeys(["person", "source", "action", "detail"], sa.Text),
    )
    _create(
        "confirmations",
        sa.ForeignKeyConstraint(
            ["study_id"], ["studies.id"], "fk_confirmations_study_id", ondelete="CASCADE"
        ),
        sa.UniqueConstraint("study_id", name="uq_confirmations_study_id"),
        sa.Column("rank", sa.Integer),
        sa.Column("is_in_set", sa.Boolean),
        recorded_at=sa.DateTime,
        **dict.fromkeys(["study_id", "revision"], sa.Integer),
        **dict.fromkeys(["patient_id", "gene", "person", "bundle_hash"], sa.Text),
        **dict.fromkeys(["is_phantom", "had_shortlist"], sa.Boolean),
    )
    for table, *columns in [
        ("attempts", "name_hash"),
        ("audit", "person"),
        ("audit", "study"),
        ("deliveries", "revision_id", "state"),
        ("deliveries", "destination", "state", "sent_at"),
    ]:
        op.create_index("_".join(("ix", table, *columns)), table, columns)
