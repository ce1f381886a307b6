"""Which eye an image shows. The headers must say, and agree: an eye is never guessed."""

from collections.abc import Iterator, Sequence

from pydicom import Dataset

from retinode.findings import Eye
from retinode.imaging.headers import NotSelectedError, functional_groups, quoted, text

_SPELLINGS: dict[str, Eye] = {"R": "R", "OD": "R", "RIGHT": "R", "L": "L", "OS": "L", "LEFT": "L"}


def eye_of(headers: Sequence[Dataset], localizer_eye: Eye | None = None) -> Eye:
    """The one eye named by a scan's instances and by the localizer that they reference."""
    stated = {statement for header in headers for statement in _statements(header)}
    if localizer_eye:
        stated.add(("its localizer's eye", localizer_eye))
    if not stated:
        raise NotSelectedError("Unknown eye: ImageLaterality, FrameLaterality and Laterality are empty.")
    eyes = {_SPELLINGS.get(value.upper()) for _, value in stated}
    found = ", ".join(f"{keyword} is {quoted(value)}" for keyword, value in sorted(stated)[:4])
    if len(eyes) > 1:
        raise NotSelectedError(f"Conflicting laterality: {found}.")
    if (eye := eyes.pop()) is None:
        raise NotSelectedError(f"Unknown eye: {found}, not R or L.")
    return eye


def _statements(header: Dataset) -> Iterator[tuple[str, str]]:
    places = [(header, "ImageLaterality"), (header, "Laterality")]
    places += [(item, "FrameLaterality") for item in functional_groups(header, "FrameAnatomySequence")]
    return ((keyword, value) for item, keyword in places if (value := text(item, keyword)))
