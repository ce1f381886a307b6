"""DICOM files on disk, read as far as their pixels."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedReader, FileIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from retinode.errors import PassingFaultError, RetinodeError
from retinode.findings import ImageReference
from retinode.imaging.headers import MALFORMED, text
from retinode.imaging.scans import MAX_INSTANCE_BYTES, DicomFile

_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_PIXEL_GROUP = 0x7FE0
# HEYEX's private groups hold whole E2E files and credentials, so only public, non-bulk tags are read.
_PUBLIC_TAGS: list[int] = [Tag(tag) for tag in keyword_dict.values() if dictionary_VR(tag)[0] != "O"]


@dataclass(frozen=True)
class Unreadable:
    path: Path
    reason: str


class BoundedFile(BufferedReader):
    """pydicom asks for as many bytes as an element claims, and Python reserves that memory before reading.

    A read that fails is raised again on leaving, since pydicom's errors make it look like a damaged file.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(FileIO(str(path)))
        self._size = path.stat().st_size
        self._fault: OSError | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        try:
            return super().read(size and min(size, self._size))
        except OSError as error:
            self._fault = error
            raise

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._fault:
            raise PassingFaultError(f"The disk failed to read {self.name}: {self._fault.strerror}.")


def read_headers(paths: Iterable[Path]) -> tuple[list[DicomFile], list[Unreadable]]:
    """The headers of these files, and of all files in these folders at any depth."""
    found = {file.resolve(): file for path in paths for file in files_at(path)}
    results = [_read(path) for path in sorted(found.values())]
    return (
        [result for result in results if isinstance(result, DicomFile)],
        [result for result in results if isinstance(result, Unreadable)],
    )


def by_study(files: Iterable[DicomFile]) -> dict[str, list[DicomFile]]:
    studies: dict[str, list[DicomFile]] = {}
    for file in files:
        studies.setdefault(text(file.header, "StudyInstanceUID"), []).append(file)
    return dict(sorted(studies.items()))


def reference(file: DicomFile, frames: Iterable[int] = ()) -> ImageReference:
    return file.reference(frames)


def files_at(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from filter(Path.is_file, path.rglob("*"))
    elif path.is_file():
        yield path
    else:
        raise RetinodeError(f"There is no file or folder at {path}.")


def _read(path: Path) -> DicomFile | Unreadable:
    try:
        with BoundedFile(path) as stream:
            if _inflates_too_far(stream):
                return Unreadable(path, f"Too large: it inflates to over {MAX_INSTANCE_BYTES // 2**20} MiB.")
            stream.seek(0)
            parsed = read_partial(
                stream, lambda tag, *_: tag.group >= _PIXEL_GROUP, specific_tags=_PUBLIC_TAGS
            )
        missing = [keyword for keyword in _IDENTIFIERS if not text(parsed, keyword)]
    except InvalidDicomError:
        return Unreadable(path, "Not a DICOM file.")
    except PermissionError:
        return Unreadable(path, "No permission to read the file.")
    except MALFORMED:
        return Unreadable(path, "Malformed header: the file is damaged or cut short.")
    if missing:
        return Unreadable(path, f"Not an instance of a study: it has no {missing[0]}.")
    header = Dataset(parsed)  # without the reader's buffer, which is the whole of a deflated file
    header.file_meta = parsed.file_meta
    return DicomFile(path, header)


def _inflates_too_far(stream: BinaryIO) -> bool:
    """pydicom inflates the whole of a deflated file in memory, even to read its header."""
    read_preamble(stream, force=False)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if text(meta, "TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        return False
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while size <= MAX_INSTANCE_BYTES and (chunk := stream.read(2**14)):
        size += len(inflater.decompress(chunk))
    return size > MAX_INSTANCE_BYTES
