import hashlib
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from retinode.bundle import Bundle
from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import Phantom, draw_faf, make_study, save_study
from retinode.imaging.preparation import resize
from retinode.inference.ensembles import score_images
from retinode.inference.models import Models
from retinode.sheets import write_csv
from retinode.training import importing, networks
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.evaluation.card import CARD_NAME, card_text
from retinode.training.framework import keras
from retinode.training.importing import import_eye2gene
from tests.support.bundles import clinical_bundle
from tests.support.eye2gene import SMALL, describe, disturb, library_network, preprocessed, save

SIZE = 48
CLASSES = ["ABCA4", "PCARE", "PROM1", "USH2A"]
IMAGES = np.random.default_rng(0).integers(0, 256, (5, 9, 7), np.uint8).repeat(11, 1).repeat(13, 2)


def served(bundle, modality=Modality.FAF):
    genes = Models.load(bundle, "cpu").genes
    pixels = np.stack([resize(image, genes.manifest.preparation) for image in IMAGES])
    return score_images(genes.classifiers[modality].networks, pixels).probabilities


def predicted(network):
    return network(preprocessed(IMAGES, network.input_shape[1])).numpy()


def small_network(seed=0, nested=False):
    return disturb(library_network(SIZE, 4, nested, **SMALL), preprocessed(IMAGES, SIZE), seed)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    network = small_network()
    return save(network, tmp_path_factory.mktemp("saved") / "net.h5", CLASSES), predicted(network)


@pytest.fixture(scope="module")
def small_definition():
    pixels = keras.Input((SIZE, SIZE))
    features, _ = networks.CoAtNet((SIZE, SIZE), SMALL["num_blocks"], SMALL["out_channels"])(pixels)
    return keras.Model(pixels, [features, features])


@pytest.fixture
def h5(original, small_definition, tmp_path, monkeypatch):
    """A saved network of four blocks, and an importer that expects as few: CoAtNet0 is slow to build."""
    monkeypatch.setattr(importing, "backbone", lambda *_: small_definition)
    shutil.copy(original[0].with_suffix(".json"), tmp_path)
    return shutil.copy(original[0], tmp_path / "net.h5")


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"]["layers"])
        file.attrs["model_config"] = json.dumps(config)


def test_the_command_serves_coatnet0_as_keras_predicts_and_keeps_the_other_tasks(tmp_path):
    network = disturb(library_network(64, 63), preprocessed(IMAGES, 64))
    path = save(network, tmp_path / "2023.01 faf.h5", EYE2GENE_CLASSES)
    before = clinical_bundle(tmp_path / "bundle")
    result = CliRunner().invoke(app, ["import-eye2gene", "--faf", str(path), "--out", str(before.folder)])
    assert result.exit_code == 0, result.exception
    bundle, expected = Bundle.open(before.folder), predicted(network)
    assert np.ptp(expected, axis=0).max() > 0.02  # the images matter
    assert np.abs(served(bundle)[:, 0] - expected).max() < 1e-4

    genes = bundle.manifest.genes
    assert genes.classes == EYE2GENE_CLASSES
    assert (genes.calibrations, genes.performance, genes.trained_on_phantoms) == ({}, (), False)
    assert "imported" in genes.data
    assert (bundle.folder / CARD_NAME).read_text() == card_text(bundle.manifest)
    assert genes.recipe["imported"][0]["h5_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert bundle.manifest.model_copy(update={"genes": before.manifest.genes}) == before.manifest
    assert len(list(bundle.folder.glob("genes-*"))) == 1


def test_an_import_is_reported_on_then_calibrated_and_measured(h5, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, str(tmp_path / "site.key"))
    monkeypatch.chdir(tmp_path)
    save_study(make_study(Phantom(99, "ABCA4"), eyes=["R"], modalities=["faf"]), tmp_path / "study")
    rows = [(f"{n}.png", n, CLASSES[n % 4], "faf", "validation" if n < 32 else "test") for n in range(36)]
    for path, seed, gene, *_ in rows:
        Image.fromarray(draw_faf(Phantom(seed, gene), "R", 64)).save(path)
    write_csv(tmp_path / "cohort.csv", ["path", "patient_id", "label", "modality", "split"], rows)

    def run(command):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0

    def report(out):
        run(f"analyse study --bundle bundle --route RETINODE_IRD --out {out}")
        (folder,) = Path(out).iterdir()
        assert {"report.fhir.json", "report.pdf.dcm", "report.pdf"} < {path.name for path in folder.iterdir()}
        genes = json.loads((folder / "findings.json").read_bytes())["genes"]
        return genes, (folder / "report.sr.dcm").read_text(encoding="latin-1")

    run("import-eye2gene --faf net.h5 --out bundle")
    genes, words = report("imported")
    assert (set(genes["probabilities"]), genes["calibrated"]) == (set(CLASSES), False)
    assert "performance has not been measured. Data: imported Eye2Gene networks." in words

    run("calibrate bundle cohort.csv")
    run("evaluate bundle cohort.csv --out results --no-umap --record")
    genes, words = report("measured")
    assert genes["calibrated"]
    assert Bundle.open("bundle").manifest.genes.calibrations["faf"].set_threshold is not None
    assert "Data: imported Eye2Gene networks; measured on a site's held-out patients." in words
    assert "not been measured" not in words


def test_a_folder_named_demo_takes_nothing_from_the_packages_bundle(h5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clinical_bundle(tmp_path / "demo")
    assert not import_eye2gene({Modality.FAF: [h5]}, Path("demo")).manifest.is_demonstration


def test_members_are_put_in_one_class_order_whatever_their_layout(h5, original, tmp_path):
    nested = small_network(seed=1, nested=True)
    nested.compile("adam", "categorical_crossentropy")
    nested.optimizer.build(nested.trainable_variables)
    other = save(nested, tmp_path / "nested.h5", ["USH2A", "ABCA4", "C2orf71", "PROML1"])
    suffixed = shutil.copy(h5, tmp_path / "suffixed.h5")
    describe(suffixed, classes=CLASSES, input_shape=[SIZE, SIZE, 3])
    with h5py.File(other) as file:
        assert "optimizer_weights" in file
    with h5py.File(suffixed, "r+") as file:
        file["model_weights/stem_1_bn"].move("stem_1_bn", "stem_1_bn_3")
        file["model_weights/stem_2_conv/stem_2_conv"].move("kernel:0", "kernel_1:0")

    bundle = import_eye2gene({Modality.FAF: [h5, other], Modality.OCT: [suffixed]}, tmp_path / "bundle")
    assert bundle.manifest.genes.classes == tuple(CLASSES)
    expected = np.stack([original[1], predicted(nested)[:, [1, 2, 3, 0]]], axis=1)
    assert np.abs(expected[:, 0] - expected[:, 1]).max() > 0.05
    assert np.abs(served(bundle) - expected).max() < 1e-4
    assert np.abs(served(bundle, Modality.OCT)[:, 0] - original[1]).max() < 1e-4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"preprocess_func": "keras.applications.inception_v3.preprocess_input"}, "preprocessing.*inception"),
        ({"preprocess_func": None}, "preprocessing None"),
        ({"input_shape": [SIZE, 64]}, "must be a square"),
        ({"input_shape": [100_000, 100_000]}, "must be a square"),
        ({"classes": "ABCA4"}, "does not describe.*classes"),
        ({"classes": ["ABCA4", "PCARE", "C2orf71", "USH2A"]}, "lists PCARE twice"),
        ({"classes": CLASSES[:3]}, r"final-output-dense/kernel has the shape \(64, 4\) instead of \(64, 3\)"),
    ],
)
def test_a_wrong_description_is_refused(h5, tmp_path, keys, message):
    describe(h5, **keys)
    with pytest.raises(RetinodeError, match=message):
        import_eye2gene({Modality.FAF: [h5]}, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20_000])


