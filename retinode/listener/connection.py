"""One peer's socket. The peer has a limited time for each step, however it spreads its bytes."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import RawIOBase
from typing import Any

MAX_PDU_BYTES = 4 * 2**20  # some senders exceed what was offered
STEP_BYTES = 64 * 2**10  # of an image, which earn a peer more time


class PeerFaultError(Exception):
    """The peer broke the protocol or a limit. The message is the reason for dropping it."""


class Connection(RawIOBase):
    """Times are monotonic, so setting the clock neither drops a peer nor spares one."""

    def __init__(self, peer: socket.socket, address: str, patience: float) -> None:
        self.socket, self.address = peer, address
        self._patience = patience
        self._deadline = time.monotonic() + patience
        self._advanced_at: float | None = time.monotonic()
        self._step = 0
        self._dropped_for = ""
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.settimeout(patience)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._minding_the_peer():
            if (remaining := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.socket.settimeout(remaining)
            if count := self.socket.recv_into(buffer):
                return count
            raise ConnectionResetError

    def send(self, content: bytes) -> None:
        """Every answer gives the peer time for its next request."""
        with self._minding_the_peer():
            self.socket.settimeout(self._patience)
            self.socket.sendall(content)
            if hasattr(socket, "TCP_QUICKACK"):  # or a sender with Nagle's algorithm waits 40 ms an image
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self._deadline = time.monotonic() + self._patience

    def advance(self, image_bytes: int) -> None:
        self._step += image_bytes
        if self._step >= STEP_BYTES:
            self._step, self._advanced_at = 0, time.monotonic()
            self._deadline = self._advanced_at + self._patience

    @contextmanager
    def kept_waiting(self) -> Iterator[None]:
        """Time that the node takes is not held against the peer."""
        self._advanced_at = None
        try:
            yield
        finally:
            self._advanced_at = time.monotonic()

    def lag(self) -> float:
        """Seconds since it last moved an image on. An echo does not count."""
        advanced_at = self._advanced_at
        return 0 if advanced_at is None else time.monotonic() - advanced_at

    def drop(self, reason: str) -> None:
        """For another thread. The connection's own wakes, and cleans up."""
        self._dropped_for = reason
        with suppress(OSError):  # it has already gone
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # a TLS socket's own is not thread-safe

    @contextmanager
    def _minding_the_peer(self) -> Iterator[None]:
        """A peer that has gone is an EOFError, so that no fault of the network passes for the disk's."""
        try:
            yield
        except TimeoutError:
            raise PeerFaultError("It stalled or sent too little for idle_timeout_seconds.") from None
        except OSError:
            raise (PeerFaultError(self._dropped_for) if self._dropped_for else EOFError()) from None
