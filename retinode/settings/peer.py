"""What every destination has."""

from typing import ClassVar, Literal

from pydantic import Field

from retinode.settings.fields import Name
from retinode.values import Value


class BaseDestination(Value):
    is_ehr: ClassVar[bool]  # it files by patient, so it needs to know who issued the patient's ID

    name: Name
    release: Literal["auto", "after_review"]
    timeout_seconds: float = Field(default=30, gt=0, le=3600)  # to connect, and for each answer
