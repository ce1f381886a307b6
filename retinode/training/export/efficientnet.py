"""EfficientNet-B0's graph, written from its weights."""

import onnx_ir as ir

from retinode.training.export.writer import Writer
from retinode.training.networks.efficientnet import BLOCKS


def write_efficientnet(graph: Writer, pixels: ir.Value) -> list[ir.Value]:
    maps = graph.activate(graph.stem(pixels, graph.convolution("stem_conv", "stem_bn")), "swish")
    stages = []
    for stage, count in enumerate(BLOCKS):
        for number in range(count):
            changed = _inverted_bottleneck(graph, maps, f"stack_{stage}_block{number}_", widens=stage > 0)
            maps = graph.op("Add", changed, maps) if number else changed
        stages.append(maps)
    return [*stages, _swish_convolution(graph, maps, "post_conv", "post_bn")]


def _inverted_bottleneck(graph: Writer, maps: ir.Value, block: str, widens: bool) -> ir.Value:
    if widens:
        maps = _swish_convolution(graph, maps, f"{block}sortcut_conv", f"{block}sortcut_bn")  # sic
    maps = _swish_convolution(graph, maps, f"{block}MB_dw_", f"{block}MB_dw_bn")
    maps = graph.excite(maps, block, "swish")
    return graph.convolve(maps, graph.convolution(f"{block}MB_pw_conv", f"{block}MB_pw_bn"))


def _swish_convolution(graph: Writer, maps: ir.Value, name: str, norm: str) -> ir.Value:
    return graph.activate(graph.convolve(maps, graph.convolution(name, norm)), "swish")
