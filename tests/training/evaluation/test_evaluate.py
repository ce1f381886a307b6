import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import ranksums, wilcoxon
from sklearn import metrics as sk

from retinode.bundle import Bundle, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference.models import Models
from retinode.manifest import QualityManifest
from retinode.service.offline import report_on, route_of
from retinode.settings.node import load_settings
from retinode.training.evaluation import embeddings
from tests.support.bundles import altered_bundle


def predictions(out, name="predictions.csv"):
    with (out / name).open() as file:
        header, *rows = csv.reader(file)
    classes = [column.removeprefix("p_") for column in header[2:]]
    return (
        classes,
        [row[0] for row in rows],
        [row[1] for row in rows],
        np.array([row[2:] for row in rows], float),
    )


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.fixture(scope="module")
def evaluated(clinic, retinode, write_rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    rows = [{**row, "split": "test" if int(row["patient_id"][1:]) >= 40 else "validation"} for row in clinic]
    cohort, bundle = write_rows(folder / "cohort.csv", rows), altered_bundle(folder / "bundle")
    ranking = [{"patient_id": f"p{seed}", "Gene 1": "STGD1", "Gene 2": "chm"} for seed in range(70)]
    retinode("calibrate", bundle.folder, cohort, "--task", "genes", "--coverage", 0.9)
    before = (bundle.folder / "manifest.json").read_bytes()
    ranking[1]["Gene 2"] = "ABC4A"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "FEWEST_IMAGES", 20)
        five = write_rows(folder / "two.csv", ranking)
        retinode("evaluate", bundle.folder, cohort, "--out", folder / "out", "--ranking", five)
    assert (bundle.folder / "manifest.json").read_bytes() == before
    return folder / "out"


@pytest.mark.filterwarnings("ignore:The y_prob values do not sum")  # raw means are of float32
def test_the_metrics_are_scikit_learns_on_the_predictions_file(evaluated):
    for row, name in (("served", "predictions.csv"), ("raw mean", "raw_predictions.csv")):
        classes, patients, labels, scores = predictions(evaluated, name)
        found = {key: each["value"] for key, each in metrics(evaluated)["overall"][row].items()}
        named = [classes[index] for index in scores.argmax(axis=1)]

        assert set(patients) == {f"P{seed}" for seed in range(40, 96) if seed % 8 != 7}
        assert 0.2 < found["top_1_accuracy"] < 0.95
        assert found["top_1_accuracy"] == pytest.approx(sk.accuracy_score(labels, named))
        assert found["top_5_accuracy"] == pytest.approx(
            sk.top_k_accuracy_score(labels, scores, k=5, labels=classes)
        )
        assert found["macro_f1"] == pytest.approx(sk.f1_score(labels, named, average="macro"))
        assert found["brier_score"] == pytest.approx(sk.brier_score_loss(labels, scores, labels=classes))
    assert metrics(evaluated)["overall"]["baseline"]["top_1_accuracy"]["value"] == pytest.approx(2 / 7)


def test_each_table_counts_the_patients_that_it_should(evaluated):
    found = metrics(evaluated)

    def counts(table):
        return {name: row["patients"] for name, row in found[table].items()}

    assert counts("by_modality") == {"faf": 49, "ir": 33, "faf+ir": 33}
    assert sorted(counts("subgroups_site").values()) == [16, 33]
    assert len(counts("subgroups_age")) == 4
    assert counts("unlisted_genes") == {"unlisted": 7, "listed": 49}
    assert found["by_class"]["ABCA4"]["patients"] == 14
    assert counts("served_sets") == {"served sets": 16}  # too few had IR for a set
    assert set(found["conformal_methods"]) == {"LAC", "APS", "RAPS"}
    weights = found["modality_weights"]
    assert weights["equal"]["test_top_5"] == found["overall"]["raw mean"]["top_5_accuracy"]
    assert weights["searched"]["validation_top_5"]["value"] >= weights["equal"]["validation_top_5"]["value"]
    by_patient = found["ensembles_top_1"]["all"]["ensemble_patient"]
    assert by_patient["value"] == pytest.approx(found["overall"]["raw mean"]["top_1_accuracy"]["value"])


