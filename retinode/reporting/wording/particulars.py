"""A patient's name, dates and numbers, as the PDF and the console spell them."""

from pydicom.valuerep import DA

LONGEST_NAME = 110
LONGEST_DETAIL = 200  # DICOM allows 64 letters, and some may be spelt as code points
ABSENT = "not given"
NO_NAME = f"Name {ABSENT}"


def person(name: str) -> str:
    """`Family^Given^Middle^Prefix^Suffix` as `Family, Prefix Given Middle Suffix`, in each script given."""
    spellings = []
    for group in name.split("="):
        family, *others = group.split("^")
        given = " ".join(filter(None, [*others[2:3], *others[:2], *others[3:]]))
        spellings.append(", ".join(filter(None, [family, given])))
    return " / ".join(filter(None, spellings))


def day(value: str) -> str:
    """Year first, which reads the same in every country. What is no date is shown as it came."""
    try:
        date = DA(value)
    except ValueError:
        return value
    return date.isoformat() if date else ""
