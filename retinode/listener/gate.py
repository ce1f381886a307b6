"""What a connection must pass before any DICOM is read from it: the address list, and TLS."""

import os
import socket
import ssl
from collections.abc import Callable
from socketserver import BaseRequestHandler, TCPServer
from threading import Thread
from typing import Any, Self

import structlog
from pynetdicom.transport import AddressInformation

from retinode.errors import RetinodeError
from retinode.listener.connection import Connection
from retinode.listener.places import MAX_UNASSOCIATED, Places
from retinode.settings.listener import ListenerSettings

STOP_POLL_SECONDS = 0.1

log = structlog.get_logger()


class GatedServer(TCPServer):
    """Each connection has a thread, which also shakes hands, so that a silent peer stops no other."""

    allow_reuse_address = os.name == "posix"  # on Windows it would share the port with another node
    request_queue_size = MAX_UNASSOCIATED

    def __init__(
        self, options: ListenerSettings, places: Places, serve: Callable[[Connection], None]
    ) -> None:
        self._options, self._places, self._serve = options, places, serve
        self._tls = options.tls.server_context() if options.tls else None
        try:
            address = AddressInformation(options.host, options.port)
            self.address_family = address.address_family
            super().__init__(address.as_tuple, BaseRequestHandler)
        except OSError as error:
            raise RetinodeError(
                f"Cannot listen on {options.host} port {options.port}: {error.strerror}. "
                "Check host and port under [listener], and that no other node is running."
            ) from error

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=[STOP_POLL_SECONDS], name="listener", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self._places.drain()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (is_allowed := self._options.allows_address(client_address[0])):
            _refused(client_address[0], "The address is not in listener.allowed_addresses.")
        return is_allowed

    def process_request(self, request: Any, client_address: Any) -> None:
        if self._tls:
            request = self._tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        connection = Connection(request, client_address[0], self._options.idle_timeout_seconds)
        self._places.enter(connection)
        Thread(target=self._attend, args=[connection], name="connection", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("connection failed", address=client_address[0])

    def _attend(self, connection: Connection) -> None:
        try:
            if _shakes_hands(connection.socket, connection.address):
                self._serve(connection)
        except Exception:  # the thread's boundary
            log.exception("connection failed", address=connection.address)
        finally:
            self._places.leave(connection)


def _shakes_hands(peer: socket.socket, address: str) -> bool:
    try:
        if isinstance(peer, ssl.SSLSocket):
            peer.do_handshake()  # the socket's timeout is for the whole of it
    except OSError as error:
        cause = error.reason if isinstance(error, ssl.SSLError) else type(error).__name__
        _refused(address, f"The TLS handshake failed: {getattr(error, 'verify_message', cause)}.")
        return False
    return True


def _refused(address: str, reason: str) -> None:
    log.warning("connection refused", address=address, reason=reason)
