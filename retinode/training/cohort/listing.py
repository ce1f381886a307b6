"""A cohort's sheet, checked before any image is read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import TypeVar

from retinode.findings import Eye, Modality, Task
from retinode.sheets import Row, Sheet, column_name, read_sheet
from retinode.training.cohort.labels import LabelError, label_for, usual_spellings

T = TypeVar("T")

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"}
ALIASES = {
    "path": ["file_path", "filepath", "image_path", "file"],
    "patient_id": ["patient_number", "patient"],
    "label": ["gene", "grade", "diagnosis"],
    "eye": ["laterality"],
    "family_id": ["family"],
    "date": ["study_date", "visit_date"],
}


class Role(StrEnum):
    """In order of how closely a model has seen the patient."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


EYE_WORDS: dict[str, Eye] = {"r": "R", "right": "R", "od": "R", "l": "L", "left": "L", "os": "L"}
_MODALITY_WORDS = {
    **dict.fromkeys(["faf", "baf", "af", "faf55"], Modality.FAF),
    **dict.fromkeys(["ir", "nir", "infrared", "ir30"], Modality.IR),
    **dict.fromkeys(["oct", "sd_oct", "opt", "oct_volume"], Modality.OCT),
}
_ROLE_WORDS = {
    **dict.fromkeys(["train", "training"], Role.TRAIN),
    **dict.fromkeys(["validation", "val", "valid"], Role.VALIDATION),
    **dict.fromkeys(["test", "testing"], Role.TEST),
}


@dataclass(frozen=True, slots=True)
class Source:
    """One row. Its modality and eye, where given, pick scans from a folder."""

    row: int
    path: Path
    patient: str
    label: str  # empty for a volume with no grade
    modality: Modality | None
    eye: Eye | None
    date: date | None
    family: str
    role: Role | None
    columns: Mapping[str, str]  # every cell, for subgroups such as `site`


@dataclass(frozen=True)
class Listing:
    sheet: Sheet
    task: Task
    sources: tuple[Source, ...]
    notes: tuple[str, ...]

    @property
    def is_plain_images(self) -> bool:
        return all(_holds_only_pictures(source.path) for source in self.sources)


def read_listing(
    path: Path, task: Task, *, label_column: str | None = "label", order: Sequence[str] = ()
) -> Listing:
    """Raises with every problem at once. With no `label_column`, labels come from elsewhere."""
    label = column_name(label_column) if label_column else ""
    # A column that the user names keeps its name, though it could stand in for another.
    aliases = {name: [each for each in others if each != label] for name, others in ALIASES.items()}
    sheet = read_sheet(path, ["path", "patient_id", *filter(None, [label])], aliases)
    dates = sheet.dates("date")
    labels = _labels(sheet, label, task, order)
    sources = tuple(
        _source(sheet, row, labels.get(row[label], ""), dates.get(row.number)) for row in sheet.rows
    )
    _check_patients(sheet, sources, task)
    sheet.check()
    renamed = [f"{text} as {name}" for text, name in sorted(labels.items()) if text.upper() != name.upper()]
    return Listing(sheet, task, sources, (f"Labels read: {', '.join(renamed)}.",) if renamed else ())


def files_at(path: Path) -> list[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file() and not file.name.startswith(".")]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def same_id(identifier: str) -> str:
    """What is left of an ID once a spreadsheet has dropped its leading zeros, or a typist its capitals."""
    return identifier.casefold().lstrip("0") or "0"


def choice(sheet: Sheet, row: Row, column: str, words: Mapping[str, T]) -> T | None:
    word = column_name(row[column])
    if word and word not in words:
        allowed = ", ".join(map(str, dict.fromkeys(words.values())))
        sheet.complain(row.number, f"{column} {row[column]!r} is not one of {allowed}.")
    return words.get(word)


def _labels(sheet: Sheet, column: str, task: Task, order: Sequence[str]) -> dict[str, str]:
    spellings = usual_spellings(row[column] for row in sheet.rows)
    meaning = cache(lambda text: label_for(task, text, spellings, order))
    labels = {}
    for row in sheet.rows:
        try:
            if row[column]:
                labels[row[column]] = meaning(row[column])
            elif task is not Task.MACTEL:
                sheet.complain(row.number, f"{column} is empty.")
        except LabelError as error:
            sheet.complain(row.number, f"{column} {error}")
    return labels


def _source(sheet: Sheet, row: Row, label: str, day: date | None) -> Source:
    path = sheet.path.parent / Path(re.sub(r"\\", "/", row["path"].strip('"'))).expanduser()
    if not row["path"]:
        sheet.complain(row.number, "path is empty.")
    elif not path.exists():
        sheet.complain(row.number, f"There is no file or folder at {path}.")
    elif not row["modality"] and _holds_only_pictures(path):
        sheet.complain(row.number, "A plain image needs a modality: faf, ir or oct.")
    return Source(
        row=row.number,
        path=path,
        patient=sheet.identifier(row, "patient_id"),
        label=label,
        modality=choice(sheet, row, "modality", _MODALITY_WORDS),
        eye=None if column_name(row["eye"]) in ("both", "ou") else choice(sheet, row, "eye", EYE_WORDS),
        date=day,
        family=row["family_id"],
        role=choice(sheet, row, "split", _ROLE_WORDS),
        columns=row.cells,
    )


def _holds_only_pictures(path: Path) -> bool:
    files = [file for file in files_at(path) if file.name.lower() not in ("thumbs.db", "desktop.ini")]
    return bool(files) and all(map(is_picture, files))


def _check_patients(sheet: Sheet, sources: Sequence[Source], task: Task) -> None:
    by_patient = defaultdict(list)
    for source in sources:
        if source.patient:
            by_patient[same_id(source.patient)].append(source)
    must_agree = {"patient": "spellings of the ID", "role": "splits"}
    if task in (Task.GENES, Task.SCREENER):
        must_agree["label"] = "labels"
    for rows in by_patient.values():
        for field, plural in must_agree.items():
            first_rows = {value: each.row for each in reversed(rows) if (value := getattr(each, field))}
            if len(first_rows) > 1:
                listed = " and ".join(f"{value} in row {row}" for value, row in sorted(first_rows.items()))
                sheet.complain(
                    rows[0].row, f"Patient {rows[0].patient} has {len(first_rows)} {plural}: {listed}."
                )
    if any(source.role for source in sources):
        for source in sources:
            if not source.columns.get("split"):
                sheet.complain(source.row, "split is empty, though other rows have one.")
