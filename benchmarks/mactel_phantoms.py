"""A bundle's scale against unseen phantoms' hidden severity, and across scan protocols.

python benchmarks/mactel_phantoms.py [--bundle FOLDER] [--phantoms 210] [--eyes 14]
"""

import argparse
import sys
from itertools import product

import numpy as np
from scipy.stats import pearsonr, spearmanr

from retinode.bundle import Bundle
from retinode.imaging.phantoms import Phantom
from retinode.imaging.preparation import prepare_views
from retinode.inference.engine import Engine
from retinode.inference.mactel import VolumeScores, score_volume
from retinode.inference.models import MacTelModel
from retinode.training.phantom_cohort import drawn_volume, mactel_clinic

PROTOCOLS = tuple(product((49, 97, 261), (512, 1024)))  # lines, columns
LEAST_CORRELATION, LEAST_IN_ORDER, MOST_SPREAD = 0.9, 0.75, 3


def scores(model: MacTelModel, phantom: Phantom, lines: int, columns: int) -> VolumeScores:
    volume = drawn_volume(phantom, "R" if phantom.seed % 2 else "L", lines, columns)
    return score_volume(prepare_views(volume, model.manifest.preparation).pixels, model)


def with_mactel(first_seed: int, count: int) -> list[Phantom]:
    """Drawn as training's are: most have a gene's signs too, and some fixate off centre."""
    return [each for each in mactel_clinic(first_seed, count) if each.mactel_severity is not None]


def follows_hidden_severity(model: MacTelModel, phantoms: list[Phantom]) -> bool:
    scored = [scores(model, each, 49 if each.seed % 3 else 97, 512) for each in phantoms]
    hidden = np.array([each.mactel_severity for each in phantoms])
    grades = hidden.astype(int)
    pairs = (grades[:, None] == grades) & (hidden[:, None] > hidden)
    scales = {
        "PCA": model.scale(np.concatenate([each.embedding for each in scored]))["pca_severity"],
        "Expected grade": np.array([each.probabilities for each in scored]) @ np.arange(7),
        "Served": np.array([each.severity for each in scored]),
    }
    right = sum(each.probabilities.argmax() == grade for each, grade in zip(scored, grades, strict=True))
    print(f"{len(phantoms)} phantoms, {right} graded rightly, {pairs.sum()} same-grade pairs")
    met = {}
    for name, values in scales.items():
        in_order = values[:, None] > values
        pearson, spearman = pearsonr(hidden, values).statistic, spearmanr(hidden, values).statistic
        by_grade = " ".join(f"{in_order[pairs & (grades == each)].mean():.0%}" for each in range(7))
        print(f"{name:15}Pearson {pearson:.3f}, Spearman {spearman:.3f}, ", end="")
        print(f"pairs in order {in_order[pairs].mean():.1%} (by grade {by_grade})", flush=True)
        met[name] = min(pearson, spearman) >= LEAST_CORRELATION and in_order[pairs].mean() >= LEAST_IN_ORDER
    return met["Served"]


def ignores_protocol(model: MacTelModel, phantoms: list[Phantom]) -> bool:
    spreads = []
    for phantom in phantoms:
        severities = [scores(model, phantom, *protocol).severity for protocol in PROTOCOLS]
        spreads.append(np.ptp(severities))
        print(f"  {phantom.mactel_severity:.1f}:", *(f"{each:5.1f}" for each in severities), flush=True)
    print(f"Range over {len(PROTOCOLS)} protocols in {len(phantoms)} eyes: ", end="")
    print(f"median {np.median(spreads):.2f}, largest {max(spreads):.2f} points")
    return max(spreads) < MOST_SPREAD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", default="demo")
    parser.add_argument("--phantoms", type=int, default=210)
    parser.add_argument("--eyes", type=int, default=14)
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    model = MacTelModel.load(bundle, bundle.manifest.mactel, Engine.choose())
    met = [
        follows_hidden_severity(model, with_mactel(7000, options.phantoms)),
        ignores_protocol(model, with_mactel(9000, options.eyes)),
    ]
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
