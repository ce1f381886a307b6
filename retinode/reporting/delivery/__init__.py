"""Sending a stored revision. Each kind of destination is a module with `send`, `retract` and `probe`.

All raise PassingFaultError for what a retry may mend, and HoldError for what needs a person.
"""

from importlib import import_module
from typing import Protocol

from retinode.reporting.report import Outgoing
from retinode.settings.destinations import Destination


class Kind(Protocol):
    def send(self, destination: Destination, outgoing: Outgoing) -> None: ...

    def retract(self, destination: Destination, outgoing: Outgoing) -> None: ...

    def probe(self, destination: Destination) -> None: ...


def _kind(destination: Destination) -> Kind:
    return import_module(f"{__name__}.{destination.kind.replace('-', '_')}")


def deliver(destination: Destination, outgoing: Outgoing) -> None:
    """Return once the destination has the revision. Sending it again makes no second report.

    Raises UnconfirmedError if only a person can tell whether an earlier attempt arrived.
    """
    _kind(destination).send(destination, outgoing)


def retract(destination: Destination, outgoing: Outgoing) -> None:
    """Return once a revision that the destination has, or may have, is withdrawn. It can be repeated."""
    _kind(destination).retract(destination, outgoing)


def probe(destination: Destination) -> None:
    """File nothing, and raise a RetinodeError that says what to fix if a delivery would fail."""
    _kind(destination).probe(destination)
