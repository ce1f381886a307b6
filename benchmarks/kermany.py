"""The Kermany OCT2017 subset as a cohort, for the training benchmarks.

Kermany, Zhang and Goldbaum (2018), Mendeley Data, V2, doi:10.17632/rscbjbr9sj.2, CC BY 4.0. Its folder
holds manifest.csv, with the columns path, patient_id and label.
"""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sklearn.model_selection import StratifiedKFold

FOLDS = 5

Row = dict[str, str]


def read_rows(folder: Path) -> list[Row]:
    """Without the patients who have two labels."""
    with (folder / "manifest.csv").open(newline="") as file:
        rows = [
            {
                "path": str(folder.resolve() / row["path"]),
                "patient_id": row["patient_id"],
                "label": row["label"],
                "modality": "oct",
            }
            for row in csv.DictReader(file)
        ]
    labels = Counter(patient for patient, _ in {(row["patient_id"], row["label"]) for row in rows})
    return [row for row in rows if labels[row["patient_id"]] == 1]


def folds(rows: Sequence[Row]) -> list[set[str]]:
    """The test patients of each fold."""
    patients, labels = zip(*sorted({(row["patient_id"], row["label"]) for row in rows}), strict=True)
    splits = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(patients, labels)
    return [{patients[index] for index in test} for _, test in splits]


def write_cohort(path: Path, rows: Sequence[Row], test_patients: set[str]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "split"])
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"split": "test" if row["patient_id"] in test_patients else "train"})
    return path
