"""The acceptor's side of an association (PS3.8), read straight from the socket, a request at a time.

pynetdicom encodes and negotiates. Its own acceptor is not used: that polls every millisecond in two threads,
keeps time by the wall clock, and gathers in memory whatever a peer sends.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from io import BufferedReader, BytesIO

from pydicom.filereader import data_element_generator
from pydicom.uid import UID
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ, A_RELEASE_RP
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

from retinode.listener.connection import MAX_PDU_BYTES, Connection, PeerFaultError
from retinode.listener.negotiation import acceptance
from retinode.peers.streaming import IS_COMMAND, IS_LAST

MAX_MESSAGE_BYTES = 512 * 2**10  # of whatever is no image, and so is held in memory
NO_DATA_SET = 0x0101  # PS3.7 E.1
IS_RESPONSE = 0x8000
_PDU_HEADER = struct.Struct(">BxL")  # type, length
_VALUE_HEADER = struct.Struct(">LBB")  # length, context ID, message control header
_ITEM_HEADER = struct.Struct(">BxH")  # type, length
_USER_INFORMATION, _VERSION_NAME = 0x50, 0x55
_PIECE_BYTES = 256 * 2**10


class _Pdu(IntEnum):
    ASSOCIATE = 1
    DATA = 4
    RELEASE = 5
    ABORT = 7


class _Field(IntEnum):
    """A command's elements (PS3.7 E.1). As data sets, commands would take a tenth of a small image's time."""

    SOP_CLASS = 0x0002
    COMMAND = 0x0100
    MESSAGE_ID = 0x0110
    RESPONDING_TO = 0x0120
    DATA_SET_TYPE = 0x0800
    STATUS = 0x0900
    ERROR_COMMENT = 0x0902
    SOP_INSTANCE = 0x1000
    EVENT_TYPE = 0x1002


class Rejection(IntEnum):
    """PS3.8 9.3.4"""

    UNKNOWN_CALLER = 3
    UNKNOWN_CALLED_TITLE = 7


@dataclass(frozen=True)
class Request:
    context: PresentationContext
    command_field: int
    message_id: int
    sop_class_uid: UID
    sop_instance_uid: UID
    event_type: int | None
    data_set: Iterator[bytes] | None  # as it arrives


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pydicom and pynetdicom fail in many ways on damaged input
        raise PeerFaultError(f"Its {what} cannot be read.") from error


def gathered(pieces: Iterator[bytes]) -> BytesIO:
    whole = BytesIO()
    for piece in pieces:
        whole.write(piece)
        if whole.tell() > MAX_MESSAGE_BYTES:
            raise PeerFaultError(f"It sent a message of over {MAX_MESSAGE_BYTES} bytes that is no image.")
    return whole


class Association:
    """Waits for the peer's request, and must then be accepted or rejected."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._stream = BufferedReader(connection)
        self._contexts: dict[int | None, PresentationContext] = {}
        self._left_in_pdu = 0
        kind, length = self._pdu_header(MAX_MESSAGE_BYTES)
        if kind != _Pdu.ASSOCIATE:
            raise PeerFaultError("It did not begin by asking for an association.")
        content = self._stream.read(length)
        with parsing("association request"):
            pdu = A_ASSOCIATE_RQ()
            pdu.decode(_tolerated(content))
            self._request: A_ASSOCIATE = pdu.to_primitive()
        self.caller = self._request.calling_ae_title.strip().upper()
        self.called = self._request.called_ae_title.strip().upper()
        self._longest_value = max(2, (self._request.maximum_length_received or MAX_PDU_BYTES) - 6)

    def reject(self, rejection: Rejection | None) -> None:
        """For good, by the user. With no `rejection` it is for now, by the provider, at a local limit."""
        pdu = A_ASSOCIATE_RJ()
        pdu.result, pdu.source, pdu.reason_diagnostic = (1, 1, rejection.value) if rejection else (2, 3, 2)
        self.connection.send(pdu.encode())

    def accept(self, *, storage: bool) -> None:
        with parsing("association request"):
            answer = acceptance(self._request, storage=storage)
            content = A_ASSOCIATE_AC(answer).encode()
        results = answer.presentation_context_definition_results_list
        self._contexts = {context.context_id: context for context in results if context.result == 0}
        self.connection.send(content)

    def requests(self) -> Iterator[Request]:
        """Until the peer releases the association. Read each one's data set before answering it."""
        while self._has_data():
            length, context_id, control = self._value_header()
            if context_id not in self._contexts:
                raise PeerFaultError("It used a presentation context that was not accepted.")
            content = gathered(self._pieces(context_id, IS_COMMAND, (length, context_id, control)))
            with parsing("command"):
                command = _decoded(content)
                has_data_set = command[_Field.DATA_SET_TYPE] != _short(NO_DATA_SET)
                request = Request(
                    context=self._contexts[context_id],
                    command_field=_number(command[_Field.COMMAND]),
                    message_id=_number(command[_Field.MESSAGE_ID]),
                    sop_class_uid=_uid(command.get(_Field.SOP_CLASS, b"")),
                    sop_instance_uid=_uid(command.get(_Field.SOP_INSTANCE, b"")),
                    event_type=_number(command[_Field.EVENT_TYPE]) if _Field.EVENT_TYPE in command else None,
                    data_set=self._pieces(context_id, 0) if has_data_set else None,
                )
            yield request
        self.connection.send(A_RELEASE_RP().encode())

    def respond(self, request: Request, status: int, comment: str = "") -> None:
        elements = {
            _Field.SOP_CLASS: _padded(request.sop_class_uid, b"\0"),
            _Field.COMMAND: _short(request.command_field | IS_RESPONSE),
            _Field.RESPONDING_TO: _short(request.message_id),
            _Field.DATA_SET_TYPE: _short(NO_DATA_SET),
            _Field.STATUS: _short(status),
            _Field.ERROR_COMMENT: _padded(comment[:64], b" "),
            _Field.SOP_INSTANCE: _padded(request.sop_instance_uid, b"\0"),
            _Field.EVENT_TYPE: b"" if request.event_type is None else _short(request.event_type),
        }
        body = b"".join(_element(number, value) for number, value in elements.items() if value)
        command = _element(0, len(body).to_bytes(4, "little")) + body
        for start in range(0, len(command), self._longest_value):
            value = command[start : start + self._longest_value]
            control = IS_COMMAND | (IS_LAST if start + len(value) == len(command) else 0)
            item = _VALUE_HEADER.pack(len(value) + 2, request.context.context_id, control) + value
            self.connection.send(_PDU_HEADER.pack(_Pdu.DATA, len(item)) + item)

    def _pieces(
        self, context_id: int, kind: int, first: tuple[int, int, int] | None = None
    ) -> Iterator[bytes]:
        """A command or a data set, which may span any number of PDUs (PS3.8 E.2)."""
        control = 0
        while not control & IS_LAST:
            length, found_id, control = first or self._value_header()
            first = None
            if (found_id, control & IS_COMMAND) != (context_id, kind):
                raise PeerFaultError("It mixed the fragments of two messages.")
            while length:
                piece = self._stream.read1(min(length, _PIECE_BYTES))
                length -= len(piece)
                yield piece

    def _value_header(self) -> tuple[int, int, int]:
        if not self._has_data():
            raise PeerFaultError("It asked for a release in the middle of a message.")
        length, context_id, control = _VALUE_HEADER.unpack(self._stream.read(_VALUE_HEADER.size))
        self._left_in_pdu -= 4 + length
        if length < 2 or self._left_in_pdu < 0:
            raise PeerFaultError("It sent a fragment that does not fit its PDU.")
        return length - 2, context_id, control

    def _has_data(self) -> bool:
        """False once the peer asks for a release."""
        while not self._left_in_pdu:
            kind, length = self._pdu_header(MAX_PDU_BYTES)
            if kind == _Pdu.RELEASE:
                self._stream.read(min(length, 4))
                return False
            if kind == _Pdu.ABORT:
                raise EOFError
            if kind != _Pdu.DATA:
                raise PeerFaultError(f"It sent a PDU of type {kind} during the association.")
            self._left_in_pdu = length
        return True

    def _pdu_header(self, longest: int) -> tuple[int, int]:
        kind, length = _PDU_HEADER.unpack(self._stream.read(_PDU_HEADER.size))
        if length > longest:
            raise PeerFaultError(f"It declared a PDU of {length} bytes.")
        return kind, length


