"""Who may send, and where."""

from ipaddress import ip_address, ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from retinode.settings.fields import AeTitle, Port, is_loopback
from retinode.settings.tls import TlsSettings
from retinode.values import Value


def _network(text: str) -> str:
    try:
        return str(ip_network(text.strip()))
    except ValueError:
        raise ValueError(
            "give an IP address, or a network from its first address, as in 10.1.2.0/24"
        ) from None


# Matched in any letter case: the names of environment variables cannot keep it.
IncomingTitle = Annotated[AeTitle, AfterValidator(str.upper)]
Network = Annotated[str, AfterValidator(_network)]


class ListenerSettings(Value):
    host: str = "127.0.0.1"
    port: Port = 11112
    allowed_callers: tuple[IncomingTitle, ...] = ()  # any, when empty
    allowed_addresses: tuple[Network, ...] = ()  # any, when empty
    retrieval_title: IncomingTitle = "RETINODE_PRIOR"  # where a PACS sends what the node asks for by C-MOVE
    tls: TlsSettings | None = None
    quiet_seconds: float = Field(default=30, ge=0, le=86400)
    idle_timeout_seconds: float = Field(default=30, gt=0, le=86400)
    disk_reserve_gb: float = Field(default=1, ge=0, allow_inf_nan=False)  # below it, images are refused

    @model_validator(mode="after")
    def _knows_its_callers(self) -> Self:
        if not self.allowed_callers and not is_loopback(self.host):
            raise ValueError(
                "Other machines can reach this host address, so list the AE titles that may send, "
                'as in allowed_callers = ["PACS"]'
            )
        if self.tls and not (self.tls.certificate_file and self.tls.ca_file):
            raise ValueError(
                "tls needs certificate_file, which is the node's own, and ca_file, which holds the "
                "authority that signed the callers' certificates"
            )
        return self

    def allows_address(self, host: str) -> bool:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address  # an IPv4 caller on an IPv6 socket
        return not self.allowed_addresses or any(address in ip_network(n) for n in self.allowed_addresses)
