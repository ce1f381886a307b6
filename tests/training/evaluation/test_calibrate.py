import numpy as np
import pytest

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference.engine import Engine
from retinode.inference.ensembles import score_images
from retinode.inference.models import GeneModel
from retinode.training.calibration import as_served
from retinode.training.cohort.uses import CohortFile
from retinode.training.evaluation.card import card_text
from tests.support.bundles import altered_bundle

DEMO = Bundle.open("demo").manifest


def imported(folder, **changes):
    """As from networks that were trained elsewhere."""
    ensembles = {
        name: each.model_copy(update={"familiarity": None}) for name, each in DEMO.genes.ensembles.items()
    }
    genes = {"ensembles": ensembles, "calibrations": {}, "class_patients": {}, "trained_on_phantoms": False}
    return altered_bundle(folder, genes=genes | changes, screener={"threshold": 0.001})


def test_an_imported_bundle_gains_sets_a_threshold_and_references(clinic, retinode, write_rows, tmp_path):
    before, cohort = imported(tmp_path / "bundle"), write_rows(tmp_path / "cohort.csv", clinic)

    said = retinode("calibrate", before.folder, cohort, "--visits", "all").stdout

    after = Bundle.open(before.folder)
    genes = after.manifest.genes
    counts = {name: (each.patients, each.coverage, each.visits) for name, each in genes.calibrations.items()}
    assert counts == {"faf": (84, 0.9, None), "ir": (56, 0.9, None), "faf+ir": (56, 0.9, None)}
    assert genes.classes[np.argmax(genes.calibrations["faf"].log_prior)] == "ABCA4"
    assert after.manifest.screener.threshold > 0.001
    assert genes.performance == after.manifest.screener.performance == ()
    assert after.manifest.mactel == before.manifest.mactel
    assert "true coverage may be" in said
    assert (after.folder / "MODEL_CARD.md").read_text() == card_text(after.manifest)

    faf = GeneModel.load(after, genes, Engine()).classifiers[Modality.FAF]
    stripes = np.broadcast_to(np.arange(64) % 2 * 255, (1, 64, 64))
    assert faf.references.are_far_from(score_images(faf.networks, stripes).embeddings)

    with pytest.raises(RetinodeError, match="was calibrated on"):
        retinode("evaluate", after.folder, write_rows(cohort, clinic[:4]), "--out", tmp_path / "out")


def test_too_few_patients_change_nothing(clinic, retinode, write_rows, tmp_path):
    before = imported(tmp_path / "bundle")
    rows = [
        {**row, "split": "test" if number > 9 else "validation"} for number, row in enumerate(clinic[:30])
    ]

    with pytest.raises(RetinodeError, match=r"Nothing was calibrated.*there are 6.*screener needs"):
        retinode("calibrate", before.folder, write_rows(tmp_path / "cohort.csv", rows))

    assert Bundle.open(before.folder) == before


def test_phantoms_never_calibrate_a_bundle_for_patients(retinode, write_rows, tmp_path):
    for seed in range(10):
        save_study(make_study(Phantom(seed, "CHM"), eyes=["R"], modalities=["faf"]), tmp_path / str(seed))
    rows = [{"path": seed, "patient_id": f"P{seed}", "label": "CHM"} for seed in range(10)]
    cohort = write_rows(tmp_path / "cohort.csv", rows)

    with pytest.raises(RetinodeError, match="phantoms cannot calibrate"):
        retinode("calibrate", imported(tmp_path / "trained", class_patients={"CHM": 40}).folder, cohort)
    retinode("calibrate", imported(tmp_path / "imported").folder, cohort)

    genes = Bundle.open(tmp_path / "imported").manifest.genes
    assert genes.trained_on_phantoms
    assert genes.calibrations["faf"].set_threshold is None


@pytest.mark.parametrize(("visits", "kept"), [(1, [2, 3, 4, 5]), (2, [1, 2, 3, 4, 5]), (None, range(6))])
def test_patients_are_read_at_their_latest_visits(visits, kept, clinic, write_rows, tmp_path):
    dated = [
        ("A", "2019-01-01"),
        ("A", "2020-01-01"),
        ("A", "2024-01-01"),
        ("A", "2024-01-01"),
        ("B", ""),
        ("B", ""),
    ]
    rows = [
        {
            "path": row["path"],
            "modality": row["modality"],
            "patient_id": patient,
            "label": "CHM",
            "date": date,
        }
        for row, (patient, date) in zip(clinic, dated, strict=False)
    ]
    file = CohortFile(write_rows(tmp_path / "cohort.csv", rows))

    cohort = as_served(file.prepare(Task.GENES, DEMO.genes.preparation, None, tmp_path), visits)

    assert sorted(entry.source.row - 2 for entry in cohort.entries) == list(kept)


def test_the_card_claims_no_more_than_the_manifest_and_keeps_text_as_text(retinode, tmp_path):
    bundle = imported(
        tmp_path / "bundle", classes=("<img src=x>|",), performance=(), recipe={"split": {"seed": 3}}
    )

    card = retinode("model-card", bundle.folder).stdout.partition("## Task: screener")[0]

    for words in (
        "Not an approved medical device",
        "Not measured",
        "no set",
        "not served",
        "| split.seed | 3 |",
    ):
        assert words in card
    assert r"\<img src=x\>\|" in card
