"""Limits on a connection. pynetdicom's sockets never time out, and trust any declared length."""

import structlog
from pynetdicom.association import Association

MAX_PDU_BYTES = 4 * 1024 * 1024  # some senders exceed what was offered

log = structlog.get_logger()


def guard_socket(association: Association, idle_timeout: float) -> None:
    """Hang up on a peer that stalls inside a PDU, or declares one that is too long."""
    transport = association.dul.socket
    assert transport
    assert transport.socket
    transport.socket.settimeout(idle_timeout)
    receive = transport.recv

    def receive_within_limit(nr_bytes: int) -> bytearray:
        address = association.requestor.address
        if nr_bytes > MAX_PDU_BYTES:
            log.warning("peer dropped", address=address, reason=f"It declared a PDU of {nr_bytes} bytes.")
            raise ConnectionAbortedError
        try:
            return receive(nr_bytes)
        except TimeoutError:
            log.warning("peer dropped", address=address, reason="It stalled for idle_timeout_seconds.")
            raise

    transport.recv = receive_within_limit  # type: ignore[method-assign]
