"""Trying again after a passing fault, for as long as it takes."""

from datetime import timedelta

from retinode.store.tables import DeliveryRow, StudyRow, now

LONGEST_DELAY_SECONDS = 300


def retry_delay(failures: int) -> timedelta:
    """1, 2, 4... seconds."""
    return timedelta(seconds=min(2 ** (failures - 1), LONGEST_DELAY_SECONDS))


def retry_later(work: StudyRow | DeliveryRow, reason: str) -> None:
    if reason != work.reason:  # a long outage is one line in the journal
        work.note("delayed", reason)
    work.reason = reason
    work.attempts += 1
    work.schedule(now() + retry_delay(work.attempts))
