"""Receiving a C-STORE's data set straight to a file, whether it was sent or asked for by C-GET.

pynetdicom's own chunked receive is a setting for the whole process, writes to the system's temporary
folder and leaves a file behind when a sender drops.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import structlog
from pydicom.dataset import FileMetaDataset
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA

# The message control header (PS3.8 E.2)
IS_COMMAND = 0b01
IS_LAST = 0b10

log = structlog.get_logger()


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
            os.fsync(self._file.fileno())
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
            if not self._file:
                self.path.touch(mode=0o600, exist_ok=False)
                self._file = self.path.open("wb")
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            self._fault = error


class StreamingProvider(DIMSEServiceProvider):
    """Writes each C-STORE's data set to a file as it comes, and passes on only the command."""

    def __init__(self, association: Association, folder: Path) -> None:
        super().__init__(association)
        self._folder = folder
        self._current: Transfer | None = None
        self._complete: dict[int | None, Transfer] = {}

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            if self._current and self.message and not fragment[0] & IS_COMMAND:
                self._current.write(fragment[1:])
                if not fragment[0] & IS_LAST:
                    continue
                self._complete[self.message.command_set.MessageID] = self._current
                self._current, fragment = None, fragment[:1]
            passed_on = P_DATA()
            passed_on.presentation_data_value_list.append((context_id, fragment))
            super().receive_primitive(passed_on)
            if isinstance(self.message, C_STORE_RQ) and not self._current:
                self._current = self._begin(self.message)

    def take(self, message_id: int | None) -> Transfer | None:
        return self._complete.pop(message_id, None)

    def discard_unfinished(self) -> None:
        for transfer in (self._current, *map(self.take, list(self._complete))):
            if transfer:
                log.warning("image cut off", caller=self.assoc.remote["ae_title"])
                transfer.discard()
        self._current = None

    def _begin(self, request: C_STORE_RQ) -> Transfer:
        syntaxes = {
            context.context_id: context.transfer_syntax[0] for context in self.assoc.accepted_contexts
        }
        meta = create_file_meta(
            sop_class_uid=request.command_set.AffectedSOPClassUID,
            sop_instance_uid=request.command_set.AffectedSOPInstanceUID,
            transfer_syntax=syntaxes[request.context_id],
        )
        return Transfer(self._folder, meta)
