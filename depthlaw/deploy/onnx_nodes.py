"""Writes a list of layers as ONNX nodes, which needs no PyTorch."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from depthlaw.data.averaging import averaging_taps
from depthlaw.deploy.folded import Folded, tensor_name
from depthlaw.errors import DepthlawError
from depthlaw.model.layers import (
    NORM_EPSILON,
    AveragePool,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    MaxPool,
    Residual,
)


class NodeWriter:
    """Collects the nodes and constants of a graph. Each method adds some, and returns the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, name: str, values: Any, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def resized(self, x: str, shape: tuple[int, ...], grid: int, detail: int | None) -> str:
        """Averages images of this [row, column, channel] to the grid, with the multiplies of `resizing_macs`."""
        taps = [averaging_taps(size, grid, detail) for size in shape[:2]]
        window = [1 if its_taps else size // grid for size, its_taps in zip(shape, taps, strict=False)]
        if window != [1, 1]:
            x = self.node("AveragePool", x, kernel_shape=window, strides=window)
        for axis, name, its_taps in zip((2, 3), ("rows", "columns"), taps, strict=True):
            if its_taps:
                pixels, shares = its_taps
                x = self.node("Gather", x, self.constant(f"{name}.pixels", pixels, np.int64), axis=axis)
                x = self.node("Mul", x, self.constant(f"{name}.shares", shares[..., None] if axis == 2 else shares))
                x = self.node("ReduceSum", x, self.constant(f"{name}.axis", [axis + 1], np.int64), keepdims=0)
        return x

    def operations(self, operations: Sequence[Folded]) -> None:
        """Writes operations that read the last node's output. Each of their tensors gets its `tensor_name`."""
        self.nodes[-1].output[0] = tensor_name(0)
        for number, operation in enumerate(operations, 1):
            if isinstance(operation.layer, LinearHead):
                operation = operation._replace(weights=_in_averaged_order(operations[-2].layer, operation.weights).T)
            x = self._operation(operation, operation is operations[-2], *map(tensor_name, operation.sources))
            if operation.relu:
                self.node("Relu", x)
            self.nodes[-1].output[0] = tensor_name(number)

    def _operation(self, operation: Folded, feeds_head: bool, x: str, *other: str) -> str:
        layer, arrays = operation.layer, {"weights": operation.weights, "bias": operation.bias}
        constants = [self.constant(f"{name}_{len(self.nodes)}", each) for name, each in arrays.items() if each.size]
        match layer:
            case Convolution():
                (above, below), groups = layer.padding, layer.input.channels * layer.size**2 // layer.fan_in
                shape = {"kernel_shape": [layer.size] * 2, "pads": [above, above, below, below]}
                shape |= {"dilations": [layer.dilation] * 2, "strides": [layer.stride] * 2}
                return self.node("Conv", x, *constants, **shape, group=groups)
            case MaxPool():
                return self.node("MaxPool", x, kernel_shape=[layer.size] * 2, strides=[layer.size] * 2)
            case AveragePool():
                return self._average_pool(layer, x, feeds_head)
            case LayerNorm():
                return self.node("LayerNormalization", x, *constants, axis=1, epsilon=NORM_EPSILON)
            case Residual():
                return self.node("Add", x, *other)
            case GlobalAveragePool():
                return self.node("GlobalAveragePool", x)
            case LinearHead():
                return self.node("Gemm", self.node("Flatten", x), *constants, transB=1)
        raise DepthlawError(f"depthlaw cannot write the layer {type(layer).__name__} as ONNX.")

    def _average_pool(self, pool: AveragePool, x: str, feeds_head: bool) -> str:
        if even := _even_pool(pool):
            return self.node("AveragePool", x, **even)
        if not (feeds_head and _repeats_in_halves(pool)):
            shares = self.constant(f"shares_{len(self.nodes)}", pool.shares)
            return self.node("MatMul", self.node("MatMul", shares, x), self.node("Transpose", shares))
        # A convolution, which 8 bits can hold, gives every window of a quarter of the image as a channel of its own.
        channels, half = pool.input.channels, pool.input.rows // 2
        corner = np.array(pool.shares)[: pool.side // 2, :half]
        filters = np.tile(np.einsum("ar,bc->abrc", corner, corner).reshape(-1, 1, half, half), (channels, 1, 1, 1))
        shape = {"kernel_shape": [half] * 2, "strides": [half] * 2, "group": channels}
        return self.node("Conv", x, self.constant("averages", filters), **shape)


def _in_averaged_order(before: Layer, weights: np.ndarray) -> np.ndarray:
    """Returns the head's weights in the order in which the layer before it is written to give its features."""
    if not (isinstance(before, AveragePool) and _repeats_in_halves(before)):
        return weights
    by_quarters = weights.reshape(before.input.channels, 2, before.side // 2, 2, before.side // 2, -1)
    return by_quarters.transpose(0, 2, 4, 1, 3, 5).reshape(weights.shape)


def _even_pool(pool: AveragePool) -> dict[str, list[int]] | None:
    """Returns the attributes of ONNX's AveragePool, or None if the windows are not evenly spaced as it needs."""
    rows = pool.input.rows
    for stride, edge in product(range(1, pool.window + 1), range(pool.window)):
        starts = range(-edge, rows + edge - pool.window + 1, stride)
        if pool.spans == [range(max(0, start), min(rows, start + pool.window)) for start in starts]:
            return {"kernel_shape": [pool.window] * 2, "strides": [stride] * 2, "pads": [edge] * 4}
    return None


def _repeats_in_halves(pool: AveragePool) -> bool:
    return pool.input.rows % 2 == pool.side % 2 == 0 and not _even_pool(pool)
