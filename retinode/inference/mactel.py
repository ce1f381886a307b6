"""The MacTel grade and continuous severity of an eye."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from retinode.findings import Eye, MacTelEye
from retinode.imaging.preparation import prepare_views
from retinode.imaging.scans import Grey, Volume
from retinode.inference.engine import Floats
from retinode.inference.models import MacTelModel
from retinode.inference.reading import Reading


@dataclass(frozen=True)
class VolumeScores:
    probabilities: Floats  # [grades]
    embedding: Floats  # [1, features]
    severity: float


def score_volume(views: Grey, model: MacTelModel) -> VolumeScores:
    # A 49-line raster gives most B-scans twice.
    distinct = {view.tobytes(): view for view in views}
    features = dict(zip(distinct, model.views(np.stack(list(distinct.values())))["features"], strict=True))
    outputs = model.head(np.stack([features[view.tobytes()] for view in views])[np.newaxis])
    severity = model.scale(outputs["embedding"])["severity"].clip(0, 100).item()
    return VolumeScores(outputs["probabilities"][0], outputs["embedding"], severity)


def grade_eye(reading: Reading, eye: Eye, model: MacTelModel) -> MacTelEye | None:
    """Grades the eye's best usable raster: the densest and, among equals, the last one taken."""
    volumes = [scan for scan in reading.scans if isinstance(scan, Volume) and scan.eye == eye]
    for volume in sorted(volumes, key=lambda each: (-round(each.step_mm, 2), each.acquired), reverse=True):
        if prepared := reading.prepare(volume, partial(prepare_views, volume, model.manifest.preparation)):
            scores = score_volume(prepared.pixels, model)
            reading.compare(scores.embedding, model.references)
            return MacTelEye(
                grade=int(scores.probabilities.argmax()),
                grade_probabilities=tuple(scores.probabilities.tolist()),
                severity=scores.severity,
                scan=prepared.source,
            )
    return None
