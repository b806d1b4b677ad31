"""Writes a list of layers as ONNX nodes, which needs no PyTorch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from depthlaw.errors import DepthlawError
from depthlaw.model.layers import (
    NORM_EPSILON,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    ReLU,
    Residual,
)
from depthlaw.model.weights import Weights


class NodeWriter:
    """Collects the nodes and constants of a graph. Each method adds some, and returns the name of their result."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, name: str, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, np.float32), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def layers(self, layers: Iterable[Layer], x: str) -> str:
        for layer in layers:
            x = self._layer(layer, x)
        return x

    def _layer(self, layer: Layer, x: str) -> str:
        match layer:
            case Convolution():
                filters = self.constant(layer.kernel.name, layer.filters(self.weights[layer.kernel]))
                return self.node("Conv", x, filters, pads=[layer.padding] * 4, dilations=[layer.dilation] * 2)
            case LayerNorm():
                gain = self.constant(layer.gain.name, self.weights[layer.gain].reshape(layer.input))
                bias = self.constant(layer.bias.name, self.weights[layer.bias].reshape(layer.input))
                return self.node("LayerNormalization", x, gain, bias, axis=1, epsilon=NORM_EPSILON)
            case ReLU():
                return self.node("Relu", x)
            case Residual():
                return self.node("Add", self.layers(layer.branch, x), x)
            case GlobalAveragePool():
                return self.node("GlobalAveragePool", x)
            case LinearHead():
                weight = self.constant(layer.weight.name, self.weights[layer.weight])
                bias = self.constant(layer.bias.name, self.weights[layer.bias])
                return self.node("Gemm", self.node("Flatten", x), weight, bias)
        raise DepthlawError(f"depthlaw cannot write the layer {type(layer).__name__} as ONNX.")
