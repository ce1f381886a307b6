import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from retinode.errors import RetinodeError
from retinode.inference.engine import Engine
from retinode.training.mactel.agreement import spearman
from retinode.training.mactel.recipe import ScaleRecipe
from retinode.training.mactel.repeatability import LEAST_EYES, repeatability
from retinode.training.mactel.scale import check_tracks_grades, fit_scale, onto_fitted_line

HIDDEN = np.linspace(0, 6.99, 21)
GRADES = HIDDEN.astype(np.int64)
PATIENTS = np.arange(len(HIDDEN))


def islands(hidden):
    """Each grade's feature jumps at its border and then grows, beside a larger one that means nothing."""
    since = hidden[:, None] - np.arange(7)
    nuisance = np.random.default_rng(len(hidden)).normal(0, 2, (len(hidden), 1))
    return np.hstack([np.where(since >= 0, 1 + since.clip(0, 1), 0), nuisance])


@pytest.fixture(scope="module")
def scale():
    return fit_scale(islands(HIDDEN), GRADES, PATIENTS, ScaleRecipe(neighbours=30, guided=True))


@given(st.integers(0, 23))
def test_the_line_runs_from_mild_to_severe_whichever_way_it_points(turn):
    angle = np.radians(15 * turn)
    plane = HIDDEN[:, None] * [np.cos(angle), np.sin(angle)] + [3, -8]
    along, across = onto_fitted_line(plane, GRADES)(plane).T
    assert along == pytest.approx(HIDDEN / 0.0699, abs=1e-6)
    assert across == pytest.approx(0, abs=1e-6)


def test_islands_keep_their_order_and_the_training_volumes_span_the_scale(scale):
    served = Engine().load(scale.graph())
    unseen = np.arange(0.05, 7, 0.1)
    for name in ("severity", "pca_severity"):
        assert spearmanr(served(islands(unseen))[name], unseen).statistic > 0.95
        trained = served(islands(HIDDEN))[name]
        assert (trained.min(), trained.max()) == pytest.approx((0, 100), abs=1e-3)


def test_any_embedding_gets_one_severity_in_range_alone_or_in_a_batch(scale):
    network = Engine().load(scale.graph())
    embeddings = np.random.default_rng(0).normal(size=(40, 8)) * np.geomspace(0.1, 1e4, 40)[:, None]
    together = network(embeddings)
    alone = [network(each[None])["severity"].item() for each in embeddings]
    assert alone == pytest.approx(together["severity"], abs=1e-6)
    assert together["severity"] == pytest.approx(together["plane"][:, 0].clip(0, 100))


def test_a_round_embedding_is_warned_of_and_a_long_one_is_not():
    cloud = np.random.default_rng(0).normal(size=(len(HIDDEN), 3))
    assert "not line-like" in fit_scale(cloud, GRADES, PATIENTS, ScaleRecipe(method="pca")).warnings[0]
    assert not fit_scale(cloud + 3 * HIDDEN[:, None], GRADES, PATIENTS, ScaleRecipe(method="pca")).warnings


@pytest.mark.parametrize("guided", [False, True])
def test_two_grades_make_a_scale(guided):
    hidden = np.linspace(0, 1.99, 16)
    points = hidden[:, None] * [1, 2, 3]
    fitted = fit_scale(points, hidden.astype(int), np.arange(16), ScaleRecipe(method="pca", guided=guided))
    assert fitted.plane(points)[:, 0] == pytest.approx(hidden / 0.0199, abs=1e-6)


@pytest.mark.parametrize("wrong", [-HIDDEN, np.full(len(HIDDEN), 100.0), np.cos(9 * HIDDEN)])
def test_a_scale_that_does_not_follow_the_grades_is_refused(wrong):
    assert check_tracks_grades(HIDDEN, GRADES, 0.9) > 0.98
    with pytest.raises(RetinodeError, match="does not follow"):
        check_tracks_grades(wrong, GRADES, 0.6)


def test_the_bound_holds_95_percent_of_unchanged_eyes_and_needs_enough_of_them():
    rng = np.random.default_rng(0)
    eyes = np.repeat(np.arange(2000), rng.integers(2, 5, 2000))
    severities = rng.uniform(0, 100, 2000)[eyes] + rng.normal(0, 1.5, len(eyes))
    found = repeatability(severities, eyes)
    assert (found.bound, found.eyes) == (pytest.approx(2.77 * 1.5, rel=0.03), 2000)
    assert np.mean(abs(np.diff(severities)[np.diff(eyes) == 0]) < found.bound) == pytest.approx(
        0.95, abs=0.01
    )
    few = eyes < LEAST_EYES - 1
    assert repeatability(severities[few], eyes[few]) is None
    assert repeatability(np.full(len(eyes), 40.0), eyes) is None


@given(st.integers(0, 1000))
def test_a_resampled_correlation_is_spearmans_of_the_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    first, second, times = rng.integers(0, [[9], [3], [4]], (3, 30))
    expected = spearmanr(first.repeat(times), second.repeat(times)).statistic
    assert spearman(first, second, times[:, None].astype(float)).item() == pytest.approx(expected)
