import json
from collections import Counter

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import save_file

from retinode.errors import RetinodeError
from retinode.inference.engine import Engine
from retinode.training.export import export, export_image_classifier
from retinode.training.framework import attention_models, keras, tf
from retinode.training.networks import Classifier, CoAtNet, EfficientNet, backbone, image_classifier
from retinode.training.networks.efficientnet import FROM_TENSORFLOW
from retinode.training.networks.pretrained import read_pretrained
from retinode.training.recipes import Recipe
from tests.support.eye2gene import disturb
from tests.support.outside import missing

WEIGHTS = "timm/tf_efficientnet_b0.ns_jft_in1k"
EGYPTIAN_CAT = 285  # in ImageNet


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def operations(graph):
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model)
    return Counter(node.op_type for node in model.graph.node)


def small_coatnet(shape, blocks):
    pixels = keras.Input(shape)
    features, _ = CoAtNet(shape, blocks, (16, 32, 64, 64))(pixels)
    body, source = keras.Model(pixels, [features, features]), keras.Input((64,))
    head = keras.Model(source, keras.layers.Dense(3, activation="softmax", dtype="float32")(source))
    return Classifier(body, head, keras.Model(pixels, head(features)))


@pytest.fixture(scope="module")
def pretrained():
    try:
        tensors = read_pretrained(WEIGHTS, (FROM_TENSORFLOW,)).tensors
    except RetinodeError as error:
        missing(f"pretrained weights: {error}")
    return EfficientNet((224, 199), WEIGHTS), tensors


def test_coatnet_exports_as_a_clean_graph_with_its_attention():
    network, pixels = small_coatnet((70, 100), (2, 1, 2, 2)), noise(3, 70, 100)  # odd sides on the way down
    disturb(network.model, pixels)
    graph = export_image_classifier(network, pixels[:2])
    counts = operations(graph)
    assert (counts["Gelu"], counts["LayerNormalization"]) == (1 + 3 * 3 + 4, 8)
    assert not counts.keys() & {"BatchNormalization", "Erf", "Gather", "Pad", "Shape"}

    inner = network.backbone.get_layer("coatnet").network
    colours = keras.applications.imagenet_utils.preprocess_input(
        np.stack([pixels] * 3, -1).astype(np.float32)
    )
    scores = keras.Model(inner.input, inner.get_layer("stack_3_block_2_mhsa_attention_scores").output)(
        colours
    )
    received = scores.numpy().mean(axis=(1, 2)).reshape(3, 5, 7) * 35
    assert received.std() > 0.05
    for count in (1, 3):
        served = Engine().load(graph)(pixels[:count])
        assert np.abs(served["attention"] - received[:count]).max() < 1e-4
        assert np.abs(served["probabilities"][:, 0] - network.model(pixels[:count] * 1.0)).max() < 1e-4


def test_coatnet_learns_under_mixed_precision():
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        model = small_coatnet((32, 32), (1, 1, 1, 1)).model
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert any(getattr(layer, "compute_dtype", None) == "bfloat16" for layer in model.submodules)
    model.compile(keras.optimizers.legacy.Adam(0.001), "sparse_categorical_crossentropy")
    losses = [model.train_on_batch(noise(3, 32, 32) * 1.0, np.arange(3)) for _ in range(6)]
    assert losses[-1] < losses[0] / 2


def test_pretrained_efficientnet_knows_a_cat_by_its_imagenet_head(pretrained):
    network, tensors = pretrained
    cat = Image.fromarray(attention_models.test_images.cat()).convert("L").resize((199, 224))
    features = network(np.asarray(cat, np.float32)[None])[-1].numpy().mean(axis=(1, 2))
    (scores,) = tf.nn.softmax(features @ tensors["classifier.weight"].T + tensors["classifier.bias"])
    assert scores[EGYPTIAN_CAT] > 0.6


def test_a_whole_network_starts_from_its_recipes_weights(pretrained):
    network = image_classifier(Recipe(backbone="efficientnet-b0", weights=WEIGHTS), (32, 32), 3)
    for started, expected in zip(network.backbone.get_weights(), pretrained[0].get_weights(), strict=True):
        assert np.array_equal(started, expected)


def test_any_heads_on_efficientnets_stages_export(pretrained):
    network, pixels = pretrained[0], noise(3, 224, 199)
    heads = [keras.layers.Dense(4, activation=activation) for activation in ("softmax", "gelu")]

    def classify(batch):
        maps = network(batch)
        pooled = tf.concat([tf.reduce_max(maps[2], (1, 2)), tf.reduce_mean(maps[-1], (1, 2))], 1)
        return {"scores": tf.stack([head(pooled) for head in heads], 1), "pooled": pooled}

    expected = classify(tf.cast(pixels, tf.float32))
    graph = export(classify, "pixels", pixels[:1])
    assert not operations(graph).keys() & {"BatchNormalization", "Transpose", "Pad"}
    for name, values in Engine().load(graph)(pixels).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        (None, {}, "has no config.json"),
        ({"architecture": FROM_TENSORFLOW}, None, "has no model.safetensors"),
        ({"model_type": "dinov2"}, {}, "not a timm model"),
        ({"architecture": "resnet18"}, {}, "holds resnet18"),
        ({"architecture": FROM_TENSORFLOW}, b"cut sh", "is damaged"),
        ({"architecture": FROM_TENSORFLOW}, {"conv_stem.weight": np.ones((40, 3, 3, 3))}, "conv_stem.weight"),
    ],
)
def test_a_folder_without_these_weights_is_refused(tmp_path, config, tensors, message):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    if isinstance(tensors, bytes):
        (tmp_path / "model.safetensors").write_bytes(tensors)
    elif tensors is not None:
        save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(RetinodeError, match=message):
        backbone("efficientnet-b0", (32, 32), str(tmp_path))


def test_weights_that_cannot_be_used_are_never_passed_over(tmp_path):
    with pytest.raises(RetinodeError, match="neither a folder nor"):
        backbone("efficientnet-b0", (32, 32), str(tmp_path / "absent"))
    with pytest.raises(RetinodeError, match="Only efficientnet-b0"):
        backbone("coatnet0", (32, 32), WEIGHTS)
