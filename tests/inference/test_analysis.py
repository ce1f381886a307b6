from copy import deepcopy

import numpy as np
import pytest

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Alert, Cause, Modality, Task
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.imaging.preparation import prepare_images
from retinode.imaging.selection import select
from retinode.inference.analysis import analyse
from retinode.inference.engine import Engine
from retinode.inference.models import Models
from retinode.settings.routes import DEFAULT_ROUTES
from retinode.settings.selection import SelectionSettings
from tests.support.bundles import altered_bundle
from tests.support.outside import shared


@pytest.fixture(scope="module")
def models():
    return Models.load(Bundle.open("demo"))


@pytest.fixture(scope="module")
def diseased(tmp_path_factory):
    study = make_study(Phantom(seed=900_001, gene="CHM", mactel_severity=3.5))
    return {path.stem: path for path in save_study(study, tmp_path_factory.mktemp("diseased"))}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    study = make_study(Phantom(seed=900_002), modalities=[Modality.FAF, Modality.IR])
    return save_study(study, tmp_path_factory.mktemp("healthy"))


def selected(paths):
    return select(read_headers(paths)[0], SelectionSettings())


def run(paths, title, models):
    return analyse(selected(paths), DEFAULT_ROUTES[title], models)


def causes(findings):
    return {
        (entry.task, entry.eye) if entry.eye else entry.task: entry.cause for entry in findings.not_assessed
    }


def test_the_planted_gene_and_grade_are_found(diseased, models):
    findings = run(diseased.values(), "RETINODE_ALL", models)

    assert findings.genes.shortlist[0] == "CHM"
    assert sorted(findings.genes.probabilities) == sorted(EYE2GENE_CLASSES)
    assert findings.genes.conformal_set.genes[0] == "CHM"
    assert findings.screener.suggests_ird
    assert (findings.mactel.R.grade, findings.mactel.L.grade) == (3, 3)
    assert findings.demonstration
    assert not findings.alerts
    assert not findings.not_assessed


def test_raw_scores_are_the_mean_over_networks_then_images_then_modalities(diseased, models):
    selection = selected(diseased.values())
    per_modality = []
    for modality, classifier in models.genes.classifiers.items():
        scans = [scan for scan in selection.scans if scan.modality == modality]
        images = np.concatenate(
            [prepare_images(scan, models.genes.manifest.preparation).pixels for scan in scans]
        )
        assert (len(images), len(classifier.networks)) == (8 if modality == Modality.OCT else 2, 5)
        per_image = [
            [net(image[None])["probabilities"][0, 0] for net in classifier.networks] for image in images
        ]
        per_modality.append(np.mean(per_image, axis=(0, 1)))

    raw = analyse(selection, DEFAULT_ROUTES["RETINODE_IRD"], models).genes.raw_probabilities

    np.testing.assert_allclose(
        [raw[gene] for gene in EYE2GENE_CLASSES], np.mean(per_modality, axis=0), atol=1e-5
    )


def test_the_default_route_shortlists_genes_only_when_ird_is_suggested(diseased, healthy, models):
    assert causes(run(diseased.values(), "RETINODE", models)) == {Task.MACTEL: Cause.NOT_ON_ROUTE}
    findings = run(healthy, "RETINODE", models)
    assert (findings.genes, findings.alerts) == (None, ())
    assert causes(findings)[Task.GENES] == Cause.IRD_NOT_SUGGESTED


def test_without_faf_or_a_screener_the_default_route_does_not_screen(diseased, models, tmp_path):
    without_faf = [path for name, path in diseased.items() if not name.startswith("faf")]
    without_screener = Models.load(altered_bundle(tmp_path / "bundle", screener=None))

    for paths, served in [(without_faf, models), (diseased.values(), without_screener)]:
        findings = run(paths, "RETINODE", served)
        assert not findings.analysed
        assert causes(findings)[Task.GENES] == Cause.NOT_SCREENED
        assert run(paths, "RETINODE_IRD", served).genes.shortlist[0] == "CHM"


