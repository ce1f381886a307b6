"""From phantom DICOM files to a served bundle, through the commands."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.stats import binomtest
from typer.testing import CliRunner

from retinode.bundle import Bundle
from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.imaging.phantoms import Phantom, draw_faf, make_study, save_study
from retinode.inference.engine import Engine
from retinode.inference.models import QualityModel
from retinode.inference.quality import is_gradable
from retinode.sheets import write_csv
from retinode.training import ensembles
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.cohort.uses import CohortFile
from retinode.training.train import train
from retinode.training.workspace import work_folder
from tests.support.outside import eventually
from tests.support.running_node import RETINODE, running_node

GENES = ("BEST1", "CHM", "CNGA3")
SPLITS = ["train"] * 30 + ["validation"] * 12 + ["test"] * 30
COLUMNS = ["path", "patient_id", "label", "split"]
NETWORKS = """
backbone = "tiny"
epochs = 30
batch_size = 10
learning_rate = 0.01
schedule = "one-cycle"
dropout = 0.1
augmentation = { flip = true, brightness = 0.1, shift = 0.03 }
preparation = { size = 32, resample = "bilinear" }
"""
HEADS = 'based_on = "small-cohort"\nbackbone = "tiny"\nweights = ""\n[preparation]\nsize = 32\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with cohort.csv. Every patient has FAF and OCT, and the first few have IR too."""
    folder = tmp_path_factory.mktemp("site")
    for seed, (path, _, gene, _) in enumerate(cohort_rows()):
        modalities = ["faf", "oct", *["ir"] * (seed < 4)]
        study = make_study(Phantom(seed, gene), eyes=["R"], modalities=modalities, lines=19, columns=128)
        save_study(study, folder / path)
    write_csv(folder / "cohort.csv", COLUMNS, cohort_rows())
    (folder / "networks.toml").write_text(NETWORKS)
    (folder / "heads.toml").write_text(HEADS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, str(folder / "site.key"))
        yield folder


@pytest.fixture(scope="module")
def trained(site):
    result = run("train", site / "cohort.csv", "--recipe", site / "networks.toml", "--out", site / "bundle")
    return Bundle.open(site / "bundle"), result


def cohort_rows():
    return [(f"P{seed}", f"P{seed}", GENES[seed % 3], split) for seed, split in enumerate(SPLITS)]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def top_1(bundle):
    return next(each for each in bundle.manifest.genes.performance if each.name == "top-1 accuracy")


def test_the_bundle_says_how_and_on_whom_it_was_trained(trained):
    bundle, result = trained
    genes = bundle.manifest.genes
    assert (genes.classes, genes.class_patients) == (GENES, dict.fromkeys(GENES, 10))
    assert (genes.recipe["backbone"], genes.recipe["epochs"], genes.recipe["seed"]) == ("tiny", 30, 0)
    assert {name: each.patients for name, each in genes.calibrations.items()} == dict.fromkeys(
        ["faf", "oct", "faf+oct"], 12
    )
    assert top_1(bundle).patients == 30
    assert top_1(bundle).value >= 0.9
    assert genes.seen
    assert bundle.manifest.is_demonstration
    assert (bundle.folder / "MODEL_CARD.md").exists()
    assert not work_folder(bundle.folder).exists()
    assert result.stderr.index("CHM: 10 train, 4 validation, 10 test") < result.stderr.index("genes-faf-1")
    assert "IR is left out: it has 4 training patient(s), and needs 10." in result.stderr


