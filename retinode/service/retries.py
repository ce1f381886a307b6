"""Trying again after a passing fault, for as long as it takes."""

from datetime import timedelta

from retinode.store.tables import DeliveryRow, SearchRow, StudyRow, now

LONGEST_DELAY_SECONDS = 300
LONGEST_ASKED_SECONDS = 86400


def retry_delay(failures: int, asked_seconds: float = 0) -> timedelta:
    """1, 2, 4... seconds, or longer if the peer has asked for that."""
    backed_off = min(2 ** (failures - 1), LONGEST_DELAY_SECONDS)
    return timedelta(seconds=max(backed_off, min(asked_seconds, LONGEST_ASKED_SECONDS)))


def retry_later(work: StudyRow | DeliveryRow | SearchRow, reason: str, asked_seconds: float = 0) -> None:
    if reason != work.reason:  # a long outage is one line in the journal
        work.note("delayed", reason)
    work.reason = reason
    work.attempts += 1
    work.schedule(now() + retry_delay(work.attempts, asked_seconds))
