"""Whether a revision may go to a destination now, must wait for a reviewer, or cannot go at all."""

from retinode.reporting.report import Report
from retinode.settings.destinations import Destination
from retinode.store.tables import DeliveryState

NO_ISSUER = (
    "The images do not say who issued the patient ID, so the patient cannot be found in the EHR. "
    "Set issuer in the configuration and restart the node."
)
HAS_ALERT = "The report opens with an alert, so it waits for review everywhere."
REVIEWED_DESTINATION = "This destination takes reports only after review."


def clearance(report: Report, destination: Destination, reviewer: str | None) -> tuple[DeliveryState, str]:
    """The state that a delivery starts in, and why."""
    if destination.is_ehr and not report.patient.issuer:
        return DeliveryState.HELD, NO_ISSUER
    if reviewer or report.findings.demonstration:
        return DeliveryState.QUEUED, ""
    if report.findings.alerts:
        return DeliveryState.WAITING, HAS_ALERT
    if destination.release == "after_review":
        return DeliveryState.WAITING, REVIEWED_DESTINATION
    return DeliveryState.QUEUED, ""
