"""The web console, with the health and metrics pages."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from retinode.settings.fields import BaseUrl, Host, Port, is_loopback
from retinode.values import Value


def _https_origin(text: str) -> str:
    url = HttpUrl(text)
    if url.scheme != "https" or url.path != "/":
        raise ValueError("give the address that browsers open, with https:// and no path")
    return text


class ConsoleSettings(Value):
    host: Host = "127.0.0.1"
    port: Port = 8142
    tls_proxy: Annotated[BaseUrl, AfterValidator(_https_origin)] | None = None
    idle_minutes: int = Field(default=15, ge=1, le=720)

    @model_validator(mode="after")
    def _is_not_plain_on_a_network(self) -> Self:
        if not (self.tls_proxy or is_loopback(self.host)):
            raise ValueError(
                "Other machines can reach this host address, and the console speaks plain HTTP. Put a TLS "
                'proxy in front of it and name that, as in tls_proxy = "https://retinode.hospital.example"'
            )
        return self

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return self.tls_proxy or f"http://{host}:{self.port}"
