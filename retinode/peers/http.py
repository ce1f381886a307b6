"""HTTP to one named server: no proxy, no redirect, and a bound on each answer's time and size."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus

import httpx

from retinode.errors import HoldError, PassingFaultError, RetinodeError

LARGEST_ANSWER_BYTES = 32 * 2**20
PASSING_STATUSES = frozenset({408, 409, 423, 425, 429, *range(500, 600)} - {501, 505})


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class HttpPeer:
    """Its faults quote no URL and nothing that the server sent, since either may name a patient."""

    name: str
    url: str
    timeout_seconds: float
    client: httpx.Client

    def request(self, method: str, path: str, body: bytes = b"", content_type: str = "") -> Answer:
        try:
            return self._exchange(method, path, body, content_type)
        except httpx.ConnectError as error:  # from the system or from TLS, before anything is sent
            cause = f"cannot be reached: {error}"
        except httpx.TimeoutException:
            cause = f"did not answer within {self.timeout_seconds:g} s"
        except httpx.HTTPError as error:
            cause = f"broke off the exchange ({type(error).__name__})"
        # Raised out here, so that httpx's error, which holds the request, is not chained to it.
        raise PassingFaultError(f"{self.name} {cause}.")

    def _exchange(self, method: str, path: str, body: bytes, content_type: str) -> Answer:
        deadline = time.monotonic() + self.timeout_seconds
        url = f"{self.url}/{path}" if path else self.url
        headers = {"Content-Type": content_type} if content_type else {}
        received = bytearray()
        with self.client.stream(method, url, content=body, headers=headers) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > LARGEST_ANSWER_BYTES:
                    raise HoldError(f"{self.name} sent an answer too large to be right. Check its url.")
                if time.monotonic() > deadline:  # httpx's own timeout starts again with each chunk
                    raise httpx.ReadTimeout("")
        return Answer(response.status_code, bytes(received))

    def refusal(self, status: int, action: str, detail: str = "") -> RetinodeError:
        message = f"{self.name} answered {action} with HTTP {status}{f' ({detail})' if detail else ''}."
        if status in PASSING_STATUSES:
            return PassingFaultError(message)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return HoldError(f"{message} Check the token and what it may do.")
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return HoldError(f"{message} Redirects are not followed: set url to the server's own address.")
        return HoldError(f"{message} The server's log has the details.")


@cache
def _system_trust() -> ssl.SSLContext:
    """The system's certificate store, which is where a hospital keeps its own authority."""
    return ssl.create_default_context()


@contextmanager
def connect(name: str, url: str, timeout_seconds: float, headers: Mapping[str, str]) -> Iterator[HttpPeer]:
    with httpx.Client(
        headers=headers,
        timeout=timeout_seconds,
        verify=_system_trust(),
        trust_env=False,
        follow_redirects=False,
    ) as client:
        yield HttpPeer(name, url, timeout_seconds, client)
