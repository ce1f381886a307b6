"""The bundle that ships, on phantoms that it has not seen and on real images."""

import re

import numpy as np
import pytest

from retinode.bundle import Bundle
from retinode.findings import Alert, Indication, Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, draw_faf, make_study, save_study
from retinode.imaging.preparation import resize
from retinode.imaging.selection import select
from retinode.inference.analysis import analyse
from retinode.inference.ensembles import modality_mean, score_images
from retinode.inference.models import Models
from retinode.settings.selection import SelectionSettings
from tests.support.spectralis import real_study

BUNDLE = Bundle.open("demo")


@pytest.fixture(scope="module")
def models():
    return Models.load(BUNDLE)


def findings_of(study, folder, models, route=frozenset(Indication)):
    files, _ = read_headers(save_study(study, folder))
    return analyse(select(files, SelectionSettings()), route, models)


def test_it_is_small_whole_and_names_no_folder():
    contents = [path.read_bytes() for path in BUNDLE.folder.iterdir()]
    assert sum(map(len, contents)) <= 3_000_000
    assert not any(re.search(rb"site-packages|/(home|root|tmp|Users)/|\.py\b", each) for each in contents)
    genes = BUNDLE.manifest.genes
    assert genes.classes == EYE2GENE_CLASSES
    assert len({graph.sha256 for each in genes.ensembles.values() for graph in each.graphs}) == 15
    assert sum(each.set_threshold is not None for each in genes.calibrations.values()) == 7
    for entry in BUNDLE.manifest.tasks.values():
        assert entry.trained_on_phantoms
        assert "phantoms" in entry.data
        assert entry.performance


def test_gene_and_grade_are_recovered_together_and_severity_rises(models, tmp_path):
    severities = []
    for grade, gene in enumerate(EYE2GENE_CLASSES[::9]):
        phantom = Phantom(300 + grade, gene, mactel_severity=grade + 0.5, visit=grade % 2)
        study = make_study(phantom, eyes=["RL"[grade % 2]], columns=(512, 384)[grade % 2])
        findings = findings_of(study, tmp_path / gene, models)
        (eye,) = findings.mactel.by_eye.values()
        assert (findings.genes.shortlist[0], eye.grade, findings.alerts) == (gene, grade, ())
        severities.append(eye.severity)
    assert severities == sorted(severities)


def test_the_screener_calls_every_gene_ird_and_nothing_else(models):
    manifest = models.screener.manifest
    phantoms = [
        *(Phantom(seed, gene) for seed, gene in enumerate(EYE2GENE_CLASSES)),
        *(Phantom(seed) for seed in range(7)),
        *(Phantom(seed, lookalike=True) for seed in range(7, 21)),
        *(Phantom(21 + grade, mactel_severity=grade + 0.9) for grade in range(7)),
    ]
    for phantom in phantoms:
        pixels = np.stack([resize(draw_faf(phantom, eye, 192), manifest.preparation) for eye in "RL"])
        _, ird = modality_mean(score_images(models.screener.classifier.networks, pixels).probabilities)
        assert (ird >= manifest.threshold) == bool(phantom.gene), phantom


def test_a_healthy_phantom_is_familiar_to_every_model(models, tmp_path):
    findings = findings_of(make_study(Phantom(400), eyes=["R"]), tmp_path, models)
    assert findings.alerts == (Alert.SCREENER_CONTRADICTS_ROUTE,)
    assert findings.mactel.R.grade == 0


@pytest.mark.parametrize("modality", Modality)
def test_real_images_are_unfamiliar(modality, models, tmp_path):
    study = {name: instance for name, instance in real_study().items() if name.startswith(modality)}
    assert Alert.UNFAMILIAR_SCAN in findings_of(study, tmp_path, models, frozenset({Indication.IRD})).alerts
