"""The job of analysing a quiet study, and making a revision where something has changed.

The slow part holds no lock. Its result is committed in one transaction, and only if the study still has
the same job, so a crash, a second run or a late image cannot make a second or a stale revision.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.identity import Patient
from retinode.inference.models import Models
from retinode.listener.transfers import Arriving, arriving_images
from retinode.reporting.report import Report, ReportUids
from retinode.service import clock, ledger
from retinode.service.logs import describe
from retinode.service.pipeline import Analysis, History, analyse_study
from retinode.service.priors import search_for
from retinode.service.retries import retry_later
from retinode.service.stored_reports import read_report, store_report
from retinode.service.visits import Holdings, IdentityError, Images, all_files
from retinode.settings.node import Settings
from retinode.store.database import DATABASE_FAULTS, Store
from retinode.store.dependants import requeue_dependants
from retinode.store.tables import DeliveryState, Origin, RevisionRow, StudyRow, StudyState, now

NOTHING_RELEVANT = "The study holds no Spectralis retinal scan, so it gets no report."
MAX_CRASHES = 3
CRASHES_THE_WORKER = "Its analysis crashed or hung several times, in a process of its own."
WAS_REMOVED = (
    "The node once had this study and has removed it, so these may be only some of its images. "
    "Send all of it from PACS, then rerun it."
)
REASSIGNED = "The study was sent again under another patient."
STILL_RETRACTED = "It was retracted, and still names the same patient."
AWAITING_PRIORS = "Its patient's earlier studies are being fetched."

log = structlog.get_logger()


class _OvertakenError(Exception):
    """A later job will see to the study."""


@dataclass(frozen=True)
class Reviser:
    settings: Settings
    store: Store
    models: Models

    def ready(self, limit: int) -> list[StudyRow]:
        """Studies whose quiet period is over, and of which no image is still arriving."""
        with self.store.reading() as session:
            due = select(StudyRow).where(StudyRow.is_ready())
            studies = session.scalars(due.order_by(StudyRow.due_at).limit(limit)).all()
        arriving = self._arriving() if studies else []
        return [study for study in studies if not self._is_delayed(study, arriving)]

    def run(self, study_id: int, job: str) -> None:
        with suppress(_OvertakenError):
            try:
                self._revise(study_id, job)
            except (PassingFaultError, OSError, *DATABASE_FAULTS) as error:
                with self._settling(study_id, job) as study:
                    retry_later(study, f"The disk or database failed ({describe(error)}).")
            except RetinodeError as error:
                self._hold(study_id, job, str(error), is_mixed=isinstance(error, IdentityError))
            except _OvertakenError:
                raise
            except Exception as error:  # the job's boundary: one study must not stop the others
                log.exception("analysis failed", study=study_id)
                self._hold(study_id, job, f"Analysis failed with {describe(error)}; the log says where.")

    def record_crash(self, study_id: int, job: str) -> None:
        """A process that was analysing only this study has died or hung."""
        with suppress(_OvertakenError), self._settling(study_id, job) as study:
            study.crashes += 1
            if study.crashes < MAX_CRASHES:
                retry_later(study, "Its analysis crashed or hung.")
                return
            interruptions = study.interruptions
            study.move_to(StudyState.HELD, CRASHES_THE_WORKER)
            study.interruptions = interruptions  # so that a rerun does not put a worker at risk

    def _revise(self, study_id: int, job: str) -> None:
        with self.store.reading() as session:
            deliveries = selectinload(StudyRow.revisions).selectinload(RevisionRow.deliveries)
            study = session.get(StudyRow, study_id, options=[deliveries])
        if study is None or study.job != job:
            return None
        holdings = Holdings(self.settings, self.store)
        self._wait_until_quiet(study, job, [study])
        if not (study.revisions or study.rerun_requested) and holdings.was_removed(study):
            raise HoldError(WAS_REMOVED)
        instances = holdings.instances(study)
        patient = holdings.patient(instances)
        previous = read_report(self.store.spool, study.revisions[-1]) if study.revisions else None
        if previous and study.current and _is_another(previous.patient, patient):
            with self._settling(study_id, job) as locked:  # now, since the analysis may end in a hold
                ledger.withdraw(locked, REASSIGNED)
                requeue_dependants(locked, is_leaving=True)
            study.current.retracted_at = now()
        if study.retracted_from == patient.id:
            return self._end_without_report(study, job, StudyState.RETRACTED, STILL_RETRACTED)

        own = holdings.images(study, instances)
        if not own.holds_retinal_scan:
            if own.unreadable:  # they may be its retinal scans
                count = len(own.unreadable)
                raise HoldError(f"{count} of the study's files cannot be read. Resend it from PACS.")
            return self._end_without_report(study, job, StudyState.IGNORED, NOTHING_RELEVANT)
        others = [each for each in holdings.same_day(study, patient) if each.study.origin == Origin.LIVE]
        if lead := self._lead(study, others):
            return self._end_without_report(
                study, job, StudyState.MERGED, f"It is reported with study {lead}, of the same visit."
            )

        is_incomplete = self._wait_for_priors(study, job, patient)
        earlier = holdings.earlier_visits(study, patient)
        self._wait_until_quiet(study, job, [each.study for visit in (others, *earlier) for each in visit])
        visit = [own, *others]
        analysis = analyse_study(
            all_files(visit),
            patient,
            frozenset().union(*(each.route for each in visit)),
            self.models,
            self.settings,
            history=History(list(map(all_files, earlier)), bool(self.settings.priors.source), is_incomplete),
            left_out=[entry for each in visit for entry in each.unreadable],
            study_uid=study.uid,
        )
        assert analysis
        if previous and previous.fingerprint == analysis.fingerprint and not self._is_forced(study):
            return self._keep_revision(study_id, job, previous)
        return self._add_revision(study_id, job, _next_report(analysis, study, previous), previous, visit)

    def _wait_until_quiet(self, study: StudyRow, job: str, studies: Sequence[StudyRow]) -> None:
        """Studies that are sent together get one revision each, rather than one for each arrival."""
        times = [self._quiet_at(each) for each in studies if each.origin == Origin.LIVE]
        if times and max(times) > now():
            with self._settling(study.id, job) as locked:
                locked.schedule(max(times))
            raise _OvertakenError

    def _wait_for_priors(self, study: StudyRow, job: str, patient: Patient) -> bool:
        """Whether some may be missing. While they are worth waiting for, the worker is free for others."""
        if not self.settings.priors.source or (self.models.is_demonstration and not patient.is_phantom):
            return False
        with self._settling(study.id, job) as locked:
            search = search_for(locked, patient, self.settings.priors)
            if search is None or search.is_complete:
                return False
            search.started_at = min(search.started_at, now())  # the clock may have been set back
            deadline = search.started_at + timedelta(seconds=self.settings.priors.wait_seconds)
            if not search.job or deadline <= now():
                return True
            locked.reason = AWAITING_PRIORS
            locked.schedule(deadline)
        raise _OvertakenError

    def _lead(self, study: StudyRow, others: Sequence[Images]) -> int | None:
        """The other study that carries this visit's report. Where two have one, the first keeps it."""
        reported = select(RevisionRow.study_id).where(
            RevisionRow.study_id.in_([study.id, *(each.study.id for each in others)]),
            RevisionRow.retracted_at.is_(None),
        )
        with self.store.reading() as session:
            first = session.scalar(reported.order_by(RevisionRow.study_id).limit(1))
        return None if first == study.id else first

    def _is_forced(self, study: StudyRow) -> bool:
        """A rerun makes a revision, unless it is there to get the same one out of a hold."""
        if study.current is None:
            return True
        is_held = any(delivery.state == DeliveryState.HELD for delivery in study.current.deliveries)
        is_same_bundle = study.current.bundle_hash == self.models.identity.bundle_hash
        return study.rerun_requested and not (is_held and is_same_bundle)

    def _add_revision(
        self, study_id: int, job: str, report: Report, previous: Report | None, visit: Sequence[Images]
    ) -> None:
        revision = RevisionRow(
            number=report.revision,
            fingerprint=report.fingerprint,
            bundle_hash=report.findings.model.bundle_hash,
            folder=store_report(self.store.spool, report),
            created_at=report.created,
        )
        try:
            with self._settling(study_id, job) as study:
                shadowed = _still_in_shadow(study, visit)
                ledger.supersede(study, even_cleared=bool(previous and previous.patient != report.patient))
                for entry in (entry for each in visit for entry in each.unreadable):
                    study.note("left out", f"An image cannot be read. {entry.reason}")
                study.revisions.append(revision)
                study.patient_issuer, study.retracted_from = report.patient.issuer, None
                study.move_to(StudyState.REPORTED, revision=revision.number)
                for destination in self.settings.receivers:
                    state = ledger.clearance(report, destination, None, self.settings)
                    if destination.name in shadowed:
                        state = DeliveryState.SHADOW, ledger.IN_SHADOW
                    ledger.delivery_to(revision, destination.name).move_to(*state)
                requeue_dependants(study)
        except _OvertakenError:
            self.store.spool.discard_revision(revision.folder)

    def _keep_revision(self, study_id: int, job: str, report: Report) -> None:
        with self._settling(study_id, job) as study:
            if self._is_forced(study):  # by a rerun during this analysis
                study.schedule(now())
                return
            revision = study.revisions[-1]
            study.note("unchanged", "Nothing that the report rests on has changed.", revision=revision.number)
            for delivery in revision.deliveries:
                if study.rerun_requested and delivery.state == DeliveryState.HELD:
                    if destination := self.settings.destination(delivery.destination):
                        delivery.move_to(
                            *ledger.clearance(report, destination, revision.reviewer, self.settings)
                        )
                    else:
                        delivery.move_to(DeliveryState.DROPPED, "The destination is no longer configured.")
            study.state, study.rerun_requested = StudyState.REPORTED, False
            study.settle()

    def _end_without_report(self, study: StudyRow, job: str, state: StudyState, reason: str) -> None:
        with self._settling(study.id, job) as locked:
            if locked.current or state == StudyState.MERGED:
                requeue_dependants(locked, is_leaving=state != StudyState.MERGED)
            ledger.withdraw(locked, reason)
            locked.move_to(state, reason)

    def _hold(self, study_id: int, job: str, reason: str, *, is_mixed: bool = False) -> None:
        with self._settling(study_id, job) as study:
            study.move_to(StudyState.HELD, reason)
            study.is_mixed = is_mixed

    @contextmanager
    def _settling(self, study_id: int, job: str) -> Iterator[StudyRow]:
        """The study, locked, if this job still speaks for it and no image of it has begun to arrive."""
        with self.store.writing() as session:
            study = session.get(StudyRow, study_id, with_for_update=True)
            if study and study.job == job:
                if not self._is_delayed(study, self._arriving()):
                    yield study
                    return
                study.schedule(now())
        raise _OvertakenError

    def _arriving(self) -> list[Arriving]:
        return arriving_images(self.store.spool.incoming, self.settings.listener.idle_timeout_seconds)

    def _quiet_at(self, study: StudyRow) -> datetime:
        if study.last_received_at > now() + clock.TOLERANCE:  # its job's own wait has been put right
            return now()
        return study.last_received_at + timedelta(seconds=self.settings.listener.quiet_seconds)

    def _is_delayed(self, study: StudyRow, arriving: Sequence[Arriving]) -> bool:
        return any(image.delays(study.uid, self._quiet_at(study)) for image in arriving)


