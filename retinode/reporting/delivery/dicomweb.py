"""STOW-RS of a revision's objects or of their rejection note."""

from collections.abc import Mapping

from retinode.peers import dicomweb, http
from retinode.reporting.delivery import objects
from retinode.reporting.report import Outgoing, derive_uid
from retinode.settings.pacs import DicomWebDestination


def send(destination: DicomWebDestination, outgoing: Outgoing) -> None:
    try:
        _deliver(destination, objects.report_files(destination, outgoing))
    except http.UnreachableError:
        outgoing.set_in_doubt(outgoing.in_doubt)  # it adds nothing to withdraw
        raise


def retract(destination: DicomWebDestination, outgoing: Outgoing) -> None:
    _deliver(destination, objects.retraction_files(destination, outgoing))


def probe(destination: DicomWebDestination) -> None:
    """A search for a study that does not exist: STOW-RS cannot be tried without storing."""
    with http.connect(destination) as peer:
        dicomweb.search_page(peer, "studies", {"StudyInstanceUID": derive_uid("probe")})


def _deliver(destination: DicomWebDestination, files: Mapping[str, bytes]) -> None:
    """A request per object, since a server may refuse a whole request for one part of it."""
    with http.connect(destination) as peer:
        objects.store_each(
            destination.name, files, lambda file: dicomweb.store(peer, objects.decoded(file), file)
        )