def test_a_screener_that_contradicts_the_route_raises_an_alert(healthy, models):
    findings = run(healthy, "RETINODE_IRD", models)

    assert findings.genes
    assert Alert.SCREENER_CONTRADICTS_ROUTE in findings.alerts


def test_ird_in_a_study_sent_as_mactel_raises_an_alert(diseased, models):
    route = DEFAULT_ROUTES["RETINODE"] | DEFAULT_ROUTES["RETINODE_MACTEL"]

    assert analyse(selected(diseased.values()), route, models).alerts == (Alert.SCREENER_CONTRADICTS_ROUTE,)


def test_the_same_image_under_another_uid_counts_once(models, tmp_path):
    study = make_study(Phantom(seed=1, gene="RHO"), modalities=[Modality.FAF])
    once = run(save_study(study, tmp_path / "once"), "RETINODE", models)
    study["copy"] = deepcopy(study["faf_R"])
    study["copy"].SOPInstanceUID = "2.999.1"

    twice = run(save_study(study, tmp_path / "twice"), "RETINODE", models)

    assert twice.genes.raw_probabilities == once.genes.raw_probabilities
    assert [entry.reason for entry in twice.left_out] == ["It has the same pixels as another scan."]


def test_real_images_are_unlike_the_phantoms_that_the_bundle_knows(models):
    findings = run([shared("spectralis/ir30_localizer.dcm")], "RETINODE_IRD", models)

    assert findings.alerts == (Alert.UNFAMILIAR_SCAN,)


def test_the_mactel_route_grades_each_eye_that_has_a_volume_and_nothing_else(diseased, models):
    findings = run([path for name, path in diseased.items() if name != "oct_L"], "RETINODE_MACTEL", models)

    assert list(findings.mactel.by_eye) == ["R"]
    assert causes(findings) == {
        Task.GENES: Cause.NOT_ON_ROUTE,
        Task.SCREENER: Cause.NOT_ON_ROUTE,
        (Task.MACTEL, "L"): Cause.NO_USABLE_SCAN,
    }


@pytest.mark.parametrize("damage", [lambda pixels: bytes(len(pixels)), lambda pixels: pixels[:1000]])
def test_unusable_pixels_give_a_reason_and_never_a_number(damage, models, tmp_path):
    study = make_study(Phantom(seed=1, gene="RHO"), eyes=["R"], modalities=[Modality.FAF])
    study["faf_R"].PixelData = damage(study["faf_R"].PixelData)

    findings = run(save_study(study, tmp_path), "RETINODE_ALL", models)

    assert not findings.analysed
    assert [entry.image.sop_instance_uid for entry in findings.left_out] == [study["faf_R"].SOPInstanceUID]
    assert set(causes(findings).values()) == {Cause.NO_USABLE_SCAN}


def test_an_uncalibrated_bundle_gives_raw_scores_and_no_set(diseased, tmp_path):
    uncalibrated = Models.load(altered_bundle(tmp_path / "bundle", genes={"calibrations": {}}))

    genes = run([diseased["faf_R"]], "RETINODE_IRD", uncalibrated).genes

    assert (genes.calibrated, genes.conformal_set) == (False, None)
    assert genes.probabilities == genes.raw_probabilities


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"genes": {"classes": ("DRUSEN", *EYE2GENE_CLASSES[1:])}}, "not genes: DRUSEN"),
        ({"mactel": {"classes": ("0", "1", "2")}}, "Chew grades"),
    ],
)
def test_only_genes_are_served_as_genes_and_only_chew_grades_as_mactel(changes, message, tmp_path):
    with pytest.raises(RetinodeError, match=message):
        Models.load(altered_bundle(tmp_path / "bundle", **changes))


def test_a_gpu_that_was_asked_for_and_is_missing_is_an_error():
    if Engine.choose("auto").device == "cuda":
        pytest.skip("this machine has a GPU")
    with pytest.raises(RetinodeError, match="no usable GPU"):
        Engine.choose("cuda")