def _is_another(reported: Patient, patient: Patient) -> bool:
    """A corrected name or birth date, or an issuer that was missing, leaves it the same patient."""
    return reported.id != patient.id or len({reported.issuer, patient.issuer} - {""}) > 1


def _next_report(analysis: Analysis, study: StudyRow, previous: Report | None) -> Report:
    """A retracted report is not cited, as it may be another patient's. Its UIDs are not used again."""
    number, last = (previous.revision + 1, previous.uids) if previous else (1, None)
    # Receivers order revisions by their times, so one is never dated before the last.
    created = max(now(), previous.created + timedelta(milliseconds=1)) if previous else now()
    report = analysis.report(number, last if study.current else None, created=created.astimezone())
    uids = ReportUids.derive(report.fingerprint, report.findings.model.bundle_hash, last)
    return report.model_copy(update={"uids": uids})


def _still_in_shadow(study: StudyRow, visit: Sequence[Images]) -> set[str]:
    """Where a report was kept in shadow, only an arrival or a rerun brings its visit out, not new priors."""
    last = study.current
    last_arrival = max(each.study.last_received_at for each in visit)
    if last is None or study.rerun_requested or last_arrival > last.created_at:
        return set()
    return {each.destination for each in last.deliveries if each.state == DeliveryState.SHADOW}
