"""What a received file is, and whose."""

import hashlib
from pathlib import Path

import structlog
from pydicom import dcmread
from pynetdicom.dsutils import split_dataset

from retinode.errors import RetinodeError
from retinode.findings import Indication
from retinode.identity import Patient, Study
from retinode.store.intake import Arrival
from retinode.store.spool import sync_file

log = structlog.get_logger()


def read_arrival(
    path: Path,
    caller: str,
    called: str,
    route: frozenset[Indication],
    own_manufacturer: str,
    *,
    synced_sha256: str | None = None,
) -> Arrival | None:
    """None for one of our own reports. Unless `synced_sha256` says it was done, the file is put on disk."""
    try:
        # Deferred, since a PDF or raw data can be large and comes before the pixels.
        header = dcmread(path, stop_before_pixels=True, defer_size="64 KB")
        manufacturer = header.get("Manufacturer")
        study, patient = Study.from_header(header), Patient.from_header(header, "")
        sop_class_uid = str(header.file_meta.MediaStorageSOPClassUID)
        sop_instance_uid = str(header.file_meta.MediaStorageSOPInstanceUID)
    except Exception as error:  # pydicom fails in many ways on a damaged header
        raise RetinodeError("The data set's header cannot be read.") from error
    if manufacturer == own_manufacturer:
        log.info("own report ignored", caller=caller)
        return None
    if not 0 < len(study.uid) <= 64:
        raise RetinodeError("StudyInstanceUID is missing or longer than 64 characters.")
    return Arrival(
        path=path,
        sha256=synced_sha256 or _sync_and_hash(path),
        sop_class_uid=sop_class_uid,
        sop_instance_uid=sop_instance_uid,
        study=study,
        patient=patient,
        caller=caller,
        called=called,
        route=route,
    )


def _sync_and_hash(path: Path) -> str:
    """The hash omits the meta information, so that an image is the same one however it came."""
    _, data_set_offset = split_dataset(path)
    with path.open("r+b") as file:
        sync_file(file)
        file.seek(data_set_offset)
        return hashlib.file_digest(file, "sha256").hexdigest()
