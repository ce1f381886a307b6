"""Do 90% prediction sets hold the true gene for 90% of new patients, whichever modalities they bring?

The demonstration bundle scores phantoms whose signs are faint, so that the classes overlap. Each random
split calibrates on some of them, as `retinode calibrate` does, and tests on the rest.

    python benchmarks/conformal_coverage.py
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from retinode.bundle import Bundle
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import Phantom
from retinode.inference.calibration import calibrate, in_set
from retinode.inference.engine import Engine
from retinode.inference.models import GeneModel
from retinode.manifest import combination
from retinode.training.calibration import calibrate_genes, modality_combinations
from retinode.training.examples import UNLISTED
from retinode.training.phantom_cohort import draw_images
from retinode.training.scoring import patient_scores, score_examples

COVERAGE = 0.9
SPLITS = 200
EXPRESSION = 0.6


def score_faint_phantoms(count):
    """One image of each modality per phantom. Some genes are far commoner than others, as in a clinic."""
    bundle = Bundle.open("demo")
    model = GeneModel.load(bundle, bundle.manifest.genes, Engine())
    frequency = 1 / np.arange(1, len(EYE2GENE_CLASSES) + 1)
    genes = np.random.default_rng(0).choice(EYE2GENE_CLASSES, count, p=frequency / frequency.sum())
    phantoms = [Phantom(seed, str(gene), expression=EXPRESSION) for seed, gene in enumerate(genes)]
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        drawn = draw_images(phantoms, model.manifest.preparation, Path(scratch), whole_studies=False)
        return {name: score_examples(model.classifiers[name].networks, each) for name, each in drawn.items()}


def measure(images, calibrating, prior):
    """Per combination of modalities: the mean coverage, set size and top-1 accuracy over the splits."""
    everyone = {
        combination(present): patient_scores({modality: images[modality] for modality in present})
        for present in modality_combinations(images)
    }
    results = {name: [] for name in everyone}
    rng = np.random.default_rng(0)
    for _ in range(SPLITS):
        chosen = rng.permutation(len(everyone["faf"].labels)) < calibrating
        shown = {
            name: replace(each, labels=np.where(chosen, each.labels, UNLISTED))
            for name, each in images.items()
        }
        for name, calibration in calibrate_genes(shown, prior, COVERAGE).items():
            probabilities = calibrate(everyone[name].scores[~chosen], calibration)
            labels = everyone[name].labels[~chosen]
            sets = in_set(probabilities, calibration.set_threshold)
            covered = sets[np.arange(len(labels)), labels]
            right = probabilities.argmax(axis=1) == labels
            results[name].append((covered.mean(), sets.sum(axis=1).mean(), right.mean()))
    return {name: np.mean(rows, axis=0) for name, rows in results.items()}


def main():
    images = score_faint_phantoms(600)
    priors = {"the training prior": np.zeros(len(EYE2GENE_CLASSES)), "their own prior": None}
    for calibrating in (39, 149):
        for source, prior in priors.items():
            print(f"Calibrated on {calibrating} phantoms, with {source}:")
            for name, (coverage, size, top_1) in measure(images, calibrating, prior).items():
                print(f"  {name:11} coverage {coverage:.1%}  set size {size:4.1f}  top-1 {top_1:.1%}")


if __name__ == "__main__":
    main()
