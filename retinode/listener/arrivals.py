"""What a received file is, and whose."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import structlog
from pydicom.errors import InvalidDicomError
from pydicom.uid import UID

from retinode.errors import RetinodeError
from retinode.findings import Indication
from retinode.identity import Patient, Study
from retinode.imaging.headers import MALFORMED
from retinode.listener.header import read_header, read_meta
from retinode.store.intake import Arrival
from retinode.store.spool import sync_file

MAX_OBJECT_BYTES = 2 * 2**30
UNREADABLE = "The data set's header cannot be read."

log = structlog.get_logger()


@dataclass(frozen=True)
class Received:
    """A whole file that is on disk."""

    path: Path
    data_set_offset: int
    sha256: str  # of the data set alone, so that an image is the same one however it came
    syntax: UID
    sop_class_uid: str
    sop_instance_uid: str

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Puts it on disk."""
        with path.open("r+b") as file:  # a fault of the disk is not the image's
            try:
                meta, offset = read_meta(file), file.tell()
                syntax = UID(meta.TransferSyntaxUID)
                uids = str(meta.MediaStorageSOPClassUID), str(meta.MediaStorageSOPInstanceUID)
            except (InvalidDicomError, *MALFORMED) as error:
                raise RetinodeError(UNREADABLE) from error
            require_size(path.stat().st_size - offset)
            sync_file(file)
            file.seek(offset)
            return cls(path, offset, hashlib.file_digest(file, "sha256").hexdigest(), syntax, *uids)


def require_size(data_set_bytes: int) -> None:
    if data_set_bytes > MAX_OBJECT_BYTES:
        raise RetinodeError(f"The object is larger than {MAX_OBJECT_BYTES // 2**20} MiB.")


def read_arrival(
    received: Received, caller: str, called: str, route: frozenset[Indication], own_manufacturer: str
) -> Arrival | None:
    """None for one of our own reports."""
    with received.path.open("rb") as file:
        file.seek(received.data_set_offset)
        header = read_header(file, received.syntax)
    try:
        manufacturer = header.get("Manufacturer")
        study, patient = Study.from_header(header), Patient.from_header(header, "")
    except MALFORMED as error:
        raise RetinodeError(UNREADABLE) from error
    if manufacturer == own_manufacturer:
        log.info("own report ignored", caller=caller)
        return None
    for keyword, uid in (("StudyInstanceUID", study.uid), ("SOPInstanceUID", received.sop_instance_uid)):
        if not 0 < len(uid) <= 64:
            raise RetinodeError(f"{keyword} is missing or longer than 64 characters.")
    return Arrival(
        path=received.path,
        sha256=received.sha256,
        sop_class_uid=received.sop_class_uid,
        sop_instance_uid=received.sop_instance_uid,
        study=study,
        patient=patient,
        caller=caller,
        called=called,
        route=route,
    )
