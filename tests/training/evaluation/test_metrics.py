import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk

from retinode.training.evaluation.bootstrap import Estimate, bootstrap, exact, mean, shares
from retinode.training.evaluation.metrics import classification_metrics, ranks


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seed=st.integers(0, 1000), classes=st.integers(3, 6), has_ties=st.booleans())
def test_a_resample_has_the_metrics_that_scikit_learn_gives_its_rows(seed, classes, has_ties):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 3, (20, classes)) if has_ties else rng.random((20, classes))
    scores, labels = (
        scores / scores.sum(axis=1, keepdims=True),
        np.append([0, 1], rng.integers(classes, size=18)),
    )
    times = np.append([1, 2], rng.integers(3, size=18))

    found = classification_metrics(scores, labels)(times[:, None].astype(float))

    scores, labels = scores.repeat(times, axis=0), labels.repeat(times)
    named, present = scores.argmax(axis=1), np.unique(labels)
    assert {name: value[0] for name, value in found.items()} == pytest.approx(
        {
            "balanced accuracy": sk.balanced_accuracy_score(labels, named),
            "macro F1": sk.f1_score(labels, named, average="macro"),
            "weighted F1": sk.f1_score(labels, named, average="weighted"),
            "MAP": np.mean([sk.average_precision_score(labels == k, scores[:, k]) for k in present]),
            "macro AUROC": np.mean([sk.roc_auc_score(labels == k, scores[:, k]) for k in present]),
            "Brier score": sk.brier_score_loss(labels, scores, labels=range(classes)),
        }
    )


def test_top_k_is_scikit_learns_and_ties_fall_as_in_a_report():
    rng = np.random.default_rng(0)
    scores, labels = rng.dirichlet(np.ones(12), 300), rng.integers(12, size=300)
    for k in (1, 2, 3, 5, 10):
        assert (ranks(scores, labels) <= k).mean() == sk.top_k_accuracy_score(labels, scores, k=k)
    assert ranks(np.full((3, 3), 1 / 3), np.arange(3)).tolist() == [1, 2, 3]


def test_relatives_who_agree_count_as_one():
    hits = np.arange(100) < 70
    alone = shares({"hits": hits}, range(100))["hits"]
    related = shares({"hits": hits.repeat(9)}, np.arange(100).repeat(9).tolist())["hits"]

    assert alone.interval == pytest.approx((0.61, 0.79), abs=0.011)
    assert related.interval == pytest.approx(alone.interval, abs=0.011)


def test_resamples_that_all_agree_claim_no_certainty():
    assert shares({"hits": np.ones(20, bool)}, [*range(10)] * 2)["hits"] == exact(10, 10)
    assert bootstrap(lambda weights: {"one": mean([1, 1], weights)}, "ab") == {"one": Estimate(1)}


@pytest.mark.parametrize(("hits", "count"), [(0, 3), (2, 3), (3, 3), (17, 50)])
def test_exact_intervals_are_clopper_and_pearsons(hits, count):
    assert exact(hits, count).interval == pytest.approx(tuple(binomtest(hits, count).proportion_ci()))
