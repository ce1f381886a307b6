"""What an operator sees: where each study stands, why, and what to do next."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from sqlalchemy import ColumnElement, and_, bindparam, exists, func, select, union
from sqlalchemy.orm import Session, aliased, selectinload

from retinode.errors import HoldError
from retinode.reporting.report import Report
from retinode.service.actions import find_study
from retinode.service.rejection import REJECTED, UNFINISHED_DELIVERIES
from retinode.service.stored_reports import read_report
from retinode.store.database import Store
from retinode.store.tables import (
    DeliveryRow,
    DeliveryState,
    InstanceRow,
    Origin,
    RevisionRow,
    StudyRow,
    StudyState,
)
from retinode.values import Value

MOST_UNFINISHED = 100  # of each status, unless more of the latest are asked for


class Status(StrEnum):
    """A study's own state or, once it is reported, that of its least advanced delivery."""

    HELD = "held"
    WAITING = "waiting"
    QUEUED = "queued"
    SENT = "sent"
    REJECTED = "rejected"
    REPORTED = "reported"  # with no destination to send it to
    SHADOW = "shadow"
    IGNORED = "ignored"
    MERGED = "merged"
    RETRACTED = "retracted"
    FETCHED = "fetched"


UNFINISHED = (Status.HELD, Status.WAITING, Status.QUEUED)
# How a report's deliveries can have ended. The first that its last revision has decides.
_OUTCOMES = {
    Status.REJECTED: (DeliveryRow.state == DeliveryState.DROPPED)
    & (DeliveryRow.reason == REJECTED)
    & RevisionRow.reviewer.is_(None),
    Status.SENT: DeliveryRow.state == DeliveryState.SENT,
    Status.SHADOW: DeliveryRow.state == DeliveryState.SHADOW,
}


class Delivery(Value):
    destination: str
    is_retraction: bool
    state: DeliveryState
    reason: str
    attempts: int
    is_unconfirmed: bool
    may_have_arrived: bool
    sent_at: datetime | None


class Revision(Value):
    number: int
    created_at: datetime
    reviewer: str | None
    retracted_at: datetime | None
    folder: Path
    deliveries: tuple[Delivery, ...]


class StudyOverview(Value):
    id: int
    uid: str
    patient_issuer: str
    patient_id: str
    patient_name: str
    date: str
    accession_number: str
    origin: Origin
    images: int
    are_images_purged: bool
    is_mixed: bool
    last_received_at: datetime
    status: Status
    reason: str
    next_step: str
    revisions: tuple[Revision, ...]


class JournalEntry(Value):
    at: datetime
    event: str
    revision: int | None
    destination: str | None
    person: str | None
    detail: str


class StudyHistory(StudyOverview):
    journal: tuple[JournalEntry, ...]


def list_studies(store: Store, latest: int = 50) -> list[StudyOverview]:
    """The studies that are unfinished, and the latest live ones whatever their status. Newest first."""
    newest = select(StudyRow.id).order_by(StudyRow.id.desc())
    with store.reading() as session:
        ids = set(session.scalars(newest.filter_by(origin=Origin.LIVE).limit(latest)))
        for status in UNFINISHED:
            ids.update(session.scalars(newest.where(has_status(status)).limit(max(latest, MOST_UNFINISHED))))
        return overviews(store, session, ids)


def count_unfinished(store: Store) -> dict[Status, int]:
    with store.reading() as session:
        counted = select(func.count()).select_from(StudyRow)
        return {status: session.scalar(counted.where(has_status(status))) or 0 for status in UNFINISHED}


