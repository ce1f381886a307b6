"""Recording an image that has arrived."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from retinode.findings import Indication
from retinode.identity import Patient, Study
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, StudyRow, StudyState, now


@dataclass(frozen=True)
class Arrival:
    path: Path  # whole and synced, in the spool's incoming folder
    sha256: str
    sop_class_uid: str
    sop_instance_uid: str
    study: Study
    patient: Patient  # with no issuer but its header's
    caller: str
    called: str
    route: frozenset[Indication]


def record_arrival(store: Store, arrival: Arrival, settings: Settings) -> None:
    """Keep the image and restart its study's quiet period, durably."""
    with store.writing() as session:
        study = _lock_or_create_study(session, arrival.study.uid)
        # Under the lock, so that the worker sees the image either as arriving or as recorded.
        path = store.spool.keep_image(arrival.path, study.uid, arrival.sha256)
        if study.job is None:
            study.note("received", f"From {arrival.caller}, for {arrival.called}.")
        _record_instance(session, study, arrival, path, (store.spool.root / path).stat().st_size)
        study.patient_issuer = arrival.patient.issuer or settings.issuer_for(arrival.caller)
        study.patient_id, study.patient_name = arrival.patient.id, arrival.patient.name
        study.date, study.accession_number = arrival.study.date, arrival.study.accession_number
        study.state, study.reason, study.last_received_at = StudyState.QUEUED, "", now()
        study.schedule(study.last_received_at + timedelta(seconds=settings.listener.quiet_seconds))


def _lock_or_create_study(session: Session, uid: str) -> StudyRow:
    locked = select(StudyRow).filter_by(uid=uid).with_for_update()
    if study := session.scalar(locked):
        return study
    # Another association may be creating it too.
    dialect = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    values = {"uid": uid, "state": StudyState.QUEUED, "first_received_at": now(), "last_received_at": now()}
    session.execute(dialect.insert(StudyRow).values(values).on_conflict_do_nothing())
    return session.scalars(locked).one()


def _record_instance(session: Session, study: StudyRow, arrival: Arrival, path: str, size: int) -> None:
    earlier = session.scalars(
        select(InstanceRow).filter_by(study_id=study.id, sop_instance_uid=arrival.sop_instance_uid)
    ).all()
    instance = next((row for row in earlier if row.sha256 == arrival.sha256), None)
    if instance is None:
        instance = InstanceRow(
            sop_class_uid=arrival.sop_class_uid,
            sop_instance_uid=arrival.sop_instance_uid,
            sha256=arrival.sha256,
            path=path,
            size=size,
            caller=arrival.caller,
            patient=arrival.patient.model_dump(),
            received_at=now(),
        )
        study.instances.add(instance)
    instance.route = sorted({*map(str, arrival.route), *(name for row in earlier for name in row.route)})
    instance.replaced_at = None
    for row in earlier:
        if row is not instance and row.replaced_at is None:
            row.replaced_at = now()
            study.note("replaced", f"{arrival.caller} sent an image again, with other content.")
