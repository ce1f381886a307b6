"""EfficientNet-B0, as the MacTel paper uses it, and timm's ImageNet weights for it."""

from collections.abc import Iterator

import numpy as np

from retinode.errors import RetinodeError
from retinode.training.framework import attention_models, keras
from retinode.training.networks.pretrained import Pretrained, Scaling, read_pretrained
from retinode.training.networks.trunk import Trunk

BLOCKS = (1, 2, 2, 3, 3, 4, 1)
FROM_TENSORFLOW = "tf_efficientnet_b0"
FROM_TORCH = "efficientnet_b0"  # pads evenly, and has another epsilon in its batch norms

_TIMM_WEIGHTS = {
    "kernel": "weight",
    "depthwise_kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_KERAS_AXES = {"kernel": (2, 3, 1, 0), "depthwise_kernel": (2, 3, 0, 1)}


class EfficientNet(Trunk):
    """A layer from [N, H, W] to eight maps [N, h, w, channels]: each stage's, then the last convolution's.

    They have 16, 24, 40, 80, 112, 192, 320 and 1280 channels. `weights` is a model's name on Hugging
    Face, or a folder with its files; without it they are random.
    """

    def __init__(self, shape: tuple[int, ...], weights: str | None = None) -> None:
        pretrained = read_pretrained(weights, (FROM_TENSORFLOW, FROM_TORCH)) if weights else None
        body = attention_models.efficientnet.EfficientNetV1B0(
            input_shape=(1, *shape, 3),  # with a batch, or the library takes the least side for channels
            num_classes=0,
            pretrained=None,
            is_torch_mode=pretrained is not None and pretrained.config.architecture == FROM_TORCH,
        )
        if pretrained:
            _load(body, pretrained, str(weights))
        stages = [body.get_layer(f"stack_{stage}_block{n - 1}_output") for stage, n in enumerate(BLOCKS)]
        network = keras.Model(body.input, [*(stage.output for stage in stages), body.output])
        scaling = pretrained.config.pretrained_cfg if pretrained else Scaling()
        mean, std = np.array(scaling.mean), np.array(scaling.std)
        super().__init__(network, 1 / (255 * std), -mean / std, "efficientnet")


def _load(body: keras.Model, pretrained: Pretrained, source: str) -> None:
    weighted = [layer for layer in body.layers if layer.weights]
    for layer, module in zip(weighted, _timm_modules(), strict=True):
        for variable in layer.weights:
            kind = variable.name.rpartition("/")[2].removesuffix(":0")
            name = f"{module}.{_TIMM_WEIGHTS[kind]}"
            try:
                variable.assign(pretrained.tensors[name].astype(np.float32).transpose(_KERAS_AXES.get(kind)))
            except (KeyError, ValueError) as error:
                raise RetinodeError(
                    f"{source} is not an EfficientNet-B0: {name} is missing, or has another shape."
                ) from error


def _timm_modules() -> Iterator[str]:
    """timm's names for the layers with weights, in the order in which they run."""
    excite = ("se.conv_reduce", "se.conv_expand")
    separable = ("conv_dw", "bn1", *excite, "conv_pw", "bn2")
    inverted = ("conv_pw", "bn1", "conv_dw", "bn2", *excite, "conv_pwl", "bn3")
    yield from ("conv_stem", "bn1")
    for stage, count in enumerate(BLOCKS):
        for block in range(count):
            yield from (f"blocks.{stage}.{block}.{name}" for name in (inverted if stage else separable))
    yield from ("conv_head", "bn2")
