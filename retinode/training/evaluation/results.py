"""An evaluation's files. The page, the JSON and the CSV hold the same tables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from retinode.sheets import column_name, write_csv
from retinode.training.evaluation import page
from retinode.training.evaluation.bootstrap import Estimate
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.page import Block, Cell

PAGE_NAME = "evaluation.html"
_LONGEST_OPEN_TABLE = 15


@dataclass(frozen=True)
class Table:
    key: str  # its name in the JSON and the CSV
    heading: str  # of the first column
    rows: Mapping[str, Mapping[str, Cell]]
    caption: str = ""
    transposed: bool = False  # on the page, where it has few rows and many columns


@dataclass(frozen=True)
class Part:
    title: str
    items: Sequence[Block | Table]


def write_results(
    out: Path, title: str, subtitle: str, about: Mapping[str, object], parts: Sequence[Part]
) -> None:
    sections = (
        page.Section(part.title, [_block(item) if isinstance(item, Table) else item for item in part.items])
        for part in parts
    )
    page.write_page(out / PAGE_NAME, title, subtitle, sections)
    tables = {
        item.key: {
            row: {column_name(measure): cell for measure, cell in cells.items()}
            for row, cells in item.rows.items()
        }
        for part in parts
        for item in part.items
        if isinstance(item, Table)
    }
    content = json.dumps({**about, **tables}, default=asdict, indent=1, allow_nan=False)
    (out / "metrics.json").write_text(content + "\n", encoding="utf-8")
    rows = (
        (key, row, measure, *_flat(cell))
        for key, table in tables.items()
        for row, cells in table.items()
        for measure, cell in cells.items()
    )
    write_csv(out / "metrics.csv", ["table", "row", "measure", "value", "low", "high"], rows)


def write_predictions(path: Path, cases: Cases, *, raw: bool = False) -> None:
    scores = cases.raw if raw else cases.probabilities
    rows = ((case.patient, case.label, *each.tolist()) for case, each in zip(cases, scores, strict=True))
    write_csv(path, ["patient_id", "label", *_score_columns(cases)], rows)


def write_image_predictions(path: Path, cases: Cases) -> None:
    """The mean of the networks for each image, before any calibration."""
    rows = (
        (case.patient, case.label, str(entry.path), number, entry.modality, entry.eye, entry.date, *scores)
        for case in cases
        for scan in case.scans
        for entry in [scan.entry]
        for number, scores in enumerate(scan.probabilities.mean(axis=1).tolist(), 1)
    )
    columns = ["patient_id", "label", "path", "image", "modality", "eye", "date", *_score_columns(cases)]
    write_csv(path, columns, rows)


def _score_columns(cases: Cases) -> list[str]:
    return [f"p_{name}" for name in cases.classes]


def _flat(cell: Cell) -> tuple[Cell, ...]:
    if isinstance(cell, Estimate):
        return (cell.value, *(cell.interval or (None, None)))
    return cell, None, None


def _block(table: Table) -> Block:
    measures = list(dict.fromkeys(measure for cells in table.rows.values() for measure in cells))
    grid: list[Sequence[Cell]] = [[table.heading, *measures]]
    grid += [[name, *map(cells.get, measures)] for name, cells in table.rows.items()]
    head, *body = zip(*grid, strict=True) if table.transposed else grid
    block = page.table(list(map(str, head)), body, table.caption)
    return page.folded(f"All {len(body)} rows", block) if len(body) > _LONGEST_OPEN_TABLE else block
