"""CoAtNet's graph, written from its weights.

Its convolutional stages work on maps [N, channels, h, w], and its transformer stages on tokens
[N, positions, channels], where a 1 × 1 convolution is a matrix product.
"""

import numpy as np
import onnx_ir as ir

from retinode.training.export.writer import Array, Writer

HEAD_WIDTH = 32


def write_coatnet(graph: Writer, pixels: ir.Value) -> list[ir.Value]:
    stages = [
        [f"stack_{stage}_block_{number + 1}_" for number in range(count)]
        for stage, count in enumerate(graph.trunk.blocks, start=1)
    ]
    maps = graph.op("Gelu", graph.stem(pixels, graph.convolution("stem_1_conv", "stem_1_bn")))
    maps = graph.convolve(maps, graph.convolution("stem_2_conv"))
    for stage in stages[:2]:
        for block in stage:
            maps = _inverted_bottleneck(graph, maps, block, halves=block == stage[0])

    tokens, scores = _as_tokens(graph, maps), {}
    for stage in stages[2:]:
        for block in stage:
            tokens, scores[block] = _self_attention(graph, tokens, block, halves=block == stage[0])
            tokens = _feed_forward(graph, tokens, block, pools=block == stages[-1][-1])
    return [tokens, _received(graph, scores[stages[2][-1]], stages[2][-1])]


def _inverted_bottleneck(graph: Writer, maps: ir.Value, block: str, halves: bool) -> ir.Value:
    widen = graph.convolution(f"{block}expand_conv", f"{block}expand_bn")
    wide = graph.op("Gelu", graph.convolve(maps, widen.after(graph.layer(f"{block}preact_bn"))))
    wide = graph.op("Gelu", graph.convolve(wide, graph.convolution(f"{block}MB_dw_conv", f"{block}MB_dw_bn")))
    if halves:
        maps = graph.convolve(_halve(graph, maps), graph.convolution(f"{block}shortcut_conv"))
    change = graph.convolve(graph.excite(wide, block, "gelu"), graph.convolution(f"{block}MB_pw_conv"))
    return graph.op("Add", change, maps)


def _self_attention(graph: Writer, tokens: ir.Value, block: str, halves: bool) -> tuple[ir.Value, ir.Value]:
    """The new tokens, and the scores [N, heads, queries, keys]."""
    normal = _normalise(graph, tokens, f"{block}preact_ln")
    if halves:
        shape = graph.layer(f"{block}preact_ln").output_shape
        normal, tokens = (_halve_tokens(graph, each, *shape[1:]) for each in (normal, tokens))
        tokens = graph.op("MatMul", tokens, _matrix(graph, f"{block}shortcut_conv"))

    def by_head(matrix: Array, axes: list[int]) -> ir.Value:
        heads = [0, 0, matrix.shape[1] // HEAD_WIDTH, HEAD_WIDTH]
        return graph.op(
            "Transpose", graph.op("Reshape", graph.op("MatMul", normal, matrix), heads), perm=axes
        )

    query, key, value = np.split(_matrix(graph, f"{block}mhsa_qkv_conv"), 3, axis=1)
    queries, keys = by_head(query / np.sqrt(HEAD_WIDTH), [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1])
    position = graph.layer(f"{block}mhsa_pos_emb")
    bias = position.get_weights()[0][None, :, position.relative_position_index.numpy()]
    scores = graph.op("Softmax", graph.op("Add", graph.op("MatMul", queries, keys), bias), axis=-1)
    mixed = graph.op("Transpose", graph.op("MatMul", scores, by_head(value, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    joined = graph.op("Reshape", mixed, [0, 0, value.shape[1]])
    return graph.op("Add", graph.op("MatMul", joined, _matrix(graph, f"{block}mhsa_output")), tokens), scores


def _feed_forward(graph: Writer, tokens: ir.Value, block: str, pools: bool) -> ir.Value:
    normal = _normalise(graph, tokens, f"{block}ffn_preact_ln")
    wide = graph.op("Gelu", graph.op("MatMul", normal, _matrix(graph, f"{block}ffn_1_conv")))
    if pools:  # all that follows is linear, so the mean can come first and spare a product per position
        wide, tokens = (graph.op("ReduceMean", each, [1], keepdims=0) for each in (wide, tokens))
    return graph.op("Add", graph.op("MatMul", wide, _matrix(graph, f"{block}ffn_2_conv")), tokens)


def _received(graph: Writer, scores: ir.Value, block: str) -> ir.Value:
    """The attention map. Engines sum rows faster as a matrix product than as a reduction."""
    _, heads, positions, _ = graph.layer(f"{block}mhsa_attention_scores").output_shape
    rows = graph.op("Reshape", scores, [0, heads * positions, positions])
    received = graph.op("MatMul", np.full((1, heads * positions), 1 / heads), rows)
    return graph.op("Reshape", received, [0, *graph.layer(f"{block}output").output_shape[1:3]])


def _matrix(graph: Writer, name: str) -> Array:
    """[inputs, outputs], of a Dense layer or a 1 × 1 convolution. None of them has a bias."""
    (kernel,) = graph.layer(name).get_weights()
    return np.reshape(kernel, kernel.shape[-2:])


def _normalise(graph: Writer, tokens: ir.Value, name: str) -> ir.Value:
    norm = graph.layer(name)
    return graph.op("LayerNormalization", tokens, *norm.get_weights(), epsilon=norm.epsilon)


def _halve(graph: Writer, maps: ir.Value) -> ir.Value:
    return graph.op("MaxPool", maps, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)


def _halve_tokens(graph: Writer, tokens: ir.Value, height: int, width: int, channels: int) -> ir.Value:
    grid = graph.op("Reshape", tokens, [0, height, width, channels])
    return _as_tokens(graph, _halve(graph, graph.op("Transpose", grid, perm=[0, 3, 1, 2])))


def _as_tokens(graph: Writer, maps: ir.Value) -> ir.Value:
    return graph.op("Transpose", graph.op("Reshape", maps, [0, 0, -1]), perm=[0, 2, 1])
