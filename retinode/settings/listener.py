"""Who may send, and where."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from retinode.settings.fields import AeTitle, Port, is_loopback
from retinode.values import Value

# Matched in any letter case: the names of environment variables cannot keep it.
IncomingTitle = Annotated[AeTitle, AfterValidator(str.upper)]


class ListenerSettings(Value):
    host: str = "127.0.0.1"
    port: Port = 11112
    allowed_callers: tuple[IncomingTitle, ...] = ()  # any, when empty
    quiet_seconds: float = Field(30, ge=0, le=86400)
    idle_timeout_seconds: float = Field(30, gt=0, le=86400)

    @model_validator(mode="after")
    def _knows_its_callers(self) -> Self:
        if not self.allowed_callers and not is_loopback(self.host):
            raise ValueError(
                "Other machines can reach this host address, so list the AE titles that may send, "
                'as in allowed_callers = ["PACS"]'
            )
        return self
