import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from retinode.findings import Modality
from retinode.inference.ensembles import patient_mean


def test_a_modality_with_many_images_weighs_no_more_than_one_with_few():
    one_faf = np.array([[[1.0, 0.0], [0.6, 0.4]]])
    eight_bscans = np.tile([0.2, 0.8], (8, 2, 1))

    result = patient_mean({Modality.FAF: one_faf, Modality.OCT: eight_bscans})

    np.testing.assert_allclose(result, [0.5, 0.5])


@given(st.dictionaries(st.sampled_from(Modality), st.integers(1, 9), min_size=1), st.integers(0, 99))
def test_the_mean_is_a_distribution_whatever_the_order_of_images(counts, seed):
    rng = np.random.default_rng(seed)
    scores = {modality: rng.dirichlet(np.ones(63), (count, 5)) for modality, count in counts.items()}

    result = patient_mean(scores)

    assert np.isclose(result.sum(), 1)
    np.testing.assert_allclose(
        result, patient_mean({key: rng.permutation(each) for key, each in scores.items()})
    )
