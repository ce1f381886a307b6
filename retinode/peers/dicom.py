"""Associations with another DICOM node, and C-STORE over them."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category
from pynetdicom.transport import AddressInformation

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.settings.pacs import DicomDestination

REJECTED_PERMANENTLY = 1  # PS3.8 9.3.4
DUPLICATE_INSTANCE = 0x0111  # PS3.7 annex C
PASSING_STATUSES = frozenset({0x0110, 0x0213, *range(0xA700, 0xA800)})  # processing failure, no resources


def _tune_socket(event: evt.Event, timeout: float) -> None:
    connection = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    assert connection is not None
    connection.settimeout(timeout)  # pynetdicom would wait for ever on a peer that stops reading
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _failure(association: Association, peer: DicomDestination) -> RetinodeError:
    answer = association.acceptor.primitive
    if association.is_rejected and answer:
        rejection = f"{peer.name} rejected the association: {answer.reason_str}."
        if answer.result == REJECTED_PERMANENTLY:
            return HoldError(f"{rejection} Check ae_title, and that it knows {peer.calling_ae_title}.")
        return PassingFaultError(rejection)
    if association.rejected_contexts:
        return HoldError(f"{peer.name} accepts none of the SOP classes offered. Enable them there.")
    return PassingFaultError(f"{peer.name} did not answer at {peer.host}:{peer.port}.")


@contextmanager
def associate(peer: DicomDestination, sop_classes: Iterable[str]) -> Iterator[Association]:
    """An association on which the peer accepted at least one of the classes."""
    entity = AE(peer.calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = peer.timeout_seconds
    entity.dimse_timeout = entity.network_timeout = peer.timeout_seconds
    for sop_class in sop_classes:
        # A context each, so that a peer that prefers implicit VR still gets the stored encoding.
        entity.add_requested_context(sop_class, ExplicitVRLittleEndian)
        entity.add_requested_context(sop_class, ImplicitVRLittleEndian)
    try:
        address = AddressInformation(peer.host, peer.port)
        association = entity.associate(
            address.address,
            peer.port,
            ae_title=peer.ae_title,
            # Left to choose this, the resolver makes probing `connect` calls, which an audit would flag.
            bind_address=("0.0.0.0" if address.is_ipv4 else "::", 0),
            evt_handlers=[(evt.EVT_CONN_OPEN, _tune_socket, [peer.timeout_seconds])],
        )
    except OSError as error:
        raise PassingFaultError(f"{peer.name} cannot be reached at {peer.host}: {error.strerror}.") from None
    if not association.is_established:
        raise _failure(association, peer)
    try:
        yield association
    finally:
        association.release()


def store(association: Association, instance: Dataset) -> None:
    """Return once the peer has the instance. Its error comment may name the patient, so is never shown."""
    kind = instance.SOPClassUID.name
    if all(context.abstract_syntax != instance.SOPClassUID for context in association.accepted_contexts):
        raise HoldError(f"It does not accept {kind}.")
    try:
        status = association.send_c_store(instance).get("Status")
    except RuntimeError:  # the association has already ended
        status = None
    if status is None:
        raise PassingFaultError(f"It gave no answer to {kind}.")
    if status == DUPLICATE_INSTANCE or code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING):
        return
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown"))
    fault = PassingFaultError if status in PASSING_STATUSES else HoldError
    raise fault(f"It answered {kind} with status 0x{status:04X} ({meaning}).")