def has_status(status: Status, *, of_one: bool = False) -> ColumnElement[bool]:
    """`_standing`, as SQL. It starts from an index, unless it is asked `of_one` study at a time."""
    delivered = select(RevisionRow.study_id).join(DeliveryRow)

    def has(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        # Nested, since SQLite might begin a join from every delivery in that state, for each study.
        delivery = exists().where(DeliveryRow.revision_id == RevisionRow.id, *conditions)
        revision = exists().where(
            RevisionRow.study_id == StudyRow.id, delivery.correlate(RevisionRow, StudyRow)
        )
        return revision.correlate(StudyRow)

    is_busy = StudyRow.state.in_([StudyState.QUEUED, StudyState.HELD])
    if status in UNFINISHED:
        state = DeliveryState(status)
        own = StudyRow.state.in_([each for each in StudyState if each.value == status.value])
        graver = UNFINISHED_DELIVERIES[: UNFINISHED_DELIVERIES.index(state)]
        is_next = and_(~is_busy, *(~has(DeliveryRow.state == each) for each in graver))
        if of_one:
            return own | (has(DeliveryRow.state == state) & is_next)
        candidates = union(select(StudyRow.id).where(own), delivered.where(DeliveryRow.state == state))
        return StudyRow.id.in_(candidates) & (own | is_next)
    is_finished = ~has(DeliveryRow.state.in_(UNFINISHED_DELIVERIES))
    if status not in _OUTCOMES and status != Status.REPORTED:
        return (StudyRow.state == StudyState(status)) & is_finished
    later = aliased(RevisionRow)
    is_last = ~exists().where(
        later.study_id == RevisionRow.study_id, later.number > RevisionRow.number
    ).correlate(RevisionRow)
    conditions: list[ColumnElement[bool]] = []
    for outcome, ended_so in _OUTCOMES.items():
        is_so = has(ended_so, is_last)
        if outcome == status:
            # Sent is the usual end, so the newest studies soon fill a page, or are soon ruled out.
            among = [] if status == Status.SENT else [StudyRow.id.in_(delivered.where(ended_so))]
            conditions = [*among, is_so, *conditions]
            break
        conditions.insert(0 if outcome == Status.SENT else len(conditions), ~is_so)
    return and_(StudyRow.state == StudyState.REPORTED, *conditions, is_finished)


def study_history(store: Store, study_name: str) -> StudyHistory:
    with store.reading() as session:
        study = find_study(session, study_name)
        [overview] = overviews(store, session, [study.id])
        entries = session.scalars(study.journal.select())
        journal = tuple(JournalEntry.model_validate(entry, from_attributes=True) for entry in entries)
        return StudyHistory(**dict(overview), journal=journal)


def stored_report(store: Store, study_id: int, number: int) -> Report:
    with store.reading() as session:
        if revision := session.scalar(select(RevisionRow).filter_by(study_id=study_id, number=number)):
            return read_report(store.spool, revision)
    raise HoldError(f"Study {study_id} has no revision {number}.")


def overviews(store: Store, session: Session, ids: Collection[int]) -> list[StudyOverview]:
    images = select(func.count()).where(
        InstanceRow.study_id == StudyRow.id, InstanceRow.replaced_at.is_(None)
    )
    query = (
        select(StudyRow, images.scalar_subquery())
        .where(StudyRow.id.in_(bindparam("ids", list(ids), literal_execute=True)))  # any number of them
        .options(selectinload(StudyRow.revisions).selectinload(RevisionRow.deliveries))
        .order_by(StudyRow.id.desc())
    )
    return [_overview(store, study, count) for study, count in session.execute(query)]


def _overview(store: Store, study: StudyRow, images: int) -> StudyOverview:
    status, reason = _standing(study)
    return StudyOverview(
        id=study.id,
        uid=study.uid,
        patient_issuer=study.patient_issuer,
        patient_id=study.patient_id,
        patient_name=study.patient_name,
        date=study.date,
        accession_number=study.accession_number,
        origin=study.origin,
        images=images,
        are_images_purged=study.purged_through == study.last_received_at,
        is_mixed=study.state == StudyState.HELD and study.is_mixed,
        last_received_at=study.last_received_at,
        status=status,
        reason=reason,
        next_step=_next_step(study, status),
        revisions=tuple(
            Revision(
                number=revision.number,
                created_at=revision.created_at,
                reviewer=revision.reviewer,
                retracted_at=revision.retracted_at,
                folder=store.spool.root / revision.folder,
                deliveries=tuple(
                    Delivery.model_validate(each, from_attributes=True) for each in revision.deliveries
                ),
            )
            for revision in study.revisions
        ),
    )


def _standing(study: StudyRow) -> tuple[Status, str]:
    if study.state in (StudyState.QUEUED, StudyState.HELD):
        return Status(study.state), study.reason
    for state in UNFINISHED_DELIVERIES:
        if found := [delivery for delivery in study.deliveries if delivery.state == state]:
            return Status(state), " ".join(_why(each) for each in found if each.reason)
    if study.state != StudyState.REPORTED:
        return Status(study.state), study.reason
    last = study.revisions[-1].deliveries if study.revisions else []
    if any(each.reason == REJECTED and not each.revision.reviewer for each in last):
        return Status.REJECTED, REJECTED
    for state in (DeliveryState.SENT, DeliveryState.SHADOW):
        if any(each.state == state for each in last):
            return Status(state), ""
    return Status.REPORTED, "No destination is configured."


def _why(delivery: DeliveryRow) -> str:
    return f"{delivery.destination}{', retraction' if delivery.is_retraction else ''}: {delivery.reason}"


def _next_step(study: StudyRow, status: Status) -> str:
    match status:
        case Status.HELD:
            return _way_out_of_hold(study)
        case Status.WAITING:
            number = study.revisions[-1].number
            return f"Read the report, then: retinode release {study.id} --revision {number} --reviewer NAME"
        case Status.QUEUED if study.state == StudyState.QUEUED:
            return "None. The worker analyses it once no more images arrive."
        case Status.QUEUED:
            return "None. The worker keeps trying until it is sent."
        case Status.RETRACTED:
            return f"Correct it in PACS and resend. If it was right after all: retinode rerun {study.id}"
        case _:
            return ""


def _way_out_of_hold(study: StudyRow) -> str:
    if study.state == StudyState.HELD and study.is_mixed:
        command = f"retinode set-aside {study.id}"
        return f"If it is still held after the resend: {command} --earlier, or {command} --keep-patient ID"
    for delivery in study.deliveries:
        if delivery.state == DeliveryState.HELD and (delivery.is_retraction or delivery.is_unconfirmed):
            what = "Withdraw the report by hand" if delivery.is_retraction else "Look for the report"
            command = f"retinode settle {study.id} --at {delivery.destination} --by NAME"
            return f"{what} at the receiver, then: {command} --done (or --again, to send again)"
    return f"Once the cause is mended: retinode rerun {study.id}"
