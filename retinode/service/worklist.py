"""Finding studies among many: by status, arrival and patient, a page at a time.

Pages start from a study, not from an offset, so the last is as quick as the first.
"""

import re
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, or_, select, true
from sqlalchemy.orm import Session

from retinode.service.overview import StudyOverview, overviews
from retinode.service.standing import Status, has_status
from retinode.store.database import Store
from retinode.store.tables import Origin, StudyRow, now
from retinode.values import Value

PAGE_SIZE = 25
LONGEST_SEARCH = 200
_MOST_WORDS = 6


class Place(Value):
    """Where a page starts: beyond this study of this section, in either direction."""

    section: int
    study: int
    is_backwards: bool = False


class Query(Value):
    search: str = ""
    status: Status | None = None
    days: int | None = None  # since it was last received
    place: Place | None = None


@dataclass(frozen=True)
class Page:
    studies: list[StudyOverview]
    previous: Place | None
    next: Place | None


def find_page(store: Store, query: Query, size: int = PAGE_SIZE) -> Page:
    """Held studies, then those that wait for review, then the rest. Each section has its newest first."""
    place = query.place
    is_backwards = bool(place and place.is_backwards)
    sections = list(enumerate(_sections(query)))
    if place:
        sections = sections[: place.section + 1][::-1] if is_backwards else sections[place.section :]
    found: list[tuple[int, int]] = []
    with store.reading() as session:
        wanted = select(StudyRow.id).where(_matches(session, query.search))
        if query.days:
            wanted = wanted.where(StudyRow.last_received_at > now() - timedelta(days=query.days))
        for number, condition in sections:
            ids = wanted.where(condition).order_by(StudyRow.id if is_backwards else StudyRow.id.desc())
            if place and place.section == number:
                ids = ids.where(StudyRow.id > place.study if is_backwards else StudyRow.id < place.study)
            found += [(number, each) for each in session.scalars(ids.limit(size + 1 - len(found)))]
            if len(found) > size:
                break
        has_more, shown = len(found) > size, found[:size][:: -1 if is_backwards else 1]
        by_id = {each.id: each for each in overviews(store, session, [study for _, study in shown])}
    if not shown:
        return Page([], None, None)
    has_previous, has_next = (has_more, True) if is_backwards else (bool(place), has_more)
    return Page(
        [by_id[study] for _, study in shown if study in by_id],
        Place(section=shown[0][0], study=shown[0][1], is_backwards=True) if has_previous else None,
        Place(section=shown[-1][0], study=shown[-1][1]) if has_next else None,
    )


def _sections(query: Query) -> list[ColumnElement[bool]]:
    if query.status:
        return [has_status(query.status)]
    rest = ~has_status(Status.HELD, of_one=True) & ~has_status(Status.WAITING, of_one=True)
    # Priors would crowd the list, so they appear only when they are sought.
    live = true() if query.search.strip() else StudyRow.origin == Origin.LIVE
    return [has_status(Status.HELD), has_status(Status.WAITING), live & rest]


def _matches(session: Session, search: str) -> ColumnElement[bool]:
    """Every word must be in the name, the patient ID or the accession number, or be the study's date."""
    search = search.strip()[:LONGEST_SEARCH]
    if number := re.fullmatch(r"(?:#|study )\s*(\d{1,9})", search, re.IGNORECASE):
        return StudyRow.id == int(number[1])
    if re.fullmatch(r"\d+(\.\d+){4,}", search):
        return (StudyRow.uid == search) | (StudyRow.patient_id == search)
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    condition: ColumnElement[bool] = true()
    for word in re.findall(r"[^\s,^]+", search)[:_MOST_WORDS]:
        # SQLite's LIKE ignores the case of ASCII letters, and of no others.
        spellings = {
            each.encode().lower().decode() for each in (word, word.lower(), word.upper(), word.title())
        }
        places = [
            (column.contains if is_sqlite else column.icontains)(spelling, autoescape=True)
            for column in (StudyRow.patient_name, StudyRow.patient_id, StudyRow.accession_number)
            for spelling in spellings
        ]
        if re.fullmatch(r"\d{4}-\d\d-\d\d", word):
            places.append(StudyRow.date == word.replace("-", ""))
        condition &= or_(*places)
    return condition
