"""Says where the `cpu` and `cuda` engines keep each value, which fixes the order of sums in docs/arithmetic.md."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from depthlaw.engines.base import cannot_train
from depthlaw.model.layers import Convolution, GlobalAveragePool, LayerNorm, LinearHead, flattened
from depthlaw.model.network import Network
from depthlaw.model.stack import Stack
from depthlaw.model.tensors import Tensor
from depthlaw.model.weights import Weights

ARITHMETIC = "1"
"""This version names the order of sums. Raise it with any change to a run's bits."""

MOST_PLANAR_CHANNELS = 8
GROUP_POSITIONS = 512
STACK_NUMBERS = ("grid", "depth", "channels", "inputs", "classes", "pooled", "residual")


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class PackedWeights(ABC):
    """Keeps a network's weights in one float32 array, in which every place that holds no weight is zero."""

    size: int

    @abstractmethod
    def _places(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yields each of the network's tensors, with the index in the packed weights of each of its elements."""

    def pack(self, weights: Weights) -> np.ndarray:
        packed = np.zeros(self.size, np.float32)
        for tensor, places in self._places():
            packed[places] = weights[tensor]
        return packed

    def unpack(self, packed: np.ndarray) -> Weights:
        return Weights({tensor.name: packed[places] for tensor, places in self._places()})


class Layout(PackedWeights):
    """A hidden image is `slots` floats and the weights are `size` floats. Slots that hold no value are zero.

    The kernels fuse the layers of a stack with 3x3 convolutions, so any other network is refused.
    """

    def __init__(self, stack: Network, learned: bool) -> None:
        if type(stack) is not Stack:
            raise cannot_train("the cpu and cuda engines", f"the model {stack.model}")
        if (stack.kernel, stack.dilation) != (3, 1):
            raise cannot_train("the cpu and cuda engines", "a convolution that is dilated or not 3x3")
        grid, channels = stack.grid, stack.channels
        self.stack: Stack = stack
        self.learned = learned
        """This says whether the weight outside each kernel's window is trained."""
        self.tiled = channels > MOST_PLANAR_CHANNELS
        """Tiled images are [row][column][width]. Planar ones are [channel][plane], with lines of `grid + 1`."""
        self.width = round_up(channels, 16) if self.tiled else channels
        self.plane = round_up((grid + 1) ** 2, 16)
        self.span = round_up(grid * (grid + 1), 16)
        """Only this many floats at the start of a plane hold values."""
        self.slots = round_up(grid**2 * self.width if self.tiled else channels * self.plane, 32)
        self.features = round_up(channels, 32) if stack.pooled else self.slots
        self.tiles = -(-grid // 4)
        """An image has this many Winograd tiles along each side."""
        self.group = 1 << (-(-GROUP_POSITIONS // grid**2) - 1).bit_length() if self.tiled else 1
        """One chain of sums in a hidden layer's kernel gradient runs across this many images."""

        # The sizes of the kernels, [tap][in][width], which come first; then where each later part starts.
        self.first_kernel = round_up(9 * stack.inputs * self.width, 32)
        self.kernel = round_up(9 * channels * self.width, 32)
        self.gains = self.kernel_at(stack.depth)
        self.biases = self.gains + stack.depth * self.slots
        self.head = self.biases + stack.depth * self.slots
        self.head_bias = self.head + stack.classes * self.features
        self.outside = self.head_bias + round_up(stack.classes, 32)
        self.size = self.outside + round_up(stack.depth, 32)

    def numbers(self) -> dict[str, int]:
        """Returns the stack's shape and the layout's sizes and offsets by name, as the kernels take them."""
        shape = {name: getattr(self.stack, name) for name in STACK_NUMBERS}
        return {name: int(value) for name, value in (shape | vars(self)).items() if name != "stack"}

    def kernel_at(self, block: int) -> int:
        """Returns the index in the packed weights at which the kernel of a block starts."""
        return self.first_kernel + (block - 1) * self.kernel if block else 0

    def _places(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        slot = self._slot_of_each_element()
        block = -1
        for layer in flattened(self.stack.layers):
            match layer:
                case Convolution():
                    block += 1
                    inputs = layer.input.channels
                    source, target, tap = np.ogrid[:inputs, : layer.channels, :9]
                    inside = self.kernel_at(block) + (tap * inputs + source) * self.width + target
                    yield layer.kernel, np.append(inside, self.outside + block)
                case LayerNorm():
                    yield layer.gain, self.gains + block * self.slots + slot
                    yield layer.bias, self.biases + block * self.slots + slot
                case GlobalAveragePool():
                    slot = np.arange(layer.output.size)
                case LinearHead():
                    yield layer.weight, self.head + slot[:, None] + np.arange(layer.classes) * self.features
                    yield layer.bias, self.head_bias + np.arange(layer.classes)

    def _slot_of_each_element(self) -> np.ndarray:
        """Returns the slot of each element of a hidden image, in the order [channel, row, column]."""
        grid = self.stack.grid
        channel, row, column = np.indices((self.stack.channels, grid, grid)).reshape(3, -1)
        if self.tiled:
            return (row * grid + column) * self.width + channel
        return channel * self.plane + row * (grid + 1) + column
