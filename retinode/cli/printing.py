"""Spellings that several commands share."""

from datetime import datetime


def local_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else "never"
