"""Who may stay connected. Places are limited, and a peer that does nothing with one loses it."""

import time
from threading import Condition

from retinode.listener.connection import Connection

MAX_UNASSOCIATED = 256
GRACE_SECONDS = 3  # for which a lagging association keeps a place that is wanted
DRAIN_SECONDS = 5
_RECHECK_SECONDS = 0.1


class Places:
    def __init__(self, associations: int) -> None:
        self._associations = associations
        self._changed = Condition()
        self._open: set[Connection] = set()
        self._unassociated: list[Connection] = []  # oldest first
        self._associated: set[Connection] = set()

    def enter(self, connection: Connection) -> None:
        with self._changed:
            if len(self._unassociated) >= MAX_UNASSOCIATED:
                self._drop(self._unassociated[0], "It had no association, and its place was needed.")
            self._open.add(connection)
            self._unassociated.append(connection)

    def associate(self, connection: Connection) -> bool:
        """False only if every place is held by a peer that is sending images."""
        deadline = time.monotonic() + GRACE_SECONDS
        with connection.kept_waiting(), self._changed:
            while connection in self._unassociated:
                if len(self._associated) < self._associations:
                    self._unassociated.remove(connection)
                    self._associated.add(connection)
                    return True
                is_late = time.monotonic() > deadline
                if (slowest := max(self._associated, key=Connection.lag)).lag() >= GRACE_SECONDS:
                    self._drop(slowest, "It was sending no image, and its place was needed.")
                elif is_late:
                    break
                else:
                    self._changed.wait(_RECHECK_SECONDS)
        return False

    def leave(self, connection: Connection) -> None:
        with self._changed:
            self._vacate(connection)
            self._open.remove(connection)
            connection.socket.close()
            self._changed.notify_all()

    def drain(self) -> None:
        """Give senders a moment to finish. One that is cut off was not acknowledged, and sends again."""
        deadline = time.monotonic() + DRAIN_SECONDS
        with self._changed:
            while self._unassociated or self._associated:
                is_late = time.monotonic() > deadline
                lagging = [each for each in self._associated if is_late or each.lag() >= GRACE_SECONDS]
                for connection in [*self._unassociated, *lagging]:
                    self._drop(connection, "The node is stopping.")
                self._changed.wait(_RECHECK_SECONDS)
            self._changed.wait_for(lambda: not self._open, DRAIN_SECONDS)  # each removes its partial file

    def _drop(self, connection: Connection, reason: str) -> None:
        self._vacate(connection)
        connection.drop(reason)

    def _vacate(self, connection: Connection) -> None:
        self._associated.discard(connection)
        if connection in self._unassociated:
            self._unassociated.remove(connection)
