"""The Minimal Lower Layer Protocol: HL7 v2 messages framed on one TCP connection, with or without TLS."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from retinode.errors import HoldError, PassingFaultError
from retinode.settings.ehr import Hl7Destination

START, END = b"\x0b", b"\x1c\r"
LARGEST_ANSWER_BYTES = 2**20
SECONDS_TO_OBJECT = 0.3


@dataclass(frozen=True)
class Link:
    destination: Hl7Destination
    connection: socket.socket

    def exchange(self, message: bytes) -> Iterator[bytes]:
        """Send it, and give each answer until the caller has the one that it wants or time is up."""
        name, timeout = self.destination.name, self.destination.timeout_seconds
        self.connection.sendall(START + message + END)
        deadline = time.monotonic() + timeout
        received = b""
        while (remaining := deadline - time.monotonic()) > 0:
            self.connection.settimeout(remaining)
            if not (chunk := self.connection.recv(2**16)):
                raise PassingFaultError(f"{name} closed the connection without acknowledging the message.")
            *frames, received = (received + chunk).split(END)
            is_framed = all(part.lstrip(b"\r\n")[:1] in (START, b"") for part in (*frames, received))
            if not is_framed or len(received) > LARGEST_ANSWER_BYTES:
                raise HoldError(f"{name} does not answer in MLLP. Check its port, and whether it needs tls.")
            yield from (frame.partition(START)[2] for frame in frames)
        raise TimeoutError

    def check_welcome(self) -> None:
        """A receiver refuses an address, or under TLS 1.3 a certificate, only once connected."""
        self.connection.settimeout(min(SECONDS_TO_OBJECT, self.destination.timeout_seconds))
        with suppress(TimeoutError):
            self.connection.recv(1)
            raise HoldError(
                f"{self.destination.name} ended the connection, or spoke first. Check its port and tls, "
                "and that it allows this machine."
            )


@contextmanager
def connect(destination: Hl7Destination) -> Iterator[Link]:
    name, address = destination.name, (destination.host, destination.port)
    context = destination.tls and destination.tls.client_context()
    stage = f"cannot be reached at {destination.host}:{destination.port}"
    try:
        with ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection(address, destination.timeout_seconds))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context:
                connection = stack.enter_context(context.wrap_socket(connection, server_hostname=address[0]))
            stage = "broke off the exchange"
            yield Link(destination, connection)
    except TimeoutError:
        raise PassingFaultError(f"{name} did not answer within {destination.timeout_seconds:g} s.") from None
    except ssl.SSLError as error:
        raise PassingFaultError(f"TLS with {name} failed ({error.reason}). Check the certificates.") from None
    except OSError as error:
        raise PassingFaultError(f"{name} {stage}: {error.strerror}.") from None
