"""Which of a patient's earlier visits a report may use, and where they are fetched from."""

from typing import Literal

from pydantic import Field

from retinode.settings.fields import Name
from retinode.values import Value

Method = Literal["get", "move", "wado"]


class PriorsSettings(Value):
    source: Name | None = None  # a destination to query; without one, only what the node holds is used
    method: Method | None = None  # the source's usual one, when absent
    max_visits: int = Field(default=10, ge=0, le=100)
    max_age_years: float = Field(default=10, gt=0, le=100)
    wait_seconds: float = Field(default=300, ge=0, le=86400)
