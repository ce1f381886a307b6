"""CoAtNet0, as Eye2Gene uses it."""

import numpy as np

from retinode.training.framework import keras, tf
from retinode.training.networks.trunk import Trunk

BLOCKS = (2, 3, 5, 2)
WIDTHS = (96, 192, 384, 768)
CHANNEL_MEANS = (103.939, 116.779, 123.68)  # what `imagenet_utils.preprocess_input` subtracts


class CoAtNet(Trunk):
    """From [N, H, W] to the pooled features [N, 768] and the attention [N, H / 16, W / 16].

    Attention is the share that each position receives in the first stage with self-attention, averaged
    over that stage's blocks, heads and queries. An image's shares sum to 1.
    """

    def __init__(
        self, shape: tuple[int, ...], blocks: tuple[int, ...] = BLOCKS, widths: tuple[int, ...] = WIDTHS
    ) -> None:
        from keras_cv_attention_models import coatnet  # takes a second, which other networks need not wait

        body = coatnet.CoAtNet(blocks, widths, input_shape=(*shape, 3), num_classes=0, pretrained=None)
        features = keras.layers.GlobalAveragePooling2D()(body.output)
        stage = [f"stack_3_block_{number + 1}_" for number in range(blocks[2])]
        shares = [tf.reduce_mean(body.get_layer(f"{b}mhsa_attention_scores").output, (1, 2)) for b in stage]
        grid = body.get_layer(f"{stage[0]}output").output.shape[1:3]
        attention = keras.layers.Reshape(grid)(tf.add_n(shares) / len(shares))
        network = keras.Model(body.input, [features, attention])
        super().__init__(network, np.ones(3), np.negative(CHANNEL_MEANS), "coatnet")
        self.blocks = blocks
