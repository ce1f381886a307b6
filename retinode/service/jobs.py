"""One worker's running of jobs: each under a claim, and none able to stop the others."""

from collections import Counter
from collections.abc import Callable
from threading import Event, Lock, Thread

import structlog
from sqlalchemy import select
from sqlalchemy.exc import NoResultFound, SQLAlchemyError

from retinode.inference.models import Models
from retinode.service import isolation
from retinode.service.crew import Member
from retinode.service.deliveries import Courier
from retinode.service.early import EarlyScorer
from retinode.service.priors import Searcher
from retinode.service.revisions import Reviser
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, SearchRow, StudyRow, Work

AFTER_FAULT_SECONDS = 1
TABLES: dict[str, type[Work]] = {"analyse": StudyRow, "fetch": SearchRow, "deliver": DeliveryRow}

log = structlog.get_logger()


class Jobs:
    def __init__(self, settings: Settings, store: Store, models: Models, member: Member) -> None:
        self._settings, self._store, self._member = settings, store, member
        self._reviser = Reviser(settings, store, models)
        self._kinds: dict[str, Reviser | Searcher | Courier] = {
            "analyse": self._reviser,
            "fetch": Searcher(settings, store),
            "deliver": Courier(settings, store),
        }
        self._scorer = EarlyScorer(settings, store, models)
        self._scoring: dict[int, Thread] = {}
        self._counting = Lock()
        self.running: Counter[str] = Counter()  # per queue
        self.changed = Event()  # there may be more to do
        self.abandoned = Event()  # the worker has stopped waiting for them

    def ready(self, kind: str, limit: int) -> list[Work]:
        return list(self._kinds[kind].ready(limit))

    def run(self, queue: str, kind: str, row_id: int, job: str) -> None:
        """It raises nothing, as DBOS would store an error's text."""
        self._count(queue, +1)
        thread = _in_background(lambda: self._run_claimed(kind, row_id, job))
        while thread.is_alive() and not self.abandoned.is_set():
            thread.join(AFTER_FAULT_SECONDS)
        self._count(queue, -1)
        self.changed.set()

    def score_early(self) -> None:
        """One study at a time, in a thread that no other study's job waits for."""
        if not any(thread.is_alive() for thread in self._scoring.values()) and (study := self._scorer.take()):
            self._scoring = {study.id: _in_background(lambda: self._scorer.score(study))}

    def finish_scoring(self, seconds: float) -> None:
        """An engine that is still computing when Python ends can abort the process."""
        for thread in self._scoring.values():
            thread.join(seconds)

    def _count(self, queue: str, change: int) -> None:
        with self._counting:
            self.running[queue] += change

    def _run_claimed(self, kind: str, row_id: int, job: str) -> None:
        work = self._analyse if kind == "analyse" else self._kinds[kind].run
        is_ours = True  # if the database fails, the claim may have been made all the same
        try:
            if is_ours := self._member.claim(TABLES[kind], row_id, job):
                work(row_id, job)
        finally:
            self.changed.set()
            while is_ours and not self.abandoned.is_set():
                try:
                    self._member.release(TABLES[kind], row_id, job)
                    break
                except SQLAlchemyError:  # the database is away, or its disk is full
                    self.abandoned.wait(AFTER_FAULT_SECONDS)

    def _analyse(self, study_id: int, job: str) -> None:
        with self._store.reading() as session:
            interruptions = session.scalars(select(StudyRow.interruptions).filter_by(id=study_id)).one()
        if interruptions >= isolation.SUSPECT_AFTER_INTERRUPTIONS:
            if not isolation.survives_analysis(self._settings, study_id, job):
                self._reviser.record_crash(study_id, job)
            return
        with isolation.ending_if_hung(self._settings.worker.hung_after_seconds):
            if scoring := self._scoring.get(study_id):  # it is doing this job's own work
                scoring.join()
            self._reviser.run(study_id, job)


def _in_background(work: Callable[[], None]) -> Thread:
    """A daemon, so that a peer that hangs cannot keep the process from ending."""

    def guarded() -> None:
        try:
            work()
        except NoResultFound:
            log.info("a study was erased while a job had it")
        except Exception:  # the thread's boundary
            log.exception("job failed")

    thread = Thread(target=guarded, daemon=True)
    thread.start()
    return thread
