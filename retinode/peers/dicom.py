"""Associations with another DICOM node, and C-ECHO and C-STORE over them."""

import socket
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydicom import Dataset, uid
from pynetdicom import AE, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.status import (
    GENERAL_STATUS,
    STATUS_SUCCESS,
    STATUS_WARNING,
    STORAGE_SERVICE_CLASS_STATUS,
    code_to_category,
)
from pynetdicom.transport import AddressInformation

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.settings.pacs import DicomDestination

VERIFICATION = uid.UID("1.2.840.10008.1.1")
PLAIN_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
LOSSLESS_SYNTAXES = (
    *PLAIN_SYNTAXES,
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless),
    *(uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian),
)
OFFERED_PDU_BYTES = 128 * 1024
REJECTED_PERMANENTLY = 1  # PS3.8 9.3.4
DUPLICATE_INSTANCE = 0x0111  # PS3.7 annex C
# Processing failure, out of resources, and sub-operations that failed
PASSING_STATUSES = frozenset({0x0110, 0x0213, *range(0xA700, 0xA800), 0xB000})


def _tune_socket(event: evt.Event, timeout: float) -> None:
    connection = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    assert connection is not None
    connection.settimeout(timeout)  # pynetdicom would wait for ever on a peer that stops reading
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def leave_responses_to_requests(provider: DIMSEServiceProvider) -> None:
    """pynetdicom's idle loop can take a response, and drop it, when one request closely follows another."""
    take = provider.get_msg
    provider.get_msg = lambda block=False: take(block) if block else (None, None)  # type: ignore[method-assign]


def _failure(association: Association, peer: DicomDestination) -> RetinodeError:
    # pynetdicom leaves a rejection unread if the peer has hung up by the time that it looks.
    answer = association.acceptor.primitive or association.dul.receive_pdu(wait=False)
    if isinstance(answer, A_ASSOCIATE) and answer.result:
        rejection = f"{peer.name} rejected the association: {answer.reason_str}."
        if answer.result == REJECTED_PERMANENTLY:
            return HoldError(f"{rejection} Check ae_title, and that it knows {peer.calling_ae_title}.")
        return PassingFaultError(rejection)
    if association.rejected_contexts:
        return HoldError(f"{peer.name} accepts none of the SOP classes offered. Enable them there.")
    or_tls = ", or the TLS handshake failed" if peer.tls else ""
    return PassingFaultError(f"{peer.name} did not answer at {peer.host}:{peer.port}{or_tls}.")


@contextmanager
def associate(
    peer: DicomDestination, sop_classes: Iterable[str], incoming: Sequence[tuple[str, Sequence[str]]] = ()
) -> Iterator[Association]:
    """An association on which the peer accepted at least one of the classes.

    `incoming` has the classes and syntaxes in which the peer may send instances back.
    """
    entity = AE(peer.calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = peer.timeout_seconds
    entity.dimse_timeout = entity.network_timeout = peer.timeout_seconds
    for sop_class in sop_classes:
        # A context each, so that a peer that prefers implicit VR still gets the stored encoding.
        for syntax in PLAIN_SYNTAXES:
            entity.add_requested_context(sop_class, syntax)
    for sop_class, syntaxes in incoming:
        entity.add_requested_context(sop_class, [*syntaxes])
    try:
        address = AddressInformation(peer.host, peer.port)
        association = entity.associate(
            address.address,
            peer.port,
            ae_title=peer.ae_title,
            max_pdu=OFFERED_PDU_BYTES,
            ext_neg=[build_role(sop_class, scp_role=True) for sop_class in dict(incoming)],
            tls_args=(peer.tls.client_context(), peer.host) if peer.tls else None,
            # Left to choose this, the resolver makes probing `connect` calls, which an audit would flag.
            bind_address=("0.0.0.0" if address.is_ipv4 else "::", 0),
            evt_handlers=[(evt.EVT_CONN_OPEN, _tune_socket, [peer.timeout_seconds])],
        )
    except OSError as error:
        raise PassingFaultError(f"{peer.name} cannot be reached at {peer.host}: {error.strerror}.") from None
    if not association.is_established:
        raise _failure(association, peer)
    leave_responses_to_requests(association.dimse)
    try:
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)


def check_tls(peer: DicomDestination) -> None:
    """Say why a handshake fails, which pynetdicom keeps to itself."""
    if not peer.tls:
        return
    try:
        with socket.create_connection((peer.host, peer.port), peer.timeout_seconds) as connection:
            peer.tls.client_context().wrap_socket(connection, server_hostname=peer.host).close()
    except ssl.SSLCertVerificationError as error:
        raise HoldError(
            f"The certificate of {peer.name} is not trusted: {error.verify_message.rstrip('.')}. "
            "Set tls.ca_file to its authority, and host to a name that the certificate holds."
        ) from None
    except OSError as error:
        raise PassingFaultError(
            f"{peer.name} did not complete a TLS handshake at {peer.host}:{peer.port} ({error}). "
            "Check that it is running, and that this is its TLS port."
        ) from None


def refusal(status: int, meaning: str, action: str) -> RetinodeError:
    """The peer's own error comment may name the patient, so is never shown."""
    fault = PassingFaultError if status in PASSING_STATUSES else HoldError
    return fault(f"{action} with status 0x{status:04X} ({meaning or 'unknown'}).")


def echo(peer: DicomDestination, association: Association) -> None:
    status = association.send_c_echo().get("Status") if association.is_established else None
    if status is None:
        raise PassingFaultError(f"{peer.name} gave no answer to C-ECHO.")
    if status:
        raise refusal(status, GENERAL_STATUS.get(status, ("", ""))[1], f"{peer.name} answered C-ECHO")


def check_stored(status: int, instance: Dataset) -> None:
    if status != DUPLICATE_INSTANCE and code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
        _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))
        raise refusal(status, meaning, f"It answered {instance.SOPClassUID.name}")


def store(association: Association, instance: Dataset) -> None:
    """Return once the peer has the instance."""
    kind = instance.SOPClassUID.name
    if not accepts(association, instance.SOPClassUID):
        raise HoldError(f"It does not accept {kind}.")
    try:
        status = association.send_c_store(instance).get("Status")
    except RuntimeError:  # the association has already ended
        status = None
    if status is None:
        raise PassingFaultError(f"It gave no answer to {kind}.")
    check_stored(status, instance)
