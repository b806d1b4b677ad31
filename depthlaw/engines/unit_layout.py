"""Says where the fast engines keep each value of a network of units."""

from collections.abc import Iterator

import numpy as np

from depthlaw.engines.layout import PackedWeights, round_up
from depthlaw.engines.lowering import Kind, Unit, lowered
from depthlaw.model.network import Network
from depthlaw.model.tensors import Tensor

PADDING = 16
"""Each row of weights is padded with zeros to a multiple of this many floats."""
OF_A_NORM = ("gain", "bias", "mean", "variance")


class UnitLayout(PackedWeights):
    """Each unit has its kernel, any gain, its bias and its running moments in turn, and the head follows the units.

    A kernel is [out][column][row][in], or if it is depthwise one row of [channel][row][column]. The head is
    [row][column][channel][class], and then its bias.
    """

    def __init__(self, network: Network, muon: bool) -> None:
        self.units, self.head = lowered(network)
        self.muon, self.size = muon, 0
        self.fields = [self._fields_of(unit) for unit in self.units]
        """Each unit has its shape here, and the index at which each of its tensors starts, or -1 if it has none."""
        self.head_at = self._reserve(self.head.classes, rows=self.head.input.size + 1)

    def _fields_of(self, unit: Unit) -> dict[str, int]:
        layer = unit.convolution
        shape = {"side": layer.input.rows, "inputs": layer.input.channels, "outputs": layer.channels}
        shape |= {"size": layer.size, "stride": layer.stride, "edge": layer.padding[0]}
        shape |= {
            name: int(getattr(unit, name)) for name in ("kind", "pool", "output_side", "source", "shortcut", "relu")
        }
        kernel = self._reserve(layer.fan_in * layer.groups, rows=layer.channels // layer.groups)
        norm = {name: self._reserve(layer.channels) if getattr(unit.norm, name, None) else -1 for name in OF_A_NORM}
        return shape | {"kernel": kernel} | norm

    def _reserve(self, floats: int, rows: int = 1) -> int:
        start = self.size
        self.size += rows * round_up(floats, PADDING)
        return start

    def numbers(self) -> dict[str, int]:
        """Returns the numbers that the kernels need beside each unit's `fields`."""
        shape = {"classes": self.head.classes, "cells": self.head.input.rows}
        return shape | {"muon": self.muon, "head": self.head_at, "size": self.size}

    def _places(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        for unit, fields in zip(self.units, self.fields, strict=True):
            layer = unit.convolution
            target, source, row, column = np.indices(layer.kernel.shape, sparse=True)
            if unit.kind == Kind.DEPTHWISE:
                within = (target * layer.size + row) * layer.size + column
            else:
                within = (
                    target * round_up(layer.fan_in, PADDING)
                    + (layer.size * column + row) * layer.input.channels
                    + source
                )
            yield layer.kernel, fields["kernel"] + within
            for name in (name for name in OF_A_NORM if fields[name] >= 0):
                yield getattr(unit.norm, name), fields[name] + np.arange(layer.channels)
        head = self.head
        feature = np.arange(head.input.size).reshape(-1, head.input.channels).T.reshape(-1, 1)
        first, width = self.head_at + np.arange(head.classes), round_up(head.classes, PADDING)
        yield head.weight, first + feature * width
        yield head.bias, first + head.input.size * width
