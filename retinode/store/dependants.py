"""The reports that may rest on a study: those of the same visit, and of the patient's later ones."""

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import object_session

from retinode.store.tables import IS_PURGED, InstanceRow, RequestRow, StudyRow, StudyState, now


def requeue_dependants(study: StudyRow, *, is_leaving: bool = False) -> None:
    """Have them analysed again, which revises only those whose fingerprint has changed.

    When a study `is_leaving` its visit, another of that day may have to take over its report.
    """
    if not (study.patient_id and study.date):
        return
    is_dependant = (StudyRow.state == StudyState.REPORTED) & (StudyRow.date >= study.date)
    if is_leaving:
        is_dependant |= (StudyRow.state == StudyState.MERGED) & (StudyRow.date == study.date)
    others = select(StudyRow).where(StudyRow.patient_id == study.patient_id, StudyRow.id != study.id)
    others = others.where(~IS_PURGED)  # they could only be held
    session = object_session(study)
    assert session
    for other in session.scalars(others.where(is_dependant).order_by(StudyRow.date).with_for_update()).all():
        other.note("reopened", f"Study {study.id} of the same patient has changed.")
        other.requeue()


def disown(study: StudyRow, fetched: ColumnElement[bool], reason: str) -> None:
    """Stop using these images of a locked study, which may be fetched again, and revise what used them."""
    session = object_session(study)
    assert session
    used = update(InstanceRow).filter_by(study_id=study.id, replaced_at=None).where(fetched)
    if session.scalars(used.values(replaced_at=now()).returning(InstanceRow.id)).all():
        study.note("set aside", reason)
        session.execute(delete(RequestRow).filter_by(study_uid=study.uid, is_complete=True))
        requeue_dependants(study)
