import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from retinode.inference.calibration import rescale
from retinode.inference.engine import Engine
from retinode.training.examples import Examples
from retinode.training.frozen_backbone import FrozenBackbone
from retinode.training.heads import fit_heads
from retinode.training.recipes import Recipe
from retinode.training.weighting import example_weights


def labelled(labels, patients=None):
    rows = np.arange(len(labels))
    store = np.zeros((len(labels), 1, 1), np.uint8)
    return Examples(store, rows, np.array(labels), rows if patients is None else np.array(patients))


def fitted(features, examples, penalties=(0.001,), classes=2):
    options = {"members": 5, "penalties": penalties, "weighting": "patients", "seed": 0}
    return fit_heads(features.astype(np.float32), [features.shape[1]], examples, classes, **options)


def scores(heads, features):
    return softmax(np.tensordot(features - heads.centre, heads.weights, 1) + heads.bias, axis=-1)


def blobs(counts, seed, width=300):
    labels = np.repeat(range(len(counts)), counts)
    return np.random.default_rng(seed).normal(0.2 * labels[:, None], 1, (len(labels), width)), labels


@given(st.lists(st.integers(0, 11), min_size=1))
def test_classes_weigh_the_same_and_so_do_their_patients(visits):
    patients = np.array(visits)
    labels = patients % 3
    for weighting in ("images", "patients"):
        totals = np.bincount(labels, example_weights(labels, patients, weighting))[labels]
        assert totals == pytest.approx(totals[0])
    of_patient = np.bincount(patients, example_weights(labels, patients, "patients"))
    assert all(np.ptp(of_patient[patients[labels == label]]) < 1e-9 for label in labels)


def test_a_draw_takes_every_patient_and_class_before_more_of_any():
    examples = labelled([0] * 50 + [0, 0, 0, 1], [0] * 50 + [1, 2, 3, 4])
    assert sorted(examples.patients[examples.spread(6)]) == [0, 0, 1, 2, 3, 4]
    assert sorted(examples.labels[examples.spread(2)]) == [0, 1]
    assert examples.spread(100).tolist() == list(range(54))


def test_after_the_prior_correction_a_rare_class_is_expected_as_often_as_it_occurs():
    features, labels = blobs([270, 30], seed=0)
    unseen, _ = blobs([2700, 300], seed=1)
    raw = scores(fitted(features, labelled(labels)), unseen).mean(axis=1)
    assert rescale(raw, np.log([0.9, 0.1]), 1)[:, 1].mean() == pytest.approx(0.1, abs=0.03)


def test_images_that_only_identify_their_patient_give_no_confidence():
    rng = np.random.default_rng(0)
    patients = np.repeat(range(60), 4)
    features = rng.normal(size=(60, 200))[patients] + rng.normal(0, 0.05, (240, 200))
    assert fitted(features, labelled(patients % 2, patients)).loss > 0.6
    assert fitted(features, labelled(patients % 2)).loss < 0.3  # as it would be if patients leaked


def test_the_penalty_is_the_one_that_does_best_on_patients_left_out():
    features, labels = blobs([100, 100], seed=0, width=160)
    assert fitted(features, labelled(labels), penalties=(1e-6, 0.1)).penalty == 0.1


def test_a_class_without_patients_and_a_dead_feature_do_no_harm():
    features, labels = blobs([20, 0, 20], seed=0)
    features[:, 0] = 7
    first = (
        scores(fitted(features, labelled(labels), classes=3), features + 0.001).mean(axis=1).argmax(axis=1)
    )
    assert np.array_equal(first, labels)


def test_one_graph_gives_every_members_scores(bars):
    examples = bars([0, 1, 2] * 10)
    pixels = examples.pixels(slice(None))
    backbone = FrozenBackbone.export(Recipe(backbone="tiny"), [1], pixels[:2], seed=0)
    features, embedding = np.split(backbone.describe(pixels), [sum(backbone.groups)], axis=1)
    heads = fitted(features, examples, classes=3)
    served = Engine().load(backbone.with_heads(heads))(pixels)
    assert set(served) == {"probabilities", "embedding"}
    assert served["probabilities"].shape == (30, 5, 3)
    assert served["probabilities"] == pytest.approx(scores(heads, features), abs=1e-4)
    assert served["embedding"] == pytest.approx(embedding)
