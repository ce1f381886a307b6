"""C-STORE. Success is answered only once the image and its record are on disk."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from enum import IntEnum
from threading import Thread

import structlog
from pynetdicom.dsutils import create_file_meta
from sqlalchemy.exc import SQLAlchemyError

from retinode.errors import PassingFaultError, RetinodeError
from retinode.listener.arrivals import Received, read_arrival, require_size
from retinode.listener.association import Association, Request
from retinode.listener.connection import Connection, PeerFaultError
from retinode.listener.room import require_room
from retinode.peers.streaming import Transfer
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.intake import record_arrival

DATABASE_SECONDS = 10  # senders commonly give up after 30
ROOM_CHECK_BYTES = 4 * 2**20

log = structlog.get_logger()


class Status(IntEnum):
    """PS3.4 B.2.3"""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


@dataclass(frozen=True)
class Storage:
    settings: Settings
    store: Store
    own_manufacturer: str

    def answer(self, association: Association, request: Request) -> None:
        pieces = _Pieces(request.data_set or iter(()), association.connection)
        try:
            if request.data_set is None or not request.sop_class_uid or not request.sop_instance_uid:
                raise RetinodeError("The request lacks a data set, a class UID or an instance UID.")
            self._keep(association, request, pieces)
        except PassingFaultError as error:
            status, reason = Status.OUT_OF_RESOURCES, str(error)
        except RetinodeError as error:
            status, reason = Status.CANNOT_UNDERSTAND, str(error)
        except (OSError, SQLAlchemyError):
            log.exception("storage failed")
            status, reason = Status.OUT_OF_RESOURCES, "The node cannot write to its disk or database."
        except (EOFError, PeerFaultError):
            log.warning("image cut off", caller=association.caller)
            raise
        else:
            return association.respond(request, Status.SUCCESS)
        log.warning("image refused", caller=association.caller, reason=reason)
        pieces.discard_rest()  # a sender reads no answer until it has finished
        return association.respond(request, status, reason)

    def _keep(self, association: Association, request: Request, pieces: "_Pieces") -> None:
        folder, syntax = self.store.spool.incoming, request.context.transfer_syntax[0]
        require_room(folder, self.settings.listener)
        meta = create_file_meta(
            sop_class_uid=request.sop_class_uid,
            sop_instance_uid=request.sop_instance_uid,
            transfer_syntax=syntax,
        )
        transfer, checked = Transfer(folder, meta), 0
        try:
            for piece in pieces:
                if pieces.size - checked >= ROOM_CHECK_BYTES:
                    require_room(folder, self.settings.listener)
                    checked = pieces.size
                transfer.write(piece)
            with association.connection.kept_waiting():
                sha256 = transfer.finish()
                offset = transfer.path.stat().st_size - pieces.size
                uids = str(request.sop_class_uid), str(request.sop_instance_uid)
                self._record(Received(transfer.path, offset, sha256, syntax, *uids), association)
        finally:
            transfer.discard()

    def _record(self, received: Received, association: Association) -> None:
        caller, called = association.caller, association.called
        route = self.settings.routes.get(called, frozenset())  # none for what the node asked for
        if arrival := read_arrival(received, caller, called, route, self.own_manufacturer):
            _in_time(lambda: record_arrival(self.store, arrival, self.settings))


class _Pieces:
    """A data set as it arrives, up to the size limit."""

    def __init__(self, pieces: Iterator[bytes], connection: Connection) -> None:
        self._pieces, self._connection = pieces, connection
        self.size = 0

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._pieces:
            self.size += len(piece)
            require_size(self.size)
            self._connection.advance(len(piece))
            yield piece

    def discard_rest(self) -> None:
        try:
            for _ in self:
                pass
        except RetinodeError:  # what is past the limit earns no more time, so an endless object times out
            for _ in self._pieces:
                pass


def _in_time(record: Callable[[], None]) -> None:
    """No driver's timeout covers a frozen database. A late record only makes the resend a repeat."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            record()
        except Exception as error:  # noqa: BLE001  # the thread's boundary: the waiting one raises it
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    Thread(target=run, name="record", daemon=True).start()
    if not wait([outcome], DATABASE_SECONDS).done:
        raise PassingFaultError("The node's database is not answering.")
    outcome.result()
