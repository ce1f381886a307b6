"""Kinds of value that several sections use."""

import re
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text := text.strip(), re.ASCII):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


Name = Annotated[str, matching(r"\w[\w.-]{0,63}", "a name is 1 to 64 letters, digits, '_', '-' or '.'")]
AeTitle = Annotated[  # PS3.5 table 6.2-1
    str, matching(r"[ -\[\]-~]{1,16}", "an AE title is 1 to 16 ASCII characters, with no backslash")
]
Host = Annotated[
    str,
    matching(
        r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|([\da-fA-F]*:){2,}[\da-fA-F.]*",
        "a host is a name or an IP address, with no scheme or port",
    ),
]
Port = Annotated[int, Field(ge=1, le=65535)]
SystemUri = Annotated[
    str,
    matching(
        r"(https?://|urn:)[^\s|]+", "an identifier system is a URI that starts with urn:, http:// or https://"
    ),
]


def _base_url(text: str) -> str:
    url = HttpUrl(text)
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ValueError("give the server's base URL alone, with no user, password, '?' or '#'")
    return str(url).rstrip("/")


def _exact_url(text: str) -> str:
    if HttpUrl(text).username:
        raise ValueError("give the URL with no user or password")
    return text.strip()


ExactUrl = Annotated[str, AfterValidator(_exact_url)]  # one that a server compares letter by letter
BaseUrl = Annotated[str, AfterValidator(_base_url)]


def keeps_secrets(url: str) -> bool:
    """Nothing sent to it crosses a network in the clear."""
    parts = HttpUrl(url)
    return parts.scheme == "https" or is_loopback(parts.host or "")