def test_another_ranking_is_compared_only_as_deep_as_it_goes(evaluated):
    classes, patients, labels, scores = predictions(evaluated)
    shared = [index for index, patient in enumerate(patients) if int(patient[1:]) < 70]
    ours = [min(3, 1 + (scores[i] > scores[i, classes.index(labels[i])]).sum()) for i in shared]
    theirs = [{"ABCA4": 1, "CHM": 2}.get(labels[i], 3) for i in shared]

    found = [row["p"] for row in metrics(evaluated)["ranking_1_tests"].values()]

    assert found == pytest.approx([ranksums(ours, theirs).pvalue, wilcoxon(ours, theirs).pvalue])
    assert "count as wrong, such as ABC4A" in (evaluated / "evaluation.html").read_text()


def test_the_page_stands_alone_keeps_text_as_text_and_names_nobody(evaluated):
    html = (evaluated / "evaluation.html").read_text()

    assert "&lt;b&gt;$Bonn_$" in html
    assert not any(each in html for each in ("<b>", "<script", "://", "Name 4"))
    for plot in ("ROC", "Precision", "Patients by true class", "Coverage against", "UMAP", "By site", "Ward"):
        assert f'<img alt="{plot}' in html


def test_evaluated_probabilities_are_those_served_for_the_latest_visit(retinode, write_rows, tmp_path):
    bundle = altered_bundle(tmp_path / "bundle")
    for visit, modalities in enumerate([["faf"], list(Modality)]):
        phantom = Phantom(5, "CHM", expression=0.5, visit=visit)
        study = make_study(phantom, lines=19, columns=256, eyes=["R"], modalities=modalities)
        latest = save_study(study, tmp_path / "scans" / str(9 - visit))
    cohort = write_rows(tmp_path / "cohort.csv", [{"path": "scans", "patient_id": "=1+1", "label": "CHM"}])
    settings = load_settings(None)

    def served():
        route, models = route_of(["RETINODE_IRD"], settings), Models.load(Bundle.open(bundle.folder))
        return report_on(read_headers(latest)[0], route, models, settings).findings

    retinode("evaluate", bundle.folder, cohort, "--out", tmp_path / "one", "--record")
    retinode("evaluate", bundle.folder, cohort, "--out", tmp_path / "all", "--visits", "all")

    classes, patients, _, scores = predictions(tmp_path / "one")
    findings = served()
    assert patients == ["'=1+1"]
    assert dict(zip(classes, scores[0], strict=True)) == pytest.approx(findings.genes.probabilities, abs=1e-6)
    raw = [predictions(tmp_path / name, "raw_predictions.csv")[3] for name in ("one", "all")]
    assert np.abs(raw[0] - raw[1]).max() > 1e-5
    quoted = findings.model.tasks[Task.GENES]
    assert [figure.patients for figure in quoted.performance] == [1, 1]
    assert quoted.data.endswith("measured on held-out phantoms")
    assert quoted.data in (bundle.folder / "MODEL_CARD.md").read_text()


