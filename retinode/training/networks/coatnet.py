"""CoAtNet0, as Eye2Gene uses it."""

import numpy as np

from retinode.training.framework import attention_models, keras, tf
from retinode.training.networks.trunk import Trunk

BLOCKS = (2, 3, 5, 2)
WIDTHS = (96, 192, 384, 768)
CHANNEL_MEANS = (103.939, 116.779, 123.68)  # what `imagenet_utils.preprocess_input` subtracts


class CoAtNet(Trunk):
    """From [N, H, W] to the pooled features [N, 768] and the attention [N, H / 16, W / 16].

    Attention is how much each position receives from all heads and positions, in the last block of the
    finest stage with self-attention. Its mean over an image is 1.
    """

    def __init__(
        self, shape: tuple[int, ...], blocks: tuple[int, ...] = BLOCKS, widths: tuple[int, ...] = WIDTHS
    ) -> None:
        body = attention_models.coatnet.CoAtNet(
            blocks, widths, input_shape=(*shape, 3), num_classes=0, pretrained=None
        )
        features = keras.layers.GlobalAveragePooling2D()(body.output)
        block = f"stack_3_block_{blocks[2]}_"
        scores = body.get_layer(f"{block}mhsa_attention_scores").output  # [N, heads, queries, keys]
        grid = body.get_layer(f"{block}output").output.shape[1:3]
        attention = keras.layers.Reshape(grid)(tf.reduce_mean(tf.reduce_sum(scores, 2), 1))
        network = keras.Model(body.input, [features, attention])
        super().__init__(network, np.ones(3), np.negative(CHANNEL_MEANS), "coatnet")
        self.blocks = blocks
