"""Destinations that file into a patient's chart."""

import re
from typing import Literal, Self

from pydantic import HttpUrl, SecretStr, field_validator, model_validator

from retinode.settings.fields import SystemUri, is_loopback
from retinode.settings.peer import BaseDestination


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
