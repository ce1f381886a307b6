"""Images on their way in. Each is a file in the spool's incoming folder from its first byte on,
which is how a worker, in this process or another, knows that a study is still arriving."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydicom.errors import InvalidDicomError

from retinode.errors import RetinodeError
from retinode.identity import Study
from retinode.imaging.headers import MALFORMED
from retinode.listener.header import read_meta, read_study_header


@dataclass(frozen=True)
class Arriving:
    started_at: datetime
    study_uid: str | None  # unknown until that much of the header is in

    def delays(self, study_uid: str, quiet_at: datetime) -> bool:
        """An unknown image may be any study's, but cannot delay one that was quiet before it began."""
        return self.started_at <= quiet_at if self.study_uid is None else self.study_uid == study_uid


def arriving_images(folder: Path, idle_timeout: float) -> list[Arriving]:
    return [
        Arriving(datetime.fromtimestamp(int(path.name.split("-")[0]) / 1e9, UTC), _study_uid(path))
        for path, idle in _idle_seconds(folder)
        if idle <= idle_timeout
    ]


def remove_abandoned(folder: Path, idle_timeout: float) -> None:
    """What a killed listener left. None of it was acknowledged."""
    for path, idle in _idle_seconds(folder):
        if idle > 2 * idle_timeout:
            path.unlink(missing_ok=True)


def _idle_seconds(folder: Path) -> Iterator[tuple[Path, float]]:
    """A file from the future is one that nobody has written to since the clock was set back."""
    for path in folder.glob("*-*.part"):
        with suppress(FileNotFoundError):  # it has just ended
            yield path, abs(time.time() - path.stat().st_mtime)


def _study_uid(partial: Path) -> str | None:
    try:
        with partial.open("rb") as file:
            meta = read_meta(file)
            return Study.from_header(read_study_header(file, meta.TransferSyntaxUID)).uid or None
    except (RetinodeError, InvalidDicomError, *MALFORMED):
        return None
