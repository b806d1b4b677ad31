"""Turns a network's layers into the flat list of units that the fast engines train, or refuses the network."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from depthlaw.engines.base import cannot_train
from depthlaw.errors import DepthlawError
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import (
    AveragePool,
    BatchNorm,
    DepthwiseConvolution,
    GlobalAveragePool,
    Layer,
    LinearHead,
    MaxPool,
    PlainConvolution,
    ReLU,
    Residual,
)
from depthlaw.model.network import Network

ENGINES = "the cpu and cuda engines"
MOST_UNITS = 1024
"""cpu/kernels/interface.h has this number too."""
NONE = -1
"""As a unit's source, this stands for the images. As its shortcut, it says that there is none."""


class Kind(IntEnum):
    """Says which kernels a unit has, and so the order of its sums. unit_arithmetic.h has these numbers too."""

    BLOCK = 0
    """A 3x3 convolution by Winograd, any max-pool, a norm with no gain and a ReLU."""
    TILED = 1
    """A 3x3 convolution by Winograd of an input that has passed a ReLU, a norm, any shortcut and any ReLU."""
    DIRECT = 2
    """Any other convolution, a norm, any shortcut and any ReLU."""
    DEPTHWISE = 3
    """A depthwise 3x3 convolution alone. The 1x1 convolution that follows it computes it as it goes."""


class Unit(NamedTuple):
    kind: Kind
    convolution: PlainConvolution
    source: int
    """This is the number of the earlier unit whose output the convolution reads."""
    norm: BatchNorm | None = None
    pool: int = 1
    shortcut: int = NONE
    """This is the number of the earlier unit whose output is added after the norm."""
    relu: bool = False

    @property
    def output_side(self) -> int:
        return self.convolution.output.rows // self.pool


class Reader(NamedTuple):
    unit: int
    adds: bool
    """If this is set, the unit adds the output as its shortcut. Otherwise its convolution reads it."""


def readers_of(units: Sequence[Unit]) -> list[list[Reader]]:
    """Lists the one or two units that use each unit's output, in order. The last unit has none, since the head does."""
    readers: list[list[Reader]] = [[] for _ in units]
    for index, unit in enumerate(units):
        for read, adds in ((unit.source, False), (unit.shortcut, True)):
            if read != NONE:
                readers[read].append(Reader(index, adds))
    return readers


def lowered(network: Network) -> tuple[list[Unit], LinearHead]:
    """Returns the units in their order, and the head, which reads the last unit's output averaged to its own side."""
    if not isinstance(network, LayeredNetwork):
        raise cannot_train(ENGINES, f"the model {network.model}")
    lowering = _Lowering(network.model)
    match network.layers:
        case [*body, AveragePool() | GlobalAveragePool(), LinearHead() as head] | [*body, LinearHead() as head]:
            last = lowering.add(body, NONE)
            if len(lowering.units) > MOST_UNITS:
                raise cannot_train(ENGINES, f"a network of over {MOST_UNITS} convolutions")
            if last != NONE and lowering.units[last].relu:
                return lowering.units, head
    raise lowering.refusal(network.layers[-3:])


class _Lowering:
    def __init__(self, model: str) -> None:
        self.model, self.units = model, list[Unit]()

    def refusal(self, layers: Sequence[Layer]) -> DepthlawError:
        names = ", ".join(type(layer).__name__ for layer in layers[:4])
        return cannot_train(ENGINES, f"the model {self.model}, from its layers {names} on")

    def add(self, layers: Sequence[Layer], source: int) -> int:
        """Adds the units of some layers that read the output of `source`, and returns the number of the last."""
        waiting = list(layers)
        while waiting:
            taken = self._take(waiting, source)
            if not taken:
                raise self.refusal(waiting)
            waiting, source = waiting[taken:], len(self.units) - 1
        return source

    def _take(self, waiting: list[Layer], source: int) -> int:
        """Adds what the first layers make, and returns how many they are. That is 0 if no unit matches them."""
        units, before = self.units, self.units[source] if source != NONE else None
        # A block stores its output before its ReLU, which only Winograd's transforms and a shortcut make up for.
        is_stored = not before or before.kind != Kind.BLOCK
        match waiting:
            case [DepthwiseConvolution(size=3, stride=1 | 2, dilation=1) as first, PlainConvolution() as second, *_]:
                if before and is_stored and (second.size, second.stride, second.groups) == (1, 1, 1):
                    units.append(Unit(Kind.DEPTHWISE, first, source))
                    return 1
            case [PlainConvolution(dilation=1, groups=1) as first, *rest]:
                pool = rest.pop(0).window if rest and isinstance(rest[0], MaxPool) else None
                if not (rest and isinstance(norm := rest[0], BatchNorm)):
                    return 0
                relu = any(isinstance(layer, ReLU) for layer in rest[1:2])
                is_tiled = (first.size, first.stride) == (3, 1) and (not before or before.relu)
                if is_tiled and relu and not norm.gain and (pool or 1).bit_count() == 1:
                    units.append(Unit(Kind.BLOCK, first, source, norm, pool or 1, relu=True))
                elif not pool and (is_stored or is_tiled):
                    units.append(
                        Unit(Kind.TILED if is_tiled and before else Kind.DIRECT, first, source, norm, relu=relu)
                    )
                else:
                    return 0
                return 2 + bool(pool) + relu
            case [Residual() as residual, *rest] if before and len(residual.shortcut) in (0, 2):
                shortcut, last = self.add(residual.shortcut, source), self.add(residual.branch, source)
                relu, is_nested = (
                    any(isinstance(layer, ReLU) for layer in rest[:1]),
                    Residual in map(type, residual.branch),
                )
                if last > shortcut and not (is_nested or units[last].relu) and (relu or is_stored):
                    units[last] = units[last]._replace(shortcut=shortcut, relu=relu)
                    return 1 + relu
        return 0
