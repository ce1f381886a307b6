"""Graders' choices of the worse of two volumes, against each other's and the scale's."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import cohen_kappa_score

from retinode.sheets import Row, Sheet, read_sheet
from retinode.training.cohort.listing import choice
from retinode.training.cohort.prepared import Cohort
from retinode.training.evaluation import page
from retinode.training.evaluation.results import Part, Table
from retinode.training.examples import UNLISTED
from retinode.training.mactel.volumes import ScoredVolumes


class Worse(StrEnum):
    FIRST = "first"
    SECOND = "second"
    NEITHER = "cannot tell"


Pair = tuple[int, int]  # of the cohort's entries
Choices = Mapping[Pair, Worse]

KINDS = ("one grade apart", "same grade", "longitudinal", "other")
_ALIASES = {
    "first": ["volume_1", "path_1", "first_volume", "first_path"],
    "second": ["volume_2", "path_2", "second_volume", "second_path"],
    "grader": ["rater", "reader", "observer"],
    "choice": ["worse", "more_severe"],
}
_WORDS = {
    **dict.fromkeys(["first", "1"], Worse.FIRST),
    **dict.fromkeys(["second", "2"], Worse.SECOND),
    **dict.fromkeys(["cannot_tell", "can_t_tell", "cant_tell", "neither", "same", "0"], Worse.NEITHER),
}
_SWAPPED = {Worse.FIRST: Worse.SECOND, Worse.SECOND: Worse.FIRST, Worse.NEITHER: Worse.NEITHER}


def read_choices(path: Path, cohort: Cohort) -> dict[str, Choices]:
    """By grader. A pair that is listed both ways round is one pair. An empty choice is none."""
    sheet = read_sheet(path, list(_ALIASES), _ALIASES)
    names = _Names.of(cohort, path)
    pairs: dict[frozenset[int], Pair] = {}
    spellings: dict[str, str] = {}
    choices: dict[str, dict[Pair, Worse]] = defaultdict(dict)
    for row in sheet.rows:
        first, second = (names.find(sheet, row, column) for column in ("first", "second"))
        grader = spellings.setdefault(row["grader"].casefold(), sheet.identifier(row, "grader"))
        worse = choice(sheet, row, "choice", _WORDS)
        if first is None or second is None or worse is None:
            continue
        pair = pairs.setdefault(frozenset((first, second)), (first, second))
        worse = worse if pair == (first, second) else _SWAPPED[worse]
        if first == second:
            sheet.complain(row.number, "first and second are the same volume.")
        elif choices[grader].setdefault(pair, worse) is not worse:
            sheet.complain(row.number, f"An earlier row gives {grader} another choice for this pair.")
    if not any(row["choice"] for row in sheet.rows):
        sheet.complain(sheet.rows[0].number, "choice is empty, as it is in every row.")
    sheet.check()
    return dict(sorted(choices.items()))


@dataclass(frozen=True)
class _Names:
    """A volume goes by its file, or by its row's folder, from beside either sheet."""

    entries: Mapping[str, set[int]]
    folders: Sequence[Path]

    @classmethod
    def of(cls, cohort: Cohort, pairs: Path) -> "_Names":
        entries = defaultdict(set)
        for index, entry in enumerate(cohort.entries):
            for path in (entry.path, entry.source.path):
                entries[os.path.realpath(path)].add(index)
        return cls(dict(entries), (cohort.sheet.path.parent, pairs.parent))

    def find(self, sheet: Sheet, row: Row, column: str) -> int | None:
        if not (name := sheet.identifier(row, column)):
            return None
        paths = (os.path.realpath(folder / name.replace("\\", "/")) for folder in self.folders)
        found = next((self.entries[path] for path in paths if path in self.entries), set())
        if len(found) == 1:
            return min(found)
        problem = f"holds {len(found)} volumes" if found else "is not among the held-out volumes"
        sheet.complain(row.number, f"{column} {name} {problem}. Name a path from predictions.csv.")
        return None


