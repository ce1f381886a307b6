"""The screener: inherited retinal disease, or something that looks like it?"""

import numpy as np

from retinode.findings import Modality, ScreenerFindings
from retinode.inference.ensembles import modality_mean
from retinode.inference.models import ScreenerModel
from retinode.inference.reading import Reading
from retinode.manifest import SCREENER_CLASSES


def screen(reading: Reading, model: ScreenerModel) -> ScreenerFindings | None:
    """Reads this visit alone, as its threshold was set on single studies."""
    scans = reading.score({Modality.FAF: model.classifier}, model.manifest.preparation, seen=set())
    if not scans:
        return None
    mean = modality_mean(np.concatenate([scan.scores.probabilities for scan in scans]))
    return ScreenerFindings(
        probability=float(mean[SCREENER_CLASSES.index("IRD")]),
        threshold=model.manifest.threshold,
        scans=tuple(scan.source for scan in scans),
    )