def test_served_probabilities_are_the_evaluated_ones(site, trained, tmp_path):
    bundle, _ = trained
    evaluated = run("evaluate", bundle.folder, site / "cohort.csv", "--out", tmp_path, "--no-umap")
    assert f"top-1 accuracy {top_1(bundle).value:.1%}" in evaluated.stdout
    with (tmp_path / "predictions.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    least_sure = min(rows, key=lambda row: float(row[f"p_{row['label']}"]))

    with running_node(tmp_path / "node", bundle=str(bundle.folder)) as node:
        node.send(sorted((site / least_sure["patient_id"]).iterdir()), route="RETINODE_IRD")
        (findings,) = eventually(lambda: list(node.data_dir.rglob("findings.json")), 90)
    served = json.loads(findings.read_text())["genes"]

    assert served["calibrated"]
    expected = {gene: float(least_sure[f"p_{gene}"]) for gene in GENES}
    assert served["probabilities"] == pytest.approx(expected, rel=1e-3, abs=1e-12)


def test_shuffled_labels_score_at_chance(site, tmp_path):
    paths, patients, labels, splits = zip(*cohort_rows(), strict=True)
    shuffled = np.random.default_rng(0).permutation(labels).tolist()
    faf = [f"{path}/faf_R.dcm" for path in paths]
    write_csv(site / "shuffled.csv", COLUMNS, zip(faf, patients, shuffled, splits, strict=True))
    figure = top_1(
        train(CohortFile(site / "shuffled.csv"), Task.GENES, site / "networks.toml", tmp_path / "b")
    )
    assert binomtest(round(figure.value * 30), 30, 1 / 3).pvalue > 0.01


def test_a_killed_run_leaves_no_bundle_and_resumes_to_the_same_one(site, trained, tmp_path):
    arguments = ["train", site / "cohort.csv", "--recipe", site / "networks.toml", "--out", tmp_path / "b"]
    with subprocess.Popen([*RETINODE, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any("genes-oct-1: saved" in line for line in process.stderr)
        process.kill()
    assert not (tmp_path / "b").exists()

    resumed = run(*arguments).stderr

    assert "Resuming genes-faf-1 after step 90 of 90" in resumed
    assert "Resuming genes-oct-1" in resumed
    genes, unbroken = Bundle.open(tmp_path / "b").manifest.genes, trained[0].manifest.genes
    assert (genes.calibrations, genes.performance) == (unbroken.calibrations, unbroken.performance)
    for modality, ensemble in genes.ensembles.items():
        assert ensemble.familiarity == unbroken.ensembles[modality].familiarity
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]


@pytest.fixture(scope="module")
def pictures(site):
    """Plain FAF images, of which every second has a disease, and a blurred copy of each."""
    rows = []
    for seed in range(40):
        picture = Image.fromarray(draw_faf(Phantom(seed, "CHM" if seed % 2 else None), "R", 96))
        picture.save(site / f"{seed}.png")
        picture.filter(ImageFilter.GaussianBlur(12)).point(lambda level: level // 3).save(
            site / f"{seed}b.png"
        )
        label = "CHM" if seed % 2 else "uveitis"
        rows += [(f"{seed}.png", f"Q{seed}", label, "gradable"), (f"{seed}b.png", f"Q{seed}", label, "poor")]
    write_csv(site / "pictures.csv", [*COLUMNS[:3], "grading", "modality"], [(*row, "faf") for row in rows])
    return site / "pictures.csv"


def test_a_quality_gate_is_trained_and_then_guards_the_screeners_cohort(
    site, pictures, tmp_path, monkeypatch
):
    monkeypatch.setattr(ensembles, "MOST_EMBEDDINGS", 9)
    options = [pictures, "--recipe", site / "heads.toml", "--out", tmp_path / "b"]
    assert "ungradable scans rejected 100.0%" in (
        run("train", *options, "--task", "quality", "--label-column", "grading").stdout
    )
    bundle = Bundle.open(tmp_path / "b")
    gate = QualityModel.load(bundle, bundle.manifest.quality, Engine())
    clear, blurred = (np.asarray(Image.open(site / name)) for name in ("1.png", "1b.png"))
    assert (is_gradable(clear, Modality.FAF, gate), is_gradable(blurred, Modality.FAF, gate)) == (True, False)

    result = run("train", *options, "--task", "screener")

    assert int(re.search(r"(\d+) lost: ungradable", result.stderr)[1]) == pytest.approx(40, abs=2)
    after = Bundle.open(tmp_path / "b").manifest
    assert after.quality == bundle.manifest.quality
    assert {each.name: each.value for each in after.screener.performance} == {
        "sensitivity": 1,
        "specificity": 1,
    }
    assert len(np.load(tmp_path / "b" / after.screener.ensemble.familiarity.references.name)["labels"]) == 9


def test_held_out_patients_choose_nothing_and_a_fold_replaces_the_split(site, pictures, tmp_path):
    with pictures.open(newline="", encoding="utf-8-sig") as file:
        rows = [row[:3] for row in csv.reader(file)][1::2]

    def network(name, rows):
        splits = ["train"] * 24 + ["validation"] * 8 + ["test"] * 8
        sheet = [(*row, split, "faf") for row, split in zip(rows, splits, strict=True)]
        write_csv(site / f"{name}.csv", [*COLUMNS, "modality"], sheet)
        bundle = train(CohortFile(site / f"{name}.csv"), Task.GENES, site / "heads.toml", tmp_path / name)
        graph = bundle.read(bundle.manifest.genes.ensembles[Modality.FAF].graphs[0])
        return Engine().load(graph)(np.random.default_rng(0).uniform(0, 255, (4, 32, 32)))["probabilities"]

    swapped = [(path, patient, "uveitis" if label == "CHM" else "CHM") for path, patient, label in rows[24:]]
    assert np.array_equal(network("true", rows), network("swapped", [*rows[:24], *swapped]))
    file, fold = CohortFile(site / "true.csv"), {"Q0", "Q1", "Q2"}
    assert (
        top_1(train(file, Task.GENES, site / "heads.toml", tmp_path / "f", test_patients=fold)).patients == 3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weights", "{site}"], "has no config.json"),
        (["--recipe", "large"], "no recipe large"),
        (["--label-column", "missing"], "missing"),
        (["--gradings", "{site}/cohort.csv"], "for the task mactel"),
    ],
)
def test_a_fault_is_found_before_any_scan_is_read_and_leaves_nothing(site, tmp_path, options, message):
    with pytest.raises(RetinodeError, match=message):
        run(
            "train",
            site / "cohort.csv",
            "--out",
            tmp_path / "b",
            *(each.format(site=site) for each in options),
        )
    assert not list(tmp_path.iterdir())


def test_without_the_train_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(RetinodeError, match=r"needs tensorflow\. .*`train` extra"):
        run("train", "cohort.csv", "--out", tmp_path)
