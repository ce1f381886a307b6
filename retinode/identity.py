"""Whose images these are, and from which visit."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Self

from pydicom import Dataset

from retinode.errors import HoldError
from retinode.values import Value


def _text(header: Dataset, keyword: str) -> str:
    value = header.get(keyword)
    if value is None:
        return ""
    # pydicom splits a value at each backslash, though some senders mean it as text.
    is_split = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return ("\\".join(map(str, value)) if is_split else str(value)).strip()


def _date(header: Dataset, keyword: str) -> str:
    return re.sub(r"^(\d{4})[.-](\d\d)[.-](\d\d)$", r"\1\2\3", _text(header, keyword))  # as ACR-NEMA had it


class Patient(Value):
    """A patient is an issuer plus an ID. Values keep their DICOM spelling, and are empty when absent."""

    issuer: str
    id: str
    name: str = ""
    birth_date: str = ""
    sex: str = ""
    is_phantom: bool = False

    @classmethod
    def from_header(cls, header: Dataset, default_issuer: str) -> Self:
        return cls(
            issuer=_text(header, "IssuerOfPatientID") or default_issuer,
            id=_text(header, "PatientID"),
            name=_text(header, "PatientName"),
            birth_date=_date(header, "PatientBirthDate"),
            sex=_text(header, "PatientSex"),
            is_phantom=_text(header, "QualityControlSubject") == "YES",
        )


class Study(Value):
    """One visit's study. Values keep their DICOM spelling, and are empty when absent."""

    uid: str
    date: str = ""
    time: str = ""
    id: str = ""
    accession_number: str = ""
    description: str = ""
    referring_physician: str = ""

    @classmethod
    def from_header(cls, header: Dataset) -> Self:
        return cls(
            uid=_text(header, "StudyInstanceUID"),
            date=_date(header, "StudyDate"),
            time=_text(header, "StudyTime"),
            id=_text(header, "StudyID"),
            accession_number=_text(header, "AccessionNumber"),
            description=_text(header, "StudyDescription"),
            referring_physician=_text(header, "ReferringPhysicianName"),
        )


def sole_patient(patients: Sequence[Patient]) -> Patient:
    """The one patient that all of a study's images name. Any disagreement holds the study."""
    spellings = {
        "patient ID": {patient.id for patient in patients},
        "birth date": {patient.birth_date for patient in patients} - {""},
        "patient name": {_spelling(patient.name) for patient in patients} - {""},
    }
    for field, values in spellings.items():
        if len(values) > 1:
            raise HoldError(f"The study's images disagree on the {field}. Correct it in PACS and resend.")
    if len({patient.issuer for patient in patients}) > 1:
        raise HoldError(
            "The study's images disagree on who issued the patient ID. Make issuer and caller_issuers in "
            "the configuration agree with the images' IssuerOfPatientID, then rerun."
        )
    fullest = max(patients, key=lambda patient: (patient.birth_date, patient.name, patient.sex))
    if not fullest.id:
        raise HoldError("The study's images have no patient ID. Add it in PACS and resend.")
    return fullest.model_copy(update={"is_phantom": all(patient.is_phantom for patient in patients)})


def is_same_person(one: Patient, other: Patient) -> bool:
    """Across visits. Without an issuer an ID proves nothing. Names change, so a birth date overrules them."""
    fields = {"issuer", "id", "birth_date", "is_phantom"}
    names = {_spelling(patient.name) for patient in (one, other) if patient.name}
    agree = one.model_dump(include=fields) == other.model_dump(include=fields)
    return bool(one.issuer) and agree and (bool(one.birth_date) or len(names) < 2)


def day_of(dicom_date: str) -> date | None:
    try:
        return date.fromisoformat(dicom_date)
    except ValueError:
        return None


def _spelling(name: str) -> str:
    return name.casefold().rstrip("^= ")
