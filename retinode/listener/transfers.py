"""Images on their way in. Each is a file in the spool's incoming folder from its first byte on,
which is how a worker, in this process or another, knows that a study is still arriving."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydicom.filereader import read_partial
from pydicom.tag import BaseTag, Tag

from retinode.identity import Study

STUDY_INSTANCE_UID = Tag("StudyInstanceUID")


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
    for path in folder.glob("*-*.part"):
        with suppress(FileNotFoundError):  # it has just ended
            yield path, time.time() - path.stat().st_mtime


def _study_uid(partial: Path) -> str | None:
    is_whole = False

    def is_past_it(tag: BaseTag, vr: str | None, length: int) -> bool:
        nonlocal is_whole
        is_whole = bool(tag > STUDY_INSTANCE_UID)
        return is_whole

    try:
        with partial.open("rb") as file:
            header = read_partial(file, stop_when=is_past_it, specific_tags=[STUDY_INSTANCE_UID])
        return Study.from_header(header).uid if is_whole else None
    except Exception:  # noqa: BLE001  # pydicom fails in many ways on a header that is cut short
        return None
