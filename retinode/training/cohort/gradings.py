"""Dated clinical gradings, matched to each scan as the MacTel paper does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from retinode.findings import Eye, Task
from retinode.sheets import read_sheet
from retinode.training.cohort.labels import LabelError, label_for
from retinode.training.cohort.listing import ALIASES, EYE_WORDS, choice, same_id

WINDOW_DAYS = 183


@dataclass(frozen=True)
class Gradings:
    by_eye: dict[tuple[str, Eye | None], dict[date, str]]

    @classmethod
    def read(cls, path: Path, order: Sequence[str] = ()) -> Self:
        sheet = read_sheet(path, ["patient_id", "eye", "date", "label"], ALIASES)
        dates = sheet.dates("date")
        by_eye: dict[tuple[str, Eye | None], dict[date, str]] = defaultdict(dict)
        for row in (row for row in sheet.rows if row["label"]):
            graded = by_eye[
                same_id(sheet.identifier(row, "patient_id")), choice(sheet, row, "eye", EYE_WORDS)
            ]
            for column in (column for column in ("eye", "date") if not row[column]):
                sheet.complain(row.number, f"{column} is empty.")
            try:
                grade = label_for(Task.MACTEL, row["label"], {}, order)
            except LabelError as error:
                sheet.complain(row.number, f"grade {error}")
                continue
            if row.number in dates and graded.setdefault(dates[row.number], grade) != grade:
                sheet.complain(row.number, "An earlier row gives this eye another grade on the same day.")
        sheet.check()
        return cls(dict(by_eye))

    def closest(self, patient: str, eye: Eye | None, day: date | None) -> str:
        """The grade nearest in time within six months, the earlier of two as near; or empty."""
        graded = self.by_eye.get((same_id(patient), eye), {})
        near = sorted((abs((when - day).days), when) for when in graded if day)
        return graded[near[0][1]] if near and near[0][0] <= WINDOW_DAYS else ""
