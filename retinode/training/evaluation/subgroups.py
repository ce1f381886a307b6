"""Results by site, sex, age or any other column of a cohort."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from retinode.training.cohort.labels import usual_spellings
from retinode.training.evaluation import page
from retinode.training.evaluation.cases import Case, Cases
from retinode.training.evaluation.page import Cell
from retinode.training.evaluation.results import Part, Table

NOT_GIVEN = "not given"
_ABOUT_ROWS = {"path", "patient_id", "family_id", "split", "date", "modality", "eye"}
_ALWAYS_GROUPS = {"site", "label"}
_MOST_GROUPS = 30
_MOST_NUMBERED_GROUPS = 10


def subgroups(cases: Cases, columns: Sequence[str], measure: Callable[[Cases], Mapping[str, Cell]]) -> Part:
    """A column with nearly as many values as patients gets no table: it may hold their names."""
    items: list[page.Block | Table] = []
    unsuited = []
    for column in (column for column in columns if column not in _ABOUT_ROWS):
        groups = groups_of(cases, column)
        if len(groups) > min(_MOST_GROUPS, len(cases) / 2) and column not in _ALWAYS_GROUPS:
            unsuited.append(column)
        elif list(groups) != [NOT_GIVEN]:
            items.append(
                Table(f"subgroups_{column}", column, {name: measure(each) for name, each in groups.items()})
            )
    if unsuited:
        items.append(page.text(f"Too many different values to make groups: {', '.join(unsuited)}."))
    return Part("By subgroup", items)


def groups_of(cases: Cases, column: str) -> dict[str, Cases]:
    """Letter case makes no group of its own, and a number with many values makes quartiles."""
    written = [_value(case, column) for case in cases]
    given = sorted(set(written) - {""})
    spellings = usual_spellings(written)
    name_of = {text: spellings[text.casefold()] for text in given}
    if given and all(re.fullmatch(r"-?\d+([.,]\d+)?", text) for text in given):
        name_of = _numbered([text for text in written if text])
    name_of[""] = NOT_GIVEN
    members: dict[str, list[Case]] = {name: [] for name in name_of.values()}
    for case, text in zip(cases, written, strict=True):
        members[name_of[text]].append(case)
    return {name: Cases(cases.classes, tuple(each)) for name, each in members.items() if each}


def _value(case: Case, column: str) -> str:
    """From the latest row that has one."""
    entries = sorted(
        (scan.entry for scan in case.scans), key=lambda entry: str(entry.date or ""), reverse=True
    )
    return next(filter(None, (entry.source.columns.get(column) for entry in entries)), "")


def _numbered(texts: Sequence[str]) -> dict[str, str]:
    """Each text's group, in ascending order."""
    numbers = np.array([float(text.replace(",", ".")) for text in texts])
    cuts = np.unique(numbers)
    if len(cuts) > _MOST_NUMBERED_GROUPS:
        cuts = np.quantile(numbers, [0.25, 0.5, 0.75], method="lower")
    bands = np.searchsorted(cuts, numbers)
    names = {
        band: " to ".join(f"{end:g}" for end in np.unique(np.quantile(numbers[bands == band], [0, 1])))
        for band in np.unique(bands)
    }
    return {texts[index]: names[bands[index]] for index in np.argsort(numbers)}
