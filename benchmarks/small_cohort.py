"""The small-cohort recipe beside a plain linear probe, on the same five folds of real OCT B-scans.

python benchmarks/small_cohort.py KERMANY_FOLDER [--recipe small-cohort]
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import kermany
import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from retinode.bundle import Bundle
from retinode.findings import Task
from retinode.imaging.preparation import resize
from retinode.inference.calibration import calibrate
from retinode.inference.engine import Engine, Floats
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.export import export
from retinode.training.networks import backbone
from retinode.training.recipes import GeneRecipe, load_recipe

CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")

Scores = dict[str, Floats]  # by an image's path, or by a patient's ID


def retinode(*arguments: object) -> str:
    """Runs a command, and says how long it took."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "retinode", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{time.monotonic() - start:.0f} s ({cpu:.0f} s of CPU, load {os.getloadavg()[0]:.1f})"


def read_scores(path: Path, key: str) -> Scores:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {row[key]: np.array([float(row[f"p_{c}"]) for c in CLASSES]) for row in csv.DictReader(file)}


def recipe_fold(
    rows: Sequence[kermany.Row], test: set[str], recipe: str, work: Path
) -> tuple[Scores, Scores]:
    """Each test image as it would be reported alone, and each test patient."""
    cohort, bundle = kermany.write_cohort(work / "cohort.csv", rows, test), work / "bundle"
    print("  trained in", retinode("train", cohort, "--task", "genes", "--recipe", recipe, "--out", bundle))
    retinode("evaluate", bundle, cohort, "--out", work, "--no-umap")
    calibration = Bundle.open(bundle).manifest.genes.calibrations["oct"]
    raw = read_scores(work / "image_predictions.csv", "path")
    images = {path: calibrate(scores, calibration) for path, scores in raw.items()}
    return images, read_scores(work / "predictions.csv", "patient_id")


def probe_features(rows: Sequence[kermany.Row]) -> Floats:
    """The pooled last layer of the recipe's own backbone, at the recipe's image size."""
    recipe = load_recipe("small-cohort", Task.GENES, GeneRecipe)
    pixels = [resize(np.asarray(Image.open(row["path"]).convert("L")), recipe.preparation) for row in rows]
    body = backbone(recipe.backbone, pixels[0].shape, recipe.weights)
    network = Engine().load(export(lambda batch: {"features": body(batch)[0]}, "pixels", pixels[0][None]))
    return np.concatenate([network(image[None])["features"] for image in pixels])


def probe_fold(rows: Sequence[kermany.Row], test: set[str], features: Floats) -> tuple[Scores, Scores]:
    """It needs no validation patients, so it trains on them too."""
    is_test = np.array([row["patient_id"] in test for row in rows])
    labels = np.array([row["label"] for row in rows])
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    scores = probe.fit(features[~is_test], labels[~is_test]).predict_proba(features[is_test])
    images, patients = {}, defaultdict(list)
    for row, each in zip(np.array(rows)[is_test], scores, strict=True):
        images[row["path"]] = each
        patients[row["patient_id"]].append(each)
    return images, {patient: np.mean(each, axis=0) for patient, each in patients.items()}


def measures(scores: Scores, truth: dict[str, int]) -> str:
    labels, probabilities = np.array([truth[key] for key in scores]), np.array(list(scores.values()))
    first = probabilities.argmax(axis=1)
    recalls = recall_score(labels, first, average=None)
    auroc = np.mean([roc_auc_score(labels == index, each) for index, each in enumerate(probabilities.T)])
    return (
        f"n {len(labels)}, top-1 {np.mean(first == labels):.1%}, macro AUROC {auroc:.3f}, "
        f"balanced accuracy {recalls.mean():.1%}, recall "
        + ", ".join(f"{name} {recall:.1%}" for name, recall in zip(CLASSES, recalls, strict=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="small-cohort")
    options = parser.parse_args()
    rows = kermany.read_rows(options.folder)
    truth = {row[key]: CLASSES.index(row["label"]) for row in rows for key in ("path", "patient_id")}
    features = probe_features(rows)
    pooled: dict[tuple[str, str], Scores] = defaultdict(dict)
    for number, test in enumerate(kermany.folds(rows), 1):
        print(f"Fold {number}")
        with TemporaryDirectory() as work:
            os.environ[KEY_VARIABLE] = str(Path(work, "cohort.key"))
            results = {
                "recipe": recipe_fold(rows, test, options.recipe, Path(work)),
                "probe": probe_fold(rows, test, features),
            }
        for name, (images, patients) in results.items():
            print(f"  {name}, by image: {measures(images, truth)}", flush=True)
            pooled["image", name] |= images
            pooled["patient", name] |= patients
    print("All folds together")
    for (unit, name), scores in sorted(pooled.items()):
        print(f"  {name}, by {unit}: {measures(scores, truth)}")
    for unit in ("image", "patient"):
        ours, probe = (
            {key for key, each in pooled[unit, name].items() if each.argmax() == truth[key]}
            for name in results
        )
        print(f"  Right alone, by {unit}: the recipe {len(ours - probe)}, the probe {len(probe - ours)}")


if __name__ == "__main__":
    main()
