"""Getting every match from a PACS that limits its answers, whether or not it says so."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from statistics import median_low

from pydicom import Dataset

from retinode.errors import HoldError
from retinode.identity import Study, day_of


@dataclass(frozen=True)
class Matches:
    found: list[Dataset] = field(repr=False)
    is_cut_short: bool  # by the PACS's own account


Find = Callable[[str, Mapping[str, str]], Matches]  # at a level, by keywords and their values

ANY_DAY = range(date(1900, 1, 1).toordinal(), date(2200, 1, 1).toordinal())
WHOLE_DAY = range(24 * 60)


def _minute_of(match: Dataset) -> int | None:
    time = Study.from_header(match).time.replace(":", "")[:4]
    return int(time[:2]) * 60 + int(time[2:]) if len(time) == 4 and time.isdecimal() else None


@dataclass(frozen=True)
class Span:
    """Some days, or some minutes of one day."""

    days: range = ANY_DAY  # as ordinals
    minutes: range = WHOLE_DAY

    def as_keys(self) -> dict[str, str]:
        first, last = (date.fromordinal(self.days[end]).isoformat().replace("-", "") for end in (0, -1))
        start, stop = (f"{self.minutes[end] // 60:02}{self.minutes[end] % 60:02}" for end in (0, -1))
        return {
            "StudyDate": "" if self.days == ANY_DAY else f"{first}-{last}",
            "StudyTime": "" if self.minutes == WHOLE_DAY else f"{start}-{stop}59.999999",
        }

    def place(self, match: Dataset) -> int | None:
        """Where a match lies along the axis that this span is split on, if that is known."""
        if len(self.days) == 1:
            axis, place = self.minutes, _minute_of(match)
        else:
            axis, place = (
                self.days,
                day.toordinal() if (day := day_of(Study.from_header(match).date)) else None,
            )
        return place if place is not None and place in axis else None

    def split(self, place: int) -> Iterator["Span"]:
        """Before, at and after a place."""
        axis = self.minutes if len(self.days) == 1 else self.days
        for part in (range(axis.start, place), range(place, place + 1), range(place + 1, axis.stop)):
            if part and part != axis:
                yield Span(self.days, part) if len(self.days) == 1 else Span(part)


def all_studies(name: str, find: Find, keys: Mapping[str, str], whole: Span) -> list[Dataset]:
    """The first answer may be as long as the PACS allows, so any as long is asked for again in parts."""
    studies: dict[str, Dataset] = {}
    possible_limit, is_limited, may_hide_more = 0, False, False
    waiting = [whole]
    while waiting:
        span = waiting.pop()
        matches = find("STUDY", {**keys, **span.as_keys()})
        studies |= {Study.from_header(match).uid: match for match in matches.found}
        possible_limit = possible_limit or max(len(matches.found), 2)
        is_limited |= matches.is_cut_short or len(studies) > possible_limit
        if matches.is_cut_short or len(matches.found) >= possible_limit:
            places = [place for match in matches.found if (place := span.place(match)) is not None]
            parts = list(span.split(median_low(places))) if places else []
            may_hide_more |= not parts or len(places) < len(matches.found)
            waiting += parts
    if is_limited and may_hide_more:
        raise HoldError(
            f"{name} limits its answers to a query, and the studies' dates and times do not divide them "
            "finely enough to get them all. Raise its limit on the number of matches."
        )
    return list(studies.values())
