"""The served engine beside ONNX Runtime at fp32, on real B-scans of held-out patients."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.full_size import CLASSES, examples, split, volumes
from benchmarks.full_size_coatnets import pixels_of
from retinode.bundle import Bundle
from retinode.findings import Modality
from retinode.inference import choice
from retinode.inference.engine import Engine
from retinode.training.precision import PROBABILITY_LIMIT, SEVERITY_LIMIT, answers

PER_CLASS = 12


def same_answers(options: Namespace) -> Iterator[tuple[str, str, str]]:
    """One B-scan a patient, so that no mean over images hides a difference."""
    bundle = Bundle.open(options.folder / "bundle")
    rows = list({row["patient_id"]: row for row in split(options.kermany)[1]}.values())
    rows = [row for name in CLASSES for row in [row for row in rows if row["label"] == name][:PER_CLASS]]
    images, staged = examples(rows, pixels_of(rows)), volumes(rows)
    genes, mactel = bundle.manifest.genes, bundle.manifest.mactel
    genes = genes.model_copy(update={"ensembles": {Modality.OCT: genes.ensembles[Modality.OCT]}})

    def scored(engine: Engine) -> tuple[np.ndarray, np.ndarray]:
        return (
            answers(bundle, genes, {Modality.OCT: images}, engine)["probability"][: len(images)],
            answers(bundle, mactel, {Modality.OCT: staged}, engine)["severity"],
        )

    probabilities, severities = scored(Engine())
    accuracy = balanced_accuracy_score(images.labels, probabilities.argmax(axis=1))
    auroc = roc_auc_score(np.eye(len(CLASSES))[images.labels], probabilities[:, : len(CLASSES)])
    correlation = spearmanr(severities, staged.labels).statistic
    yield (
        f"The stand-in networks, on {len(images)} held-out patients",
        f"balanced accuracy {accuracy:.0%} over {len(CLASSES)} classes, macro AUROC {auroc:.2f}, least top "
        f"probability {probabilities.max(axis=1).min():.2f}; Spearman's {correlation:.2f} with the stage",
        "Above chance",
    )
    full = choice.at_full_precision(bundle.folder, genes, Engine(), options.folder / "data")
    for engine in filter(None, (full, choice.at_reduced_precision(full))):
        moved = [
            np.abs(ours - exact).max()
            for ours, exact in zip(scored(engine), (probabilities, severities), strict=True)
        ]
        yield (
            f"Largest difference from ONNX Runtime at fp32: {engine.name}, {engine.precision}",
            f"probability {moved[0]:.1g}, severity {moved[1]:.1g}",
            f"{PROBABILITY_LIMIT}, {SEVERITY_LIMIT}",
        )
