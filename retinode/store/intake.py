"""Recording an image that has arrived."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import func, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.findings import Indication
from retinode.identity import Patient, Study
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.dependants import requeue_dependants
from retinode.store.tables import InstanceRow, Origin, RequestRow, StudyRow, StudyState, now

REQUEST_LIFETIME = timedelta(hours=6)
MAX_IMAGES_PER_STUDY = 10_000  # an export may make a file of each B-scan
CLOCK_TOLERANCE = timedelta(minutes=1)  # between machines
ANOTHER_PATIENT = "An image has another patient ID, issuer or birth date."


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
    route: frozenset[Indication]  # empty for an image that the node fetched


class UnwantedImageError(RetinodeError):
    """PACS returned an image that is not what the node asked for."""


def record_arrival(store: Store, arrival: Arrival, settings: Settings) -> None:
    """Keep the image durably and, for a live study, restart its quiet period."""
    issuer = arrival.patient.issuer or settings.issuer_for(arrival.caller)
    origin = Origin.LIVE if arrival.route else _requested_as(store, arrival, issuer)
    with store.writing() as session:
        study = _lock_or_create_study(session, arrival.study.uid, origin)
        _require_place(session, study, arrival)
        # Under the lock, so that the worker sees the image either as arriving or as recorded.
        path = store.spool.keep_image(arrival.path, study.uid, arrival.sha256)
        if origin == Origin.LIVE and (study.job is None or study.reason):
            study.origin, study.sendings = origin, study.sendings + 1
            study.note("received", f"From {arrival.caller}, for {arrival.called}.")
        elif not study.sendings:
            study.sendings = 1
            study.note("fetched", f"From {arrival.caller}, as {origin}.")
        _record_instance(session, study, arrival, origin, path, (store.spool.root / path).stat().st_size)
        date = arrival.study.date or study.date
        if study.origin == Origin.LIVE and (study.patient_id, study.date) != (arrival.patient.id, date):
            requeue_dependants(study, is_leaving=True)
        study.patient_issuer, study.date = issuer, date
        study.patient_id, study.patient_name = arrival.patient.id, arrival.patient.name
        study.accession_number, study.last_received_at = arrival.study.accession_number, now()
        if study.origin == Origin.LIVE:
            study.requeue(study.last_received_at + timedelta(seconds=settings.listener.quiet_seconds))


def restart_quiet_periods(store: Store, settings: Settings) -> None:
    """Of studies that arrived in what is now the future, and would wait for the clock to catch up."""
    future = now() + CLOCK_TOLERANCE
    stranded = select(StudyRow).where(StudyRow.due_at > future, StudyRow.last_received_at > future)
    with store.reading() as session:
        if not session.scalar(stranded.limit(1)):
            return
    with store.writing() as session:
        for study in session.scalars(stranded.with_for_update(skip_locked=True)).all():
            study.last_received_at = now()
            study.schedule(now() + timedelta(seconds=settings.listener.quiet_seconds))


def _require_place(session: Session, study: StudyRow, arrival: Arrival) -> None:
    others = select(func.count()).where(
        InstanceRow.study_id == study.id, InstanceRow.sha256 != arrival.sha256
    )
    if session.scalars(others).one() >= MAX_IMAGES_PER_STUDY:
        raise RetinodeError(f"The study already has {MAX_IMAGES_PER_STUDY} images.")


def _requested_as(store: Store, arrival: Arrival, issuer: str) -> Origin:
    is_unanswered = ~RequestRow.is_complete & (RequestRow.asked_at > now() - REQUEST_LIFETIME)
    is_open = is_unanswered & (RequestRow.study_uid == arrival.study.uid)
    with store.reading() as session:
        requests = session.scalars(select(RequestRow).where(is_open)).all()
    if not requests:
        raise UnwantedImageError("The node has not asked for this study.")
    patient = arrival.patient.model_copy(update={"issuer": issuer})
    for request in requests:
        if fits(patient, Patient.model_validate(request.patient)):
            return request.origin
    with store.writing() as session:
        session.execute(update(RequestRow).where(is_open).values(brought_stranger=True))
    raise UnwantedImageError(ANOTHER_PATIENT)


def fits(patient: Patient, wanted: Patient) -> bool:
    """An issuer or birth date that is not known of the wanted patient cannot be checked."""
    return (
        patient.id == wanted.id
        and wanted.issuer in ("", patient.issuer)
        and wanted.birth_date in ("", patient.birth_date)
    )


def may_fit(listed: Patient, wanted: Patient) -> bool:
    """For a query's answer, which may omit what the images say. They are checked in their turn."""
    omitted = {name: getattr(wanted, name) for name in ("issuer", "birth_date") if not getattr(listed, name)}
    return fits(listed.model_copy(update=omitted), wanted)


def _lock_or_create_study(session: Session, uid: str, origin: Origin) -> StudyRow:
    locked = select(StudyRow).filter_by(uid=uid).with_for_update()
    if study := session.scalar(locked):
        return study
    # Another association may be creating it too.
    dialect = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    row = dialect.insert(StudyRow).values(
        uid=uid, state=StudyState.FETCHED, origin=origin, first_received_at=now(), last_received_at=now()
    )
    session.execute(row.on_conflict_do_nothing())
    return session.scalars(locked).one()


def _record_instance(
    session: Session, study: StudyRow, arrival: Arrival, origin: Origin, path: str, size: int
) -> None:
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
            origin=origin,
            caller=arrival.caller,
            patient=arrival.patient.model_dump(),
            received_at=now(),
        )
        study.instances.add(instance)
    instance.route = sorted({*map(str, arrival.route), *(name for row in earlier for name in row.route)})
    instance.sending, instance.replaced_at = study.sendings, None
    if origin == Origin.LIVE:
        instance.origin = origin
    for row in earlier:
        if row is not instance and row.replaced_at is None:
            row.replaced_at = now()
            study.note("replaced", f"{arrival.caller} sent an image again, with other content.")
