"""Writes a list of layers as ONNX nodes, which needs no PyTorch."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from depthlaw.data.averaging import averaging_taps
from depthlaw.errors import DepthlawError
from depthlaw.model.layers import (
    NORM_EPSILON,
    AveragePool,
    BatchNorm,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    MaxPool,
    PlainConvolution,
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

    def layers(self, layers: Sequence[Layer], x: str) -> str:
        """Writes the layers in turn. A batch norm that follows a convolution, or its max-pool, is folded into it."""
        waiting = list(layers)
        while waiting:
            match waiting:
                case [PlainConvolution() as convolution, BatchNorm() as norm, *waiting]:
                    x = self._folded(convolution, norm, x)
                case [
                    PlainConvolution() as convolution,
                    MaxPool() as pool,
                    BatchNorm(gain=None) as norm,
                    ReLU(),
                    *waiting,
                ]:
                    # A ReLU gives the same before the pool, where runtimes fuse it and 8 bits cover half the range.
                    x = self._layer(pool, self.node("Relu", self._folded(convolution, norm, x)))
                case [AveragePool() as pool, LinearHead() as head, *waiting] if _repeats_in_halves(pool):
                    x = self._averaged_head(pool, head, x)
                case [layer, *waiting]:
                    x = self._layer(layer, x)
        return x

    def _folded(self, convolution: PlainConvolution, norm: BatchNorm, x: str) -> str:
        """A norm with no gain scales each channel by a positive number, so it may as well come before a max-pool."""
        *gain, bias, mean, variance = (self.weights[tensor].astype(np.float64) for tensor in norm.tensors)
        scale = np.prod(gain, axis=0) / np.sqrt(variance + NORM_EPSILON)
        filters = self.constant(convolution.kernel.name, self.weights[convolution.kernel] * scale[:, None, None, None])
        return self._convolution(convolution, x, filters, self.constant(norm.bias.name, bias - mean * scale))

    def _convolution(self, layer: Convolution, *inputs: str) -> str:
        (above, below), groups = layer.padding, layer.input.channels * layer.size**2 // layer.fan_in
        shape = {
            "kernel_shape": [layer.size] * 2,
            "pads": [above, above, below, below],
            "dilations": [layer.dilation] * 2,
        }
        return self.node("Conv", *inputs, **shape, strides=[layer.stride] * 2, group=groups)

    def _averaged_head(self, pool: AveragePool, head: LinearHead, x: str) -> str:
        """Writes a pool whose uneven windows repeat in each half of the image, in a form that 8 bits can hold."""
        weight, (channels, rows, _) = self.weights[head.weight], pool.input
        # A convolution of each channel gives every window of a quarter of the image as a channel of its own.
        half, windows = rows // 2, pool.side // 2
        shares = np.array(pool.shares)[:windows, :half]
        filters = np.tile(np.einsum("ar,bc->abrc", shares, shares).reshape(-1, 1, half, half), (channels, 1, 1, 1))
        shape = {"kernel_shape": [half] * 2, "strides": [half] * 2, "group": channels}
        x = self.node("Conv", x, self.constant("averages", filters), **shape)
        reordered = weight.reshape(channels, 2, windows, 2, windows, -1).transpose(0, 2, 4, 1, 3, 5)
        return self._head(head, reordered.reshape(weight.shape), x)

    def _head(self, layer: LinearHead, weight: np.ndarray, x: str) -> str:
        constants = self.constant(layer.weight.name, weight), self.constant(layer.bias.name, self.weights[layer.bias])
        return self.node("Gemm", self.node("Flatten", x), *constants)

    def _layer(self, layer: Layer, x: str) -> str:
        match layer:
            case MaxPool():
                return self.node("MaxPool", x, kernel_shape=[layer.size] * 2, strides=[layer.size] * 2)
            case AveragePool() if even := _even_pool(layer):
                return self.node("AveragePool", x, **even)
            case AveragePool():
                shares = self.constant(f"shares_{len(self.nodes)}", layer.shares)
                return self.node("MatMul", self.node("MatMul", shares, x), self.node("Transpose", shares))
            case Convolution():
                filters = self.constant(layer.kernel.name, layer.filters(self.weights[layer.kernel]))
                return self._convolution(layer, x, filters)
            case LayerNorm():
                gain = self.constant(layer.gain.name, self.weights[layer.gain].reshape(layer.input))
                bias = self.constant(layer.bias.name, self.weights[layer.bias].reshape(layer.input))
                return self.node("LayerNormalization", x, gain, bias, axis=1, epsilon=NORM_EPSILON)
            case ReLU():
                return self.node("Relu", x)
            case Residual():
                return self.node("Add", self.layers(layer.branch, x), self.layers(layer.shortcut, x))
            case GlobalAveragePool():
                return self.node("GlobalAveragePool", x)
            case LinearHead():
                return self._head(layer, self.weights[layer.weight], x)
        raise DepthlawError(f"depthlaw cannot write the layer {type(layer).__name__} as ONNX.")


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
