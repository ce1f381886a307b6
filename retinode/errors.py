"""Faults that a user can act on. Their messages reach logs, so they never hold patient data."""


class RetinodeError(Exception):
    """Bad input or a bad setup, with a message that names the cause."""


class UnusableScanError(RetinodeError):
    """A scan's pixels cannot give a result. The message is the reason shown in its report."""


class HoldError(RetinodeError):
    """Going on would be unsafe or pointless until a person has looked."""


class UnconfirmedError(HoldError):
    """A report may have arrived, and the receiver offers no way to look. A resend could file it twice."""


class PassingFaultError(RetinodeError):
    """A peer is away or busy, so the same request may succeed later."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds  # as the peer asked
