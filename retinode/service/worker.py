"""Running what is due as DBOS workflows, on any number of workers.

The store says what is due, in the same transaction as the change that made it so. Each worker's dispatcher
offers such jobs to DBOS's queues, which give each to one worker. Analyses have one queue, the fetching of
priors another, and each destination its own, so that a slow peer delays nothing else. DBOS's tables hold
nothing that the store cannot give again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from threading import Event, Thread

import structlog
from dbos import DBOS, DBOSPortableJSONSerializer, Queue, SetWorkflowID
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from retinode.inference.models import Models
from retinode.service import clock, housekeeping
from retinode.service.crew import Member
from retinode.service.jobs import AFTER_FAULT_SECONDS, TABLES, Jobs
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, SearchRow, Work, now

# Raise it when the workflow's arguments change. It is part of each ID, so pending jobs are offered afresh.
WORKFLOW_VERSION = "1"
ANALYSIS_QUEUE = "analysis"
PRIORS_QUEUE = "priors"
SEARCHES_AT_ONCE = 2
IDLE_SECONDS = 0.2
BRISK_SECONDS = 0.01
QUEUE_POLL_SECONDS = 5  # only a fallback, as the dispatcher wakes a queue that has work
RECHECK_SECONDS = 10
DRAIN_SECONDS = 20
BEATS_TO_MISS = 6
BATCH = 10  # offered ahead, per queue
WORKFLOWS_KEPT = timedelta(hours=1)
STRANDED_WORKFLOWS_KEPT = timedelta(days=7)  # those of an earlier release, which no worker takes

_FIRST_DUE = select(*(select(func.min(table.due_at)).scalar_subquery() for table in TABLES.values()))

log = structlog.get_logger()


@contextmanager
def working(settings: Settings, store: Store, models: Models) -> Iterator[None]:
    """Analyse and deliver until the block ends. DBOS allows one of these in a process."""
    member = Member(store, settings.worker.dead_after_seconds)
    jobs = Jobs(settings, store, models, member)
    DBOS(
        config={
            "name": "retinode",
            "application_version": WORKFLOW_VERSION,
            "executor_id": member.name,
            "system_database_url": store.jobs_url.render_as_string(hide_password=False),
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
            "log_level": "ERROR",
            "use_listen_notify": False,
            "notification_listener_polling_interval_sec": QUEUE_POLL_SECONDS,
        }
    )
    dispatcher = _Dispatcher(settings, store, jobs)

    def leave() -> None:
        jobs.abandoned.set()
        DBOS.destroy(destroy_registry=True)
        with suppress(SQLAlchemyError):  # then another worker finds it dead
            member.leave()

    def keep_watch() -> float:
        member.beat()
        member.relieve_dead(DBOS.recover_workflows)
        clock.bring_work_forward(store)
        clock.bring_schedule_forward(scheduler)
        return settings.worker.dead_after_seconds / BEATS_TO_MISS

    def drain() -> None:
        DBOS.destroy(workflow_completion_timeout_sec=DRAIN_SECONDS if jobs.running.total() else 0)
        jobs.finish_scoring(DRAIN_SECONDS)

    with ExitStack() as parts:
        parts.callback(leave)
        DBOS.listen_queues(list(dispatcher.concurrency))
        DBOS.launch()
        dispatcher.register_queues()
        scheduler = parts.enter_context(housekeeping.scheduled(settings, store, purge_workflows))
        parts.enter_context(_repeating("heartbeat", keep_watch, Event()))
        parts.callback(drain)
        parts.enter_context(_repeating("dispatch", dispatcher.dispatch, jobs.changed))
        identity = models.identity
        log.info("working", worker=member.name, engine=identity.engine, bundle=identity.bundle_hash[:12])
        yield


def purge_workflows(at: datetime) -> None:
    ended = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
    for status, kept in ((ended, WORKFLOWS_KEPT), (None, STRANDED_WORKFLOWS_KEPT)):
        while old := DBOS.list_workflows(
            status=status, end_time=(at - kept).isoformat(), limit=500, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([each.workflow_id for each in old])


@contextmanager
def _repeating(name: str, step: Callable[[], float], wake: Event) -> Iterator[None]:
    """`step` says how long to wait. Waits are on the monotonic clock, and a lasting fault is logged once."""
    stopping = Event()

    def repeat() -> None:
        is_failing = False
        while not stopping.is_set():
            try:
                seconds, is_failing = step(), False
            except Exception:  # the thread's boundary: the database may be away for a while
                if not is_failing:
                    log.exception(f"{name} failed, and is tried again")
                seconds, is_failing = AFTER_FAULT_SECONDS, True
            if wake.wait(seconds):
                wake.clear()

    thread = Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        wake.set()
        thread.join(QUEUE_POLL_SECONDS)  # DBOS waits without end for a database that is away


class _Dispatcher:
    def __init__(self, settings: Settings, store: Store, jobs: Jobs) -> None:
        self._store, self._jobs = store, jobs
        self._queues: dict[str, Queue] = {}
        self._offered: dict[str, float] = {}  # when, per job that is ready
        self._haste = BRISK_SECONDS
        self.concurrency = {
            ANALYSIS_QUEUE: 1,
            **({PRIORS_QUEUE: SEARCHES_AT_ONCE} if settings.priors.source else {}),
            **{f"to-{each.name}": 1 for each in settings.receivers},
        }

        @DBOS.workflow(name="job")
        def workflow(queue: str, kind: str, row_id: int, job: str) -> None:
            """Its arguments are opaque, and it has no result: DBOS stores no patient data."""
            jobs.run(queue, kind, row_id, job)

        self._workflow = workflow

    def register_queues(self) -> None:
        for name, at_once in self.concurrency.items():
            self._queues[name] = DBOS.register_queue(
                name, worker_concurrency=at_once, polling_interval_sec=QUEUE_POLL_SECONDS
            )

    def dispatch(self) -> float:
        """Offer what is due. Returns the seconds until it is worth looking again."""
        with self._store.engine.connect() as connection:
            first_due = dict(zip(TABLES, connection.execute(_FIRST_DUE).one(), strict=True))
        at = now()
        ready = [
            (kind, row)
            for kind, due_at in first_due.items()
            if due_at and due_at <= at
            for row in self._jobs.ready(kind, BATCH)
        ]
        before, self._offered = self._offered, {}
        for kind, row in ready:
            self._offer(kind, row, before)
        waiting = {self._queue_for(row) for _, row in ready}
        with_room = [name for name in waiting if self._jobs.running[name] < self.concurrency[name]]
        for name in with_room:
            DBOS.wake_queue(name)
        if first_due["analyse"] and not (ANALYSIS_QUEUE in waiting or self._jobs.running[ANALYSIS_QUEUE]):
            self._jobs.score_early()
        # A queue's place comes free a moment after its job ends, so it may need waking again.
        self._haste = BRISK_SECONDS if before.keys() != self._offered.keys() else self._haste * 2
        self._haste = min(self._haste, IDLE_SECONDS) if with_room else BRISK_SECONDS
        coming = [(due_at - now()).total_seconds() for due_at in first_due.values() if due_at and due_at > at]
        return min([self._haste if with_room else IDLE_SECONDS, *coming])

    def _offer(self, kind: str, row: Work, before: dict[str, float]) -> None:
        """Offering a job again does nothing, and shows whether it is still on its way to a worker."""
        assert row.job
        if row.job in before and time.monotonic() - before[row.job] < RECHECK_SECONDS:
            self._offered[row.job] = before[row.job]
            return
        queue = self._queue_for(row)
        with SetWorkflowID(f"{WORKFLOW_VERSION}-{row.job}"):
            handle = self._queues[queue].enqueue(self._workflow, queue, kind, row.id, row.job)
        self._offered[row.job] = time.monotonic()
        if row.job in before and handle.get_status().status != "ENQUEUED":
            with self._store.writing() as session:
                lost = select(TABLES[kind]).filter_by(id=row.id, job=row.job, worker=None)
                if locked := session.scalar(lost.with_for_update(skip_locked=True)):
                    locked.schedule(now())

    def _queue_for(self, row: Work) -> str:
        name = PRIORS_QUEUE if isinstance(row, SearchRow) else ANALYSIS_QUEUE
        name = f"to-{row.destination}" if isinstance(row, DeliveryRow) else name
        return name if name in self.concurrency else ANALYSIS_QUEUE  # its peer may have been removed
