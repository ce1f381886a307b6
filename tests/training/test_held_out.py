import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.bundle import Bundle
from retinode.findings import Modality
from retinode.inference.engine import Engine
from retinode.inference.models import ScreenerModel
from retinode.training.calibration import calibrate_genes, log_prior, screener_threshold
from retinode.training.examples import UNLISTED
from retinode.training.performance import gene_figures, screener_figures, share
from retinode.training.scoring import Scored, ScoredPatients, patient_scores, score_examples


def scored(second_class, labels, patients):
    probabilities = np.stack([1 - np.array(second_class), second_class], axis=-1)[:, None]
    return Scored(probabilities, np.zeros((len(labels), 1)), np.array(labels), np.array(patients))


def screened(others, ird):
    scores = np.array([*others, *ird])
    return ScoredPatients(np.stack([1 - scores, scores], axis=1), np.repeat([0, 1], [len(others), len(ird)]))


def test_a_patient_is_the_mean_of_images_then_of_modalities():
    faf = scored([0.2, 0.4, 0.9, 0.5], [1, 1, 0, UNLISTED], [7, 7, 8, 9])
    patients = patient_scores({Modality.FAF: faf, Modality.IR: scored([0.7, 0.5], [1, UNLISTED], [7, 9])})
    assert patients.labels.tolist() == [1]
    assert patients.scores[0] == pytest.approx([0.5, 0.5])


def test_each_combination_is_calibrated_on_the_patients_who_have_it():
    images = {
        Modality.FAF: scored([0.8] * 40, [1] * 40, range(40)),
        Modality.IR: scored([0.8] * 30, [1] * 30, range(30, 60)),
        Modality.OCT: scored([0.8] * 5, [1] * 5, range(5)),
    }
    calibrations = calibrate_genes(images, np.zeros(2), 0.9)
    counts = {name: each.patients for name, each in calibrations.items()}
    assert counts == {"faf": 40, "ir": 30, "faf+ir": 10}


def test_the_prior_counts_patients_and_not_images(write_examples):
    examples = write_examples(
        np.zeros((7, 1, 1), np.uint8), [0, 0, 0, 1, 1, 1, UNLISTED], [1, 1, 1, 2, 3, 4, 5]
    )
    assert np.exp(log_prior([examples, examples], 2)) == pytest.approx([0.25, 0.75])


@given(st.lists(st.floats(0, 0.4), min_size=1), st.lists(st.floats(0.5, 1), min_size=1))
def test_the_threshold_lies_midway_across_a_gap(others, ird):
    assert screener_threshold(screened(others, ird)) == pytest.approx((max(others) + min(ird)) / 2)


def test_overlapping_scores_get_the_best_threshold_and_its_figures():
    patients = screened([0.1, 0.2, 0.3, 0.8], [0.15, 0.5, 0.6, 0.7, 0.9])
    threshold = screener_threshold(patients)
    assert threshold == pytest.approx(0.4)
    figures = [(each.name, each.value, each.patients) for each in screener_figures(patients, threshold)]
    assert figures == [("sensitivity", 0.8, 5), ("specificity", 0.75, 4)]


@pytest.mark.parametrize(("others", "ird"), [([0.1], []), ([], [0.9]), ([0.9], [0.1])])
def test_patients_who_show_no_cut_leave_the_threshold_even(others, ird):
    assert screener_threshold(screened(others, ird)) == 0.5


def test_figures_count_patients_who_lack_a_modality_and_skip_a_top_five_of_two_classes():
    images = {
        Modality.FAF: scored([0.8, 0.8], [1, 0], [1, 2]),
        Modality.IR: scored([0.1, 0.7], [0, 1], [2, 3]),
    }
    figures = gene_figures(images, {})
    assert [(each.name, each.value, each.patients) for each in figures] == [("top-1 accuracy", 1, 3)]


def test_no_held_out_patients_give_no_figures_and_no_calibration(write_examples):
    bundle = Bundle.open("demo")
    model = ScreenerModel.load(bundle, bundle.manifest.screener, Engine())
    size = model.manifest.preparation.size
    nobody = write_examples(np.zeros((1, size, size), np.uint8), [UNLISTED]).listed()

    images = {Modality.FAF: score_examples(model.classifier.networks, nobody)}

    assert calibrate_genes(images, np.zeros(2), 0.9) == {}
    assert gene_figures(images, {}) == screener_figures(patient_scores(images), 0.5) == ()


def test_an_interval_is_given_only_where_each_patient_counts_once():
    assert share("hits", np.ones(10, bool)).interval == pytest.approx((0.025**0.1, 1))
    assert share("hits", np.ones(10, bool), patients=5).interval is None