def test_the_screeners_operating_point_is_at_its_threshold(clinic, retinode, write_rows, tmp_path):
    bundle = altered_bundle(tmp_path / "bundle", genes=None, mactel=None, screener={"threshold": 0.9})

    retinode(
        "evaluate", bundle.folder, write_rows(tmp_path / "cohort.csv", clinic[:70]), "--out", tmp_path / "out"
    )

    _, _, labels, scores = predictions(tmp_path / "out")
    truth, passed = np.array(labels) == "IRD", scores[:, 1] >= 0.9
    found = {key: each["value"] for key, each in metrics(tmp_path / "out")["overall"]["served"].items()}
    assert found["auroc"] == pytest.approx(sk.roc_auc_score(truth, scores[:, 1]))
    assert found["sensitivity"] == pytest.approx(sk.recall_score(truth, passed))
    assert found["specificity"] == pytest.approx(sk.recall_score(~truth, ~passed))
    assert found["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(truth, passed))
    assert metrics(tmp_path / "out")["subgroups_label"]["uveitis"]["sensitivity"]["value"] is None


def test_the_quality_gate_is_measured_scan_by_scan(clinic, retinode, write_rows, tmp_path):
    bundle = altered_bundle(tmp_path / "bundle")
    screener = bundle.manifest.screener  # any network with two classes will do
    gate = QualityManifest(
        **screener.model_dump(include={"trained_on_phantoms", "data", "preparation"}),
        ensembles={Modality.FAF: screener.ensemble},
        threshold=0,
    )
    set_task(bundle.folder, Task.QUALITY, gate)
    faf = [row["path"] for row in clinic if row["modality"] == "faf"]
    labels = ["gradable", "gradable", "partly gradable"]
    rows = [{"path": faf[n], "patient_id": "A", "label": labels[n], "modality": "faf"} for n in range(3)]

    cohort = write_rows(tmp_path / "cohort.csv", rows)
    retinode("evaluate", bundle.folder, cohort, "--out", tmp_path / "out", "--task", "quality", "--record")

    recorded = {each.name: each.value for each in Bundle.open(bundle.folder).manifest.quality.performance}
    assert recorded == {"gradable scans kept": 1, "ungradable scans rejected": 0}
    assert metrics(tmp_path / "out")["confusion"] == {
        "gradable": {"called_gradable": 2, "called_ungradable": 0},
        "ungradable": {"called_gradable": 1, "called_ungradable": 0},
    }


def test_cross_validation_tests_each_family_once_by_a_model_that_never_saw_it(
    clinic, retinode, write_rows, tmp_path
):
    rows = [
        {**row, "label": "common" if row["label"] == "ABCA4" else "other"}
        for row in clinic[:60]
        if row["modality"] == "faf"
    ]
    unread = {**next(row for row in clinic if row["modality"] == "ir"), "label": "common"}
    spare = [unread, {**unread, "path": clinic[-1]["path"]}]  # too few to train on
    cohort = write_rows(tmp_path / "cohort.csv", rows + spare)
    recipe, out = tmp_path / "tiny.toml", tmp_path / "out"
    recipe.write_text('backbone = "tiny"\nepochs = 1\n[preparation]\nsize = 32\n[split]\nmin_patients = 3\n')

    retinode("evaluate", "demo", cohort, "--out", out, "--folds", 2, "--recipe", recipe)

    classes, patients, *_ = predictions(out)
    with (out / "folds.csv").open() as file:
        fold_of = {row["patient_id"]: row["fold"] for row in csv.DictReader(file)}
    assert classes == ["common", "other"]
    assert sorted(patients) == sorted(row["patient_id"] for row in rows)
    assert len({(row["family_id"], fold_of[row["patient_id"]]) for row in rows}) == len(rows) / 2
    assert f"Fold {fold_of['P1']}: Left out 2 scan(s) of a modality" in (out / "evaluation.html").read_text()
    second = write_rows(tmp_path / "second.csv", [row for row in rows if fold_of[row["patient_id"]] == "2"])
    with pytest.raises(RetinodeError, match="was trained on"):
        retinode("evaluate", out / "folds" / "genes-1", second, "--out", out)


def test_volumes_without_a_grade_never_replace_the_recorded_figures(retinode, write_rows, tmp_path):
    bundle = altered_bundle(tmp_path / "bundle")
    save_study(make_study(Phantom(1), eyes=["R"], modalities=["oct"], columns=256), tmp_path / "scans")
    cohort = write_rows(tmp_path / "cohort.csv", [{"path": "scans", "patient_id": "A", "label": ""}])

    with pytest.raises(RetinodeError, match="no figures to record"):
        retinode("evaluate", bundle.folder, cohort, "--out", tmp_path / "out", "--task", "mactel", "--record")

    assert Bundle.open(bundle.folder) == bundle


def test_evaluating_and_calibrating_load_nothing_from_the_train_extra():
    modules = ", ".join(f"retinode.training.evaluation.{name}" for name in ("evaluate", "local_calibration"))
    program = f"import sys, {modules}; sys.exit(bool({{'tensorflow', 'umap', 'onnx'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--record"], "stays as it is"),
        (["--task", "quality"], "no task quality"),
        (["--folds", 2], "go together"),
        (["--folds", 2, "--recipe", "paper", "--record"], "cannot be recorded"),
        (["--visits", 3, "--record"], "Leave out --visits"),
        (["--task", "screener", "--visits", 2], "for the task genes"),
        (["--folds", 3, "--recipe", "paper"], "row 4: It shares a patient or family with row 2"),
    ],
)
def test_requests_that_would_mislead_are_refused(options, message, clinic, retinode, write_rows, tmp_path):
    rows = [{**row, "fold": fold} for row, fold in zip(clinic, "112", strict=False)]
    with pytest.raises(RetinodeError, match=message):
        retinode("evaluate", "demo", write_rows(tmp_path / "cohort.csv", rows), "--out", tmp_path, *options)
