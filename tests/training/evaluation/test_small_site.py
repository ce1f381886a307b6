"""The least that a site may bring: plain FAF images, a dozen patients a class, and no dates."""

import json

from PIL import Image

from retinode.bundle import Bundle
from retinode.imaging.phantoms import Phantom, draw_faf
from retinode.inference.models import Models

RECIPE = 'based_on = "small-cohort"\nbackbone = "tiny"\nweights = ""\n[preparation]\nsize = 32\n'
GENES = ["ABCA4", "BEST1", "CHM", "RPGR", "RS1"]


def test_a_sheet_with_only_train_and_test_rows_serves_every_command(retinode, write_rows, tmp_path):
    rows = []
    for seed, gene in enumerate([*GENES, None] * 12):
        phantom = Phantom(seed, gene, lookalike=gene is None)
        Image.fromarray(draw_faf(phantom, "R", 64)).save(tmp_path / f"{seed}.png")
        row = {"path": f"{seed}.png", "patient_id": seed, "label": gene or "uveitis", "modality": "faf"}
        rows.append(row | {"split": "test" if seed < 18 else "train"})
    sheets = {
        "genes": write_rows(tmp_path / "genes.csv", [row for row in rows if row["label"] in GENES]),
        "screener": write_rows(tmp_path / "screener.csv", rows),
    }
    bundle, recipe = tmp_path / "bundle", tmp_path / "tiny.toml"
    recipe.write_text(RECIPE)

    for task, sheet in sheets.items():
        retinode("train", sheet, "--task", task, "--recipe", recipe, "--out", bundle)
        retinode("evaluate", bundle, sheet, "--task", task, "--out", tmp_path / task)

    trained = Bundle.open(bundle).manifest
    for task, patients in (("genes", 15), ("screener", 18)):
        measured = json.loads((tmp_path / task / "metrics.json").read_text())
        figure = getattr(trained, task).performance[0]
        assert measured["patients"] == patients
        name = figure.name.replace("-", "_").replace(" ", "_")
        assert measured["overall"]["served"][name]["value"] == figure.value

    retinode("calibrate", bundle, sheets["genes"], "--task", "genes", "--coverage", 0.8)

    calibration = Models.load(Bundle.open(bundle)).genes.manifest.calibrations["faf"]
    assert (calibration.patients, calibration.coverage) == (10, 0.8)
