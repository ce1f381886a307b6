"""Recording an image that has arrived."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import bindparam, func, insert, select, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.findings import Indication
from retinode.identity import Patient, Study
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.dependants import requeue_dependants
from retinode.store.tables import InstanceRow, Origin, RequestRow, Row, StudyRow, StudyState, now

REQUEST_LIFETIME = timedelta(hours=6)
MAX_IMAGES_PER_STUDY = 10_000  # an export may make a file of each B-scan
ANOTHER_PATIENT = "An image has another patient ID, issuer or birth date."

# Built once, since building a statement takes longer than running it.
_LOCK_STUDY = select(StudyRow).where(StudyRow.uid == bindparam("uid")).with_for_update()
_CREATE_STUDY = {
    "sqlite": sqlite.insert(StudyRow).on_conflict_do_nothing(),
    "postgresql": postgresql.insert(StudyRow).on_conflict_do_nothing(),
}
_UPDATE_IF_ARRIVING = (
    update(StudyRow)
    .where(StudyRow.uid == bindparam("study_uid"), StudyRow.origin == Origin.LIVE)
    .where(StudyRow.job.is_not(None), StudyRow.reason == "")
    .where(StudyRow.patient_id == bindparam("same_id"), StudyRow.date == bindparam("same_date"))
    .returning(StudyRow.id, StudyRow.sendings)
)
_OF_STUDY = InstanceRow.study_id == bindparam("study")
_SENT_BEFORE = select(InstanceRow).where(_OF_STUDY, InstanceRow.sop_instance_uid == bindparam("uid"))
_IMAGE_COUNT = select(func.count()).where(_OF_STUDY)
_INSERT_INSTANCE = insert(InstanceRow)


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
    if arrival.route and _record_as_one_more(store, arrival, issuer, settings):
        return
    origin = Origin.LIVE if arrival.route else _requested_as(store, arrival, issuer)
    with store.writing() as session:
        study = _lock_or_create_study(session, arrival.study.uid, origin)
        earlier = session.scalars(_SENT_BEFORE, {"study": study.id, "uid": arrival.sop_instance_uid}).all()
        instance = next((row for row in earlier if row.sha256 == arrival.sha256), None)
        if instance is None:
            _require_place(session.scalars(_IMAGE_COUNT, {"study": study.id}).one())
        kept = _keep(store, arrival, origin)
        if origin == Origin.LIVE and (study.job is None or study.reason):
            study.origin, study.sendings = origin, study.sendings + 1
            study.note("received", f"From {arrival.caller}, for {arrival.called}.")
        elif not study.sendings:
            study.sendings = 1
            study.note("fetched", f"From {arrival.caller}, as {origin}.")
        if instance is None:
            study.instances.add(instance := kept)
        _make_current(instance, earlier, study, arrival)
        date = arrival.study.date or study.date
        if (study.patient_id, study.date) != (arrival.patient.id, date):
            requeue_dependants(study, is_leaving=True)
        study.patient_id, study.date = arrival.patient.id, date
        _note_arrival(study, arrival, issuer, settings)


def _record_as_one_more(store: Store, arrival: Arrival, issuer: str, settings: Settings) -> bool:
    """Most images are new, and only add to a study that is arriving. Without the ORM they take far less."""
    changes = StudyRow(origin=Origin.LIVE)
    _note_arrival(changes, arrival, issuer, settings)
    same = {"study_uid": arrival.study.uid, "same_id": arrival.patient.id, "same_date": arrival.study.date}
    with store.engine.connect() as connection:  # the update comes first, and so locks the study
        study = connection.execute(_UPDATE_IF_ARRIVING, _columns(changes) | same).first()
        if study is None:
            return False
        key = {"study": study.id, "uid": arrival.sop_instance_uid}
        if connection.execute(_SENT_BEFORE, key).first():
            return False
        _require_place(connection.execute(_IMAGE_COUNT, key).scalar_one())
        instance = _keep(store, arrival, Origin.LIVE)
        instance.study_id, instance.sending = study.id, study.sendings
        connection.execute(_INSERT_INSTANCE, _columns(instance))
        connection.commit()
    return True


def _columns(row: Row) -> dict[str, object]:
    return {name: value for name, value in vars(row).items() if name in row.__table__.columns}


def _note_arrival(study: StudyRow, arrival: Arrival, issuer: str, settings: Settings) -> None:
    study.patient_issuer, study.patient_name = issuer, arrival.patient.name
    study.accession_number, study.last_received_at = arrival.study.accession_number, now()
    if study.origin == Origin.LIVE:
        study.requeue(study.last_received_at + timedelta(seconds=settings.listener.quiet_seconds))


def _require_place(images: int) -> None:
    if images >= MAX_IMAGES_PER_STUDY:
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
    if study := session.scalar(_LOCK_STUDY, {"uid": uid}):
        return study
    # Another association may be creating it too.
    times = {"first_received_at": now(), "last_received_at": now()}
    create = _CREATE_STUDY[session.get_bind().dialect.name]
    session.connection().execute(create, {"uid": uid, "state": StudyState.FETCHED, "origin": origin, **times})
    return session.scalars(_LOCK_STUDY, {"uid": uid}).one()


def _keep(store: Store, arrival: Arrival, origin: Origin) -> InstanceRow:
    """Under the study's lock, so that the worker sees the image either as arriving or as recorded."""
    return InstanceRow(
        sop_class_uid=arrival.sop_class_uid,
        sop_instance_uid=arrival.sop_instance_uid,
        sha256=arrival.sha256,
        size=arrival.path.stat().st_size,
        path=store.spool.keep_image(arrival.path, arrival.study.uid, arrival.sha256),
        origin=origin,
        caller=arrival.caller,
        route=sorted(map(str, arrival.route)),
        patient=arrival.patient.model_dump(),
        received_at=now(),
    )


def _make_current(
    instance: InstanceRow, earlier: Sequence[InstanceRow], study: StudyRow, arrival: Arrival
) -> None:
    instance.route = sorted({*map(str, arrival.route), *(name for row in earlier for name in row.route)})
    instance.sending, instance.replaced_at = study.sendings, None
    if arrival.route:
        instance.origin = Origin.LIVE
    for row in earlier:
        if row is not instance and row.replaced_at is None:
            row.replaced_at = now()
            study.note("replaced", f"{arrival.caller} sent an image again, with other content.")
