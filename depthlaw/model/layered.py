"""A family lists its network's layers, and the costs, the receptive field and the tensors are read from that list."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from depthlaw.model.footprint import Footprint, UnwritableError, footprint_of
from depthlaw.model.layers import Convolution, Layer, flattened, named
from depthlaw.model.network import Network
from depthlaw.model.tensors import Tensor


class Stage(NamedTuple):
    """A stage is a block of layers that runs `repeats` times in a row, with tensors of its own each time.

    Its cost is one block's times the repeats, so a deep network is as quick to size as a shallow one.
    """

    block: tuple[Layer, ...]
    repeats: int = 1


@dataclass(frozen=True)
class LayeredNetwork(Network):
    """A network that is a list of layers. Each family is a subclass that gives the stages and the head."""

    @abstractmethod
    def stages(self) -> list[Stage]:
        """Lists the blocks that come before the head, in order."""

    @abstractmethod
    def head(self) -> list[Layer]:
        """Lists the layers that turn the last block's output into logits."""

    @property
    def layers(self) -> list[Layer]:
        """Lists every layer in the order in which it runs. The tensors of block n are named `layers.n.NAME`."""
        blocks = [stage.block for stage in self.stages() for _ in range(stage.repeats)]
        body = [layer for index, block in enumerate(blocks) for layer in named(block, f"layers.{index}.")]
        return body + named(self.head(), "")

    @property
    def tensors(self) -> list[Tensor]:
        """Lists every tensor in the order in which initial values are drawn and weights are hashed."""
        return [tensor for layer in flattened(self.layers) for tensor in layer.tensors]

    def repeated_layers(self) -> Iterator[tuple[Layer, int]]:
        """Yields each layer of each stage and of the head once, with the number of times that it occurs."""
        for block, repeats in (*self.stages(), (self.head(), 1)):
            for layer in flattened(block):
                yield layer, repeats

    @cached_property
    def values(self) -> int:
        return sum(repeats * layer.values for layer, repeats in self.repeated_layers())

    @cached_property
    def macs(self) -> int:
        return sum(repeats * layer.macs for layer, repeats in self.repeated_layers())

    @cached_property
    def activations(self) -> int:
        layers = self.repeated_layers()
        return sum(repeats * layer.output.size for layer, repeats in layers if isinstance(layer, Convolution))

    @cached_property
    def footprint(self) -> Footprint | None:
        try:
            return footprint_of(self.layers)
        except UnwritableError:
            return None

    @cached_property
    def features(self) -> int:
        return self.head()[-1].input.size

    @cached_property
    def reach(self) -> int:
        side, spacing = 1, 1
        for block, repeats in self.stages():
            for layer in list(flattened(block, shortcuts=False)) * repeats:
                side += (layer.window - 1) * spacing
                spacing *= layer.stride
        return min(self.grid, side)
