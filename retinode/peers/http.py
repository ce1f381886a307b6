"""HTTP to one named server: no proxy, no redirect, and a bound on each answer's time and size."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.settings.peer import HttpDestination

FORM = "application/x-www-form-urlencoded"
LARGEST_ANSWER_BYTES = 32 * 2**20
LONGEST_RETRY_AFTER_SECONDS = 24 * 3600
PASSING_STATUSES = frozenset({408, 409, 423, 425, 429, *range(500, 600)} - {501, 505})


class UnreachableError(PassingFaultError):
    """There was no connection, so nothing of the request arrived."""


@dataclass(frozen=True)
class Head:
    status: int
    headers: Mapping[str, str] = field(repr=False)  # by name in any letter case

    @property
    def succeeded(self) -> bool:
        return self.status < HTTPStatus.MULTIPLE_CHOICES

    @property
    def retry_after_seconds(self) -> float:
        """A count of seconds, or a date (RFC 9110 10.2.3)."""
        text = self.headers.get("Retry-After", "")
        seconds = float(text) if text.isdecimal() else 0
        with suppress(ValueError, OverflowError):
            asked = parsedate_to_datetime(text)
            seconds = (asked.replace(tzinfo=asked.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
        return min(max(seconds, 0), LONGEST_RETRY_AFTER_SECONDS)


@dataclass(frozen=True)
class Answer(Head):
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Stream(Head):
    chunks: Iterable[bytes] = field(repr=False)


def same_origin(first: str, second: str) -> bool:
    with suppress(httpx.InvalidURL, ValueError):
        origins = {(url.scheme, url.host, url.port, url.userinfo) for url in map(httpx.URL, (first, second))}
        return len(origins) == 1
    return False


@dataclass(frozen=True)
class HttpPeer:
    """Its faults quote no URL and nothing that the server sent, since either may name a patient.

    A `path` is relative to the server's URL and may have a query, or is a whole URL on the same origin.
    """

    name: str
    url: str
    timeout_seconds: float
    client: httpx.Client

    def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        content_type: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        deadline = time.monotonic() + self.timeout_seconds
        received = bytearray()
        with self.stream(method, path, body, content_type, headers) as stream:
            for chunk in stream.chunks:
                received += chunk
                if len(received) > LARGEST_ANSWER_BYTES:
                    raise HoldError(f"{self.name} sent an answer too large to be right. Check its url.")
                if time.monotonic() > deadline:  # httpx's own timeout starts again with each chunk
                    raise httpx.ReadTimeout("")
        return Answer(stream.status, stream.headers, bytes(received))

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        content_type: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[Stream]:
        """For a large answer. Only each pause in it is bounded: its size and time are the caller's."""
        sent = {**({"Content-Type": content_type} if content_type else {}), **(headers or {})}
        try:
            with self.client.stream(method, self._located(path), content=body, headers=sent) as response:
                yield Stream(response.status_code, response.headers, response.iter_bytes())
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:  # from the system or from TLS
            fault: RetinodeError = UnreachableError(f"{self.name} cannot be reached: {error}.")
        except httpx.TimeoutException:
            fault = PassingFaultError(f"{self.name} did not answer within {self.timeout_seconds:g} s.")
        except httpx.HTTPError as error:
            fault = PassingFaultError(f"{self.name} broke off the exchange ({type(error).__name__}).")
        else:
            return
        raise fault from None  # out here, so as not to chain the error of httpx, which holds the request

    def _located(self, path: str) -> str:
        url = path
        if not re.match(r"(?i)[a-z]+://", path):
            url = self.url + (path if path[:1] in ("", "?") else f"/{path}")
        if not same_origin(url, self.url):
            raise HoldError(
                f"{self.name} pointed to an address outside its url, and that is not followed. "
                "Set url to the address that the server calls itself by."
            )
        return url

    def refusal(self, answer: Head, action: str, detail: str = "", *, passing: bool = False) -> RetinodeError:
        """`passing` is for an answer whose body says more than its status that the fault will pass."""
        status = answer.status
        message = f"{self.name} answered {action} with HTTP {status}{f' ({detail})' if detail else ''}."
        if passing or status in PASSING_STATUSES:
            return PassingFaultError(message, answer.retry_after_seconds)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return HoldError(f"{message} Check the token, password or certificate, and what it may do.")
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return HoldError(f"{message} Redirects are not followed: set url to the server's own address.")
        return HoldError(f"{message} The server's log has the details.")


def bearer(token: str, source: object) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise HoldError(f"The token from {source} must stand alone, with no 'Bearer', space or line break.")
    return f"Bearer {token}"


@contextmanager
def connect(
    destination: HttpDestination, headers: Mapping[str, str] | None = None, auth: httpx.Auth | None = None
) -> Iterator[HttpPeer]:
    """`auth` is for a destination that has neither a token nor a password."""
    sent = dict(headers or {})
    if destination.token:
        sent["Authorization"] = bearer(destination.token.read(), destination.token)
    if destination.username and destination.password:
        auth = httpx.BasicAuth(destination.username, destination.password.read())
    with httpx.Client(
        auth=auth,
        headers=sent,
        timeout=destination.timeout_seconds,
        verify=destination.tls.client_context(),
        trust_env=False,
        follow_redirects=False,
    ) as client:
        yield HttpPeer(destination.name, destination.url, destination.timeout_seconds, client)
