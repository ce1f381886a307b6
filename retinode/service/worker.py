"""Running what is due as DBOS workflows.

The store says what is due, in the same transaction as the change that made it so. The dispatcher hands
each such job to a DBOS queue, which runs it once and resumes it after a crash. Analyses have one queue,
the fetching of priors another, and each destination its own, so that a slow peer delays nothing else.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

import structlog
from dbos import DBOS, DBOSPortableJSONSerializer, Queue, SetWorkflowID
from filelock import FileLock, Timeout
from sqlalchemy import update

from retinode.errors import RetinodeError
from retinode.inference.models import Models
from retinode.service.deliveries import Courier
from retinode.service.logs import describe
from retinode.service.priors import Searcher
from retinode.service.revisions import Reviser
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, SearchRow, StudyRow, now

# Raise it when a workflow's steps change. It is part of each workflow's ID, so pending jobs start afresh.
WORKFLOW_VERSION = "1"
ANALYSIS_QUEUE = "analysis"
PRIORS_QUEUE = "priors"
SEARCHES_AT_ONCE = 2
MAX_CRASHES = 5
IDLE_SECONDS = 0.2
BRISK_SECONDS = 0.02
AFTER_FAULT_SECONDS = 5
DRAIN_SECONDS = 20
RECHECK_AFTER = timedelta(minutes=2)
BATCH = 200

Workflow = Callable[[int, str], None]
Jobs = Reviser | Searcher | Courier

log = structlog.get_logger()


@contextmanager
def working(settings: Settings, store: Store, models: Models) -> Iterator[None]:
    """Analyse and deliver until the block ends. DBOS allows one of these in a process."""
    with _sole_worker(store):
        dispatcher = _Dispatcher(settings, store, models)
        DBOS(
            config={
                "name": "retinode",
                "application_version": WORKFLOW_VERSION,
                "executor_id": "worker",
                "system_database_url": store.jobs_url.render_as_string(hide_password=False),
                "serializer": DBOSPortableJSONSerializer(),
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        try:
            DBOS.launch()
            with dispatcher.running():
                log.info("working", engine=models.identity.engine, bundle=models.identity.bundle_hash[:12])
                yield
            is_busy = DBOS.list_workflows(status="PENDING", limit=1)
            DBOS.destroy(workflow_completion_timeout_sec=DRAIN_SECONDS if is_busy else 0)
        finally:
            DBOS.destroy(destroy_registry=True)


@contextmanager
def _sole_worker(store: Store) -> Iterator[None]:
    """A second worker would take the first one's running jobs for crashed. The system frees this lock."""
    try:
        lock = FileLock(store.spool.root / "worker.lock", mode=0o600).acquire(blocking=False)
    except Timeout:
        raise RetinodeError("Another worker is already using this data_dir.") from None
    with lock:
        yield


class _Dispatcher:
    def __init__(self, settings: Settings, store: Store, models: Models) -> None:
        self._store = store
        self._stopping, self._job_ended = Event(), Event()
        kinds: dict[str, Jobs] = {
            "analyse": Reviser(settings, store, models),
            "fetch": Searcher(settings, store),
            "deliver": Courier(settings, store),
        }
        self._kinds = [(jobs, self._register(name, jobs.run)) for name, jobs in kinds.items()]
        self._queues: dict[str, Queue] = {}
        self._concurrency = {
            ANALYSIS_QUEUE: 1,
            **({PRIORS_QUEUE: SEARCHES_AT_ONCE} if settings.priors.source else {}),
            **{f"to-{each.name}": 1 for each in settings.destinations},
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        for name, jobs in self._concurrency.items():
            self._queues[name] = DBOS.register_queue(
                name, worker_concurrency=jobs, on_conflict="always_update"
            )
        thread = Thread(target=self._dispatch_until_stopped, name="dispatcher")
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self._job_ended.set()
            thread.join()

    def _register(self, name: str, run: Workflow) -> Workflow:
        """Arguments are a row's ID and its job's, and there is no result: DBOS stores no patient data."""

        @DBOS.step(name=f"{name}-step")
        def step(row_id: int, job: str) -> None:
            try:
                run(row_id, job)
            except Exception as error:  # DBOS would store its text
                log.exception("job failed", job=job)
                raise RuntimeError(describe(error)) from None

        @DBOS.workflow(name=name, max_recovery_attempts=MAX_CRASHES)
        def workflow(row_id: int, job: str) -> None:
            try:
                step(row_id, job)
            finally:
                self._job_ended.set()

        return workflow

    def _dispatch_until_stopped(self) -> None:
        just_ended = False
        while not self._stopping.is_set():
            try:
                for jobs, workflow in self._kinds:
                    for row in jobs.ready(BATCH):
                        self._dispatch(row, jobs, workflow)
            except Exception:  # the thread's boundary: the database may be away for a while
                log.exception("dispatch failed")
                self._stopping.wait(AFTER_FAULT_SECONDS)
            if just_ended:
                # A queue polls once a second. By now the job that ended has left its place free.
                self._stopping.wait(BRISK_SECONDS)
                for name in self._queues:
                    DBOS.wake_queue(name)
            just_ended = self._job_ended.wait(IDLE_SECONDS)
            self._job_ended.clear()

    def _dispatch(self, row: StudyRow | SearchRow | DeliveryRow, jobs: Jobs, workflow: Workflow) -> None:
        """Enqueueing again does nothing, so a job is looked at every so often until its row settles."""
        assert row.job
        name = PRIORS_QUEUE if isinstance(row, SearchRow) else ANALYSIS_QUEUE
        name = f"to-{row.destination}" if isinstance(row, DeliveryRow) else name
        queue = self._queues.get(name, self._queues[ANALYSIS_QUEUE])  # its peer may have been removed
        with SetWorkflowID(f"{WORKFLOW_VERSION}-{row.job}"):
            status = queue.enqueue(workflow, row.id, row.job).get_status().status
        DBOS.wake_queue(queue.name)
        if status in ("ENQUEUED", "PENDING"):
            this_job = update(type(row)).filter_by(id=row.id, job=row.job)
            with self._store.writing() as session:
                session.execute(this_job.values(due_at=now() + RECHECK_AFTER))
        else:
            jobs.abandon(row.id, row.job, crashed=status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
