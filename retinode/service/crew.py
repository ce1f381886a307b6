"""Which workers are alive, and which rows each is working on.

A worker claims a row before it runs the row's job. When a worker is found dead its rows get new jobs, so if
it was only paused, nothing that it does on waking is committed.
"""

import socket
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import structlog
from filelock import FileLock, Timeout
from sqlalchemy import delete, select, union, update

from retinode.service.retries import retry_delay
from retinode.store.database import Store
from retinode.store.spool import make_private_folder
from retinode.store.tables import WORK_TABLES, Work, now
from retinode.store.upkeep_tables import WorkerRow

log = structlog.get_logger()


class Member:
    """This process, among the workers."""

    def __init__(self, store: Store, dead_after_seconds: float) -> None:
        self.name = uuid4().hex[:12]
        self._store, self._dead_after = store, dead_after_seconds
        self._host = socket.gethostname()
        self._watched: dict[tuple[str, int], float] = {}  # since when each worker has had this many beats
        self._last_look = time.monotonic()
        make_private_folder(self._lock_path(self.name).parent)
        self._lock = FileLock(self._lock_path(self.name), mode=0o600, thread_local=False)
        self._lock.acquire()
        self.beat()

    def beat(self) -> None:
        again = update(WorkerRow).filter_by(name=self.name).values(beats=WorkerRow.beats + 1, seen_at=now())
        with self._store.writing() as session:
            if not session.scalar(again.returning(WorkerRow.id)):  # it is new, or was taken for dead
                session.add(WorkerRow(name=self.name, host=self._host, beats=0, seen_at=now()))

    def claim(self, table: type[Work], row_id: int, job: str) -> bool:
        free = update(table).filter_by(id=row_id, job=job, worker=None)
        with self._store.writing() as session:
            return bool(session.scalar(free.values(worker=self.name).returning(table.id)))

    def release(self, table: type[Work], row_id: int, job: str) -> None:
        """A job that ended without settling its row met a fault that it could not record."""
        with self._store.writing() as session:
            row = session.get(table, row_id, with_for_update=True)
            if row and row.worker == self.name:
                row.worker = None
            if row and row.job == job and row.worker is None:
                row.attempts += 1
                row.schedule(now() + retry_delay(row.attempts))

    def relieve_dead(self, recover: Callable[[list[str]], object]) -> None:
        """Free the rows of workers that are dead. `recover` is told their names first."""
        if dead := self._dead():
            log.warning("taking over from dead workers", workers=",".join(dead))
            recover(dead)
            self._strike_off(dead)
        claimants = union(
            *(select(table.worker).where(table.worker > "") for table in WORK_TABLES)
        ).subquery()
        with self._store.reading() as session:
            gone = session.scalars(select(claimants).except_(select(WorkerRow.name))).all()
        for name in gone:
            self._free_rows(name, was_interrupted=True)

    def leave(self) -> None:
        self._free_rows(self.name, was_interrupted=False)
        self._lock.release()
        self._strike_off([self.name])

    def _dead(self) -> list[str]:
        with self._store.reading() as session:
            others = session.scalars(select(WorkerRow).where(WorkerRow.name != self.name)).all()
        looked = time.monotonic()
        if looked - self._last_look > self._dead_after / 2:  # what stopped this worker may have stopped them
            self._watched.clear()
        self._last_look = looked
        beats = [(each.name, each.beats) for each in others]
        self._watched = {key: self._watched.get(key, looked) for key in beats}
        return [
            each.name
            for each in others
            if looked - self._watched[each.name, each.beats] > self._dead_after or self._has_ended(each)
        ]

    def _has_ended(self, worker: WorkerRow) -> bool:
        """On one machine there is no need to wait, as the system frees a dead process's lock."""
        path = self._lock_path(worker.name)
        if worker.host != self._host or not path.exists():
            return False
        try:
            with FileLock(path, mode=0o600).acquire(blocking=False):
                return True
        except Timeout:
            return False

    def _strike_off(self, names: list[str]) -> None:
        free = select(WorkerRow.id).where(WorkerRow.name.in_(names)).with_for_update(skip_locked=True)
        with self._store.writing() as session:
            session.execute(delete(WorkerRow).where(WorkerRow.id.in_(free)))
        for name in names:
            self._lock_path(name).unlink(missing_ok=True)

    def _free_rows(self, name: str, *, was_interrupted: bool) -> None:
        """A row that a paused worker has locked is left for the next look."""
        with self._store.writing() as session:
            for table in WORK_TABLES:
                claimed = select(table).filter_by(worker=name).with_for_update(skip_locked=True)
                for row in session.scalars(claimed).all():
                    row.worker = None
                    if row.due_at:
                        row.interruptions += was_interrupted
                        # If it is what kills workers, other jobs get their turn first.
                        delay = retry_delay(row.interruptions - 1) if row.interruptions > 1 else timedelta()
                        row.schedule(max(row.due_at, now() + delay))

    def _lock_path(self, name: str) -> Path:
        return self._store.spool.root / "workers" / f"{name}.lock"
