"""Images on their way in. Each is a file in the spool's incoming folder from its first byte on,
which is how a worker, in this process or another, knows that a study is still arriving."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from pydicom.dataset import FileMetaDataset
from pydicom.filereader import read_partial
from pydicom.tag import BaseTag, Tag
from pynetdicom.dsutils import encode_file_meta

from retinode.identity import Study
from retinode.store.spool import create_private_file, sync_file

STUDY_INSTANCE_UID = Tag("StudyInstanceUID")


class Transfer:
    """A DICOM file being written. A disk fault is kept until the end, where the sender can be told."""

    def __init__(self, folder: Path, meta: FileMetaDataset) -> None:
        self.path = folder / f"{time.time_ns()}-{uuid4().hex}.part"
        self._digest = hashlib.sha256()
        self._fault: OSError | None = None
        self._file: BinaryIO | None = None
        self._append(bytes(128) + b"DICM" + encode_file_meta(meta))

    def write(self, fragment: bytes) -> None:
        self._digest.update(fragment)
        self._append(fragment)

    def finish(self) -> str:
        """Put the file on disk, and return the SHA-256 of its data set."""
        if self._fault:
            raise self._fault
        assert self._file
        with self._file:
            sync_file(self._file)
        return self._digest.hexdigest()

    def discard(self) -> None:
        if self._file:
            with suppress(OSError):  # what could not be flushed is not wanted
                self._file.close()
        self.path.unlink(missing_ok=True)

    def _append(self, content: bytes) -> None:
        if self._fault:
            return
        try:
            self._file = self._file or create_private_file(self.path)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            self._fault = error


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
