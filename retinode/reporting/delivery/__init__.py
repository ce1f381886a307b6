"""Sending a stored revision. Each kind of destination is a module with `send`, `retract` and `probe`.

All raise PassingFaultError for what a retry may mend, and HoldError for what needs a person.
"""

from typing import Any, Protocol

from retinode.reporting.delivery import dicom, dicomweb, fhir, fhir_document, folder, hl7
from retinode.reporting.report import Outgoing
from retinode.settings.destinations import Destination


class Kind(Protocol):
    """Each takes the settings of its own kind."""

    def send(self, destination: Any, outgoing: Outgoing) -> None: ...

    def retract(self, destination: Any, outgoing: Outgoing) -> None: ...

    def probe(self, destination: Any) -> None: ...


KINDS: dict[str, Kind] = {
    "dicom": dicom,
    "dicomweb": dicomweb,
    "fhir": fhir,
    "fhir-document": fhir_document,
    "hl7": hl7,
    "folder": folder,
}


def deliver(destination: Destination, outgoing: Outgoing) -> None:
    """Return once the destination has the revision. Sending it again makes no second report.

    Raises UnconfirmedError if only a person can tell whether an earlier attempt arrived.
    """
    KINDS[destination.kind].send(destination, outgoing)


def retract(destination: Destination, outgoing: Outgoing) -> None:
    """Return once a revision that the destination has, or may have, is withdrawn. It can be repeated."""
    KINDS[destination.kind].retract(destination, outgoing)


def probe(destination: Destination) -> None:
    """File nothing, and raise a RetinodeError that says what to fix if a delivery would fail."""
    KINDS[destination.kind].probe(destination)
