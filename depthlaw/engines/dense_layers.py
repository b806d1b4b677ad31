"""Each function here computes one kind of layer for the reference engine, and returns its output and backward pass.

Activations are [image, element], with the elements in the order [channel, row, column].
"""

from collections.abc import Callable
from types import ModuleType

from depthlaw.model.layers import (
    NORM_EPSILON,
    NORM_IMAGES,
    AveragePool,
    BatchNorm,
    GlobalAveragePool,
    LayerNorm,
    LinearHead,
    MaxPool,
    PlainConvolution,
)
from depthlaw.model.tensors import Array
from depthlaw.model.weights import Weights

Backward = Callable[[Array, Weights], Array]
"""Takes the loss's gradient at a layer's output, and returns that at its input. It also stores the gradients of the
layer's tensors in the `Weights` that it is given. For a running moment it stores the step's moment."""


def plain_convolution(
    layer: PlainConvolution, weights: Weights, x: Array, first: bool, xp: ModuleType
) -> tuple[Array, Backward]:
    """Multiplies the kernel by the window of each position. The `first` layer's input needs no gradient."""
    (_, rows, columns), step = layer.output, layer.stride
    kernel = weights[layer.kernel].reshape(layer.groups, -1, layer.fan_in)
    padded = xp.pad(x.reshape(len(x), *layer.input), [(0, 0), (0, 0), layer.padding, layer.padding])
    offsets = range(0, layer.window, layer.dilation)
    taps = [
        (..., slice(down, down + rows * step, step), slice(right, right + columns * step, step))
        for down in offsets
        for right in offsets
    ]
    windows = xp.stack([padded[tap] for tap in taps], axis=2).reshape(len(x), layer.groups, layer.fan_in, -1)

    def backward(d_y: Array, gradient: Weights) -> Array:
        d_y = d_y.reshape(len(x), layer.groups, -1, rows * columns)
        gradient[layer.kernel] = (d_y @ windows.swapaxes(2, 3)).sum(axis=0).reshape(layer.kernel.shape)
        if first:
            return None
        d_windows = (kernel.swapaxes(1, 2) @ d_y).reshape(len(x), -1, len(taps), rows, columns)
        d_padded, edge = xp.zeros_like(padded), layer.padding[0]
        for index, tap in enumerate(taps):
            d_padded[tap] += d_windows[:, :, index]
        return d_padded[..., edge : edge + layer.input.rows, edge : edge + layer.input.columns].reshape(len(x), -1)

    return (kernel @ windows).reshape(len(x), -1), backward


def max_pool(layer: MaxPool, x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    (channels, rows, columns), size = layer.output, layer.size
    elements = xp.arange(layer.input.size).reshape(layer.input)[:, : rows * size, : columns * size]
    squares = elements.reshape(channels, rows, size, columns, size).swapaxes(2, 3).reshape(-1, size**2)
    largest = xp.arange(len(x))[:, None], squares[xp.arange(len(squares)), x[:, squares].argmax(axis=2)]

    def backward(d_y: Array, gradient: Weights) -> Array:
        d_x = xp.zeros_like(x)
        d_x[largest] = d_y
        return d_x

    return x[largest], backward


def average_pool(layer: AveragePool, x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    shares = xp.asarray(layer.shares, x.dtype)

    def backward(d_y: Array, gradient: Weights) -> Array:
        return (shares.T @ d_y.reshape(len(x), *layer.output) @ shares).reshape(len(x), -1)

    return (shares @ x.reshape(len(x), *layer.input) @ shares.T).reshape(len(x), -1), backward


def batch_norm(layer: BatchNorm, weights: Weights, x: Array, training: bool, xp: ModuleType) -> tuple[Array, Backward]:
    """Standardises by the moments of each image's chunk in training, which is what the backward pass assumes."""
    x = x.reshape(len(x), layer.input.channels, -1)

    def chunk_means(values: Array) -> Array:
        chunks = (values[start : start + NORM_IMAGES] for start in range(0, len(x), NORM_IMAGES))
        return xp.concatenate([each.mean(axis=(0, 2), keepdims=True).repeat(len(each), axis=0) for each in chunks])

    mean = chunk_means(x) if training else weights[layer.mean][:, None]
    variance = chunk_means((x - mean) ** 2) if training else weights[layer.variance][:, None]
    deviation = xp.sqrt(variance + NORM_EPSILON)
    normed, gain = (x - mean) / deviation, weights[layer.gain][:, None] if layer.gain else 1

    def backward(d_y: Array, gradient: Weights) -> Array:
        d_y = d_y.reshape(x.shape)
        if layer.gain:
            gradient[layer.gain] = (d_y * normed).sum(axis=(0, 2))
        gradient[layer.bias] = d_y.sum(axis=(0, 2))
        gradient[layer.mean], gradient[layer.variance] = mean.mean(axis=(0, 2)), variance.mean(axis=(0, 2))
        return (gain * (d_y - chunk_means(d_y) - normed * chunk_means(d_y * normed)) / deviation).reshape(len(x), -1)

    return (gain * normed + weights[layer.bias][:, None]).reshape(len(x), -1), backward


def layer_norm(layer: LayerNorm, weights: Weights, x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    deviation = xp.sqrt(x.var(axis=1, keepdims=True) + NORM_EPSILON)
    normed = (x - x.mean(axis=1, keepdims=True)) / deviation

    def backward(d_y: Array, gradient: Weights) -> Array:
        gradient[layer.gain] = (d_y * normed).sum(axis=0)
        gradient[layer.bias] = d_y.sum(axis=0)
        d_normed = d_y * weights[layer.gain]
        slope = (d_normed * normed).mean(axis=1, keepdims=True)
        return (d_normed - d_normed.mean(axis=1, keepdims=True) - normed * slope) / deviation

    return normed * weights[layer.gain] + weights[layer.bias], backward


def relu(x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    active = x > 0

    def backward(d_y: Array, gradient: Weights) -> Array:
        return d_y * active

    return xp.maximum(x, 0), backward


def residual(branch: tuple[Array, Backward], shortcut: tuple[Array, Backward]) -> tuple[Array, Backward]:
    def backward(d_y: Array, gradient: Weights) -> Array:
        return branch[1](d_y, gradient) + shortcut[1](d_y, gradient)

    return branch[0] + shortcut[0], backward


def global_average_pool(layer: GlobalAveragePool, x: Array) -> tuple[Array, Backward]:
    positions = layer.input.positions

    def backward(d_y: Array, gradient: Weights) -> Array:
        return (d_y / positions).repeat(positions, axis=1)

    return x.reshape(len(x), -1, positions).mean(axis=2), backward


def linear_head(layer: LinearHead, weights: Weights, x: Array) -> tuple[Array, Backward]:
    def backward(d_y: Array, gradient: Weights) -> Array:
        gradient[layer.weight] = x.T @ d_y
        gradient[layer.bias] = d_y.sum(axis=0)
        return d_y @ weights[layer.weight].T

    return x @ weights[layer.weight] + weights[layer.bias], backward
