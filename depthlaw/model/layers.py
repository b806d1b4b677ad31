"""Each kind of layer states its shapes, its cost and its tensors here. The engines hold the arithmetic."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from depthlaw.model.schedule import HEAD, KERNELS, OTHERS
from depthlaw.model.tensors import Array, Constant, HeNormal, Tensor

NORM_EPSILON = 1e-5
"""A norm adds this to the variance before it takes the square root."""
NORM_IMAGES = 16
"""In training, a batch norm standardises each run of this many consecutive images of the batch by itself."""
LEAST_RUNNING_SHARE = 0.1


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
        """Counts the layer's parameters. Running moments are left out, since an export folds them away."""
        return sum(math.prod(tensor.shape) for tensor in self.tensors if tensor.rate_group is not None)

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
    def padding(self) -> tuple[int, int]:
        """Counts the rows of zeros above and below the image, and so also the columns to its left and right."""
        return self.window // 2, self.window // 2

    @property
    def window(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def window_weights(self, kernel: Array) -> Array:
        """Returns the weights inside the window as [out, in, row, column], which is a view of the kernel's values."""
        return kernel[:-1].reshape(-1, self.channels, self.size, self.size).swapaxes(0, 1)

    def filters(self, kernel: Array) -> Array:
        """Turns the kernel's values into the [out, in, row, column] weights of an ordinary convolution.

        The result differs by the same amount at every output, which the norm that follows removes.
        """
        return self.window_weights(kernel) - kernel[-1]


@dataclass(frozen=True)
class PlainConvolution(Convolution):
    """This is an ordinary convolution, which has no weight outside its window. A stride rounds the side up."""

    stride: int = 1
    is_centred: bool = False
    """If this is set, the first window is centred on the first pixel, as PyTorch's ResNets have it. Otherwise the
    padding is the least that will do, with any odd row at the bottom, as TFLite's SAME has it."""

    @property
    def output(self) -> Shape:
        return Shape(self.channels, -(-self.input.rows // self.stride), -(-self.input.columns // self.stride))

    @property
    def padding(self) -> tuple[int, int]:
        needed = max(0, (self.output.rows - 1) * self.stride + self.window - self.input.rows)
        above = self.window // 2 if self.is_centred else needed // 2
        return above, max(0, needed - above)

    @property
    def groups(self) -> int:
        """Counts the equal parts of the input channels, each of which has outputs of its own."""
        return 1

    @property
    def fan_in(self) -> int:
        return self.input.channels // self.groups * self.size**2

    @property
    def kernel(self) -> Tensor:
        """The kernel is [out, in, row, column]."""
        shape = (self.channels, self.input.channels // self.groups, self.size, self.size)
        return Tensor(f"{self.prefix}kernel", shape, KERNELS, HeNormal(self.fan_in))

    def window_weights(self, kernel: Array) -> Array:
        return kernel

    def filters(self, kernel: Array) -> Array:
        return kernel


@dataclass(frozen=True)
class DepthwiseConvolution(PlainConvolution):
    """Convolves each channel by itself. Its kernel trains as gains and biases do, since it is no matrix for Muon."""

    @property
    def groups(self) -> int:
        return max(1, self.channels)  # a network that fits no target has no channels

    @property
    def kernel(self) -> Tensor:
        return super().kernel._replace(rate_group=OTHERS)


@dataclass(frozen=True)
class MaxPool(Layer):
    """Keeps the largest element of each square of side `size`. Rows and columns that fill no square are dropped.

    Of equal elements, the first in row-major order gets the gradient.
    """

    size: int

    @property
    def output(self) -> Shape:
        return Shape(self.input.channels, self.input.rows // self.size, self.input.columns // self.size)

    @property
    def window(self) -> int:
        return self.size

    @property
    def stride(self) -> int:
        return self.size


@dataclass(frozen=True)
class AveragePool(Layer):
    """Averages a square image down to `side`. Where that does not divide the image, neighbouring windows overlap."""

    side: int

    @property
    def output(self) -> Shape:
        return Shape(self.input.channels, self.side, self.side)

    @property
    def spans(self) -> list[range]:
        """Lists the rows, and so also the columns, that each output averages, as PyTorch's adaptive pool has them."""
        rows = self.input.rows
        return [range(at * rows // self.side, -(-(at + 1) * rows // self.side)) for at in range(self.side)]

    @property
    def shares(self) -> list[list[float]]:
        """Gives [output row, input row], the matrix that averages an image's rows, and so also its columns."""
        return [[(row in span) / len(span) for row in range(self.input.rows)] for span in self.spans]

    @property
    def window(self) -> int:
        return max(map(len, self.spans))

    @property
    def stride(self) -> int:
        """Gives the mean distance between windows, rounded down where they are not evenly spaced."""
        return max(1, self.input.rows // self.side)


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each channel, multiplies it by any gain, and adds a bias to it.

    Training uses the mean and the biased variance of `NORM_IMAGES` images. Predicting uses the running moments.
    """

    initial_gain: float | None = None
    """With None the norm has no gain. Only such a norm can be folded into a convolution through a max-pool."""

    @property
    def gain(self) -> Tensor | None:
        if self.initial_gain is None:
            return None
        return Tensor(f"{self.prefix}gain", (self.input.channels,), OTHERS, Constant(self.initial_gain))

    @property
    def bias(self) -> Tensor:
        return Tensor(f"{self.prefix}bias", (self.input.channels,), OTHERS, Constant(0))

    @property
    def mean(self) -> Tensor:
        return Tensor(f"{self.prefix}mean", (self.input.channels,), None, Constant(0))

    @property
    def variance(self) -> Tensor:
        return Tensor(f"{self.prefix}variance", (self.input.channels,), None, Constant(1))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return *filter(None, [self.gain]), self.bias, self.mean, self.variance


def running_share(step: int) -> float:
    """Returns the share of the way that running moments move toward the moments of a step, which counts from 1."""
    return max(LEAST_RUNNING_SHARE, 1 / step)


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
    """Adds the outputs of a branch and of a shortcut, which both read its input and must end in the same shape."""

    branch: tuple[Layer, ...]
    shortcut: tuple[Layer, ...] = ()

    @property
    def output(self) -> Shape:
        return self.branch[-1].output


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


def flattened(layers: Iterable[Layer], shortcuts: bool = True) -> Iterator[Layer]:
    """Yields the layers in turn, with each `Residual` replaced by those of its shortcut, if asked, and its branch."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from flattened((*(layer.shortcut if shortcuts else ()), *layer.branch), shortcuts)
        else:
            yield layer


def named(block: Iterable[Layer], prefix: str) -> list[Layer]:
    """Gives a block's layers a prefix for their tensors' names. Wherever a name would come again, a new part starts.

    So a block with two convolutions has `layers.0.kernel`, and then `layers.0.1.kernel` and `layers.0.1.bias`.
    """
    parts: list[set[str]] = [set()]

    def renamed(layer: Layer) -> Layer:
        if isinstance(layer, Residual):
            return replace(
                layer, branch=tuple(map(renamed, layer.branch)), shortcut=tuple(map(renamed, layer.shortcut))
            )
        if parts[-1] & (names := {tensor.name for tensor in layer.tensors}):
            parts.append(set())
        parts[-1] |= names
        return replace(layer, prefix=prefix + (f"{len(parts) - 1}." if parts[1:] else ""))

    return list(map(renamed, block))
