"""Sending a stored revision. Each kind of destination is a module with a `send` function."""

from typing import assert_never

from retinode.reporting.delivery import dicom, fhir
from retinode.reporting.report import Outgoing
from retinode.settings.destinations import Destination
from retinode.settings.ehr import FhirDestination
from retinode.settings.pacs import DicomDestination


def deliver(destination: Destination, outgoing: Outgoing) -> None:
    """Return once the destination has the revision. Sending it again makes no second report.

    Raises PassingFaultError for what a retry may mend, and HoldError for what needs a person.
    """
    match destination:
        case DicomDestination():
            dicom.send(destination, outgoing)
        case FhirDestination():
            fhir.send(destination, outgoing)
        case _:
            assert_never(destination)
