"""The `cpu` engine's trainers use these to prepare their calls into the kernels."""

from collections.abc import Iterator, Sequence

import numpy as np

from depthlaw.engines.layout import PackedWeights
from depthlaw.model.weights import Weights

CALL_MACS = 2 * 10**9
"""A call into the kernels takes about this many forward MACs, or a tenth of a second, so progress is smooth."""


def aligned_zeros(floats: int) -> np.ndarray:
    """Returns a float32 array that starts on a cache line."""
    block = np.zeros(floats + 16, np.float32)
    return block[-block.ctypes.data % 64 // 4 :][:floats]


def initial_states(layout: PackedWeights, initial: Sequence[Weights]) -> np.ndarray:
    """Returns [run, 3, packed weights]: each run's weights, and the optimizer's two moments at zero."""
    states = aligned_zeros(len(initial) * 3 * layout.size).reshape(len(initial), 3, layout.size)
    states[:, 0] = [layout.pack(weights) for weights in initial]
    return states


def address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data


def slices(images: int, unit: int, most: int) -> Iterator[slice]:
    """Cuts the images into slices of as many whole units as stay within `most` images, and at least one unit."""
    length = unit * max(1, most // unit)
    return (slice(start, start + length) for start in range(0, images, length))
