"""What each destination has of a study, and what it is owed. The study must be locked."""

from retinode.reporting.report import Report
from retinode.settings.destinations import Destination
from retinode.settings.node import Settings
from retinode.store.tables import DeliveryRow, DeliveryState, RevisionRow, StudyRow, now

NO_ISSUER = (
    "The images do not say who issued the patient ID, so the patient cannot be found in the EHR. "
    "Set issuer in the configuration, restart the node, then rerun the study."
)
HAS_ALERT = "The report opens with an alert, so it waits for review everywhere."
REVIEWED_DESTINATION = "This destination takes reports only after review."
IN_SHADOW = "Shadow mode: it is kept, and not sent."
VERIFICATION_ID_PREFIX = "RETINODE-VERIFY-"


def clearance(
    report: Report, destination: Destination, reviewer: str | None, settings: Settings
) -> tuple[DeliveryState, str]:
    """Whether a revision may go to a destination now, must wait for a reviewer, or cannot go at all."""
    if settings.is_shadowed(destination.name):
        return DeliveryState.SHADOW, IN_SHADOW
    if (
        destination.is_ehr
        and report.patient.is_phantom
        and report.patient.id.startswith(VERIFICATION_ID_PREFIX)
    ):
        return DeliveryState.DROPPED, "The acceptance test's phantom has no chart."
    if destination.is_ehr and not report.patient.issuer:
        return DeliveryState.HELD, NO_ISSUER
    if reviewer or report.findings.demonstration:
        return DeliveryState.QUEUED, ""
    if report.findings.alerts:
        return DeliveryState.WAITING, HAS_ALERT
    if destination.release == "after_review":
        return DeliveryState.WAITING, REVIEWED_DESTINATION
    return DeliveryState.QUEUED, ""


def delivery_to(revision: RevisionRow, destination: str, *, is_retraction: bool = False) -> DeliveryRow:
    """The caller moves it to a state."""
    for delivery in revision.deliveries:
        if (delivery.destination, delivery.is_retraction) == (destination, is_retraction):
            return delivery
    delivery = DeliveryRow(destination=destination, is_retraction=is_retraction)
    revision.deliveries.append(delivery)
    return delivery


def supersede(study: StudyRow, *, even_cleared: bool) -> None:
    """What was cleared to go usually still goes first, since the next revision cites it."""
    unsent = {DeliveryState.WAITING, DeliveryState.HELD, *([DeliveryState.QUEUED] if even_cleared else [])}
    for delivery in study.deliveries:
        if delivery.state in unsent and not delivery.is_retraction:
            delivery.move_to(DeliveryState.SUPERSEDED)


def withdraw(study: StudyRow, reason: str, person: str | None = None) -> list[str]:
    """Retract every revision from each destination that has it, or may have it. Returns those."""
    supersede(study, even_cleared=True)
    destinations = []
    for revision in (each for each in study.revisions if not each.retracted_at):
        revision.retracted_at = now()
        study.note("retracted", reason, revision=revision.number, person=person)
        for name in [each.destination for each in revision.deliveries if each.may_have_arrived]:
            delivery_to(revision, name, is_retraction=True).move_to(DeliveryState.QUEUED)
            destinations.append(name)
    return list(dict.fromkeys(destinations))


def replaced_by(delivery: DeliveryRow) -> RevisionRow | None:
    """The last earlier revision that the delivery's destination has, or may have."""
    earlier = [
        each.revision
        for each in delivery.revision.study.deliveries
        if each.destination == delivery.destination
        and each.may_have_arrived
        and each.revision.number < delivery.revision.number
        and not each.revision.retracted_at
    ]
    return earlier[-1] if earlier else None