def in_file(change):
    def damage(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return damage


def with_setting(name, **settings):
    def change(layers):
        next(layer for layer in layers if layer["name"] == name)["config"].update(settings)

    return lambda path: edit_config(path, change)


def with_layer(place, kind):
    layer = {"class_name": kind, "config": {"name": "added"}}
    return lambda path: edit_config(path, lambda layers: layers.insert(place, layer))


NOT_A_NUMBER = np.full(64, np.nan, np.float32)
FAULTS = {
    "net.json is missing": lambda path: path.with_suffix(".json").unlink(),
    "Invalid JSON": lambda path: path.with_suffix(".json").write_text('{"classes": ["AB'),
    "is not a file": lambda path: path.unlink(),
    "cut short": cut_short,
    "no HDF5 file": lambda path: path.write_text("<html>Sign in</html>"),
    "not a whole Keras model": in_file(lambda file: file.attrs.pop("model_config")),
    "lacks the layer stem_2_conv": in_file(lambda file: file["model_weights"].pop("stem_2_conv")),
    "extra layer more": in_file(lambda file: file.create_dataset("model_weights/more/more/bias:0", data=[1])),
    "not numbers": in_file(
        lambda f: f["model_weights/stem_1_bn/stem_1_bn/beta:0"].write_direct(NOT_A_NUMBER)
    ),
    "has the strides": with_setting("stack_1_block_1_expand_conv", strides=[2, 2]),
    "activation sigmoid instead of softmax": with_setting("final-output-dense", activation="sigmoid"),
    "has the extra layer added": with_layer(1, "Lambda"),  # it could scale the input
    "extra layer added": with_layer(-2, "GlobalMaxPooling2D"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_file_that_is_damaged_or_holds_another_network_is_refused(h5, tmp_path, message):
    FAULTS[message](h5)
    with pytest.raises(RetinodeError, match=message):
        import_eye2gene({Modality.FAF: [h5]}, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": [*CLASSES[:3], "RHO"]}, "only one has RHO, USH2A"),
        ({"input_shape": [64, 64]}, "reads 48 pixels"),
    ],
)
def test_members_must_agree(h5, original, tmp_path, keys, message):
    describe(h5, **keys)
    edit_config(h5, lambda layers: layers[0].update(name="another"))
    with pytest.raises(RetinodeError, match=message):
        import_eye2gene({Modality.FAF: [original[0]], Modality.IR: [h5]}, tmp_path / "bundle")


def test_no_network_or_the_same_one_twice_is_refused(h5, original, tmp_path):
    with pytest.raises(RetinodeError, match="at least one"):
        import_eye2gene({Modality.FAF: []}, tmp_path / "bundle")
    with pytest.raises(RetinodeError, match="the same network"):
        import_eye2gene({Modality.FAF: [original[0]], Modality.IR: [h5]}, tmp_path / "bundle")


def test_a_late_fault_leaves_the_bundle_as_it_was(h5, original, tmp_path):
    folder = clinical_bundle(tmp_path / "bundle").folder
    before = contents(folder)
    cut_short(h5)
    with pytest.raises(RetinodeError, match="cut short"):
        import_eye2gene({Modality.FAF: [original[0], h5]}, folder)
    assert contents(folder) == before
