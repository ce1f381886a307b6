"""Opening a node's records and files, on SQLite or PostgreSQL."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, MetaData, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.settings.node import Settings
from retinode.store.spool import Spool, make_private_folder
from retinode.store.tables import JournalRow, Row

MIGRATIONS = Path(__file__).with_name("migrations")
SCHEMA_VERSION = max(int(path.name[:4]) for path in MIGRATIONS.glob("versions/[0-9]*.py"))
# A server that vanishes sends no error, so without these a connection would wait for hours.
POSTGRESQL_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
STALLED_TRANSACTION_SECONDS = 60
# It is away, full or busy, so the same work may succeed later.
DATABASE_FAULTS = (OperationalError, InterfaceError, InternalError, PoolTimeoutError)


class Store:
    def __init__(self, engine: Engine, jobs_url: URL, spool: Spool) -> None:
        self.engine = engine
        self.jobs_url = jobs_url  # where the job engine keeps its own tables
        self.spool = spool
        self.on_journal: Callable[[JournalRow], None] = lambda entry: None  # once it is committed
        self._writing_engine = engine.execution_options(writes=True)

    @classmethod
    @contextmanager
    def open(cls, settings: Settings, *, create: bool = True) -> Iterator[Self]:
        """The store of a data folder, brought up to this release's schema."""
        if not create and not (settings.data_dir / "spool").exists():
            raise RetinodeError(
                f"No node has used {settings.data_dir}. "
                "Start the node first, or name its configuration with --config."
            )
        try:
            spool = Spool(settings.data_dir / "spool")
            # A listener and a worker may both be starting for the first time.
            with FileLock(spool.root / "schema.lock", mode=0o600):
                url, jobs_url = _database_urls(settings)
                store = cls(_create_engine(url), jobs_url, spool)
                store._migrate()
        except OSError as error:
            raise RetinodeError(f"data_dir {settings.data_dir} cannot be used: {error.strerror}.") from error
        except (DBAPIError, sqlite3.Error) as error:
            raise RetinodeError(f"The database cannot be opened: {getattr(error, 'orig', error)}") from None
        try:
            yield store
        finally:
            store.engine.dispose()

    def reading(self) -> AbstractContextManager[Session]:
        return Session(self.engine)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A transaction that is on disk when the block ends. Lock a study before changing its rows."""
        added: list[object] = []
        with Session(self._writing_engine, expire_on_commit=False) as session, session.begin():
            event.listen(session, "pending_to_persistent", lambda _, row: added.append(row))
            yield session
        for entry in sorted((row for row in added if isinstance(row, JournalRow)), key=lambda row: row.id):
            self.on_journal(entry)

    def drop_old_pages(self) -> None:
        """SQLite's log still holds deleted rows. PostgreSQL's own vacuum sees to its pages."""
        if self.engine.name == "sqlite":
            with closing(self.engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self) -> None:
        with self._writing_engine.begin() as connection:
            if connection.dialect.name == "postgresql":  # a shared volume's file locks may be local
                connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('retinode schema'))"))
            version = _schema_version(connection)
            if version > SCHEMA_VERSION:
                raise RetinodeError("The database was written by a newer Retinode. Upgrade to open it.")
            if version < SCHEMA_VERSION:
                from alembic import command, config  # slow to import, and rarely needed

                setup = config.Config(attributes={"connection": connection})
                setup.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
                command.upgrade(setup, "head")


def declared_tables() -> MetaData:
    """Those of every module here whose name ends in `tables`."""
    for path in Path(__file__).parent.glob("*tables.py"):
        import_module(f"{__package__}.{path.stem}")
    return Row.metadata


def _schema_version(connection: Connection) -> int:
    if not inspect(connection).has_table("alembic_version"):
        return 0
    return int(connection.scalar(text("SELECT version_num FROM alembic_version")) or 0)


def _database_urls(settings: Settings) -> tuple[URL, URL]:
    if settings.database_url is None:
        # Two files, so that the job engine's writes never delay an acknowledgement.
        folder = settings.data_dir / "database"
        return _prepare_sqlite(folder / "records.sqlite"), _prepare_sqlite(folder / "jobs.sqlite")
    fault = RetinodeError("database_url must look like postgresql://user:password@host/database.")
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise fault from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise fault
    url = url.set(drivername="postgresql+psycopg", query={**POSTGRESQL_OPTIONS, **url.query})
    return url, url


def _prepare_sqlite(path: Path) -> URL:
    make_private_folder(path.parent)
    if not path.exists():
        path.touch(mode=0o600)
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    return URL.create("sqlite", database=str(path))


def _create_engine(url: URL) -> Engine:
    # Parameters are patient data, and would appear in errors.
    if url.get_backend_name() != "sqlite":
        return _postgresql_engine(url)
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # an erased patient must not linger in free pages

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # SQLite has no row locks. Its one write lock, taken first, stands in for SELECT FOR UPDATE.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgresql_engine(url: URL) -> Engine:
    engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A process that is paused or cut off must not keep a study locked.
        connection.execute(f"SET idle_in_transaction_session_timeout = '{STALLED_TRANSACTION_SECONDS}s'")
        connection.commit()

    return engine
