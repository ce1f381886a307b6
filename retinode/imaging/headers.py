"""Attributes of a header that may be absent, empty, nested or malformed."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue

# pydicom parses a value when it is first used, and reports damage as any of these.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    BytesLengthException,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


class NotSelectedError(Exception):
    """A header rules its image out. The message is the reason."""


def values(item: Dataset, keyword: str) -> list[Any]:
    value = item.get(keyword)
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MultiValue | list) else [value]


def text(item: Dataset, keyword: str) -> str:
    return "\\".join(map(str, values(item, keyword))).strip()


def numbers(item: Dataset, keyword: str) -> list[float]:
    try:
        return [float(value) for value in values(item, keyword)]
    except MALFORMED:
        raise NotSelectedError(f"Malformed header: {keyword} is not a number.") from None


def whole_number(item: Dataset, keyword: str, default: int = 0) -> int:
    return int(next(iter(numbers(item, keyword)), default))


def frame_count(header: Dataset) -> int:
    return whole_number(header, "NumberOfFrames", 1)


def nested(item: Dataset, *sequences: str) -> Iterator[Dataset]:
    """The items at the end of a path of sequences."""
    if not sequences:
        yield item
        return
    for child in item.get(sequences[0]) or ():
        yield from nested(child, *sequences[1:])


def functional_groups(header: Dataset, *sequences: str) -> Iterator[Dataset]:
    """A functional group's items, whether the frames share it or each has its own (PS3.3 C.7.6.16)."""
    yield from nested(header, "SharedFunctionalGroupsSequence", *sequences)
    yield from nested(header, "PerFrameFunctionalGroupsSequence", *sequences)


def frame_group(header: Dataset, number: int, sequence: str) -> Dataset:
    """One frame's functional group. Without one, its attributes may stand in the header itself."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[number - 1 : number]
    for holder in (*own, *nested(header, "SharedFunctionalGroupsSequence"), header):
        for item in nested(holder, sequence):
            return item
    return header


def quoted(found: str) -> str:
    """A header's value inside a reason, at a length that a report can show."""
    if not found:
        return "empty"
    return f'"{found}"' if len(found) <= 64 else f'"{found[:64]}…"'
