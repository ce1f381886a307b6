import numpy as np
import pytest

from retinode.inference.calibration import calibrate, fit_calibration, fit_set_threshold, in_set, rescale


def patients(rng, count, classes=20):
    """Probabilities that are calibrated by construction, and the classes drawn from them."""
    probabilities = rng.dirichlet(np.full(classes, 0.3), count)
    return probabilities, rng.multinomial(1, probabilities).argmax(axis=1)


def true_class(probabilities, labels):
    return probabilities[np.arange(len(labels)), labels]


def test_sets_cover_the_true_class_as_often_as_promised():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(400):
        threshold = fit_set_threshold(true_class(*patients(rng, 39)), coverage=0.9)
        probabilities, labels = patients(rng, 200)
        coverages.append(in_set(probabilities, threshold)[np.arange(200), labels].mean())

    # Without the finite-sample correction, 39 patients would give 87.5%.
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.008)


@pytest.mark.parametrize(("count", "coverage"), [(12, 0.9), (50, 0.99)])
def test_too_few_patients_give_no_set(count, coverage):
    assert fit_set_threshold(true_class(*patients(np.random.default_rng(0), count)), coverage) is None


def test_overconfident_scores_are_softened_back():
    probabilities, labels = patients(np.random.default_rng(0), 2000)
    overconfident = rescale(probabilities, np.zeros(20), temperature=0.5)

    calibration = fit_calibration(overconfident, labels, np.zeros(20), 0.9)

    assert calibration.temperature == pytest.approx(2, rel=0.1)
    np.testing.assert_allclose(calibrate(overconfident, calibration), probabilities, atol=0.03)


def test_a_few_patients_who_are_all_right_do_not_make_scores_certain():
    scores = np.tile([0.9, 0.1], (10, 1))

    calibration = fit_calibration(scores, np.zeros(10, int), np.zeros(2), 0.9)

    assert 0.9 < calibrate(scores, calibration)[0, 0] < 0.999


def test_fitting_the_prior_and_temperature_on_the_same_patients_costs_no_coverage():
    rng = np.random.default_rng(0)
    own, flattered = [], []
    for _ in range(200):
        scores, labels = patients(rng, 39, classes=40)
        others = patients(rng, 300, classes=40)
        fitted = fit_calibration(scores, labels, None, 0.9)
        theirs = true_class(calibrate(others[0], fitted), others[1])
        own.append(in_set(theirs, fitted.set_threshold).mean())
        in_sample = fit_set_threshold(true_class(calibrate(scores, fitted), labels), 0.9)
        flattered.append(in_set(theirs, in_sample).mean())

    assert np.mean(own) == pytest.approx(0.9, abs=0.01)
    assert np.mean(flattered) < 0.88