def abort(connection: Connection) -> None:
    pdu = A_ABORT_RQ()
    pdu.source, pdu.reason_diagnostic = 2, 0  # the provider, with no reason specified
    with suppress(EOFError, PeerFaultError):  # it has already gone
        connection.send(pdu.encode())


def _tolerated(request: bytes) -> bytes:
    """An A-ASSOCIATE-RQ (PS3.8 9.3.2) without two harmless flaws for which pynetdicom would refuse it:
    titles that are padded with NUL, and a version name that is too long or is padded so."""
    titles, items = request[4:36].replace(b"\0", b" "), _without_version_name(BytesIO(request[68:]))
    content = request[:4] + titles + request[36:68] + items
    return _PDU_HEADER.pack(_Pdu.ASSOCIATE, len(content)) + content


def _without_version_name(items: BytesIO) -> bytes:
    kept = []
    while header := items.read(_ITEM_HEADER.size):
        kind, length = _ITEM_HEADER.unpack(header)
        if len(value := items.read(length)) < length:
            raise ValueError("an item is cut short")
        if kind == _USER_INFORMATION:
            value = _without_version_name(BytesIO(value))
        if kind != _VERSION_NAME:
            kept.append(_ITEM_HEADER.pack(kind, len(value)) + value)
    return b"".join(kept)


def _decoded(command: BytesIO) -> dict[int, bytes]:
    command.seek(0)
    elements = data_element_generator(command, is_implicit_VR=True, is_little_endian=True)
    return {int(element.tag): element.value or b"" for element in elements}


def _number(value: bytes) -> int:
    return int(struct.unpack("<H", value)[0])


def _uid(value: bytes) -> UID:
    text = value.decode("ascii").strip("\0 ")
    if len(text) > 64 or "\\" in text:
        raise ValueError("not one UID")
    return UID(text)


def _element(number: int, value: bytes) -> bytes:
    return struct.pack("<HHL", 0, number, len(value)) + value


def _short(number: int) -> bytes:
    return number.to_bytes(2, "little")


def _padded(text: str, padding: bytes) -> bytes:
    return text.encode("ascii", "replace") + padding * (len(text) % 2)
