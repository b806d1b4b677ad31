"""The choices in the CUDA kernels that change their speed and no bit of a result."""

from typing import NamedTuple

from depthlaw.engines.layout import Layout

SLAB = 16
"""A convolution that cannot stage all its channels takes this many channels of this many Winograd tiles at a time."""


class Piece(NamedTuple):
    """The part of a tiled hidden layer's kernel gradient that one block computes."""

    inputs: int = SLAB
    outputs: int = SLAB
    threads: int = 288
    blocks: int = 2


class Tuning(NamedTuple):
    """Where a field counts blocks, the compiler leaves a multiprocessor registers for that many."""

    hidden_blocks: int = 2
    """Blocks of `hidden_forward` and `hidden_backward`."""
    light_blocks: int = 2
    """Blocks of the kernels for the first layer, the last norm and a planar gradient."""
    hidden_on_chip: bool = True
    """Whether a hidden convolution leaves its results in shared memory, where they fit."""
    first_on_chip: bool = True
    teams: int = 1
    """How many times 256 threads a block of a hidden layer has."""
    staged_tiles: int = 0
    """How many Winograd tiles a block stages with all their channels, or 0 to go by slabs."""
    product_rows: int = 4
    """How many tiles a thread takes in the products at Winograd's points."""
    product_ahead: int = 4
    """How many terms before its use a row of the kernel is fetched."""
    product_unroll: int = 1
    planar_unroll: int = 1
    norm_unroll: int = 8
    piece: Piece = Piece()


GENERAL = Tuning()
TUNINGS = {
    "planar": Tuning(hidden_blocks=4, light_blocks=4, planar_unroll=2),
    "narrow": Tuning(hidden_blocks=4, light_blocks=4, staged_tiles=16, product_unroll=4),
    "narrow and large": Tuning(
        hidden_blocks=3, light_blocks=4, hidden_on_chip=False, staged_tiles=28, product_unroll=2, norm_unroll=13
    ),
    "wide": Tuning(hidden_blocks=1, light_blocks=4, staged_tiles=16, teams=2, product_rows=8, product_unroll=2),
}


def tuning_for(layout: Layout) -> Tuning:
    if not layout.tiled:
        return TUNINGS["planar"] if layout.width <= 4 else GENERAL
    if layout.width == SLAB:
        return TUNINGS["narrow" if layout.tiles**2 <= SLAB else "narrow and large"]
    return TUNINGS["wide"] if layout.width in (32, 64) else GENERAL
