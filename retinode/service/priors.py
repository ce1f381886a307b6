"""The job of fetching one study's priors. It has a queue of its own, so a slow PACS delays no analysis."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

import structlog
from sqlalchemy import select

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.identity import Patient
from retinode.listener.retrieval import Retriever
from retinode.reporting.report import MANUFACTURER
from retinode.service.logs import describe
from retinode.service.retries import retry_later
from retinode.service.visits import prior_dates
from retinode.settings.node import Settings
from retinode.settings.priors import PriorsSettings
from retinode.store.database import DATABASE_FAULTS, Store
from retinode.store.dependants import disown
from retinode.store.intake import UnwantedImageError, may_fit
from retinode.store.tables import InstanceRow, Origin, SearchRow, StudyRow, StudyState, now

GIVE_UP_AFTER = timedelta(days=1)  # later than this, a revised report would only surprise its reader
MAX_INTERRUPTIONS = 8

log = structlog.get_logger()


def search_for(study: StudyRow, patient: Patient, priors: PriorsSettings) -> SearchRow | None:
    """The locked study's search, begun now unless it was already asked. None where it can have no priors."""
    if not (patient.issuer and priors.max_visits and prior_dates(study.date, priors)):
        return None
    limits = priors.model_dump_json(include={"source", "max_visits", "max_age_years"})
    asked = [patient.issuer, patient.id, patient.birth_date, study.date, limits]
    question = hashlib.sha256(repr(asked).encode()).hexdigest()
    search = study.search = study.search or SearchRow()
    if search.question != question:
        search.question, search.patient = question, patient.model_dump()
        search.started_at, search.is_complete = now(), False
        search.settle()
        search.schedule(now())
    return search


@dataclass(frozen=True)
class Searcher:
    settings: Settings
    store: Store

    def ready(self, limit: int) -> list[SearchRow]:
        with self.store.reading() as session:
            due = select(SearchRow).where(SearchRow.is_ready())
            return list(session.scalars(due.order_by(SearchRow.due_at).limit(limit)))

    def run(self, search_id: int, job: str) -> None:
        with self.store.reading() as session:
            search = session.get(SearchRow, search_id)
            if search is None or search.job != job:
                return
            patient, dates = Patient(**search.patient), prior_dates(search.study.date, self.settings.priors)
        fault: RetinodeError | None = None
        summary = ""
        try:
            if search.interruptions >= MAX_INTERRUPTIONS:
                raise HoldError("The worker stopped many times while it fetched them.")
            summary = self._fetch(patient, dates)
        except RetinodeError as error:
            fault = error
        except (OSError, *DATABASE_FAULTS) as error:
            fault = PassingFaultError(f"The disk or database failed ({describe(error)}).")
        except Exception as error:  # the job's boundary: the study is still reported
            log.exception("fetching priors failed", study=search.study_id)
            fault = HoldError(f"Fetching failed with {describe(error)}; the log says where.")
        with self._locked(search_id) as search:
            if search.job != job:
                return
            if isinstance(fault, PassingFaultError) and now() < search.started_at + GIVE_UP_AFTER:
                retry_later(search, str(fault), fault.retry_after_seconds)
            else:
                _end(search, str(fault or summary), is_complete=fault is None)

    def _fetch(self, patient: Patient, dates: tuple[date, date] | None) -> str:
        """Newest first. A study that cannot be had does not keep the others away."""
        if not (dates and self.settings.priors.source):
            return "None are wanted any more."
        retriever = Retriever(self.settings, self.store, self.settings.pacs(), MANUFACTURER)
        found = retriever.find(patient_id=patient.id, dates=dates)
        theirs = {
            study.uid: study.date
            for study in found
            if may_fit(study.patient, patient) and study.date and dates[0] <= study.date <= dates[1]
        }
        self._forget_others(retriever, patient, dates, theirs)
        days = sorted(set(theirs.values()), reverse=True)[: self.settings.priors.max_visits]
        wanted = [uid for day in days for uid in theirs if theirs[uid] == day]
        strangers = sum(not may_fit(study.patient, patient) for study in found)
        faults: list[RetinodeError] = []
        for uid in wanted:
            try:
                retriever.fetch(uid, patient, Origin.PRIOR)
            except UnwantedImageError:
                strangers += 1
            except RetinodeError as error:
                faults.append(error)
        if faults:
            raise max(faults, key=lambda fault: isinstance(fault, PassingFaultError))
        refused = f" Not used, for another issuer, ID or birth date: {strangers}." if strangers else ""
        return f"Earlier studies in {retriever.source.name}: {len(wanted)}.{refused}"

    def _forget_others(
        self, retriever: Retriever, patient: Patient, dates: tuple[date, date], theirs: Collection[str]
    ) -> None:
        """What was fetched as this patient's, and PACS no longer lists as theirs, was moved or removed."""
        stale = select(StudyRow).where(
            StudyRow.patient_id == patient.id,
            StudyRow.patient_issuer == patient.issuer,
            StudyRow.origin != Origin.LIVE,
            StudyRow.date.between(f"{dates[0]:%Y%m%d}", f"{dates[1]:%Y%m%d}"),
            StudyRow.uid.not_in(list(theirs)),
        )
        is_from_source = (InstanceRow.origin == Origin.PRIOR) | (InstanceRow.caller == retriever.caller)
        with self.store.writing() as session:
            for study in session.scalars(stale.with_for_update()).all():
                disown(study, is_from_source, "PACS no longer lists it for this patient.")

    @contextmanager
    def _locked(self, search_id: int) -> Iterator[SearchRow]:
        study = select(StudyRow).join(SearchRow).where(SearchRow.id == search_id)
        with self.store.writing() as session:
            session.execute(study.with_for_update(of=StudyRow))
            yield session.get_one(SearchRow, search_id)


def _end(search: SearchRow, detail: str, *, is_complete: bool) -> None:
    search.is_complete = is_complete
    search.settle("" if is_complete else detail)
    search.note("fetched" if is_complete else "failed", detail)
    if search.study.state in (StudyState.QUEUED, StudyState.REPORTED):
        search.study.requeue()
