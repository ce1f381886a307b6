"""The trained quality gate, in the role that Retinograd-AI has in the Eye2Gene paper."""

from collections.abc import Sequence

import numpy as np

from retinode.errors import UnusableScanError
from retinode.findings import Modality
from retinode.imaging.centring import central_frame
from retinode.imaging.pixels import read_frames
from retinode.imaging.preparation import resize
from retinode.imaging.raster import localizer_uid
from retinode.imaging.scans import Grey, Scan, Volume
from retinode.inference.cache import Cache
from retinode.inference.ensembles import modality_mean, score_images
from retinode.inference.models import QualityModel
from retinode.inference.threads import together
from retinode.manifest import QUALITY_CLASSES


def judged_image(scan: Scan) -> Grey:
    """A volume is judged by its median B-scan."""
    return read_frames(scan, [central_frame(scan) if isinstance(scan, Volume) else scan.frames[0]])[0]


def is_gradable(image: Grey, modality: Modality, model: QualityModel) -> bool:
    """True too for a modality that the model has no networks for."""
    if modality not in model.classifiers:
        return True
    pixels = resize(image, model.manifest.preparation)[np.newaxis]
    scores = modality_mean(score_images(model.classifiers[modality].networks, pixels).probabilities)
    return bool(scores[QUALITY_CLASSES.index("gradable")] >= model.manifest.threshold)


def _passes(scan: Scan, model: QualityModel, cache: Cache) -> bool:
    if scan.modality not in model.classifiers:
        return True
    judges = model.manifest.hash, [each.identity for each in model.classifiers[scan.modality].networks]
    try:
        verdict = cache.about(
            scan, judges, lambda: {"passes": np.array(is_gradable(judged_image(scan), scan.modality, model))}
        )
    except UnusableScanError:  # preparation gives the reason
        return True
    return bool(verdict["passes"])


def ungradable(scans: Sequence[Scan], model: QualityModel, cache: Cache | None = None) -> dict[Scan, str]:
    """The scans of one study that the gate rejects, and why. An IR image takes the grade of its OCT."""
    verdicts = together(lambda scan: _passes(scan, model, cache or Cache()), scans)
    rejected = {
        scan: "The quality model rates it ungradable, or only partly gradable."
        for scan, passes in zip(scans, verdicts, strict=True)
        if not passes
    }
    localizers = {localizer_uid(scan.files[0].header) for scan in rejected if isinstance(scan, Volume)}
    for scan in scans:
        if scan.modality is Modality.IR and scan.files[0].uid in localizers:
            rejected[scan] = "The quality model rejects the OCT volume that was taken with it."
    return rejected
