"""When a worker counts as dead or hung, and how long a node keeps what it has."""

from typing import Self

from pydantic import Field, model_validator

from retinode.values import Value

CENTURY_DAYS = 36500


class WorkerSettings(Value):
    dead_after_seconds: float = Field(default=30, ge=1, le=3600)  # without a heartbeat
    hung_after_seconds: float = Field(default=900, ge=1, le=86400)  # in one analysis


class RetentionSettings(Value):
    """Days count from the last arrival of any of the patient's studies, since trends read earlier images."""

    image_days: float = Field(default=1095, gt=0, le=CENTURY_DAYS)
    report_days: float = Field(default=3650, gt=0, le=CENTURY_DAYS)
    max_disk_percent: float = Field(default=85, gt=0, le=100)  # beyond it, images go before their time
    min_image_days: float = Field(default=7, ge=0, le=CENTURY_DAYS)  # however full the disk is

    @model_validator(mode="after")
    def _keeps_reports_longest(self) -> Self:
        if self.report_days < self.image_days:
            raise ValueError("report_days must be at least image_days")
        return self
