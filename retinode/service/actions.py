"""What an operator can do to a study. Each changes only the store, and the worker does the rest."""

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, DeliveryState, RevisionRow, StudyRow, StudyState, now

LARGEST_ID = 2**31 - 1


def find_study(session: Session, name: str, *, lock: bool = False) -> StudyRow:
    """By the node's own ID for it, or by its StudyInstanceUID."""
    name = name.strip()
    is_id = name.isdecimal() and len(name) <= 10 and int(name) <= LARGEST_ID
    query = select(StudyRow).where(StudyRow.id == int(name) if is_id else StudyRow.uid == name)
    if study := session.scalar(query.with_for_update() if lock else query):
        return study
    raise RetinodeError("There is no such study. Give its ID from `retinode studies`, or its UID.")


def release(store: Store, study_name: str, number: int, reviewer: str) -> list[str]:
    """Send exactly the revision that the reviewer has read. Returns where it now goes."""
    reviewer = " ".join(reviewer.split())
    if not (0 < len(reviewer) <= 64 and reviewer.isprintable()):
        raise RetinodeError("Name the reviewer, in at most 64 characters.")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        revision = _current_revision(study, number)
        waiting = [each for each in revision.deliveries if each.state == DeliveryState.WAITING]
        if not waiting:
            raise RetinodeError(f"Revision {number} of study {study.id} is not waiting for review.")
        revision.reviewer, revision.released_at = reviewer, now()
        study.note("released", revision=number, person=reviewer)
        for delivery in waiting:
            delivery.move_to(DeliveryState.QUEUED)
        return [delivery.destination for delivery in waiting]


def _current_revision(study: StudyRow, number: int) -> RevisionRow:
    last = len(study.revisions)
    if not 1 <= number <= last:
        raise RetinodeError(f"Study {study.id} has no revision {number}.")
    if number < last:
        raise RetinodeError(f"Revision {number} was superseded. Review revision {last}, and release that.")
    if study.state == StudyState.QUEUED:
        raise RetinodeError(f"Study {study.id} is being analysed again. Wait, then review what is current.")
    if study.state == StudyState.HELD:
        raise RetinodeError(f"Study {study.id} is held. {study.reason}")
    return study.revisions[-1]


def rerun(store: Store, study_name: str) -> int:
    """Analyse a study again, with today's bundle and configuration. Returns its ID.

    That gives a new revision, except where a delivery is held and nothing has changed: then only the
    held deliveries are tried again.
    """
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        study.note("rerun")
        study.rerun_requested = True
        # One that is queued keeps the rest of its quiet period.
        if study.state != StudyState.QUEUED or study.attempts:
            study.state, study.reason = StudyState.QUEUED, ""
            study.schedule(now())
        return study.id


def rerun_held(store: Store) -> list[int]:
    """Rerun each study that is held, or has a delivery that is."""
    held = union(
        select(StudyRow.id).filter_by(state=StudyState.HELD),
        select(RevisionRow.study_id).join(DeliveryRow).filter_by(state=DeliveryState.HELD),
    )
    with store.reading() as session:
        study_ids = sorted(session.scalars(held))
    return [rerun(store, str(study_id)) for study_id in study_ids]
