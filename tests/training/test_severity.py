import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import RetinodeError
from retinode.inference.engine import Engine
from retinode.training.severity import along_fitted_line, check_tracks_grades, scale_graph

HIDDEN = np.linspace(0, 6.99, 200)
GRADES = HIDDEN.astype(np.int64)


def curve(hidden):
    return np.stack([np.cos(hidden / 2), np.sin(hidden / 2), hidden / 4], axis=1)


@pytest.fixture(scope="module")
def scale():
    return scale_graph(curve(HIDDEN), HIDDEN / 0.0699)


@given(st.integers(0, 23))
def test_the_line_runs_from_mild_to_severe_whichever_way_it_points(turn):
    angle = np.radians(15 * turn)
    plane = HIDDEN[:, None] * [np.cos(angle), np.sin(angle)] + [3, -8]
    assert along_fitted_line(plane, GRADES) == pytest.approx(HIDDEN / 0.0699, abs=1e-6)


def test_the_served_map_follows_the_scale_between_training_points(scale):
    between = np.arange(0.21, 6.8, 0.2)
    served = Engine().load(scale)(curve(between))["severity"]
    assert served == pytest.approx(between / 0.0699, abs=1)
    assert (np.diff(served) > 0).all()


def test_any_embedding_gets_one_severity_in_range_alone_or_in_a_batch(scale):
    network = Engine().load(scale)
    embeddings = np.random.default_rng(0).normal(size=(20, 3)) * np.geomspace(0.1, 1e4, 20)[:, None]
    together = network(embeddings)["severity"]
    assert [network(each[None])["severity"].item() for each in embeddings] == pytest.approx(
        together, abs=1e-3
    )
    assert 0 <= together.min() < together.max() <= 100


def test_a_scale_that_does_not_follow_the_grades_is_refused(scale):
    check_tracks_grades(scale, curve(HIDDEN), GRADES, 0.9)
    with pytest.raises(RetinodeError, match="does not follow"):
        check_tracks_grades(scale, curve(HIDDEN), np.random.default_rng(0).permutation(GRADES), 0.9)
