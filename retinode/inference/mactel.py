"""The MacTel grade and continuous severity of an eye, today and at its earlier visits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retinode.errors import UnusableScanError
from retinode.findings import EarlierSeverity, Eye, MacTelEye, ScanProtocol
from retinode.imaging.fovea import find_fovea
from retinode.imaging.headers import whole_number
from retinode.imaging.preparation import prepare_views
from retinode.imaging.scans import Grey, Scan, Volume
from retinode.inference.cache import Input
from retinode.inference.engine import Floats
from retinode.inference.models import MacTelModel
from retinode.inference.reading import Reading
from retinode.inference.trend import trend
from retinode.manifest import ViewPreparation


@dataclass(frozen=True)
class VolumeScores:
    probabilities: Floats  # [grades]
    embedding: Floats  # [1, features]
    severity: float


@dataclass(frozen=True)
class _Raster:
    """The one that stands for an eye at a visit."""

    visit: Reading
    volume: Volume
    views: Input


def score_volume(views: Grey, model: MacTelModel) -> VolumeScores:
    return _join(_describe(views, model), model)


def _describe(views: Grey, model: MacTelModel) -> Floats:
    """Each view's features. A 49-line raster gives most B-scans twice."""
    distinct = {view.tobytes(): view for view in views}
    features = dict(zip(distinct, model.views(np.stack(list(distinct.values())))["features"], strict=True))
    return np.stack([features[view.tobytes()] for view in views])


def _join(features: Floats, model: MacTelModel) -> VolumeScores:
    outputs = model.head(features[np.newaxis])
    severity = model.scale(outputs["embedding"])["severity"].clip(0, 100).item()
    return VolumeScores(outputs["probabilities"][0], outputs["embedding"], severity)


def grade_eye(reading: Reading, earlier: Sequence[Reading], eye: Eye, model: MacTelModel) -> MacTelEye | None:
    """Earlier visits are scored again, so that a change of model cannot pass for progression."""
    preparation = model.manifest.preparation
    current = _best_raster(reading, eye, preparation, reading.refusals)
    if current is None:
        return None
    past = [raster for visit in earlier if (raster := _best_raster(visit, eye, preparation, set()))]
    if past and preparation.centring == "fovea":
        current, past = _centred_alike(current, past, preparation)
    scores = _score(current, model)
    severities = [
        EarlierSeverity(
            date=raster.visit.date,
            severity=_score(raster, model).severity,
            protocol=_protocol(raster.volume),
            scan=raster.views.source,
        )
        for raster in past
        if raster.visit.date
    ]
    protocol = _protocol(current.volume)
    return MacTelEye(
        grade=int(scores.probabilities.argmax()),
        grade_probabilities=tuple(scores.probabilities.tolist()),
        severity=scores.severity,
        scan=current.views.source,
        trend=trend(severities, reading.date, scores.severity, protocol, model.manifest.repeatability)
        if severities and reading.date
        else None,
    )


def _best_raster(
    visit: Reading, eye: Eye, preparation: ViewPreparation, refusals: set[tuple[Scan, str]]
) -> _Raster | None:
    """The eye's densest usable raster and, among equals, the last one taken."""
    volumes = [scan for scan in visit.scans if isinstance(scan, Volume) and scan.eye == eye]
    for volume in sorted(volumes, key=lambda each: (-round(each.step_mm, 2), each.acquired), reverse=True):
        try:
            return _Raster(visit, volume, visit.cache.prepared(volume, prepare_views, preparation))
        except UnusableScanError as error:
            refusals.add((volume, str(error)))
    return None


def _centred_alike(
    current: _Raster, past: list[_Raster], preparation: ViewPreparation
) -> tuple[_Raster, list[_Raster]]:
    """By the pit if every visit has a clear one, and otherwise all by the raster's middle.

    A switch of rule could pass for progression, so an eye that is usable only by its pit today has no trend.
    """
    if all(map(_has_clear_pit, (current, *past))):
        return current, past
    by_middle = preparation.model_copy(update={"centring": "raster"})
    today, *before = (
        _best_raster(each.visit, each.volume.eye, by_middle, set()) for each in (current, *past)
    )
    return (today, list(filter(None, before))) if today else (current, [])


def _has_clear_pit(raster: _Raster) -> bool:
    volume = raster.volume
    entry = raster.visit.cache.about(volume, "pit", lambda: {"clear": np.array(bool(find_fovea(volume)))})
    return bool(entry["clear"])


def _score(raster: _Raster, model: MacTelModel) -> VolumeScores:
    described = raster.visit.cache.outputs(
        raster.views, [model.views], lambda views: {"features": _describe(views, model)}
    )
    scores = _join(described["features"], model)
    raster.visit.note_use(raster.views, scores.embedding, model.references)
    return scores


def _protocol(volume: Volume) -> ScanProtocol:
    columns = whole_number(volume.files[0].header, "Columns")
    return ScanProtocol(
        lines=len(volume.frames),
        columns=columns,
        width_mm=round(columns * volume.lateral_mm, 2),
        height_mm=round((len(volume.frames) - 1) * volume.step_mm, 2),
    )
