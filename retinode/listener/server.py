"""The storage and verification SCP, which also hears a PACS's Storage Commitment answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO

import structlog
from pynetdicom.dsutils import decode

from retinode.listener.association import Association, Rejection, Request, abort, gathered, parsing
from retinode.listener.connection import Connection, PeerFaultError
from retinode.listener.gate import GatedServer
from retinode.listener.negotiation import OTHER_CLASSES
from retinode.listener.places import Places
from retinode.listener.storage import Status, Storage
from retinode.listener.transfers import remove_abandoned
from retinode.peers.commitment import STORAGE_COMMITMENT, read_answer
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination
from retinode.store import commitments
from retinode.store.database import Store

MAX_ASSOCIATIONS = 64
PROCESSING_FAILURE, UNRECOGNISED_OPERATION = 0x0110, 0x0211  # PS3.7 annex C

log = structlog.get_logger()


class _Command(IntEnum):
    """PS3.7 E.1"""

    C_STORE = 0x0001
    C_ECHO = 0x0030
    N_EVENT_REPORT = 0x0100
    N_ACTION = 0x0130


@contextmanager
def listening(settings: Settings, store: Store, own_manufacturer: str) -> Iterator[None]:
    """Receive images until the block ends. Objects made by `own_manufacturer` are our reports."""
    options, places = settings.listener, Places(MAX_ASSOCIATIONS)
    remove_abandoned(store.spool.incoming, options.idle_timeout_seconds)
    services = _Services(settings, store, places, Storage(settings, store, own_manufacturer))
    with GatedServer(options, places, services.serve):
        log.info("listening", host=options.host, port=options.port, titles=",".join(settings.routes))
        yield


@dataclass(frozen=True)
class _Services:
    settings: Settings
    store: Store
    places: Places
    storage: Storage

    def serve(self, connection: Connection) -> None:
        try:
            association = Association(connection)
            if self._admit(association):
                for request in association.requests():
                    self._answer(association, request)
        except PeerFaultError as fault:
            log.warning("peer dropped", address=connection.address, reason=str(fault))
            abort(connection)
        except EOFError:  # it hung up, as a check of the port does
            pass

    def _admit(self, association: Association) -> bool:
        caller, called, connection = association.caller, association.called, association.connection
        allowed = self.settings.listener.allowed_callers
        takes_images = called in (*self.settings.routes, self.settings.listener.retrieval_title)
        rejection: Rejection | None
        if allowed and caller not in allowed:
            rejection, reason = Rejection.UNKNOWN_CALLER, "The caller is not in listener.allowed_callers."
        elif not (takes_images or self._awaits_commitments_as(called)):
            rejection, reason = (
                Rejection.UNKNOWN_CALLED_TITLE,
                "The called AE title is not one of the routes.",
            )
        elif not self.places.associate(connection):
            rejection, reason = None, "Every place is held by a peer that is sending."
        else:
            association.accept(storage=takes_images)
            return True
        log.warning(
            "association refused", caller=caller, called=called, address=connection.address, reason=reason
        )
        association.reject(rejection)
        return False

    def _awaits_commitments_as(self, title: str) -> bool:
        return any(
            isinstance(peer, DicomDestination)
            and peer.storage_commitment
            and peer.calling_ae_title.upper() == title
            for peer in self.settings.destinations
        )

    def _answer(self, association: Association, request: Request) -> None:
        match request.command_field, request.context.abstract_syntax:
            case _Command.C_STORE, sop_class if sop_class not in OTHER_CLASSES:
                self.storage.answer(association, request)
            case _Command.C_ECHO, _ if request.data_set is None:
                association.respond(request, Status.SUCCESS)
            case _Command.N_EVENT_REPORT, sop_class if sop_class == STORAGE_COMMITMENT and request.data_set:
                status = self._commitment_answered(association, request, gathered(request.data_set))
                association.respond(request, status)
            case _Command.N_ACTION, sop_class if sop_class == STORAGE_COMMITMENT and request.data_set:
                gathered(request.data_set)  # a sender that is aborted takes its images for unsent
                association.respond(request, UNRECOGNISED_OPERATION, "The node is not an archive.")
            case _:
                raise PeerFaultError("It asked for a service that its presentation context does not offer.")

    def _commitment_answered(self, association: Association, request: Request, content: BytesIO) -> int:
        syntax = request.context.transfer_syntax[0]
        with parsing("Storage Commitment result"):
            information = decode(content, syntax.is_implicit_VR, syntax.is_little_endian)
            transaction_uid, committed = read_answer(information, request.event_type)
        try:
            commitments.record(self.store, transaction_uid, committed=committed)
        except OSError:
            log.exception("storage commitment not recorded")
            return PROCESSING_FAILURE
        log.info("storage commitment answered", caller=association.caller, committed=committed)
        return Status.SUCCESS
