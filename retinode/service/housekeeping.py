"""What a node does every hour so that it can be left alone. One worker at a time does it."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Thread

import structlog
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import delete, select, union_all
from sqlalchemy.exc import IntegrityError

from retinode.service import clock
from retinode.settings.node import Settings
from retinode.store import retention
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, RequestRow, RevisionRow, StudyRow, StudyState, now
from retinode.store.upkeep_tables import HousekeepingRow

INTERVAL = timedelta(hours=1)
FIRST_AFTER = timedelta(minutes=1)  # a node that has just started has live work to catch up on
GREATEST_STEP = timedelta(days=1)
LEFTOVER_SECONDS = 86400  # far longer than any file waits for its record
SPOOL_PARTS = 256

log = structlog.get_logger()


@contextmanager
def scheduled(
    settings: Settings, store: Store, purge_workflows: Callable[[datetime], None]
) -> Iterator[BackgroundScheduler]:
    def begin() -> None:
        # A daemon, so that a stop need not wait. Each chore can be cut short.
        Thread(target=keep_house, args=(settings, store, purge_workflows), daemon=True).start()

    scheduler = BackgroundScheduler(timezone=UTC)
    scheduler.add_job(
        begin,
        "interval",
        name="housekeeping",
        seconds=INTERVAL.total_seconds(),
        next_run_time=now() + FIRST_AFTER,
        coalesce=True,
        misfire_grace_time=None,
    )
    scheduler.start()
    try:
        yield scheduler
    finally:
        scheduler.shutdown(wait=False)


def keep_house(settings: Settings, store: Store, purge_workflows: Callable[[datetime], None]) -> None:
    at = take_turn(store)
    if at is None:
        return
    chores: dict[str, Callable[[], object]] = {
        "retention": lambda: retention.enforce(store, settings.retention, at),
        "leftovers": lambda: sweep_leftovers(store, f"{int(at.timestamp() // 3600) % SPOOL_PARTS:02x}"),
        "lost jobs": lambda: requeue_jobless(store),
        "requests": lambda: _forget_requests(store, at),
        "workflows": lambda: purge_workflows(at),
    }
    for name, chore in chores.items():
        try:
            chore()
        except Exception:  # the job's boundary: one chore must not stop the others
            log.exception("housekeeping failed", chore=name)


def take_turn(store: Store) -> datetime | None:
    """The time to go by, unless another worker has just had its turn.

    That time gains at most a day in each turn, so a clock that leaps ahead does not expire everything.
    """
    with suppress(IntegrityError), store.writing() as session:  # or another worker's first turn won
        row = session.get(HousekeepingRow, 1, with_for_update=True)
        if row is None:
            session.add(row := HousekeepingRow(id=1, began_at=now(), believed_at=now()))
            session.flush()
        elif -clock.TOLERANCE < now() - row.began_at < INTERVAL * 0.9:
            return None
        row.began_at = now()
        row.believed_at = max(row.believed_at, min(now(), row.believed_at + GREATEST_STEP))
        if row.believed_at < now() - GREATEST_STEP:
            log.warning("The clock has leapt ahead, or the node was off. Retention catches up a day an hour.")
        return min(now(), row.believed_at)
    return None


def sweep_leftovers(store: Store, part: str) -> None:
    """Remove what a kill left without a record. `part` names one of the spool's 256 folders of studies."""
    root = store.spool.root
    for path in [*root.glob("incoming/*"), *root.glob("fetching/*")]:
        _remove_if_old(path)
    folders = {str(path.relative_to(root).as_posix()): path for path in root.glob(f"studies/{part}/*")}
    prefix = f"studies/{part}/"
    named = union_all(
        select(InstanceRow.path).where(InstanceRow.path.startswith(prefix)),
        select(RevisionRow.folder).where(RevisionRow.folder.startswith(prefix)),
    )
    with store.reading() as session:
        recorded = set(session.scalars(named))
    known = {name.rpartition("/")[0] for name in recorded}
    # A study without any record may be one that a restored database lacks, so a person decides.
    if strangers := [name for name, folder in folders.items() if name not in known and any(folder.iterdir())]:
        log.warning("The spool has folders that no record names.", count=len(strangers), first=strangers[0])
    for name in folders.keys() & known:
        for path in [*folders[name].glob("*.dcm"), *folders[name].glob("revision-*")]:
            if f"{name}/{path.name}" not in recorded:
                _remove_if_old(path)


def requeue_jobless(store: Store) -> None:
    """An image and its job are one commit, so this finds only what a mended database has lost."""
    jobless = select(StudyRow).filter_by(state=StudyState.QUEUED, job=None)
    with store.writing() as session:
        for study in session.scalars(jobless.with_for_update(skip_locked=True)).all():
            study.note("reopened", "It had images and no job.")
            study.requeue()


def _forget_requests(store: Store, at: datetime) -> None:
    """Those that brought nothing still name a patient."""
    is_barren = ~select(StudyRow.id).where(StudyRow.uid == RequestRow.study_uid).exists()
    with store.writing() as session:
        session.execute(delete(RequestRow).where(is_barren, RequestRow.asked_at < at - timedelta(days=30)))


def _remove_if_old(path: Path) -> None:
    with suppress(FileNotFoundError):  # it has just been given its place
        if path.stat().st_mtime < time.time() - LEFTOVER_SECONDS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
