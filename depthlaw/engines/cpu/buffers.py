"""Decides which outputs the `cpu` engine keeps for the backward pass, and which buffer holds each gradient."""

from collections.abc import Sequence

from depthlaw.engines.lowering import NONE, Kind, Reader, Unit, readers_of
from depthlaw.engines.unit_layout import UnitLayout

IMAGE_GRADIENTS = 4
"""A thread has this many buffers for gradients. kernels/interface.h has this number too."""


def kernel_numbers(layout: UnitLayout) -> dict[str, object]:
    """Returns a network as the kernels take it: the fields of `Net` in kernels/interface.h."""
    plans = zip(layout.fields, _kept(layout.units), _gradient_buffers(layout.units), strict=True)
    return {**layout.numbers(), "units": [fields | {"kept": kept} | buffers for fields, kept, buffers in plans]}


def _kept(units: Sequence[Unit]) -> list[bool]:
    """Says for each unit whether its output is stored. One that only a 1x1 convolution reads is made again instead."""

    def is_pointwise(reader: Reader) -> bool:
        convolution = units[reader.unit].convolution
        return not reader.adds and convolution.size == convolution.stride == 1

    return [
        unit.kind == Kind.BLOCK or (unit.relu and unit.shortcut != NONE) or list(map(is_pointwise, readers)) != [True]
        for unit, readers in zip(units, readers_of(units), strict=True)
    ]


def _gradient_buffers(units: Sequence[Unit]) -> list[dict[str, int]]:
    """Walks back through the units, and gives each gradient a buffer that nothing else needs while it lives.

    Where two units read an output, the earlier one writes its `gradient` and the later one its `other_gradient`. The
    share of a shortcut is the gradient of the unit that adds it, which therefore stays where it is.
    """
    parts: list[list[int]] = [[] for _ in units]
    parts[-1].append(0)
    plans = []

    def free(*taken: int) -> int:
        return min(set(range(IMAGE_GRADIENTS)).difference(taken, *parts))

    for unit in reversed(units):
        *others, gradient = parts.pop()
        if unit.shortcut != NONE:
            parts[unit.shortcut].append(gradient)
        raw = free(gradient) if unit.kind == Kind.TILED and unit.shortcut != NONE else gradient
        onward = free(gradient, raw)
        if unit.source != NONE:
            parts[unit.source].append(onward)
        other = others[0] if others else NONE
        plans.append({"gradient": gradient, "other_gradient": other, "raw_gradient": raw, "input_gradient": onward})
    return plans[::-1]
