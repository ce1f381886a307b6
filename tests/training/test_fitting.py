import numpy as np
import pytest

from retinode.errors import RetinodeError
from retinode.inference.engine import Engine
from retinode.training.export import check_against, export, export_image_classifier
from retinode.training.fitting import fit
from retinode.training.framework import tf
from retinode.training.networks import backbone, image_classifier
from retinode.training.pipeline import augment, batches
from retinode.training.recipes import Augmentation, Recipe

RECIPE = Recipe(
    backbone="tiny",
    epochs=12,
    batch_size=12,
    learning_rate=0.01,
    schedule="one-cycle",
    dropout=0.1,
    augmentation=Augmentation(flip=True, brightness=0.1, rotation_degrees=3, shift=0.02),
)
SEED = tf.constant([1, 2], tf.int64)


def test_a_network_learns_and_its_seed_repeats_it(bars):
    training, unseen = bars([0, 1, 2] * 20), bars([0, 1, 2] * 10, seed=1)
    pixels = unseen.pixels(slice(None))
    first, again, other = (fit(image_classifier, training, 3, RECIPE, seed, "bars") for seed in (1, 1, 2))
    served = Engine().load(export_image_classifier(first, pixels))(pixels)["probabilities"]
    assert served.shape == (30, 1, 3)
    assert np.array_equal(served[:, 0].argmax(axis=1), unseen.labels)
    assert np.array_equal(first.model(pixels), again.model(pixels))
    assert not np.array_equal(first.model(pixels), other.model(pixels))


def test_an_epoch_shows_each_example_once_and_weighs_the_classes_equally(write_examples):
    labels = np.array([0] * 9 + [1] * 3)
    examples = write_examples(np.arange(12, dtype=np.uint8).repeat(4).reshape(12, 2, 2), labels)
    plain = RECIPE.model_copy(update={"augmentation": Augmentation()})
    (pixels, shown, weights), (later, _, _) = batches(examples, plain, 0).take(2).as_numpy_iterator()
    rows = pixels[:, 0, 0].astype(int)
    assert sorted(rows) == list(range(12))
    assert np.array_equal(shown, labels[rows])
    assert np.bincount(shown, weights).tolist() == [9, 9]
    assert not np.array_equal(pixels, later)


@pytest.mark.parametrize(
    "change", [{"flip": True}, {"brightness": 0.5}, {"rotation_degrees": 15}, {"shift": 0.2}], ids=str
)
def test_augmentation_differs_between_volumes_but_not_between_their_views(change):
    image = np.random.default_rng(0).uniform(0, 255, (12, 10)).astype(np.float32)
    changed = augment(tf.constant(np.tile(image, (8, 3, 1, 1))), Augmentation(**change), SEED).numpy()
    assert (changed == changed[:, :1]).all()
    assert (changed != changed[:1]).any()
    assert 0 <= changed.min() <= changed.max() <= 255


def test_a_graph_that_differs_from_keras_is_refused():
    sample = np.ones((2, 3), np.float32)
    graph = export(lambda batch: {"doubled": 2 * batch}, "values", sample)
    with pytest.raises(RetinodeError, match=r"doubled is up to 0\.001 away"):
        check_against(lambda batch: {"doubled": 2.001 * batch}, graph, sample)


def test_an_unknown_network_is_named_with_the_known_ones():
    with pytest.raises(RetinodeError, match=r"'huge'.*tiny"):
        backbone("huge", (16, 16))
