"""Says where the `cpu` engine keeps each of a convnet's values."""

from collections.abc import Iterator

import numpy as np

from depthlaw.engines.layout import PackedWeights, round_up
from depthlaw.model.convnet import Convnet
from depthlaw.model.layers import BatchNorm, LinearHead, PlainConvolution
from depthlaw.model.tensors import Tensor

PADDING = 16
"""Each row of weights is padded with zeros to a multiple of this many floats."""


class ConvnetLayout(PackedWeights):
    """Each block has its kernel, bias, running mean and running variance in turn, and the head follows the blocks.

    A kernel is [out][column][row][in]. The head is [row][column][channel][class], and then its bias.
    """

    def __init__(self, network: Convnet, muon: bool) -> None:
        self.network, self.muon = network, muon
        self.size = 0
        self.blocks = [
            {"side": block.side, "inputs": block.inputs, "outputs": block.channels, "pool": block.pool}
            | {"kernel": self._reserve(9 * block.inputs, rows=block.channels)}
            | {name: self._reserve(block.channels) for name in ("bias", "mean", "variance")}
            for block in network.blocks
        ]
        """Each block has its shape here, and the index at which each of its tensors starts."""
        self.head = self._reserve(network.classes, rows=network.features + 1)

    def _reserve(self, floats: int, rows: int = 1) -> int:
        start = self.size
        self.size += rows * round_up(floats, PADDING)
        return start

    def numbers(self) -> dict[str, object]:
        """Returns the network's shape and the layout's offsets by name, as the kernels take them."""
        shape = {"classes": self.network.classes, "cells": self.network.head()[-1].input.rows, "blocks": self.blocks}
        return shape | {"muon": self.muon, "head": self.head, "size": self.size}

    def _places(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        blocks = iter(self.blocks)
        for layer in self.network.layers:
            match layer:
                case PlainConvolution():
                    block, inputs = next(blocks), layer.input.channels
                    target, source, row, column = np.ogrid[: layer.channels, :inputs, :3, :3]
                    first = block["kernel"] + target * round_up(layer.fan_in, PADDING)
                    yield layer.kernel, first + (3 * column + row) * inputs + source
                case BatchNorm():
                    for name in ("bias", "mean", "variance"):
                        yield getattr(layer, name), block[name] + np.arange(layer.input.channels)
                case LinearHead():
                    feature = np.arange(layer.input.size).reshape(-1, layer.input.channels).T.reshape(-1, 1)
                    first, width = self.head + np.arange(layer.classes), round_up(layer.classes, PADDING)
                    yield layer.weight, first + feature * width
                    yield layer.bias, first + layer.input.size * width
