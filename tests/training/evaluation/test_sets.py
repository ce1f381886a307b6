import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.conformity_scores import RAPSConformityScore
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.conformal_coverage import measure, score_faint_phantoms
from retinode.inference.calibration import fit_set_threshold
from retinode.manifest import GeneCalibration
from retinode.training.calibration import coverage_range
from retinode.training.evaluation.sets import METHODS, adaptive, conformal_sets

CLASSES = 12


class Given(ClassifierMixin, BaseEstimator):
    """Its input is its prediction."""

    def fit(self, scores, labels):
        self.classes_, self.n_features_in_ = np.arange(CLASSES), CLASSES
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def patients(seed, count):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet(np.full(CLASSES, 0.7), count)
    return scores, rng.multinomial(1, scores).argmax(axis=1)


def by_mapie(score, known, labels, new, coverage):
    mapie = SplitConformalClassifier(Given().fit(known, labels), coverage, score, prefit=True, random_state=0)
    _, sets = mapie.conformalize(known, labels).predict_set(new, {"include_last_label": "randomized"})
    return sets[:, :, 0]


@pytest.mark.parametrize("method", ["LAC", "APS"])
@pytest.mark.parametrize(("count", "coverage"), [(100, 0.9), (137, 0.8), (250, 0.95)])
def test_sets_are_mapies(method, count, coverage):
    (known, labels), (new, _) = patients(0, count), patients(1, 200)

    ours = conformal_sets(METHODS[method], known, labels, new, coverage)

    np.testing.assert_array_equal(ours, by_mapie(method.lower(), known, labels, new, coverage))


def test_raps_has_mapies_threshold_under_its_tuning():
    """Under a penalty, MAPIE may keep one last class whose score lies beyond that threshold."""
    (known, labels), (new, _) = patients(0, 600), patients(1, 200)
    score = RAPSConformityScore()
    theirs = by_mapie(score, known, labels, new, 0.9)
    known, labels, *_ = score.split_data(known, labels, labels)

    def raps(probabilities):
        return adaptive(probabilities, score.lambda_star, int(score.k_star[0]))

    ours = conformal_sets(raps, known, labels, new, 0.9)

    threshold = fit_set_threshold(raps(known)[np.arange(len(labels)), labels], 0.9)
    assert -threshold == pytest.approx(score.quantiles_[0])
    assert (ours <= theirs).all()
    assert (ours != theirs).sum(axis=1).max() <= 1


def test_the_stated_range_holds_the_coverage_of_most_calibration_cohorts():
    calibration = GeneCalibration(temperature=1, log_prior=(), coverage=0.9, set_threshold=0.1, patients=39)
    low, high = coverage_range(calibration)
    coverages = np.sort(np.random.default_rng(0).random((20_000, 39)))[:, 35]
    assert ((low < coverages) & (coverages < high)).mean() == pytest.approx(0.95, abs=0.005)


def test_every_combination_of_modalities_gets_its_coverage_over_200_splits_of_overlapping_phantoms():
    measured = measure(score_faint_phantoms(90), calibrating=39, prior=None)

    assert len(measured) == 7
    for coverage, _, top_1 in measured.values():
        assert top_1 < 0.8
        assert coverage == pytest.approx(0.9, abs=0.02)
