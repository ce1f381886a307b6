"""Whether a task may be served at reduced precision: only if it then gives fp32's answers."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from retinode.bundle import Bundle, add_file
from retinode.findings import Modality
from retinode.imaging.phantoms import Phantom, draw_bscans, draw_faf, draw_ir
from retinode.imaging.preparation import crop_view, resize
from retinode.imaging.scans import Grey
from retinode.inference import choice
from retinode.inference.engine import Engine, Floats, Network
from retinode.inference.ensembles import patient_mean
from retinode.inference.mactel import score_volume
from retinode.inference.models import Classifier, MacTelModel
from retinode.manifest import (
    GeneManifest,
    MacTelManifest,
    Manifest,
    PrecisionTrial,
    QualityManifest,
    ScreenerManifest,
    TaskManifest,
)
from retinode.training.examples import Examples
from retinode.training.progress import say
from retinode.training.scoring import score_examples, served

PROBABILITY_LIMIT = 0.01
SEVERITY_LIMIT = 0.5
LEAST_CASES = 30
# Another processor rounds in another order, so it may stray further from the references than this one.
TOLERANCE_MARGIN, LEAST_TOLERANCE = 3, 0.001
PHANTOMS = (Phantom(seed=0), Phantom(seed=1, gene="ABCA4", mactel_severity=3.5))

Entry = TypeVar("Entry", bound=TaskManifest)
ImageTask = GeneManifest | ScreenerManifest | QualityManifest
Validation = Mapping[Modality, Examples]


def with_precision_trial(folder: Path, entry: Entry, validation: Validation) -> Entry:
    """A finished task, whose files are in `folder`, with a trial's record if it passes on this machine.

    An earlier record never stays, since a new calibration may magnify the differences.
    """
    full = choice.at_full_precision(folder, entry, Engine(), None)
    reduced = choice.at_reduced_precision(full)
    trial = try_precision(folder, entry, validation, reduced) if reduced else None
    if entry.reduced_precision and not reduced:
        say("This CPU has no bfloat16 to try, so the model is now served at fp32 everywhere.")
    return entry.model_copy(update={"reduced_precision": trial})


def try_precision(
    folder: Path, entry: TaskManifest, validation: Validation, reduced: Engine
) -> PrecisionTrial | None:
    bundle = Bundle(folder, Manifest())
    if unseen := [modality.name for modality in _modalities(entry) if not len(validation.get(modality, ()))]:
        say(f"It is served at fp32: there is no validation image of {', '.join(unseen)} to try another on.")
        return None
    exact, rounded = (answers(bundle, entry, validation, engine) for engine in (Engine(), reduced))
    cases = min(len(set(validation[modality].patients)) for modality in _modalities(entry))
    differences = {name: float(np.abs(rounded[name] - exact[name]).max()) for name in exact}
    limits = {"probability": PROBABILITY_LIMIT, "severity": SEVERITY_LIMIT}
    passes = cases >= LEAST_CASES and all(differences[name] <= limits[name] for name in differences)
    found = " and ".join(f"{name} by {each:.2g} (limit {limits[name]})" for name, each in differences.items())
    say(
        f"In {cases} validation patients (it takes {LEAST_CASES}), {reduced.precision} moved {found}, "
        f"so the model is served at {reduced.precision if passes else 'fp32'}."
    )
    if not passes:
        return None
    references = {
        name: array
        for network, phantoms in _on_phantoms(bundle, entry, Engine())
        for name, array in choice.reference_outputs(network, phantoms).items()
    }
    deviation = choice.deviation((each for each, _ in _on_phantoms(bundle, entry, reduced)), references)
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **references)
    return PrecisionTrial(
        precision=reduced.precision,
        patients=cases,
        differences=differences,
        references=add_file(folder, "phantom-outputs.npz", content.getvalue()),
        tolerance=max(TOLERANCE_MARGIN * deviation, LEAST_TOLERANCE),
    )


def answers(bundle: Bundle, entry: TaskManifest, validation: Validation, engine: Engine) -> dict[str, Floats]:
    """What reports would say: `probability` as [cases, classes] and, for MacTel, `severity`."""
    if isinstance(entry, MacTelManifest):
        model, volumes = MacTelModel.load(bundle, entry, engine), validation[Modality.OCT]
        scores = [score_volume(volumes.pixels(row), model) for row in range(len(volumes))]
        return {
            "probability": np.array([each.probabilities for each in scores]),
            "severity": np.array([each.severity for each in scores]),
        }
    assert isinstance(entry, ImageTask)
    scored = {
        modality: score_examples(Classifier.load(bundle, ensemble, engine).networks, validation[modality])
        for modality, ensemble in entry.ensembles.items()
    }
    if isinstance(entry, QualityManifest):  # which judges each scan alone
        return {"probability": np.concatenate([each.probabilities.mean(axis=1) for each in scored.values()])}
    patients: dict[int, dict[Modality, Floats]] = {}
    for modality, each in scored.items():
        for patient, rows in each.rows_by_patient().items():
            patients.setdefault(patient, {})[modality] = each.probabilities[rows]
    # A patient may come with one modality, which leaves no other to average its rounding away.
    visits = [*patients.values(), *({kind: each[kind]} for each in patients.values() for kind in each)]
    calibrations = entry.calibrations if isinstance(entry, GeneManifest) else {}
    calibrated = [served(visit, calibrations) for visit in visits]
    return {"probability": np.array([*calibrated, *map(patient_mean, visits)])}


def _modalities(entry: TaskManifest) -> list[Modality]:
    return list(entry.ensembles) if isinstance(entry, ImageTask) else [Modality.OCT]


def _on_phantoms(bundle: Bundle, entry: TaskManifest, engine: Engine) -> Iterator[tuple[Network, Grey]]:
    """Each network that would run at reduced precision, with phantoms that it can read."""
    if isinstance(entry, MacTelManifest):
        views = [crop_view(_draw(each, Modality.OCT), entry.preparation, None) for each in PHANTOMS]
        yield MacTelModel.load(bundle, entry, engine).views, np.stack(views)
        return
    assert isinstance(entry, ImageTask)
    for modality, ensemble in entry.ensembles.items():
        images = np.stack([resize(_draw(each, modality), entry.preparation) for each in PHANTOMS])
        for network in Classifier.load(bundle, ensemble, engine).networks:
            yield network, images


def _draw(phantom: Phantom, modality: Modality) -> Grey:
    if modality is Modality.OCT:
        return np.asarray(draw_bscans(phantom, "R", [0.0])[0])
    return (draw_faf if modality is Modality.FAF else draw_ir)(phantom, "R")
