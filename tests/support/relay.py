"""A TCP relay on loopback, to put a peer out of reach in the middle of an exchange."""

import socket
from contextlib import contextmanager, suppress
from threading import Event, Thread


class Relay:
    def __init__(self, server, target_port):
        self.port, self._server, self._target_port = server.getsockname()[1], server, target_port
        self.down = Event()  # while it is set, whatever is sent ends its connection

    def serve(self):
        with suppress(OSError):
            while True:
                Thread(target=self.join, args=[self._server.accept()[0]], daemon=True).start()

    def join(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target_port)) as far:
            back = Thread(target=self._pump, args=[far, near], daemon=True)
            back.start()
            self._pump(near, far)
            back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (chunk := source.recv(2**20)) and not self.down.is_set():
                sink.sendall(chunk)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(port):
    with socket.create_server(("127.0.0.1", 0)) as server:
        relay = Relay(server, port)
        Thread(target=relay.serve, daemon=True).start()
        try:
            yield relay
        finally:
            server.shutdown(socket.SHUT_RDWR)
