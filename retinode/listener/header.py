"""A received data set's header, walked once in constant memory and checked against the limits.

pydicom builds every item of a sequence, and inflates a whole file, before any limit could be applied.
"""

import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import SEEK_CUR, BytesIO
from itertools import takewhile
from typing import BinaryIO

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from retinode.errors import RetinodeError
from retinode.imaging.headers import MALFORMED, NotSelectedError, frame_count
from retinode.imaging.scans import MAX_INSTANCE_BYTES

MAX_FRAMES = 10_000
MAX_NESTING = 32
MAX_ELEMENTS = 500_000  # and items, at any depth
_KEPT = {tag: BaseTag(tag) for tag in keyword_dict.values() if tag >> 16 in (0x0008, 0x0010, 0x0020, 0x0028)}
_KEPT_BYTES = 1024  # of a value; those that name a patient or a study have at most 64 letters
_PIXEL_GROUP, _ITEM_GROUP = 0x7FE0, 0xFFFE
_ITEM, _END_OF_ITEM, _END_OF_SEQUENCE = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_STUDY_INSTANCE_UID = 0x0020000D
_UNDEFINED = 0xFFFFFFFF
_SEQUENCES = frozenset(tag for tag in keyword_dict.values() if dictionary_VR(tag) == "SQ")
_CHUNK_BYTES = 2**16


def read_meta(file: BinaryIO) -> Dataset:
    """Leaves the file at its data set. Given the file itself, pydicom would reserve any length claimed."""
    start = BytesIO(file.read(_CHUNK_BYTES))
    read_preamble(start, force=False)
    meta = read_dataset(start, False, True, stop_when=lambda tag, *_: tag.group != 2)
    file.seek(start.tell())
    return meta


def read_header(file: BinaryIO, syntax: UID) -> Dataset:
    """The top-level attributes that say what an object is and whose, as far as they can be read.

    Damage further on is no reason to refuse it: analysis leaves it out, and says why.
    """
    stream = _opened(file, syntax)
    header = _data_set(_elements(stream, syntax))
    if isinstance(stream, _Inflated):
        with suppress(zlib.error):
            stream.seek(MAX_INSTANCE_BYTES + 1, SEEK_CUR)
    with suppress(NotSelectedError, *MALFORMED):
        if frame_count(header) > MAX_FRAMES:
            raise RetinodeError(f"The object has more than {MAX_FRAMES} frames.")
    return header


def read_study_header(file: BinaryIO, syntax: UID) -> Dataset:
    """The same, but no further than the study's UID."""
    elements = _elements(_opened(file, syntax), syntax)
    return _data_set(takewhile(lambda element: element.tag <= _STUDY_INSTANCE_UID, elements))


def _opened(file: BinaryIO, syntax: UID) -> "BinaryIO | _Inflated":
    return _Inflated(file) if syntax == DeflatedExplicitVRLittleEndian else file


def _elements(stream: "BinaryIO | _Inflated", syntax: UID) -> Iterator[RawDataElement]:
    walk = _Walk(stream, is_little_endian=syntax != ExplicitVRBigEndian)
    with suppress(struct.error, zlib.error):
        yield from walk.elements(_UNDEFINED, sys.maxsize, 0, is_implicit=syntax == ImplicitVRLittleEndian)


def _data_set(elements: Iterable[RawDataElement]) -> Dataset:
    return Dataset({element.tag: element for element in elements})


class _Inflated:
    """A deflated data set, to be read forwards."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj(-zlib.MAX_WBITS)
        self._position = 0

    def read(self, size: int) -> bytes:
        content = b""
        while len(content) < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_CHUNK_BYTES // 16)
            piece = self._inflater.decompress(packed, size - len(content))
            if not (packed or piece):
                break
            content += piece
        self._position += len(content)
        if self._position > MAX_INSTANCE_BYTES:
            raise RetinodeError(f"The object inflates to more than {MAX_INSTANCE_BYTES // 2**20} MiB.")
        return content

    def seek(self, distance: int, whence: int) -> None:
        while distance > 0 and (skipped := len(self.read(min(distance, _CHUNK_BYTES)))):
            distance -= skipped


class _Walk:
    """PS3.5 7.1 and 7.5. It ends at the pixels, or with struct.error where the data does."""

    def __init__(self, stream: BinaryIO | _Inflated, *, is_little_endian: bool) -> None:
        self._stream, self._is_little_endian = stream, is_little_endian
        order = "<" if is_little_endian else ">"
        self._head, self._short, self._long = (struct.Struct(order + each) for each in ("HH4s", "2xH", "L"))
        self._position = self._count = 0

    def elements(self, size: int, bound: int, depth: int, *, is_implicit: bool) -> Iterator[RawDataElement]:
        """Walks a data set, or a sequence's items, and gives the top-level elements that are kept."""
        end = bound if size == _UNDEFINED else self._position + size
        while self._position + self._head.size <= end:
            tag, vr, length = self._next(is_implicit=is_implicit and self._count > 0)
            if self._count == 1:  # some senders use the other encoding than was agreed, as pydicom allows
                is_implicit = vr is None
            if tag in (_END_OF_ITEM, _END_OF_SEQUENCE) or (not depth and tag >> 16 >= _PIXEL_GROUP):
                break
            if length != _UNDEFINED and self._position + length > end:
                break  # damage stays within the sequence that has it
            if tag == _ITEM and depth:
                yield from self.elements(length, end, _deeper(depth), is_implicit=is_implicit)
            elif length == _UNDEFINED and vr in ("OB", "OW"):
                self._skip_fragments()
            elif vr == "SQ" or length == _UNDEFINED or (vr in (None, "UN") and tag in _SEQUENCES):
                yield from self.elements(length, end, _deeper(depth), is_implicit=is_implicit or vr == "UN")
            elif not depth and tag in _KEPT:
                value = self._read(min(length, _KEPT_BYTES))
                if len(value) < min(length, _KEPT_BYTES):  # half a UID would name another study
                    return
                self._skip(length - len(value))
                yield RawDataElement(_KEPT[tag], vr, len(value), value, 0, not vr, self._is_little_endian)
            else:
                self._skip(length)
        if size != _UNDEFINED:
            self._skip(end - self._position)

    def _next(self, *, is_implicit: bool) -> tuple[int, str | None, int]:
        self._count += 1
        if self._count > MAX_ELEMENTS:
            raise RetinodeError(f"The header has more than {MAX_ELEMENTS} elements.")
        group, number, rest = self._head.unpack(self._read(8))
        tag, letters = group << 16 | number, rest[:2]
        if is_implicit or group == _ITEM_GROUP or not (letters.isalpha() and letters.isupper()):
            return tag, None, self._long.unpack(rest)[0]
        if (vr := letters.decode()) in EXPLICIT_VR_LENGTH_32:
            return tag, vr, self._long.unpack(self._read(4))[0]
        return tag, vr, self._short.unpack(rest)[0]

    def _skip_fragments(self) -> None:
        while (item := self._next(is_implicit=True))[0] == _ITEM:
            self._skip(item[2])

    def _read(self, size: int) -> bytes:
        self._position += size
        return self._stream.read(size)

    def _skip(self, size: int) -> None:
        if size:
            self._position += size
            self._stream.seek(size, SEEK_CUR)


def _deeper(depth: int) -> int:
    """A sequence and its item each go one deeper."""
    if depth >= 2 * MAX_NESTING:
        raise RetinodeError(f"Sequences are nested more than {MAX_NESTING} deep.")
    return depth + 1
