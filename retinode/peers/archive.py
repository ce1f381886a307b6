"""Finding and fetching a PACS's studies, over DICOM or DICOMweb alike."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from pydicom import Dataset

from retinode.errors import HoldError, RetinodeError
from retinode.identity import Patient, Study, day_of
from retinode.peers import dicomweb, http, query_retrieve
from retinode.peers.matches import Find, Span, all_studies
from retinode.settings.pacs import DicomDestination, DicomWebDestination, PacsDestination
from retinode.settings.priors import Method

STUDY_KEYS = (
    *("StudyInstanceUID", "StudyDate", "StudyTime", "ModalitiesInStudy"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
)
SERIES_KEYS = ("SeriesInstanceUID", "Modality")
SCAN_MODALITIES = frozenset({"OP", "OPT"})


@dataclass(frozen=True)
class FoundStudy:
    uid: str
    date: date | None
    patient: Patient  # with no issuer but the PACS's
    modalities: frozenset[str]  # empty if the PACS does not say


def find_studies(
    source: PacsDestination, *, patient_id: str | None = None, dates: tuple[date, date] | None = None
) -> list[FoundStudy]:
    """Every study with exactly this patient ID, from the first date to the last. The oldest comes first."""
    if patient_id is not None and not (patient_id := patient_id.strip()):
        return []  # a PACS takes an empty key to mean everyone
    span = Span(range(dates[0].toordinal(), dates[1].toordinal() + 1)) if dates else Span()
    if not span.days:
        return []
    # A key cannot escape a wildcard or a separator, so any letter may stand there. The answers are sifted.
    keys = dict.fromkeys(STUDY_KEYS, "") | {"PatientID": re.sub(r"[*\\,]", "?", patient_id or "")}
    with _finder(source) as find:
        studies = [_found(match) for match in all_studies(source.name, find, keys, span)]
    if patient_id:
        _check_spelling(source, patient_id, studies)
    wanted = [
        study
        for study in studies
        if study.uid
        and patient_id in (None, study.patient.id)
        and (not dates or (study.date and dates[0] <= study.date <= dates[1]))
    ]
    return sorted(wanted, key=lambda study: (study.date or date.min, study.uid))


def fetch_study(
    source: PacsDestination, study_uid: str, method: Method, folder: Path, move_to: str
) -> Iterator[Path]:
    """A study's scans, as files in `folder` that the caller owns. With "move" they go to `move_to` instead.

    Nothing happens until it is iterated, and it raises after the last file unless all of them came.
    """
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", study_uid):  # an empty key or a wildcard would fetch others
        raise HoldError("The study's UID is not one that a PACS can be asked for.")
    match source, method:
        case DicomDestination(), "get":
            if selections := _select(source, study_uid):
                yield from query_retrieve.get(source, selections, folder)
        case DicomDestination(), "move":
            if selections := _select(source, study_uid):
                query_retrieve.move(source, selections, move_to)
        case DicomWebDestination(), "wado":
            with http.connect(source) as peer:
                for keys in _select(source, study_uid):
                    yield from dicomweb.retrieve(peer, keys, folder)
        case _:
            raise RetinodeError(f'{source.name} is of kind "{source.kind}", which has no method "{method}".')


@contextmanager
def _finder(source: PacsDestination) -> Iterator[Find]:
    if isinstance(source, DicomDestination):
        with query_retrieve.finder(source) as find:
            yield find
    else:
        with http.connect(source) as peer:
            yield partial(dicomweb.search, peer)


def _found(match: Dataset) -> FoundStudy:
    modalities = match.get("ModalitiesInStudy") or ()
    return FoundStudy(
        uid=Study.from_header(match).uid,
        date=day_of(Study.from_header(match).date),
        patient=Patient.from_header(match, ""),
        modalities=frozenset([modalities] if isinstance(modalities, str) else modalities),
    )


def _check_spelling(source: PacsDestination, patient_id: str, studies: list[FoundStudy]) -> None:
    """A PACS that answers in a narrower character set drops or replaces letters, so nothing would match."""
    letters = "".join(re.escape(letter) if letter.isascii() else "[?\ufffd]*" for letter in patient_id)
    found = {study.patient.id for study in studies}
    if patient_id not in found and any(re.fullmatch(letters, each) for each in found):
        raise HoldError(
            f"{source.name} answers queries in a character set that cannot spell the patient's ID. "
            "Set it to UTF-8 (ISO_IR 192) there."
        )


def _select(source: PacsDestination, study_uid: str) -> list[dict[str, str]]:
    """The keys of each series that may hold scans, or of the whole study if the PACS cannot list them all."""
    study = {"StudyInstanceUID": study_uid}
    with _finder(source) as find:
        try:
            series = find("SERIES", study | dict.fromkeys(SERIES_KEYS, ""))
            totals = find("STUDY", study | {"NumberOfStudyRelatedSeries": ""}).found
        except HoldError:  # it does not answer at this level
            return [study]
    is_whole = (
        not series.is_cut_short
        and all(each.get("SeriesInstanceUID") for each in series.found)
        and all((total.get("NumberOfStudyRelatedSeries") or 0) <= len(series.found) for total in totals)
    )
    scans = [each for each in series.found if (each.get("Modality") or "OP") in SCAN_MODALITIES]
    if not is_whole or len(scans) == len(series.found):
        return [study]
    return [study | {"SeriesInstanceUID": str(each.SeriesInstanceUID)} for each in scans]
