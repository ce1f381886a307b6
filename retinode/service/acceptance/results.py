"""The outcome of one check."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from retinode.errors import RetinodeError


class Verdict(StrEnum):
    PASSED = "passed"
    NOTE = "note"  # works, but someone should know
    NOT_RUN = "not run"
    FAILED = "FAILED"


@dataclass(frozen=True)
class Result:
    subject: str
    verdict: Verdict
    detail: str


def attempt(subject: str, check: Callable[[], str]) -> Result:
    """A check describes what it found, or raises with what to fix."""
    try:
        return Result(subject, Verdict.PASSED, check())
    except RetinodeError as error:
        return Result(subject, Verdict.FAILED, str(error))
    except OSError as error:
        return Result(subject, Verdict.FAILED, f"{error.strerror}: {error.filename}.")
