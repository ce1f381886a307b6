"""The small-cohort scale on real B-scans: normal, drusen and neovascular AMD as three stages.

python benchmarks/mactel_real.py KERMANY_FOLDER [--recipe small-cohort]
"""

import argparse
import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import kermany
import numpy as np
from scipy.stats import spearmanr

from retinode.findings import Task
from retinode.training.cohort.uses import CohortFile
from retinode.training.evaluation.evaluate import Request, evaluate
from retinode.training.train import train

STAGES = {"NORMAL": "0", "DRUSEN": "1", "CNV": "2"}
SCALES = {"severity": "UMAP", "pca_severity": "PCA", "expected_grade": "Expected grade"}
TARGET = 0.8


def predictions(rows: list[kermany.Row], test_patients: set[str], recipe: str) -> list[kermany.Row]:
    with TemporaryDirectory() as scratch:
        file = CohortFile(kermany.write_cohort(Path(scratch, "cohort.csv"), rows, test_patients))
        evaluate(train(file, Task.MACTEL, recipe, Path(scratch, "bundle")), Request(file, Path(scratch)))
        with Path(scratch, "predictions.csv").open(newline="") as scored:
            return list(csv.DictReader(scored))


def report(name: str, rows: list[kermany.Row]) -> list[float]:
    stages = [int(row["label"]) for row in rows]
    found = [spearmanr([float(row[column]) for row in rows], stages).statistic for column in SCALES]
    top_1 = np.mean([row["grade"] == row["label"] for row in rows])
    ceiling = spearmanr(np.sort(stages), range(len(stages))).statistic
    scales = ", ".join(f"{scale} {value:.3f}" for scale, value in zip(SCALES.values(), found, strict=True))
    patients = len({row["patient_id"] for row in rows})
    print(f"{name}: {len(rows)} B-scans of {patients} patients; {scales}; ", end="")
    print(f"ties allow {ceiling:.3f}; top-1 {top_1:.1%}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="small-cohort")
    options = parser.parse_args()
    staged = (row for row in kermany.read_rows(options.folder) if row["label"] in STAGES)
    rows = [row | {"label": STAGES[row["label"]]} for row in staged]
    everyone, by_fold = [], []
    for number, test_patients in enumerate(kermany.folds(rows), 1):
        scored = predictions(rows, test_patients, options.recipe)
        by_fold.append(report(f"Fold {number}", scored))
        everyone += scored
    report("Pooled", everyone)
    means = np.mean(by_fold, axis=0)
    print(
        "Mean of folds:", *(f"{scale} {mean:.3f}" for scale, mean in zip(SCALES.values(), means, strict=True))
    )
    if means[0] < TARGET:
        sys.exit(f"Below the target of {TARGET}.")


if __name__ == "__main__":
    main()
