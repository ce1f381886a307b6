from dataclasses import dataclass

import numpy as np
import pytest

from retinode.bundle import set_task
from retinode.findings import Modality, Task
from retinode.imaging.phantoms import Phantom, draw_faf
from retinode.inference import choice
from retinode.inference.engine import Engine, OpenVino
from retinode.inference.models import Models
from retinode.training.examples import Examples
from retinode.training.precision import LEAST_CASES, try_precision, with_precision_trial
from tests.support.bundles import altered_bundle


@dataclass(frozen=True)
class Rounding(Engine):
    """Stands for a processor with bfloat16, and errs by a chosen share."""

    precision: str = "bf16"
    error: float = 0.0

    def _compile(self, *arguments):
        exact = super()._compile(*arguments)
        return lambda batch: {name: each * (1 - self.error) for name, each in exact(batch).items()}


def validation(pixels):
    numbers = np.arange(len(pixels))
    return Examples(pixels, numbers, np.zeros_like(numbers), numbers)


@pytest.fixture
def bundle(tmp_path):
    return altered_bundle(tmp_path / "bundle", genes=None)


@pytest.fixture
def faf(bundle):
    image = draw_faf(Phantom(seed=3), "R", bundle.manifest.screener.preparation.size)
    return {Modality.FAF: validation(np.stack([np.roll(image, shift) for shift in range(LEAST_CASES)]))}


@pytest.fixture
def on_machine(monkeypatch):
    return lambda engine: monkeypatch.setattr(choice, "at_reduced_precision", lambda _: engine)


def test_a_task_runs_at_reduced_precision_only_where_it_reproduces_its_references(bundle, faf, on_machine):
    on_machine(Rounding(error=0.002))
    assert Models.load(bundle, "cpu").identity.precision == "fp32"

    entry = with_precision_trial(bundle.folder, bundle.manifest.screener, faf)
    assert 0.001 <= entry.reduced_precision.differences["probability"] <= 0.0021
    tried = set_task(bundle.folder, Task.SCREENER, entry)
    assert Models.load(tried, "cpu").identity.precision == "bf16 (screener), fp32 (mactel)"
    assert Models.load(tried, "cpu", "fp32").identity.precision == "fp32"
    for elsewhere in (None, Rounding(error=0.05), Rounding(error=float("nan"))):
        on_machine(elsewhere)
        assert Models.load(tried, "cpu").identity.precision == "fp32"

    on_machine(None)
    assert with_precision_trial(bundle.folder, entry, faf).reduced_precision is None


@pytest.mark.parametrize(
    ("error", "patients"), [(0.03, LEAST_CASES), (float("nan"), LEAST_CASES), (0, 29), (0, 0)]
)
def test_a_trial_fails_on_other_answers_or_too_few_patients(bundle, faf, error, patients):
    few = {Modality.FAF: faf[Modality.FAF].take(slice(patients))}
    assert try_precision(bundle.folder, bundle.manifest.screener, few, Rounding(error=error)) is None


def test_mactel_is_tried_on_its_severity_too(bundle, monkeypatch):
    entry = bundle.manifest.mactel
    views, size = entry.preparation.views, entry.preparation.size
    noise = np.random.default_rng(0).integers(0, 90, (1, 1, size, size), np.uint8)
    volumes = {Modality.OCT: validation(np.broadcast_to(noise, (LEAST_CASES, views, size, size)))}
    trial = try_precision(bundle.folder, entry, volumes, Rounding(error=1e-5))
    assert set(trial.differences) == {"probability", "severity"}

    monkeypatch.setattr("retinode.training.precision.SEVERITY_LIMIT", -1)
    assert try_precision(bundle.folder, entry, volumes, Rounding(error=1e-5)) is None


def test_real_bfloat16_stays_near_fp32(bundle, faf, tmp_path):
    if not pytest.importorskip("retinode.inference.compilation").has_bfloat16():
        pytest.skip("this CPU has no bfloat16")
    graph, pixels = bundle.read(bundle.manifest.screener.graphs[0]), faf[Modality.FAF].store
    references = choice.reference_outputs(Engine().load(graph), pixels)
    assert 0 < choice.deviation([OpenVino(folder=tmp_path, precision="bf16").load(graph)], references) < 0.1