def kappa(one: Choices, other: Choices, among: Sequence[Pair]) -> float | None:
    """Cohen's, over the pairs that both judged. There is none where all choices are alike."""
    both = [(one[pair].value, other[pair].value) for pair in among if pair in one and pair in other]
    if len({worse for each in both for worse in each}) < 2:
        return None
    return float(cohen_kappa_score(*zip(*both, strict=True)))


def against_graders(volumes: ScoredVolumes, graders: Mapping[str, Choices], bound: float) -> Part:
    """The scale cannot tell two volumes apart when they differ by no more than `bound`."""
    pairs = sorted({pair for choices in graders.values() for pair in choices})
    gaps = {pair: float(volumes.severities[pair[0]] - volumes.severities[pair[1]]) for pair in pairs}
    scale: Choices = {
        pair: Worse.NEITHER if abs(gap) <= bound else Worse.FIRST if gap > 0 else Worse.SECOND
        for pair, gap in gaps.items()
    }
    kinds = {kind: [pair for pair in pairs if _kind(pair, volumes) == kind] for kind in KINDS}
    groups = {"all": pairs} | {kind: among for kind, among in kinds.items() if among}
    rivals = {f"the scale and {name}": (scale, each) for name, each in graders.items()}
    rivals |= {f"{a} and {b}": (graders[a], graders[b]) for a, b in combinations(graders, 2)}
    rows: dict[str, Mapping[str, page.Cell]] = {"pairs": {name: len(each) for name, each in groups.items()}}
    for name, (one, other) in rivals.items():
        rows[name] = {kind: kappa(one, other, among) for kind, among in groups.items()}
    undecided = (
        f"within its repeatability bound of {bound:.1f}" if bound else "only where severities are equal"
    )
    caption = f"Cohen's kappa over first, second and cannot tell. The scale cannot tell {undecided}."
    by_kind = {
        name: [
            (abs(gaps[pair]), _outcome(each[pair], gaps[pair]))
            for each in graders.values()
            for pair in each
            if pair in among
        ]
        for name, among in kinds.items()
        if among
    }
    by_grader = {
        name: [(abs(gaps[pair]), _outcome(worse, gaps[pair])) for pair, worse in each.items()]
        for name, each in graders.items()
    }
    plots = page.side_by_side(_gap_plot(by_grader, "grader"), _gap_plot(by_kind, "kind of pair"))
    return Part("Against graders", [Table("kappa", "between", rows, caption), plots])


def _kind(pair: Pair, volumes: ScoredVolumes) -> str:
    first, second = (volumes.cohort.entries[each] for each in pair)
    grades = volumes.grades[list(pair)]
    if (first.patient, first.eye) == (second.patient, second.eye) and first.eye and first.date != second.date:
        return "longitudinal"
    if UNLISTED in grades:
        return "other"
    return {0: "same grade", 1: "one grade apart"}.get(int(np.ptp(grades)), "other")


_OUTCOMES = {"agrees": page.COLOURS[0], "cannot tell": page.COLOURS[2], "disagrees": page.COLOURS[6]}


def _outcome(worse: Worse, gap: float) -> str:
    if worse is Worse.NEITHER:
        return "cannot tell"
    return "agrees" if (gap if worse is Worse.FIRST else -gap) > 0 else "disagrees"


def _gap_plot(lines: Mapping[str, Sequence[tuple[float, str]]], by: str) -> page.Block:
    def draw(axes: Axes) -> None:
        for offset, (outcome, colour) in enumerate(_OUTCOMES.items(), -1):
            points = [
                (gap, line + 0.2 * offset)
                for line, choices in enumerate(lines.values())
                for gap, each in choices
                if each == outcome
            ]
            across, down = np.reshape(points, (-1, 2)).T
            axes.scatter(across, down, s=14, color=colour, alpha=0.6, label=outcome)
        axes.set_yticks(range(len(lines)), list(lines))
        axes.set(xlabel="difference in severity", ylim=(len(lines) - 0.5, -0.5))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=0.5, handletextpad=0)

    return page.plot(draw, f"Whether a grader agrees with the scale's order, by {by}.")
