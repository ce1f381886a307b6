"""The storage and verification SCP, which also hears a PACS's Storage Commitment answers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import cast

import structlog
from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from sqlalchemy.exc import SQLAlchemyError

from retinode.errors import RetinodeError
from retinode.listener.arrivals import read_arrival
from retinode.listener.connection import guard_socket
from retinode.listener.gate import GatedServer
from retinode.listener.negotiation import accept, as_storage
from retinode.listener.transfers import remove_abandoned
from retinode.peers.commitment import read_answer
from retinode.peers.dicom import OFFERED_PDU_BYTES
from retinode.peers.streaming import StreamingProvider
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination
from retinode.store import commitments
from retinode.store.database import Store
from retinode.store.intake import record_arrival

MAX_ASSOCIATIONS = 64
DRAIN_SECONDS = 5

log = structlog.get_logger()


class Status(IntEnum):
    """PS3.4 B.2.3"""

    SUCCESS = 0x0000
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


class Rejection(IntEnum):
    """PS3.8 9.3.4"""

    UNKNOWN_CALLER = 3
    UNKNOWN_CALLED_TITLE = 7


@contextmanager
def listening(settings: Settings, store: Store, own_manufacturer: str) -> Iterator[None]:
    """Receive images until the block ends. Objects made by `own_manufacturer` are our reports."""
    options = settings.listener
    remove_abandoned(store.spool.incoming, options.idle_timeout_seconds)
    entity = AE()
    entity.maximum_pdu_size = OFFERED_PDU_BYTES
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = options.idle_timeout_seconds
    handlers = _Handlers(settings, store, own_manufacturer)
    bindings = [
        (evt.EVT_CONN_OPEN, handlers.connected),
        (evt.EVT_REQUESTED, handlers.requested),
        (evt.EVT_SOP_COMMON, lambda event: as_storage(event.assoc.acceptor.supported_contexts)),
        (evt.EVT_C_STORE, handlers.received),
        (evt.EVT_N_EVENT_REPORT, handlers.commitment_answered),
        (evt.EVT_CONN_CLOSE, lambda event: _provider(event).discard_unfinished()),
    ]
    try:
        with GatedServer(entity, options, bindings):
            log.info("listening", host=options.host, port=options.port, titles=",".join(settings.routes))
            yield
    finally:
        _drain(entity.active_associations)


def _drain(associations: list[Association]) -> None:
    """Give senders a moment to finish. One that is cut off was not acknowledged, and sends again."""
    deadline = time.monotonic() + DRAIN_SECONDS
    for association in associations:
        if association.is_established:
            association.join(max(0, deadline - time.monotonic()))
    for association in associations:
        if association.is_alive() and association.dul.socket:
            association.dul.socket.close()


@dataclass(frozen=True)
class _Handlers:
    settings: Settings
    store: Store
    own_manufacturer: str

    def connected(self, event: Event) -> None:
        guard_socket(event.assoc, self.settings.listener.idle_timeout_seconds)
        event.assoc.dimse = StreamingProvider(event.assoc, self.store.spool.incoming)

    def requested(self, event: Event) -> None:
        caller, called = _titles(event)
        allowed = self.settings.listener.allowed_callers
        takes_images = called in (*self.settings.routes, self.settings.listener.retrieval_title)
        if allowed and caller not in allowed:
            _reject(event, Rejection.UNKNOWN_CALLER, "The caller is not in listener.allowed_callers.")
        elif not (takes_images or self._awaits_commitments_as(called)):
            _reject(event, Rejection.UNKNOWN_CALLED_TITLE, "The called AE title is not one of the routes.")
        else:
            proposed = event.assoc.requestor.requested_contexts
            event.assoc.acceptor.supported_contexts = accept(proposed, storage=takes_images)

    def _awaits_commitments_as(self, title: str) -> bool:
        return any(
            isinstance(peer, DicomDestination)
            and peer.storage_commitment
            and peer.calling_ae_title.upper() == title
            for peer in self.settings.destinations
        )

    def commitment_answered(self, event: Event) -> tuple[int, None]:
        transaction_uid, committed = read_answer(event)
        commitments.record(self.store, transaction_uid, committed=committed)
        log.info("storage commitment answered", caller=_titles(event)[0], committed=committed)
        return Status.SUCCESS.value, None

    def received(self, event: Event) -> Dataset:
        transfer = _provider(event).take(event.message_id)
        if transfer is None:
            return _refuse(event, Status.CANNOT_UNDERSTAND, "The request has no data set.")
        caller, called = _titles(event)
        route = self.settings.routes.get(called, frozenset())  # none for what the node asked for
        try:
            arrival = read_arrival(
                transfer.path, caller, called, route, self.own_manufacturer, synced_sha256=transfer.finish()
            )
            if arrival:
                record_arrival(self.store, arrival, self.settings)
        except RetinodeError as error:
            return _refuse(event, Status.CANNOT_UNDERSTAND, str(error))
        except (OSError, SQLAlchemyError):
            log.exception("storage failed")
            return _refuse(event, Status.OUT_OF_RESOURCES, "The node cannot write to its disk or database.")
        finally:
            transfer.discard()
        return _response(Status.SUCCESS)


def _provider(event: Event) -> StreamingProvider:
    return cast(StreamingProvider, event.assoc.dimse)


def _titles(event: Event) -> tuple[str, str]:
    request = cast(A_ASSOCIATE, event.assoc.requestor.primitive)
    return request.calling_ae_title.strip().upper(), request.called_ae_title.strip().upper()


def _reject(event: Event, rejection: Rejection, reason: str) -> None:
    caller, called = _titles(event)
    address = event.assoc.requestor.address
    log.warning("association refused", caller=caller, called=called, address=address, reason=reason)
    event.assoc.acse.send_reject(result=1, source=1, diagnostic=rejection.value)  # permanent, by the user
    event.assoc.kill()  # waits until the rejection has gone out


def _refuse(event: Event, status: Status, reason: str) -> Dataset:
    log.warning("image refused", caller=_titles(event)[0], reason=reason)
    response = _response(status)
    response.ErrorComment = reason
    return response


def _response(status: Status) -> Dataset:
    response = Dataset()
    response.Status = status.value
    return response
