"""What a connection must pass before any DICOM is read from it: the address list, and TLS."""

import socket
import ssl
from socketserver import BaseServer
from threading import Thread
from typing import Any, Self

import structlog
from pynetdicom import AE
from pynetdicom.transport import ThreadedAssociationServer

from retinode.errors import RetinodeError
from retinode.settings.listener import ListenerSettings

log = structlog.get_logger()


class GatedServer(ThreadedAssociationServer):
    """pynetdicom shakes hands in the one thread that accepts, where a silent peer would stop all others."""

    daemon_threads = True  # a stalled handshake does not delay a stop
    request_queue_size = 64  # the default of 5 drops a burst of connections

    def __init__(self, entity: AE, options: ListenerSettings, handlers: list[Any]) -> None:
        self._options = options
        self._tls = options.tls.server_context() if options.tls else None
        try:
            super().__init__(entity, (options.host, options.port), entity.ae_title, [], None, handlers)
        except OSError as error:
            raise RetinodeError(
                f"Cannot listen on {options.host} port {options.port}: {error.strerror}. "
                "Check host and port under [listener], and that no other node is running."
            ) from error

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, name="listener", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        BaseServer.shutdown(self)  # pynetdicom's own is for servers that it started
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (is_allowed := self._options.allows_address(client_address[0])):
            _refused(client_address[0], "The address is not in listener.allowed_addresses.")
        return is_allowed

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        if connection := self._secured(request, client_address[0]):
            super().process_request_thread(connection, client_address)

    def _secured(self, connection: socket.socket, address: str) -> socket.socket | None:
        if not self._tls:
            return connection
        connection.settimeout(self._options.idle_timeout_seconds)  # for the whole handshake
        try:
            return self._tls.wrap_socket(connection, server_side=True)
        except OSError as error:
            cause = error.reason if isinstance(error, ssl.SSLError) else type(error).__name__
            _refused(address, f"The TLS handshake failed: {getattr(error, 'verify_message', cause)}.")
            connection.close()
            return None


def _refused(address: str, reason: str) -> None:
    log.warning("connection refused", address=address, reason=reason)
