"""Which visits a backfill is for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from retinode.identity import Patient
from retinode.listener.retrieval import Retriever
from retinode.peers.archive import FoundStudy
from retinode.sheets import read_sheet
from retinode.store.intake import may_fit

ALIASES = {
    "patient_id": ["patient_number", "patient", "mrn"],
    "birth_date": ["date_of_birth", "dob"],
    "label": ["gene", "grade", "diagnosis"],
    "date": ["study_date", "visit_date"],
}
NOT_FOUND = "PACS has no eye study of this patient. Check that the ID has kept its leading zeros."
AMBIGUOUS = "PACS has this ID under several birth dates. Add a birth_date column."

Dates = tuple[date, date]


@dataclass(frozen=True)
class Query:
    patient: Patient | None
    dates: Dates | None
    cells: Mapping[str, str] = field(default_factory=dict)  # its row in a list of patients


@dataclass(frozen=True)
class Visit:
    """One patient's studies of one day, or why a listed patient has none."""

    patient: Patient
    date: date | None
    study_uids: tuple[str, ...]
    cells: Mapping[str, str]
    problem: str = ""

    @property
    def iso_date(self) -> str:
        return self.date.isoformat() if self.date else ""


def week_by_week(first: date, last: date) -> list[Query]:
    starts = (first + timedelta(days=days) for days in range(0, (last - first).days + 1, 7))
    return [Query(None, (start, min(start + timedelta(days=6), last))) for start in starts]


def read_patients(path: Path, issuer: str, dates: Dates | None, *, with_labels: bool) -> list[Query]:
    """A row with a date asks for that day alone."""
    sheet = read_sheet(path, ["patient_id", "label"] if with_labels else ["patient_id"], ALIASES)
    births, days = sheet.dates("birth_date"), sheet.dates("date")
    queries = []
    for row in sheet.rows:
        birth, day = births.get(row.number), days.get(row.number)
        patient = Patient(
            issuer=row["issuer"] or issuer,
            id=sheet.identifier(row, "patient_id"),
            birth_date=f"{birth:%Y%m%d}" if birth else "",
        )
        queries.append(Query(patient, (day, day) if day else dates, row.cells))
    sheet.check()
    return queries


def find_visits(retriever: Retriever, query: Query) -> list[Visit]:
    wanted = query.patient
    found = retriever.find(patient_id=wanted.id if wanted else None, dates=query.dates)
    if wanted is None:
        return list(_by_day([(study.patient, study) for study in found], query))
    found = [study for study in found if may_fit(study.patient, wanted)]
    births = {study.patient.birth_date for study in found} - {""}
    if not found or len(births) > 1:
        return [Visit(wanted, None, (), query.cells, AMBIGUOUS if found else NOT_FOUND)]
    patient = wanted.model_copy(update={"birth_date": wanted.birth_date or next(iter(births), "")})
    return list(_by_day([(patient, study) for study in found], query))


def _by_day(studies: Sequence[tuple[Patient, FoundStudy]], query: Query) -> Iterator[Visit]:
    """Oldest first, so that a patient's earlier visits are in the store before their later ones."""
    visits: dict[tuple[Patient, date | None, str], list[str]] = {}
    for patient, study in sorted(studies, key=lambda pair: (pair[1].date or date.min, pair[1].uid)):
        identity = Patient(issuer=patient.issuer, id=patient.id, birth_date=patient.birth_date)
        visits.setdefault((identity, study.date, "" if study.date else study.uid), []).append(study.uid)
    for (patient, day, _), uids in visits.items():
        yield Visit(patient, day, tuple(uids), query.cells)
