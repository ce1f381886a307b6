"""From a site's files to a scale and its evaluation, through the commands."""

import csv
import json
import re
import subprocess
import sys
from datetime import date

import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr
from typer.testing import CliRunner

from retinode.bundle import Bundle
from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.imaging.phantoms import Phantom, draw_bscans, make_study, save_study
from retinode.inference.models import Models
from retinode.manifest import CHEW_GRADES
from retinode.sheets import write_csv
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.mactel import repeatability
from retinode.training.mactel.recipe import MacTelRecipe
from retinode.training.recipes import load_recipe
from tests.support.outside import require_tool

WHOLE = """
backbone = "tiny"
classes = [0, 1, 2, 3, 4, 5, 6]
epochs = 40
batch_size = 6
learning_rate = 0.004
schedule = "one-cycle"
hidden_units = 8
ordinal_weight = 1
preparation = { views = 2, size = 48, width_mm = 3 }
scale = { guided = true }
"""
FROZEN = """
based_on = "small-cohort"
backbone = "tiny"
weights = ""
classes = ["Mild", "Late"]
preparation = { size = 48 }
scale = { method = "pca", least_correlation = %s }
"""
GRADES = (0, 3, 6)
SPLITS = ["train"] * 12 + ["validation"] * 3 + ["test"] * 6
HOSTILE = "</script><b>X"  # the ID of the patient without a grade
PAIR_COLUMNS = ["first", "second", "grader", "choice"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Four eyes are scanned twice on one day: one of them is trained on. Another returns years later."""
    folder, rows = tmp_path_factory.mktemp("site"), []

    def scan(name, phantom, patient, label, split, modalities=("oct",), year=2020):
        options = {"eyes": ["R"], "columns": 96, "modalities": modalities, "date": date(year, 1, 1)}
        save_study(make_study(phantom, **options), folder / name)
        rows.append((name, patient, label, split))

    for seed, split in enumerate(SPLITS):
        grade = GRADES[seed % 3]
        for visit in range(2 if seed in (0, 12, 13, 15) else 1):
            scan(f"{seed}-{visit}", Phantom(seed, None, False, grade + 0.5, visit=visit), seed, grade, split)
    scan("early", Phantom(50, mactel_severity=0.5), HOSTILE, "", "test", ("oct", "ir", "faf"))
    scan("late", Phantom(50, mactel_severity=6.5, visit=1), HOSTILE, "", "test", year=2024)
    write_csv(folder / "cohort.csv", ["path", "patient_id", "label", "split"], rows)
    (folder / "whole.toml").write_text(WHOLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, str(folder / "site.key"))
        patch.setattr(repeatability, "LEAST_EYES", 3)
        options = ["--task", "mactel", "--recipe", folder / "whole.toml", "--out", folder / "bundle"]
        (folder / "log").write_text(run("train", folder / "cohort.csv", *options).output)
        yield folder


@pytest.fixture(scope="module")
def results(site):
    """Written where TensorFlow cannot be imported. B judges as A does, in other words, but for one pair."""
    rows = [
        *[("18-0", "20-0", "A", "second"), ("20-0", "18-0", "B", "1")],
        *[("17-0", "15-0", "A", "First"), ("17-0/oct_R.dcm", "15-0", "b", "first")],
        *[("early", "late", "A", "second"), ("early", "late", "B", "can't tell")],
        *[("15-0", "15-1", "A", "cannot tell"), ("15-0", "15-1", "B", "0")],
    ]
    write_csv(site / "pairs.csv", PAIR_COLUMNS, rows)
    code = "import sys; sys.modules['tensorflow'] = None; from retinode.cli import app; app()"
    command = ["evaluate", "bundle", "cohort.csv", "--pairs", "pairs.csv", "--out", "results"]
    subprocess.run([sys.executable, "-c", code, *command], cwd=site, check=True)
    return site / "results"


def test_a_site_that_lacks_some_grades_gets_a_chew_model_that_says_how_it_was_made(site):
    entry = Models.load(Bundle.open(site / "bundle")).mactel.manifest
    assert entry.classes == CHEW_GRADES
    assert entry.class_patients == {name: 4 * (int(name) in GRADES) for name in CHEW_GRADES}
    assert (entry.recipe["epochs"], bool(entry.seen), entry.trained_on_phantoms) == (40, True, True)
    assert "no training patient has grade 1, 2, 4, 5" in (site / "log").read_text()


def test_the_bound_comes_from_same_day_repeats_of_eyes_that_were_not_fitted(site):
    found = Bundle.open(site / "bundle").manifest.mactel.repeatability
    assert found.eyes == 3
    assert 0 < found.bound < 50


def test_every_held_out_volume_has_a_row_and_the_figures_follow_from_the_rows(results):
    rows = read(results / "predictions.csv")
    assert {row["patient_id"] for row in rows} == {*map(str, range(15, 21)), HOSTILE}
    graded = [row for row in rows if row["label"]]
    assert (len(rows), len(graded)) == (9, 7)
    assert sum(float(rows[0][f"p_{name}"]) for name in CHEW_GRADES) == pytest.approx(1, abs=1e-5)
    metrics = json.loads((results / "metrics.json").read_text())
    expected = spearmanr(*([float(row[name]) for row in graded] for name in ("severity", "label"))).statistic
    assert metrics["scales"]["severity"]["spearman"]["value"] == pytest.approx(expected)
    assert expected > 0.9
    right = np.mean([row["grade"] == row["label"] for row in graded])
    assert metrics["accuracy"]["served"]["exact_grade"]["value"] == pytest.approx(right)
    assert sum(metrics["confusion"]["0"].values()) == 3
    assert metrics["consistency"]["0 against 6"]["share_in_order"] == 1


def test_kappa_is_given_between_graders_and_against_the_scale_by_kind_of_pair(results):
    kappa = json.loads((results / "metrics.json").read_text())["kappa"]
    assert kappa["pairs"] == {"all": 4, "same_grade": 1, "longitudinal": 1, "other": 2}
    assert kappa["A and B"]["all"] == pytest.approx((3 / 4 - 5 / 16) / (1 - 5 / 16))
    assert kappa["A and B"]["other"] == kappa["the scale and A"]["all"] == 1
    assert kappa["A and B"]["same_grade"] is None


def test_every_fault_in_the_pairs_is_named_at_once(site):
    rows = [("1-0", "18-0", "A", "1"), ("18-0", "19-0", "A", "left"), ("18-0", "18-0", "A", "2")]
    write_csv(
        site / "wrong.csv", PAIR_COLUMNS, [*rows, ("18-0", "20-0", "A", "1"), ("20-0", "18-0", "A", "1")]
    )
    faults = "(?s)row 2.*not among the held-out.*row 3.*'left'.*row 4.*same volume.*row 6.*another choice"
    with pytest.raises(RetinodeError, match=faults):
        run(
            "evaluate",
            site / "bundle",
            site / "cohort.csv",
            "--pairs",
            site / "wrong.csv",
            "--out",
            site / "no",
        )


def test_a_click_on_an_ungraded_point_shows_its_bscans_ir_and_faf_in_a_browser(results, tmp_path):
    click = """<script>
      points.find((each) => each.facts.File.startsWith("early")).mark.dispatchEvent(new Event("click"));
      onload = () => document.body.replaceChildren(JSON.stringify([
        document.querySelectorAll("circle").length, document.querySelector("dd").textContent.length,
        ...[...document.images].filter((each) => each.naturalWidth).map((each) => each.alt)]));
    </script>"""
    (page := tmp_path / "page.html").write_text(
        (results / "embedding.html").read_text("utf-8") + click, "utf-8"
    )
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    shown = subprocess.check_output(
        [require_tool("chromium"), *options, "--dump-dom", page.as_uri()], text=True
    )
    assert json.loads(re.search("<body>(.*)</body>", shown)[1]) == [
        9,
        len(HOSTILE),
        "Central B-scan",
        "IR",
        "FAF",
    ]


def test_plain_images_with_named_grades_give_one_view_unless_the_scale_fails(site, tmp_path):
    rows = [(f"{seed}.png", seed, ("mild", "LATE")[seed % 2], "oct") for seed in range(40)]
    for seed in range(40):
        (bscan,) = draw_bscans(Phantom(seed, mactel_severity=6.9 * (seed % 2)), "R", [0], 128)
        Image.fromarray(bscan).save(tmp_path / f"{seed}.png")
    write_csv(tmp_path / "cohort.csv", ["path", "patient_id", "label", "modality"], rows)
    recipe, out = tmp_path / "recipe.toml", tmp_path / "bundle"
    command = ["train", tmp_path / "cohort.csv", "--task", "mactel", "--recipe", recipe, "--out", out]

    recipe.write_text(FROZEN % 1)  # which ties among the grades put out of reach
    with pytest.raises(RetinodeError, match="does not follow"):
        run(*command)
    assert not out.exists()

    recipe.write_text(FROZEN % 0.3)
    assert "Late: 14 train, 3 validation, 3 test" in run(*command).output
    entry = Bundle.open(out).manifest.mactel
    assert (entry.classes, entry.preparation.views, entry.repeatability) == (("Mild", "Late"), 1, None)


def test_the_shipped_recipes_are_the_papers_and_its_frozen_counterpart():
    paper, small = (load_recipe(name, Task.MACTEL, MacTelRecipe) for name in ("paper", "small-cohort"))
    assert (paper.head, paper.preparation.width_mm, paper.preparation.centring) == (None, None, "raster")
    assert (paper.scale.guided, paper.ordinal_weight) == (False, 0)
    assert (bool(small.head), small.preparation.width_mm, small.preparation.centring) == (True, 3, "fovea")
    assert {(each.split.validation, each.split.test) for each in (paper, small)} == {(0.15, 0.15)}
