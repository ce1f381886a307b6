"""What every destination has, and what those reached over HTTP share."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from retinode.settings.fields import BaseUrl, Name, keeps_secrets, matching
from retinode.settings.secrets import Secret
from retinode.settings.tls import TlsSettings
from retinode.values import Value

Release = Literal["auto", "after_review"]


class BaseDestination(Value):
    is_ehr: ClassVar[bool]  # it files by patient, so it needs to know who issued the patient's ID

    name: Name
    release: Release
    shadow: bool = False  # reports are made for it, and none is sent
    timeout_seconds: float = Field(default=30, gt=0, le=3600)  # to connect, and for each answer


class HttpDestination(BaseDestination):
    url: BaseUrl
    tls: TlsSettings = TlsSettings()
    token: Secret | None = None  # bearer authentication, or
    username: Annotated[str, matching(r"[^:]+", "a username has no colon")] | None = None  # basic
    password: Secret | None = None

    @model_validator(mode="after")
    def _authenticates_one_way_and_privately(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("give both username and password")
        if self.token and self.password:
            raise ValueError("give either a token, or a username and password")
        if (self.token or self.password) and not keeps_secrets(self.url):
            raise ValueError("a token or password needs an https URL, or it would travel in the clear")
        if self.tls != TlsSettings() and not self.url.startswith("https:"):
            raise ValueError("tls needs an https URL")
        return self
