"""Which of a patient's other studies count as earlier visits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from retinode.errors import HoldError
from retinode.identity import Patient, Study, day_of, is_same_person, sole_patient
from retinode.imaging.files import by_study
from retinode.imaging.headers import MALFORMED
from retinode.imaging.scans import DicomFile


@dataclass(frozen=True)
class History:
    """The patient's earlier studies, as far as they are known."""

    visits: Sequence[Sequence[DicomFile]] = ()
    use_for_genes: bool = False
    is_incomplete: bool = False  # PACS could not be asked in time


def earlier_visits(
    history: History, current: Sequence[DicomFile], today: date | None, patient: Patient, default_issuer: str
) -> dict[date, list[DicomFile]]:
    """The files of each day before `today`, oldest first. A study in any doubt is not among them."""
    if today is None or not patient.issuer:
        return {}
    taken = {uid for file in current for uid in (file.uid, file.reference().study_instance_uid)}
    others = (file for visit in history.visits for file in visit if file.uid not in taken)
    visits: dict[date, list[DicomFile]] = {}
    for uid, files in by_study(others).items():
        try:
            days = {day_of(Study.from_header(file.header).date) for file in files}
            theirs = sole_patient([Patient.from_header(file.header, default_issuer) for file in files])
        except (HoldError, *MALFORMED):
            continue
        if (
            is_same_person(patient, theirs)
            and uid not in taken
            and len(days) == 1
            and (day := days.pop())
            and day < today
        ):
            visits.setdefault(day, []).extend(files)
    return dict(sorted(visits.items()))
