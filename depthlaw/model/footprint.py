"""Counts the bytes of RAM and flash that a network takes on a microcontroller, as an int8 file for TFLite Micro."""

from collections.abc import Sequence
from typing import NamedTuple

from depthlaw.model.layers import (
    AveragePool,
    DepthwiseConvolution,
    GlobalAveragePool,
    Layer,
    LinearHead,
    MaxPool,
    PlainConvolution,
    Residual,
)
from depthlaw.model.operations import Operation, operations_of

ALIGNMENT = 16


class Footprint(NamedTuple):
    """Neither number is ever too small."""

    ram: int
    """This is the size of TFLite Micro's arena."""
    flash: int
    """This is the size of the file."""


class Records(NamedTuple):
    """The bytes that one of TFLite's operators takes beside its weights and activations. They are measured
    on x86-64, whose pointers are twice as long as a microcontroller's.
    """

    flash: int
    ram: int


OF_A_MODEL = Records(flash=720, ram=1120)
OPERATORS = {
    "CONV_2D": Records(296, 256),
    "DEPTHWISE_CONV_2D": Records(284, 320),
    "FULLY_CONNECTED": Records(260, 256),
    "ADD": Records(116, 192),
    "MAX_POOL_2D": Records(128, 160),
    "AVERAGE_POOL_2D": Records(160, 96),
    "PAD": Records(244, 96),
}
PLANNING_BYTES = 96
"""Before it runs anything, TFLite Micro needs this much for each operator where the activations will lie."""


class UnwritableError(ValueError):
    """The message names what TFLite's built-in int8 operators cannot do."""


def operator_of(layer: Layer) -> str:
    """Names the TFLite operator of an operation's layer, or raises `UnwritableError`."""
    match layer:
        case DepthwiseConvolution():
            return "DEPTHWISE_CONV_2D"
        case PlainConvolution():
            return "CONV_2D"
        case LinearHead():
            return "FULLY_CONNECTED"
        case Residual():
            return "ADD"
        case MaxPool():
            return "MAX_POOL_2D"
        case AveragePool() if layer.input.rows % layer.side:
            raise UnwritableError(f"its last pool has uneven windows, since {layer.side} does not divide its grid")
        case AveragePool() | GlobalAveragePool():
            return "AVERAGE_POOL_2D"
    raise UnwritableError("its norms take each image's own moments, and so cannot be folded into its convolutions")


def padded_side(layer: Layer) -> int | None:
    """Returns the side of a convolution's input once it is padded, if TFLite's SAME would pad it otherwise."""
    if isinstance(layer, PlainConvolution) and layer.padding[0] != sum(layer.padding) // 2:
        return layer.input.rows + sum(layer.padding)
    return None


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def activation_bytes(operations: Sequence[Operation]) -> int:
    """Places the tensors as TFLite Micro does: the largest first, each at the lowest address that is free."""
    lives, numbers, step = [[operations[0].layer.input.size, 0, 0]], [0], 0  # each is a size, a first step and a last
    for layer, sources, *_ in operations:
        reads, step = [numbers[source] for source in sources], step + 1
        if side := padded_side(layer):
            lives[reads[0]][2], reads = step, [len(lives)]
            lives.append([layer.input.channels * side**2, step, step := step + 1])
        for read in reads:
            lives[read][2] = step
        if isinstance(layer, PlainConvolution) and layer.size > 1:  # CMSIS-NN unrolls two windows in 16 bits
            lives.append([4 * layer.fan_in, step, step])
        numbers.append(len(lives))
        lives.append([layer.output.size, step, step])
    placed: list[tuple[int, int, int, int]] = []
    for size, first, last in sorted(lives, key=lambda life: (-_aligned(life[0]), -life[1])):
        start = 0
        for begin, end, *_ in sorted(each for each in placed if each[2] <= last and first <= each[3]):
            if begin - start >= _aligned(size):
                break
            start = max(start, end)
        placed.append((start, start + _aligned(size), first, last))
    return max(end for _, end, *_ in placed)


def footprint_of(layers: Sequence[Layer]) -> Footprint:
    """Raises `UnwritableError` if the layers have no form in TFLite."""
    operations = operations_of(layers)
    names = [operator_of(each.layer) for each in operations] + ["PAD" for each in operations if padded_side(each.layer)]
    flash, ram = map(sum, zip(OF_A_MODEL, *map(OPERATORS.__getitem__, names), strict=True))
    widths = set()
    for layer, *_ in operations:
        channels = layer.output.channels
        if isinstance(layer, PlainConvolution):
            # A channel has two scales and a bias in the file, and a multiplier and a shift in the arena.
            flash += _aligned(layer.fan_in * channels) + _aligned(4 * channels) + 8 * channels
            ram += 2 * _aligned(4 * channels)
            widths.add(channels)
        elif isinstance(layer, LinearHead):
            flash += _aligned(layer.macs) + _aligned(4 * channels)
    flash += sum(8 * width + ALIGNMENT for width in widths)  # layers of one width share their zero points
    return Footprint(_aligned(ram + max(activation_bytes(operations), PLANNING_BYTES * len(names))), flash)
