"""A study's images as the node holds them, with the rest of its visit and the patient's earlier visits."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, islice

from sqlalchemy import select

from retinode.errors import HoldError
from retinode.findings import ImageReference, Indication, LeftOut
from retinode.identity import Patient, is_same_person, sole_patient
from retinode.imaging import selection
from retinode.imaging.files import read_headers
from retinode.imaging.scans import DicomFile
from retinode.settings.node import Settings
from retinode.settings.priors import PriorsSettings
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, StudyRow, StudyState
from retinode.store.upkeep_tables import TombstoneRow

DAYS_PER_YEAR = 365.25


class IdentityError(HoldError):
    """Some of a study's images are another patient's, or were sent before a correction."""


@dataclass(frozen=True)
class Images:
    study: StudyRow
    files: Sequence[DicomFile]
    unreadable: Sequence[LeftOut]
    route: frozenset[Indication]
    holds_retinal_scan: bool


def prior_dates(study_date: str, priors: PriorsSettings) -> tuple[date, date] | None:
    """The first and last day that a prior may be from. A study without a date has none."""
    try:
        day = date.fromisoformat(study_date)
        return day - timedelta(days=priors.max_age_years * DAYS_PER_YEAR), day - timedelta(days=1)
    except (ValueError, OverflowError):
        return None


@dataclass(frozen=True)
class Holdings:
    settings: Settings
    store: Store

    def instances(self, study: StudyRow) -> Sequence[InstanceRow]:
        current = select(InstanceRow).filter_by(study_id=study.id, replaced_at=None).order_by(InstanceRow.id)
        with self.store.reading() as session:
            return session.scalars(current).all()

    def was_removed(self, study: StudyRow) -> bool:
        """By retention or erasure, before these images came."""
        with self.store.reading() as session:
            return bool(
                session.scalar(select(TombstoneRow.id).filter_by(key=TombstoneRow.key_for(study.uid)))
            )

    def patient(self, instances: Sequence[InstanceRow]) -> Patient:
        """The issuer is looked up now, so that a corrected configuration needs only a rerun."""
        if not instances:
            raise HoldError("The node has no image of the study.")
        patients = [
            Patient.model_validate(
                each.patient | {"issuer": each.patient["issuer"] or self.settings.issuer_for(each.caller)}
            )
            for each in instances
        ]
        try:
            return sole_patient(patients)
        except HoldError as error:
            if any(each.patient != instances[0].patient for each in instances):
                raise IdentityError(str(error)) from None
            raise

    def images(self, study: StudyRow, instances: Sequence[InstanceRow]) -> Images:
        by_path = {self.store.spool.root / instance.path: instance for instance in instances}
        if not all(path.exists() for path in by_path):
            self.store.spool.incoming.stat()  # if the whole volume is away, that passes
            raise HoldError("Some of the study's images are gone from the spool. Resend it from PACS.")
        files, unreadable = read_headers(by_path)
        return Images(
            study=study,
            files=files,
            unreadable=[_left_out(study, by_path[each.path], each.reason) for each in unreadable],
            route=frozenset(Indication(name) for instance in instances for name in instance.route),
            holds_retinal_scan=selection.select(files, self.settings.selection).holds_retinal_scan,
        )

    def same_day(self, study: StudyRow, patient: Patient) -> list[Images]:
        """The patient's other studies of that day."""
        return list(self._between(study, patient, study.date, study.date)) if study.date else []

    def earlier_visits(self, study: StudyRow, patient: Patient) -> list[list[Images]]:
        """Each is the studies of one day. Oldest first."""
        dates = prior_dates(study.date, self.settings.priors)
        if dates is None:
            return []
        studies = self._between(study, patient, *(f"{day:%Y%m%d}" for day in dates))
        visits = (list(visit) for _, visit in groupby(studies, lambda images: images.study.date))
        return list(islice(visits, self.settings.priors.max_visits))[::-1]

    def _between(self, study: StudyRow, patient: Patient, first: str, last: str) -> Iterator[Images]:
        """Newest first. Only those with a retinal scan, all of whose images are surely this patient's."""
        query = select(StudyRow).where(
            StudyRow.patient_id == patient.id,
            StudyRow.date.between(first, last),
            StudyRow.id != study.id,
            StudyRow.state != StudyState.HELD,  # what holds it must not hold this one too
            StudyRow.retracted_from.is_distinct_from(patient.id),
        )
        with self.store.reading() as session:
            others = session.scalars(query.order_by(StudyRow.date.desc(), StudyRow.id)).all()
        for other in others:
            with suppress(HoldError):
                instances = self.instances(other)
                if is_same_person(patient, self.patient(instances)):
                    images = self.images(other, instances)
                    yield from [images] if images.holds_retinal_scan else []


def all_files(visit: Sequence[Images]) -> list[DicomFile]:
    return [file for images in visit for file in images.files]


def _left_out(study: StudyRow, instance: InstanceRow, reason: str) -> LeftOut:
    image = ImageReference(
        study_instance_uid=study.uid,
        series_instance_uid="",
        sop_class_uid=instance.sop_class_uid,
        sop_instance_uid=instance.sop_instance_uid,
    )
    return LeftOut(image=image, description="", eye=None, reason=reason)
