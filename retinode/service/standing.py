"""Where a study stands, for one study and as SQL. A listener's metrics use it, so it imports little."""

from enum import StrEnum

from sqlalchemy import ColumnElement, and_, exists, func, select, union
from sqlalchemy.orm import aliased

from retinode.store.database import Store
from retinode.store.tables import (
    UNFINISHED_DELIVERIES,
    DeliveryRow,
    DeliveryState,
    RevisionRow,
    StudyRow,
    StudyState,
)

REJECTED = "A reviewer rejected it."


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


def standing(study: StudyRow) -> tuple[Status, str]:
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
    if delivery.reason.startswith(f"{delivery.destination} ") and not delivery.is_retraction:
        return delivery.reason
    return f"{delivery.destination}{', retraction' if delivery.is_retraction else ''}: {delivery.reason}"


def count_unfinished(store: Store) -> dict[Status, int]:
    with store.reading() as session:
        counted = select(func.count()).select_from(StudyRow)
        return {status: session.scalar(counted.where(has_status(status))) or 0 for status in UNFINISHED}


def has_status(status: Status, *, of_one: bool = False) -> ColumnElement[bool]:
    """`standing`, as SQL. It starts from an index, unless it is asked `of_one` study at a time."""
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
