"""What an operator can do to a study. Each changes only the store, and the worker does the rest."""

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.service import ledger
from retinode.service.stored_reports import read_report
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.dependants import requeue_dependants
from retinode.store.tables import DeliveryRow, DeliveryState, Origin, RevisionRow, StudyRow, StudyState, now

LARGEST_ID = 2**31 - 1
BY_OPERATOR = "An operator retracted it."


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
    reviewer = named_person(reviewer, "the reviewer")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        revision = current_revision(study, number)
        waiting = [each for each in revision.deliveries if each.state == DeliveryState.WAITING]
        if not waiting:
            raise RetinodeError(f"Revision {number} of study {study.id} is not waiting for review.")
        revision.reviewer, revision.released_at = reviewer, now()
        study.note("released", revision=number, person=reviewer)
        for delivery in waiting:
            delivery.move_to(DeliveryState.QUEUED)
        return [delivery.destination for delivery in waiting]


def resend(
    store: Store, settings: Settings, study_name: str, destination_name: str, number: int | None = None
) -> tuple[DeliveryState, str]:
    """Send the current revision's stored bytes again, or for the first time. Review is not skipped."""
    destination = settings.destination(destination_name)
    if destination is None or destination not in settings.receivers:
        names = ", ".join(each.name for each in settings.receivers) or "none"
        raise RetinodeError(f"There is no such destination. The configuration has: {names}.")
    if settings.is_shadowed(destination.name):
        raise RetinodeError(f"{destination.name} is in shadow mode. End that and restart the node first.")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        revision = current_revision(study, number)
        report = read_report(store.spool, revision)
        study.note("resend", revision=revision.number, destination=destination.name)
        delivery = ledger.delivery_to(revision, destination.name)
        if delivery.is_unconfirmed:  # the operator has looked
            delivery.in_doubt = False
        elif delivery.state == DeliveryState.SENT and destination.kind == "fhir-document":
            delivery.in_doubt = True  # a second create is a second document, so look for the first
        if delivery.state in (DeliveryState.SENT, DeliveryState.QUEUED):  # it was cleared then
            delivery.move_to(DeliveryState.QUEUED)
        else:
            delivery.move_to(*ledger.clearance(report, destination, revision.reviewer, settings))
        return delivery.state, delivery.reason


def settle(store: Store, study_name: str, destination: str, person: str, *, is_done: bool) -> None:
    """End a held delivery or retraction on the word of a person who has looked at the receiver."""
    person = named_person(person, "who looked")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        held = [
            each
            for each in study.deliveries
            if (each.destination, each.state) == (destination, DeliveryState.HELD)
            and (each.may_have_arrived or each.is_retraction)
        ]
        if not held:
            raise RetinodeError(f"Study {study.id} has nothing held that may have reached that destination.")
        outcome = "It is done at the receiver." if is_done else "It is not done, and is tried again."
        for delivery in held:
            number = delivery.revision.number
            study.note("settled", outcome, revision=number, destination=destination, person=person)
            delivery.in_doubt = False
            delivery.move_to(DeliveryState.SENT if is_done else DeliveryState.QUEUED)


def retract(store: Store, study_name: str, person: str) -> list[str]:
    """Withdraw a study's reports, and keep it out of this patient's others. Returns where they had gone."""
    person = named_person(person, "who retracts it")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        reported = study.current and read_report(store.spool, study.current).patient.id
        study.retracted_from = reported or study.patient_id
        destinations = ledger.withdraw(study, BY_OPERATOR, person)
        requeue_dependants(study, is_leaving=True)
        if study.state == StudyState.QUEUED:  # its correction may be what is arriving
            study.rerun_requested = False
            study.requeue()
        else:
            study.move_to(StudyState.RETRACTED, BY_OPERATOR, person=person)
        return destinations


def set_aside(store: Store, study_name: str, keep_patient: str | None) -> tuple[int, int]:
    """Stop using the images of every other patient ID or, with none to keep, those that PACS did not
    include when it last sent the study. Their files stay. Returns how many are set aside, and kept."""
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        instances = session.scalars(study.instances.select().filter_by(replaced_at=None)).all()
        if keep_patient is None:
            kept = [each for each in instances if each.sending == study.sendings]
        else:
            kept = [each for each in instances if each.patient["id"] == keep_patient.strip()]
        if not kept:
            raise RetinodeError(f"That would keep no image of study {study.id}. Check the patient ID.")
        if len(kept) == len(instances):
            raise RetinodeError(
                f"That would set no image of study {study.id} aside. Correct the study in PACS, "
                "send all of it again, and then give --earlier."
            )
        for instance in set(instances) - set(kept):
            instance.replaced_at = now()
        study.note("set aside", f"An operator set {len(instances) - len(kept)} of its images aside.")
        if study.patient_id != kept[-1].patient["id"]:
            requeue_dependants(study, is_leaving=True)
        study.patient_id, study.patient_name = kept[-1].patient["id"], kept[-1].patient["name"]
        if study.origin == Origin.LIVE:
            study.requeue()
        return len(instances) - len(kept), len(kept)


def rerun(store: Store, study_name: str, *, undo_retraction: bool = True) -> int:
    """Analyse a study again, with today's bundle and configuration. Returns its ID.

    That gives a new revision, except where a delivery is held and nothing has changed: then only the
    held deliveries are tried again.
    """
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        if study.origin != Origin.LIVE:
            raise RetinodeError(f"Study {study.id} was only fetched. To get its report, send it to a route.")
        study.note("rerun")
        study.rerun_requested = True
        if undo_retraction:
            study.retracted_from = None
        if study.search and not study.search.is_complete:
            study.search.question = ""
        for delivery in study.deliveries:
            if delivery.is_retraction and delivery.state == DeliveryState.HELD:
                delivery.move_to(DeliveryState.QUEUED)
        if study.state != StudyState.QUEUED or study.reason:
            study.requeue()
        return study.id


def rerun_held(store: Store) -> list[int]:
    """Rerun each study that is held, or has a delivery that is."""
    held = union(
        select(StudyRow.id).filter_by(state=StudyState.HELD),
        select(RevisionRow.study_id).join(DeliveryRow).filter_by(state=DeliveryState.HELD),
    )
    with store.reading() as session:
        study_ids = sorted(session.scalars(held))
    return [rerun(store, str(study_id), undo_retraction=False) for study_id in study_ids]


def named_person(name: str, role: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= 64 and name.isprintable()):
        raise RetinodeError(f"Name {role}, in at most 64 characters.")
    return name


def current_revision(study: StudyRow, number: int | None) -> RevisionRow:
    last = study.revisions[-1].number if study.revisions else 0
    if number is not None and not 1 <= number <= last:
        raise RetinodeError(f"Study {study.id} has no revision {number}.")
    if number is not None and number < last:
        raise RetinodeError(f"Revision {number} was superseded. Revision {last} is the latest.")
    if study.state == StudyState.QUEUED:
        raise RetinodeError(f"Study {study.id} is being analysed again. Wait, then review what is current.")
    if study.state != StudyState.REPORTED:
        raise RetinodeError(f"Study {study.id} is {study.state}. {study.reason}")
    return study.revisions[-1]
