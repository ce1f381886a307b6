"""HL7 v2's delimiters, escapes and data types (v2.5.1 chapters 2 and 2A)."""

from collections.abc import Mapping
from datetime import datetime

ENCODING_CHARACTERS = "^~\\&"
NULL = '""'  # unlike an empty field, it deletes what the receiver has
CODECS = {"UNICODE UTF-8": "utf-8", "8859/1": "latin-1", "ASCII": "ascii"}  # table 0211

_ESCAPES = {
    **{ord(delimiter): f"\\{letter}\\" for delimiter, letter in zip("|^~\\&", "FSRET", strict=True)},
    **{code: f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)},  # these end segments and MLLP frames
}


def escaped(text: str) -> str:
    return "\\X22\\\\X22\\" if text == NULL else text.translate(_ESCAPES)


def components(*texts: str) -> str:
    return "^".join(map(escaped, texts)).rstrip("^")


def segment(name: str, fields: Mapping[int, str]) -> str:
    """Fields are already encoded, and go by their numbers in the standard."""
    first = 2 if name == "MSH" else 1  # MSH-1 is the separator itself
    numbers = range(first, max(fields) + 1)
    return "|".join([name, *(fields.get(number, "") for number in numbers)]).rstrip("|") + "\r"


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y%m%d%H%M%S%z")


def name_parts(dicom_group: str) -> list[str]:
    """DICOM puts the prefix before the suffix, and HL7 after it."""
    family, given, middle, prefix, suffix = [*dicom_group.split("^", 4), "", "", "", ""][:5]
    return [family, given, middle, suffix, prefix]


def person_name(dicom_name: str) -> str:
    """An XPN that repeats for each of DICOM's alphabetic, ideographic and phonetic spellings."""
    groups = dict(zip("AIP", dicom_name.split("=", 2), strict=False))
    spellings = [
        components(*name_parts(group), "", "", representation if len(groups) > 1 else "")
        for representation, group in groups.items()
        if group.strip("^ ")
    ]
    return "~".join(spellings) or components(*[""] * 6, "U")  # required, so a name of type "unspecified"
