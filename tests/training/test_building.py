import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from retinode.bundle import Bundle
from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.inference.models import Models
from retinode.training import demonstration, phantom_cohort
from retinode.training.examples import Split
from retinode.training.mactel.recipe import ScaleRecipe
from tests.support.bundles import clinical_bundle


def run(*arguments):
    return CliRunner().invoke(app, ["build-demo-bundle", *map(str, arguments)], catch_exceptions=False)


def test_the_command_builds_a_bundle_that_can_be_served(tmp_path, monkeypatch):
    full = demonstration.PLAN
    brief = replace(
        full,
        per_gene=Split(1, 4, 1),
        others=Split(2, 2, 2),
        volumes=Split(7, 3, 1),
        repeated_eyes=1,
        genes=full.genes.model_copy(update={"epochs": 1, "members": 1}),
        screener=full.screener.model_copy(update={"epochs": 1}),
        mactel=full.mactel.model_copy(
            update={"epochs": 1, "scale": ScaleRecipe(guided=True, least_correlation=-1)}
        ),
    )
    monkeypatch.setattr(demonstration, "PLAN", brief)
    monkeypatch.setattr(phantom_cohort, "EYE2GENE_CLASSES", phantom_cohort.EYE2GENE_CLASSES[:3])

    assert "genes: top-1 accuracy" in run("--out", tmp_path / "new").stdout

    bundle = Bundle.open(tmp_path / "new")
    assert set(bundle.manifest.tasks) == {Task.GENES, Task.SCREENER, Task.MACTEL}
    assert len(bundle.manifest.genes.calibrations) == 7
    models = Models.load(bundle)
    assert models.is_demonstration
    assert set(models.genes.classifiers) == set(Modality)


def test_models_trained_on_patients_are_never_replaced(tmp_path):
    bundle = clinical_bundle(tmp_path / "clinic")
    with pytest.raises(RetinodeError, match="trained on patients"):
        run("--out", bundle.folder)
    assert Bundle.open(bundle.folder) == bundle


def test_a_folder_that_cannot_be_made_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RetinodeError, match="Cannot write to"):
        run("--out", tmp_path / "file" / "bundle")


def test_without_the_train_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(RetinodeError, match=r"needs tensorflow\. .*`train` extra"):
        run("--out", tmp_path)
