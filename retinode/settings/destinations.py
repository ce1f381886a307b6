"""Where reports go."""

import re
from ipaddress import ip_address
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, field_validator, model_validator

from retinode.values import Value


def _matching(pattern: str, rule: str) -> AfterValidator:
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


Name = Annotated[str, _matching(r"\w[\w.-]{0,63}", "a name is 1 to 64 letters, digits, '_', '-' or '.'")]
AeTitle = Annotated[  # PS3.5 table 6.2-1
    str, _matching(r"[ -\[\]-~]{1,16}", "an AE title is 1 to 16 ASCII characters, with no backslash")
]
Host = Annotated[
    str,
    _matching(
        r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|([\da-fA-F]*:){2,}[\da-fA-F.]*",
        "a host is a name or an IP address, with no scheme or port",
    ),
]
Port = Annotated[int, Field(ge=1, le=65535)]
SystemUri = Annotated[
    str,
    _matching(
        r"(https?://|urn:)[^\s|]+", "an identifier system is a URI that starts with urn:, http:// or https://"
    ),
]


class BaseDestination(Value):
    is_ehr: ClassVar[bool]  # it files by patient, so it needs to know who issued the patient's ID

    name: Name
    release: Literal["auto", "after_review"]
    timeout_seconds: float = Field(default=30, gt=0, le=3600)  # to connect, and for each answer


class DicomDestination(BaseDestination):
    is_ehr = False

    kind: Literal["dicom"]
    release: Literal["auto", "after_review"] = "auto"
    host: Host
    port: Port
    ae_title: AeTitle
    calling_ae_title: AeTitle = "RETINODE"
    objects: frozenset[Literal["pdf", "sr"]] = Field(default=frozenset({"pdf", "sr"}), min_length=1)


class FhirDestination(BaseDestination):
    is_ehr = True

    kind: Literal["fhir"]
    release: Literal["auto", "after_review"] = "after_review"
    url: str
    patient_id_systems: dict[str, SystemUri]  # per issuer, the server's identifier system for its IDs
    token: SecretStr | None = None

    @field_validator("url")
    @classmethod
    def _is_base_url(cls, text: str) -> str:
        url = HttpUrl(text)
        if url.username or url.password or url.query is not None or url.fragment is not None:
            raise ValueError("give the server's base URL alone, with no user, password, '?' or '#'")
        return str(url).rstrip("/")

    @field_validator("patient_id_systems")
    @classmethod
    def _names_issuers(cls, systems: dict[str, str]) -> dict[str, str]:
        if not systems or not all(issuer.strip() for issuer in systems):
            raise ValueError('name each issuer and its system, as in { HOSPITAL = "urn:oid:2.999.1" }')
        return systems

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("give the token alone, with no 'Bearer', space or line break")
        return token

    @model_validator(mode="after")
    def _keeps_token_secret(self) -> Self:
        url = HttpUrl(self.url)
        if self.token and url.scheme != "https" and not is_loopback(url.host or ""):
            raise ValueError("a token needs an https URL, or it would cross the network in the clear")
        return self


Destination = Annotated[DicomDestination | FhirDestination, Field(discriminator="kind")]
