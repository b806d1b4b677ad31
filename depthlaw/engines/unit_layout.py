"""Says where the fast engines keep each value of a network of units."""

from collections.abc import Iterator

import numpy as np

from depthlaw.engines.layout import PackedWeights, round_up
from depthlaw.engines.lowering import lowered
from depthlaw.model.network import Network
from depthlaw.model.tensors import Tensor

PADDING = 16
"""Each row of weights is padded with zeros to a multiple of this many floats."""


class UnitLayout(PackedWeights):
    """Each unit has its kernel, bias, running mean and running variance in turn, and the head follows the units.

    A kernel is [out][column][row][in]. The head is [row][column][channel][class], and then its bias.
    """

    def __init__(self, network: Network, muon: bool) -> None:
        self.units, self.head = lowered(network)
        self.muon, self.size = muon, 0
        self.fields = [
            {"side": layer.input.rows, "inputs": layer.input.channels, "outputs": layer.channels, "pool": pool}
            | {"kernel": self._reserve(layer.fan_in, rows=layer.channels)}
            | {name: self._reserve(layer.channels) for name in ("bias", "mean", "variance")}
            for layer, pool, _ in self.units
        ]
        """Each unit has its shape here, and the index at which each of its tensors starts."""
        self.head_at = self._reserve(self.head.classes, rows=self.head.input.size + 1)

    def _reserve(self, floats: int, rows: int = 1) -> int:
        start = self.size
        self.size += rows * round_up(floats, PADDING)
        return start

    def numbers(self) -> dict[str, object]:
        """Returns the network's shape and the layout's offsets by name, as the kernels take them."""
        shape = {"classes": self.head.classes, "cells": self.head.input.rows, "units": self.fields}
        return shape | {"muon": self.muon, "head": self.head_at, "size": self.size}

    def _places(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        for (layer, _, norm), fields in zip(self.units, self.fields, strict=True):
            target, source, row, column = np.ogrid[: layer.channels, : layer.input.channels, :3, :3]
            first = fields["kernel"] + target * round_up(layer.fan_in, PADDING)
            yield layer.kernel, first + (3 * column + row) * layer.input.channels + source
            for name in ("bias", "mean", "variance"):
                yield getattr(norm, name), fields[name] + np.arange(layer.channels)
        head = self.head
        feature = np.arange(head.input.size).reshape(-1, head.input.channels).T.reshape(-1, 1)
        first, width = self.head_at + np.arange(head.classes), round_up(head.classes, PADDING)
        yield head.weight, first + feature * width
        yield head.bias, first + head.input.size * width
