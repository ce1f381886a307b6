"""Copying a node's records and files, while it runs, to a folder and back.

A backup is a data folder on SQLite, whichever database it came from and goes to. The records are copied
first, at one instant. Files are written before their records and never change, so each that a record names
is then there to copy, unless retention or erasure has just removed it.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select, update

from retinode.errors import RetinodeError
from retinode.settings.node import Settings
from retinode.store.database import Store, declared_tables
from retinode.store.spool import create_private_file, make_private_folder, sync_file
from retinode.store.tables import (
    UNFINISHED_DELIVERIES,
    DeliveryRow,
    InstanceRow,
    RevisionRow,
    StudyRow,
)
from retinode.store.upkeep_tables import WorkerRow

MARKER = "complete"  # written last, and holds the size of all the images and reports
BATCH = 1000


def back_up(store: Store, folder: Path) -> int:
    """Returns the number of studies."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RetinodeError(f"{folder} is not empty. Name a new folder for each backup.")
    try:
        with Store.open(Settings(data_dir=folder)) as copy:
            _copy_records(store, copy)
            size = _copy_files(copy, store.spool.root, copy.spool.root)
            store.spool.incoming.stat()  # or files are missing because the volume is away
            studies = _count_studies(copy)
        with create_private_file(folder / MARKER) as marker:
            marker.write(str(size).encode())
            sync_file(marker)
    except OSError as error:
        raise RetinodeError(f"The backup in {folder} is incomplete: {error.strerror}.") from None
    return studies


def restore(folder: Path, store: Store) -> int:
    """Into a store without studies. The backup is only read, and may be an earlier release's."""
    if not (folder / MARKER).is_file():
        raise RetinodeError(f"{folder} is not a complete backup made by `retinode backup`.")
    if _count_studies(store):
        raise RetinodeError("This node already has studies. Restore into a new data_dir and database.")
    try:
        with TemporaryDirectory(dir=store.spool.root) as scratch:
            make_private_folder(Path(scratch, "database"))
            shutil.copyfile(folder / "database/records.sqlite", Path(scratch, "database/records.sqlite"))
            with Store.open(Settings(data_dir=Path(scratch))) as copy:
                _doubt_deliveries(copy)
                _require_whole(folder, _copy_files(copy, folder / "spool", store.spool.root))
                _copy_records(copy, store)
    except OSError as error:
        raise RetinodeError(f"{folder} could not be restored: {error.strerror}.") from None
    return _count_studies(store)


def _require_whole(folder: Path, size: int) -> None:
    written = (folder / MARKER).read_bytes().strip()
    if written.isdigit() and size < int(written):
        raise RetinodeError(
            f"{folder} has lost {int(written) - size:,} bytes of its images and reports. Use another copy "
            f"or, to restore what is left, empty the file {folder / MARKER}."
        )


def _count_studies(store: Store) -> int:
    with store.reading() as session:
        return session.scalars(select(func.count(StudyRow.id))).one()


def _doubt_deliveries(store: Store) -> None:
    """They may have been sent after the backup, and must not be filed twice."""
    unsent = DeliveryRow.state.in_(UNFINISHED_DELIVERIES)
    with store.writing() as session:
        session.execute(update(DeliveryRow).where(unsent).values(may_have_arrived=True, in_doubt=True))


def _copy_records(source: Store, target: Store) -> None:
    tables = [each for each in declared_tables().sorted_tables if each is not WorkerRow.__table__]
    with source.engine.connect() as reader, target.writing() as writer:
        if reader.dialect.name == "postgresql":
            reader.execution_options(isolation_level="REPEATABLE READ")
        for table in reversed(tables):
            writer.execute(table.delete())
        for table in tables:
            for rows in (
                reader.execute(table.select().execution_options(yield_per=BATCH)).mappings().partitions()
            ):
                writer.execute(table.insert(), [dict(row) for row in rows])
            if target.engine.name == "postgresql":  # so that new rows get new IDs
                sequence = func.pg_get_serial_sequence(table.name, "id")
                writer.execute(select(func.setval(sequence, func.max(table.c.id))))


def _copy_files(records: Store, source: Path, target: Path) -> int:
    """Returns the bytes copied."""
    size = 0
    with records.reading() as session:
        for name in session.scalars(select(InstanceRow.path).execution_options(yield_per=BATCH)):
            size += _copy_file(source / name, target / name)
        for name in session.scalars(select(RevisionRow.folder).execution_options(yield_per=BATCH)):
            size += sum(_copy_file(path, target / name / path.name) for path in (source / name).glob("*"))
    return size


def _copy_file(source: Path, target: Path) -> int:
    with suppress(FileNotFoundError), source.open("rb") as original:  # or retention has removed it
        make_private_folder(target.parent)
        target.unlink(missing_ok=True)
        with create_private_file(target) as copy:
            shutil.copyfileobj(original, copy)
            sync_file(copy)
            return copy.tell()
    return 0
