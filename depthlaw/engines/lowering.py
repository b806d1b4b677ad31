"""Turns a network's layers into the flat list of units that the fast engines train, or refuses the network."""

from typing import NamedTuple

from depthlaw.engines.base import cannot_train
from depthlaw.model import layers as kinds
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.network import Network

ENGINES = "the cpu and cuda engines"


class Unit(NamedTuple):
    """A unit is a 3x3 convolution, a max-pool of this size, a batch norm and a ReLU."""

    convolution: kinds.PlainConvolution
    pool: int
    norm: kinds.BatchNorm


def lowered(network: Network) -> tuple[list[Unit], kinds.LinearHead]:
    """Returns the units in their order, and the head, which reads the last unit's output averaged to its own side."""
    if not isinstance(network, LayeredNetwork):
        raise cannot_train(ENGINES, f"the model {network.model}")
    units, waiting = list[Unit](), network.layers
    while True:
        match waiting:
            case [kinds.PlainConvolution(size=3, dilation=1) as first, *rest]:
                pool = rest.pop(0).window if rest and isinstance(rest[0], kinds.MaxPool) else 1
                match rest:
                    case [kinds.BatchNorm() as norm, kinds.ReLU(), *waiting] if pool.bit_count() == 1:
                        units.append(Unit(first, pool, norm))
                        continue
            case [kinds.AveragePool() | kinds.GlobalAveragePool(), kinds.LinearHead() as head] if units:
                return units, head
            case [kinds.LinearHead() as head] if units:
                return units, head
        names = ", ".join(type(layer).__name__ for layer in waiting[:4])
        raise cannot_train(ENGINES, f"the model {network.model}, from its layers {names} on")
