"""What an operator sees: where each study stands, why, and what to do next."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session, selectinload

from retinode.errors import HoldError, RetinodeError
from retinode.findings import ModelIdentity
from retinode.reporting.report import Report
from retinode.service.actions import find_study
from retinode.service.standing import UNFINISHED, has_status, standing
from retinode.service.standing import Status as Status
from retinode.service.stored_reports import read_report
from retinode.store.database import Store
from retinode.store.tables import (
    DeliveryState,
    InstanceRow,
    Origin,
    RevisionRow,
    StudyRow,
    StudyState,
)
from retinode.values import Value

MOST_UNFINISHED = 100  # of each status, unless more of the latest are asked for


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


def last_model(store: Store) -> ModelIdentity | None:
    """What made the latest report. The engine is a worker's own choice, which only its reports record."""
    with store.reading() as session, suppress(RetinodeError):
        if revision := session.scalar(select(RevisionRow).order_by(RevisionRow.id.desc()).limit(1)):
            return read_report(store.spool, revision).findings.model
    return None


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
    status, reason = standing(study)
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
