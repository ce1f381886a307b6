"""What pynetdicom needs, per connection, to face a hospital network.

Its own chunked receive is a setting for the whole process, writes to the system's temporary folder and
leaves a file behind when a sender drops. Its sockets never time out, and trust any declared length.
"""

from pathlib import Path

import structlog
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu_primitives import P_DATA

from retinode.listener.transfers import Transfer

MAX_PDU_BYTES = 4 * 1024 * 1024  # some senders exceed what was offered

# The message control header (PS3.8 E.2)
IS_COMMAND = 0b01
IS_LAST = 0b10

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


class StreamingProvider(DIMSEServiceProvider):
    """Writes each C-STORE's data set to a file as it comes, and passes on only the command."""

    def __init__(self, association: Association, folder: Path) -> None:
        super().__init__(association)
        self._folder = folder
        self._current: Transfer | None = None
        self._complete: dict[int | None, Transfer] = {}

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            if self._current and self.message and not fragment[0] & IS_COMMAND:
                self._current.write(fragment[1:])
                if not fragment[0] & IS_LAST:
                    continue
                self._complete[self.message.command_set.MessageID] = self._current
                self._current, fragment = None, fragment[:1]
            passed_on = P_DATA()
            passed_on.presentation_data_value_list.append((context_id, fragment))
            super().receive_primitive(passed_on)
            if isinstance(self.message, C_STORE_RQ) and not self._current:
                self._current = self._begin(self.message)

    def take(self, message_id: int | None) -> Transfer | None:
        return self._complete.pop(message_id, None)

    def discard_unfinished(self) -> None:
        for transfer in (self._current, *map(self.take, list(self._complete))):
            if transfer:
                log.warning("image cut off", caller=self.assoc.requestor.ae_title)
                transfer.discard()
        self._current = None

    def _begin(self, request: C_STORE_RQ) -> Transfer:
        syntaxes = {
            context.context_id: context.transfer_syntax[0] for context in self.assoc.accepted_contexts
        }
        meta = create_file_meta(
            sop_class_uid=request.command_set.AffectedSOPClassUID,
            sop_instance_uid=request.command_set.AffectedSOPInstanceUID,
            transfer_syntax=syntaxes[request.context_id],
        )
        return Transfer(self._folder, meta)
