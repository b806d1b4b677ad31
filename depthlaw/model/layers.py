"""Each kind of layer states its shapes, its cost and its tensors here. The engines hold the arithmetic."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from depthlaw.model.schedule import HEAD, KERNELS, OTHERS
from depthlaw.model.tensors import Array, Constant, HeNormal, Tensor

NORM_EPSILON = 1e-5
"""A norm adds this to the variance before it takes the square root."""


class Shape(NamedTuple):
    """One image's activations have this shape between two layers. A vector has one row and one column."""

    channels: int
    rows: int = 1
    columns: int = 1

    @property
    def positions(self) -> int:
        return self.rows * self.columns

    @property
    def size(self) -> int:
        return self.channels * self.positions


@dataclass(frozen=True)
class Layer:
    """A layer is one operation. Unless its kind says otherwise, it keeps its input's shape and costs nothing."""

    input: Shape
    prefix: str = field(default="", kw_only=True)
    """The names of the layer's tensors start with this, as in `layers.0.kernel`."""

    @property
    def output(self) -> Shape:
        return self.input

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """Lists the arrays that the layer stores, in the order in which they are drawn and hashed."""
        return ()

    @property
    def values(self) -> int:
        """Counts the numbers that the layer stores."""
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    @property
    def macs(self) -> int:
        """Counts the multiply-accumulates for one image. Only convolutions and linear layers have any."""
        return 0

    @property
    def window(self) -> int:
        """Gives the side of the square of input positions that one output position reads."""
        return 1

    @property
    def stride(self) -> int:
        """Gives the distance, in input positions, between the windows of two neighbouring outputs."""
        return 1

    def with_prefix(self, prefix: str) -> Self:
        return replace(self, prefix=prefix)


@dataclass(frozen=True)
class Convolution(Layer):
    """Convolves with a square kernel and no bias. The image is padded with zeros, so that it keeps its side."""

    channels: int
    size: int = 3
    dilation: int = 1

    @property
    def output(self) -> Shape:
        return Shape(self.channels, self.input.rows, self.input.columns)

    @property
    def fan_in(self) -> int:
        return self.input.channels * self.size**2

    @property
    def kernel(self) -> Tensor:
        """The kernel is [in, out, row, column], flat, followed by the one weight that stands outside the window."""
        shape = (self.fan_in * self.channels + 1,)
        return Tensor(f"{self.prefix}kernel", shape, KERNELS, HeNormal(self.fan_in, ends_in_zero=True))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.kernel,)

    @property
    def macs(self) -> int:
        """Counts the multiply-accumulates of a direct convolution, including those that meet the padding."""
        return self.fan_in * self.output.size

    @property
    def padding(self) -> int:
        return self.dilation * (self.size // 2)

    @property
    def window(self) -> int:
        return 2 * self.padding + 1

    def filters(self, inside: Array, outside: Array) -> Array:
        """Turns the two parts of `kernel` into the [out, in, row, column] weights of an ordinary convolution.

        The result differs by the same amount at every output, which the norm that follows removes.
        """
        return (inside - outside).reshape(-1, self.channels, self.size, self.size).swapaxes(0, 1)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises each image over all its channels and positions, then gives each element a gain and a bias."""

    initial_gain: float = 1.0

    @property
    def gain(self) -> Tensor:
        """The gains are [channel, row, column], flat, and so are the biases."""
        return Tensor(f"{self.prefix}gain", (self.input.size,), OTHERS, Constant(self.initial_gain))

    @property
    def bias(self) -> Tensor:
        return Tensor(f"{self.prefix}bias", (self.input.size,), OTHERS, Constant(0))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.gain, self.bias


@dataclass(frozen=True)
class ReLU(Layer):
    """Replaces each negative element with zero."""


@dataclass(frozen=True)
class Residual(Layer):
    """Adds its input to the output of a branch of layers, which must keep the input's shape."""

    branch: tuple[Layer, ...]

    def with_prefix(self, prefix: str) -> Self:
        return replace(self, prefix=prefix, branch=tuple(layer.with_prefix(prefix) for layer in self.branch))


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    """Replaces each channel with its mean over all positions."""

    @property
    def output(self) -> Shape:
        return Shape(self.input.channels)

    @property
    def window(self) -> int:
        return self.input.rows


@dataclass(frozen=True)
class LinearHead(Layer):
    """Computes a logit for each class from every element of its input."""

    classes: int

    @property
    def output(self) -> Shape:
        return Shape(self.classes)

    @property
    def weight(self) -> Tensor:
        return Tensor(f"{self.prefix}head", (self.input.size, self.classes), HEAD, HeNormal(self.input.size))

    @property
    def bias(self) -> Tensor:
        return Tensor(f"{self.prefix}head_bias", (self.classes,), OTHERS, Constant(0))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.weight, self.bias

    @property
    def macs(self) -> int:
        return self.input.size * self.classes

    @property
    def window(self) -> int:
        return self.input.rows


def flattened(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Yields the layers in the order in which they run, with each `Residual` replaced by the layers of its branch."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from flattened(layer.branch)
        else:
            yield layer
