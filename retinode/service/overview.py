"""What an operator sees: where each study stands, why, and what to do next."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path

from sqlalchemy import ColumnElement, func, select, union
from sqlalchemy.orm import Session, selectinload

from retinode.service.actions import find_study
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

UNFINISHED_DELIVERIES = (DeliveryState.HELD, DeliveryState.WAITING, DeliveryState.QUEUED)


class Status(StrEnum):
    """A study's own state or, once it is reported, that of its least advanced delivery."""

    HELD = "held"
    WAITING = "waiting"
    QUEUED = "queued"
    SENT = "sent"
    REPORTED = "reported"  # with no destination to send it to
    SHADOW = "shadow"
    IGNORED = "ignored"
    MERGED = "merged"
    RETRACTED = "retracted"
    FETCHED = "fetched"


class Delivery(Value):
    destination: str
    is_retraction: bool
    state: DeliveryState
    reason: str
    attempts: int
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
    date: str
    accession_number: str
    origin: Origin
    images: int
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
    """Every study that is unfinished, and the latest live ones whatever their status. Newest first."""
    newest = (
        select(StudyRow.id)
        .filter_by(origin=Origin.LIVE)
        .order_by(StudyRow.id.desc())
        .limit(latest)
        .subquery()
    )
    wanted = union(
        select(newest.c.id),
        select(StudyRow.id).where(StudyRow.state.in_([StudyState.HELD, StudyState.QUEUED])),
        select(RevisionRow.study_id).join(DeliveryRow).where(DeliveryRow.state.in_(UNFINISHED_DELIVERIES)),
    )
    with store.reading() as session:
        return _overviews(store, session, StudyRow.id.in_(wanted))


def study_history(store: Store, study_name: str) -> StudyHistory:
    with store.reading() as session:
        study = find_study(session, study_name)
        [overview] = _overviews(store, session, StudyRow.id == study.id)
        entries = session.scalars(study.journal.select())
        journal = tuple(JournalEntry.model_validate(entry, from_attributes=True) for entry in entries)
        return StudyHistory(**dict(overview), journal=journal)


def _overviews(store: Store, session: Session, condition: ColumnElement[bool]) -> list[StudyOverview]:
    images = select(func.count()).where(
        InstanceRow.study_id == StudyRow.id, InstanceRow.replaced_at.is_(None)
    )
    query = (
        select(StudyRow, images.scalar_subquery())
        .where(condition)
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
        date=study.date,
        accession_number=study.accession_number,
        origin=study.origin,
        images=images,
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
    states = {delivery.state for delivery in study.revisions[-1].deliveries}
    for state in (DeliveryState.SENT, DeliveryState.SHADOW):
        if state in states:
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
