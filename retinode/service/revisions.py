"""The job of analysing a quiet study, and making a revision where something has changed.

The slow part holds no lock. Its result is committed in one transaction, and only if the study still has
the same job, so a crash, a second run or a late image cannot make a second or a stale revision.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import structlog
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.findings import Indication
from retinode.identity import Patient, sole_patient
from retinode.imaging.files import read_headers
from retinode.inference.models import Models
from retinode.listener.transfers import Arriving, arriving_images
from retinode.reporting.report import Report
from retinode.service.logs import describe
from retinode.service.pipeline import Analysis, analyse_study
from retinode.service.retries import retry_later
from retinode.service.review import clearance
from retinode.service.stored_reports import read_report, store_report
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import (
    DeliveryRow,
    DeliveryState,
    InstanceRow,
    RevisionRow,
    StudyRow,
    StudyState,
    now,
)

NOTHING_RELEVANT = "The study holds no Spectralis retinal scan, so it gets no report."
CRASHES_THE_WORKER = "The worker stopped several times while it was analysing this study."

log = structlog.get_logger()


class _OvertakenError(Exception):
    """The study has changed since this job began, and a later job will see to it."""


@dataclass(frozen=True)
class Reviser:
    settings: Settings
    store: Store
    models: Models

    def ready(self, limit: int) -> list[StudyRow]:
        """Studies whose quiet period is over, and of which no image is still arriving."""
        with self.store.reading() as session:
            due = select(StudyRow).where(StudyRow.due_at <= now()).order_by(StudyRow.due_at).limit(limit)
            studies = session.scalars(due).all()
        arriving = self._arriving() if studies else []
        return [study for study in studies if not self._is_delayed(study, arriving)]

    def run(self, study_id: int, job: str) -> None:
        with suppress(_OvertakenError):
            try:
                self._revise(study_id, job)
            except (PassingFaultError, OSError, OperationalError) as error:
                with self._settling(study_id, job) as study:
                    retry_later(study, f"The disk or database failed ({describe(error)}).")
            except RetinodeError as error:
                self._hold(study_id, job, str(error))
            except _OvertakenError:
                raise
            except Exception as error:  # the job's boundary: one study must not stop the others
                log.exception("analysis failed", study=study_id)
                self._hold(study_id, job, f"Analysis failed with {describe(error)}; the log says where.")

    def abandon(self, study_id: int, job: str, *, crashed: bool) -> None:
        """For a job that ended without settling its study."""
        with suppress(_OvertakenError), self._settling(study_id, job) as study:
            if crashed:
                _settle(study, StudyState.HELD, CRASHES_THE_WORKER)
            else:
                study.schedule(now())

    def _revise(self, study_id: int, job: str) -> None:
        with self.store.reading() as session:
            study = session.get(StudyRow, study_id)
            if study is None or study.job != job:
                return
            instances = session.scalars(study.instances.select().filter_by(replaced_at=None)).all()
            last = study.revisions[-1] if study.revisions else None
            is_forced = last is not None and self._is_forced(study, last)
        previous = last and read_report(self.store.spool, last)
        analysis = self._analyse(study_id, instances)
        if analysis is None:
            with self._settling(study_id, job) as study:
                _supersede(study, everything=True)
                _settle(study, StudyState.IGNORED, NOTHING_RELEVANT)
        elif previous and previous.fingerprint == analysis.fingerprint and not is_forced:
            with self._settling(study_id, job) as study:
                if self._is_forced(study, study.revisions[-1]):  # by a rerun during this analysis
                    study.schedule(now())
                else:
                    self._keep_revision(study, previous)
        else:
            number, predecessor = (previous.revision + 1, previous.uids) if previous else (1, None)
            report = analysis.report(number, predecessor, created=now().astimezone())
            folder = store_report(self.store.spool, report)
            try:
                with self._settling(study_id, job) as study:
                    _supersede(study, everything=bool(previous and previous.patient != report.patient))
                    self._add_revision(study, report, folder)
            except _OvertakenError:
                self.store.spool.discard_revision(folder)

    def _is_forced(self, study: StudyRow, last: RevisionRow) -> bool:
        """A rerun makes a revision, unless it is there to get the same one out of a hold."""
        states = {delivery.state for delivery in last.deliveries}
        if DeliveryState.SUPERSEDED in states:  # the study was emptied, and has come back
            return True
        is_same_bundle = last.bundle_hash == self.models.identity.bundle_hash
        return study.rerun_requested and not (DeliveryState.HELD in states and is_same_bundle)

    def _analyse(self, study_id: int, instances: Sequence[InstanceRow]) -> Analysis | None:
        patient = sole_patient([self._patient(instance) for instance in instances])
        route = frozenset(Indication(name) for instance in instances for name in instance.route)
        paths = [self.store.spool.root / instance.path for instance in instances]
        if not all(path.exists() for path in paths):
            raise HoldError("Some of the study's images are gone from the spool. Resend it from PACS.")
        files, unreadable = read_headers(paths)
        if unreadable:
            log.warning("unreadable files left out", study=study_id, count=len(unreadable))
        analysis = analyse_study(files, patient, route, self.models, self.settings)
        if analysis is None and unreadable:  # they may be its retinal scans
            raise HoldError(f"{len(unreadable)} of the study's files cannot be read. Resend it from PACS.")
        return analysis

    def _patient(self, instance: InstanceRow) -> Patient:
        """The issuer is looked up now, so that a corrected configuration needs only a rerun."""
        issuer = instance.patient["issuer"] or self.settings.issuer_for(instance.caller)
        return Patient.model_validate(instance.patient | {"issuer": issuer})

    def _add_revision(self, study: StudyRow, report: Report, folder: str) -> None:
        revision = RevisionRow(
            number=report.revision,
            fingerprint=report.fingerprint,
            bundle_hash=report.findings.model.bundle_hash,
            folder=folder,
            created_at=report.created,
        )
        study.revisions.append(revision)
        study.patient_issuer = report.patient.issuer
        _settle(study, StudyState.REPORTED, revision=revision.number)
        for destination in self.settings.destinations:
            delivery = DeliveryRow(destination=destination.name)
            revision.deliveries.append(delivery)
            delivery.move_to(*clearance(report, destination, reviewer=None))

    def _keep_revision(self, study: StudyRow, report: Report) -> None:
        revision = study.revisions[-1]
        study.note("unchanged", "Nothing that the report rests on has changed.", revision=revision.number)
        destinations = {destination.name: destination for destination in self.settings.destinations}
        for delivery in revision.deliveries:
            if study.rerun_requested and delivery.state == DeliveryState.HELD:
                if destination := destinations.get(delivery.destination):
                    delivery.move_to(*clearance(report, destination, revision.reviewer))
                else:
                    delivery.move_to(DeliveryState.DROPPED, "The destination is no longer configured.")
        study.state, study.rerun_requested = StudyState.REPORTED, False
        study.settle()

    def _hold(self, study_id: int, job: str, reason: str) -> None:
        with self._settling(study_id, job) as study:
            _settle(study, StudyState.HELD, reason)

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

    def _is_delayed(self, study: StudyRow, arriving: Sequence[Arriving]) -> bool:
        quiet_at = study.last_received_at + timedelta(seconds=self.settings.listener.quiet_seconds)
        return any(image.delays(study.uid, quiet_at) for image in arriving)


def _settle(study: StudyRow, state: StudyState, reason: str = "", **about: int) -> None:
    study.state, study.rerun_requested = state, False
    study.settle(reason)
    study.note(state, reason, **about)


def _supersede(study: StudyRow, *, everything: bool) -> None:
    """What was cleared to go still goes first, as the next revision cites it; but not to another patient."""
    unsent = {DeliveryState.WAITING, DeliveryState.HELD, *([DeliveryState.QUEUED] if everything else [])}
    for delivery in study.deliveries:
        if delivery.state in unsent:
            delivery.move_to(DeliveryState.SUPERSEDED)
