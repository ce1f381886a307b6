"""Carrying on when the clock is set back, or when another machine's runs ahead."""

from datetime import timedelta

from apscheduler.schedulers.base import BaseScheduler
from sqlalchemy import select

from retinode.store.database import Store
from retinode.store.tables import WORK_TABLES, now

TOLERANCE = timedelta(seconds=5)


def bring_work_forward(store: Store) -> None:
    """What was scheduled in the future waits as long as it was meant to, from now."""
    for table in WORK_TABLES:
        ahead = select(table).where(table.due_at > now(), table.scheduled_at > now() + TOLERANCE)
        with store.reading() as session:
            if not session.scalar(ahead.limit(1)):
                continue
        with store.writing() as session:
            for row in session.scalars(ahead.with_for_update(skip_locked=True)).all():
                if row.due_at and row.scheduled_at:
                    row.due_at, row.scheduled_at = now() + (row.due_at - row.scheduled_at), now()


def bring_schedule_forward(scheduler: BaseScheduler) -> None:
    for job in scheduler.get_jobs():
        if job.next_run_time > now() + job.trigger.interval + TOLERANCE:
            job.modify(next_run_time=now())
