"""Who answers on the console's port.

Several processes of a node may share a machine and a configuration. The first to start takes the port for
its health checks, and gives it up when a console asks for it by touching a file. Whoever lacks the port
keeps trying, and a port that is taken never stops images from being received.
"""

import errno
import signal
import socket
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread

import structlog

from retinode.console.monitoring import monitoring
from retinode.errors import RetinodeError
from retinode.service.logs import configure_logging
from retinode.service.node import running
from retinode.service.roles import Role
from retinode.settings.node import Settings
from retinode.store.database import Store

RETRY_SECONDS = 0.25
HANDOVER_SECONDS = 5

Server = Callable[[Settings, Store, socket.socket], AbstractContextManager[None]]

log = structlog.get_logger()


def serve(settings: Settings, roles: Collection[Role]) -> None:
    """Run until SIGTERM or Ctrl-C."""
    configure_logging(sys.stderr)
    wait = stop_signal()
    with running(settings, roles) as store, answering(settings, store, roles):
        log.info("ready", data_dir=str(settings.data_dir))
        wait()
        log.info("stopping")
    log.info("stopped")


def stop_signal() -> Callable[[], None]:
    """Gives a function that waits for SIGTERM or Ctrl-C, which may have come already."""
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def wait() -> None:
        while not stop.wait(1):  # Windows handles a signal only between waits
            pass

    return wait


@contextmanager
def answering(settings: Settings, store: Store, roles: Collection[Role]) -> Iterator[None]:
    """The console, or for other roles just the health checks and metrics, until the block ends."""
    server: Server = monitoring
    if is_console := Role.CONSOLE in roles:
        from retinode.console.app import console  # a listener alone should not load a web framework

        server = console
    port = _Port(settings, is_console)
    listening = port.take(HANDOVER_SECONDS if set(roles) == {Role.CONSOLE} else 0)
    if listening is None and set(roles) == {Role.CONSOLE}:
        raise RetinodeError(f"Port {settings.console.port} is in use. Set another port under [console].")

    def keep(listening: socket.socket | None) -> None:
        while listening := listening or port.wait_until_free():
            with listening, server(settings, store, listening):
                log.info("console" if is_console else "monitoring", url=settings.console.url)
                port.wait_until_wanted()
            listening = None

    thread = Thread(target=keep, args=[listening], name="console-port")
    thread.start()
    try:
        yield
    finally:
        port.stopping.set()
        thread.join()


@dataclass(frozen=True)
class _Port:
    settings: Settings
    is_console: bool
    stopping: Event = field(default_factory=Event)

    def take(self, seconds: float) -> socket.socket | None:
        deadline = time.monotonic() + seconds
        while not self.stopping.is_set():
            if listening := self._bind():
                return listening
            if time.monotonic() >= deadline:
                break
            self.stopping.wait(RETRY_SECONDS)
        return None

    def wait_until_free(self) -> socket.socket | None:
        listening = self.take(HANDOVER_SECONDS)
        if self.is_console and not (listening or self.stopping.is_set()):
            log.warning("The console's port is in use. It opens once that is free.", port=self._address[1])
        return listening or self.take(float("inf"))

    def wait_until_wanted(self) -> None:
        while not (self.stopping.wait(RETRY_SECONDS) or self._must_yield()):
            pass

    def _bind(self) -> socket.socket | None:
        if self._must_yield():
            return None
        host, port = self._address
        try:
            listening = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
            # asyncio leaves Nagle's algorithm on for such a socket, which delays each page by 40 ms.
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise RetinodeError(
                    f"The console cannot listen on {host}:{port}: {error.strerror}."
                ) from error
            if self.is_console:
                with suppress(OSError):  # a full disk must not stop the node from starting
                    self._claim.touch(mode=0o600)
            return None
        if self.is_console:
            self._claim.unlink(missing_ok=True)
        return listening

    def _must_yield(self) -> bool:
        with suppress(OSError):
            return not self.is_console and abs(time.time() - self._claim.stat().st_mtime) < HANDOVER_SECONDS
        return False

    @property
    def _address(self) -> tuple[str, int]:
        return self.settings.console.host, self.settings.console.port

    @property
    def _claim(self) -> Path:
        """Machines may share a data folder."""
        return self.settings.data_dir / f"console-{socket.gethostname()}-{self.settings.console.port}.claim"
