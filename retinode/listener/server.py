"""The storage and verification SCP."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import cast

import structlog
from pydicom import Dataset, dcmread
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from sqlalchemy.exc import SQLAlchemyError

from retinode.errors import RetinodeError
from retinode.identity import Patient, Study
from retinode.listener.connection import OFFERED_PDU_BYTES, StreamingProvider, guard_socket
from retinode.listener.negotiation import acceptable_contexts, as_storage
from retinode.listener.transfers import Transfer, remove_abandoned
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.intake import Arrival, record_arrival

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
    entity.add_supported_context(Verification)
    entity.maximum_pdu_size = OFFERED_PDU_BYTES
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = options.idle_timeout_seconds
    handlers = _Handlers(settings, store, own_manufacturer)
    try:
        server = entity.start_server(
            (options.host, options.port),
            block=False,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, handlers.connected),
                (evt.EVT_REQUESTED, handlers.requested),
                (evt.EVT_SOP_COMMON, lambda event: as_storage(event.assoc.acceptor.supported_contexts)),
                (evt.EVT_C_STORE, handlers.received),
                (evt.EVT_CONN_CLOSE, lambda event: _provider(event).discard_unfinished()),
            ],
        )
    except OSError as error:
        raise RetinodeError(
            f"Cannot listen on {options.host} port {options.port}: {error.strerror}. "
            "Check host and port under [listener], and that no other node is running."
        ) from error
    assert server
    assert server.socket
    server.socket.listen(MAX_ASSOCIATIONS)  # the default backlog of 5 drops a burst of connections
    log.info("listening", host=options.host, port=options.port, titles=",".join(settings.routes))
    try:
        yield
    finally:
        server.shutdown()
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
        if allowed and caller not in allowed:
            _reject(event, Rejection.UNKNOWN_CALLER, "The caller is not in listener.allowed_callers.")
        elif called not in self.settings.routes:
            _reject(event, Rejection.UNKNOWN_CALLED_TITLE, "The called AE title is not one of the routes.")
        else:
            proposed = event.assoc.requestor.requested_contexts
            event.assoc.acceptor.supported_contexts = acceptable_contexts(proposed)

    def received(self, event: Event) -> Dataset:
        transfer = _provider(event).take(event.message_id)
        if transfer is None:
            return _refuse(event, Status.CANNOT_UNDERSTAND, "The request has no data set.")
        try:
            if arrival := self._identify(event, transfer):
                record_arrival(self.store, arrival, self.settings)
        except RetinodeError as error:
            return _refuse(event, Status.CANNOT_UNDERSTAND, str(error))
        except (OSError, SQLAlchemyError):
            log.exception("storage failed")
            return _refuse(event, Status.OUT_OF_RESOURCES, "The node cannot write to its disk or database.")
        finally:
            transfer.discard()
        return _response(Status.SUCCESS)

    def _identify(self, event: Event, transfer: Transfer) -> Arrival | None:
        sha256 = transfer.finish()
        manufacturer, study, patient = _read_identity(transfer.path)
        caller, called = _titles(event)
        if manufacturer == self.own_manufacturer:
            log.info("own report ignored", caller=caller)
            return None
        if not 0 < len(study.uid) <= 64:
            raise RetinodeError("StudyInstanceUID is missing or longer than 64 characters.")
        request = cast(C_STORE, event.request)
        return Arrival(
            path=transfer.path,
            sha256=sha256,
            sop_class_uid=str(request.AffectedSOPClassUID),
            sop_instance_uid=str(request.AffectedSOPInstanceUID),
            study=study,
            patient=patient,
            caller=caller,
            called=called,
            route=self.settings.routes[called],
        )


def _read_identity(path: Path) -> tuple[str, Study, Patient]:
    try:
        # Deferred, since a PDF or raw data can be large and comes before the pixels.
        header = dcmread(path, stop_before_pixels=True, defer_size="64 KB")
        return str(header.get("Manufacturer")), Study.from_header(header), Patient.from_header(header, "")
    except Exception as error:  # pydicom fails in many ways on a damaged header
        raise RetinodeError("The data set's header cannot be read.") from error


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
