"""The screener: inherited retinal disease, or something that looks like it?"""

from retinode.findings import Modality, ScreenerFindings
from retinode.inference.ensembles import modality_mean
from retinode.inference.models import ScreenerModel
from retinode.inference.reading import Reading
from retinode.manifest import SCREENER_CLASSES


def screen(reading: Reading, model: ScreenerModel) -> ScreenerFindings | None:
    scores = reading.score(Modality.FAF, model.classifier, model.manifest.preparation)
    if scores is None:
        return None
    return ScreenerFindings(
        probability=float(modality_mean(scores.probabilities)[SCREENER_CLASSES.index("IRD")]),
        threshold=model.manifest.threshold,
        scans=scores.scans,
    )
