"""What the `cuda` engine's two trainers share: the compiled kernels, the data on the card, and a group's stream."""

import math
import re
import threading
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.engines.cuda.steps import OPTIONS
from depthlaw.engines.cuda.stream import GroupStream, raising_memory_error
from depthlaw.engines.layout import PackedWeights
from depthlaw.model.weights import Weights

QUEUED_MACS = 2 * 10**10
"""The host waits for the stream after about this many forward multiplies, so that Ctrl-C finds little queued."""
UPLOADED_FLOATS = 1 << 25
"""Images go to the card about this many values at a time, since the host may not hold them all as floats."""


class Kernels:
    """The kernels of one source. The first group to need them compiles them, and CuPy keeps the result on disk."""

    def __init__(self, cupy: ModuleType, source: str) -> None:
        self._cupy, self._source, self._loading = cupy, source, threading.Lock()
        self.by_name: dict[str, Any] = {}

    def load(self) -> None:
        with self._loading:
            if not self.by_name:
                module = self._cupy.RawModule(code=self._source, options=OPTIONS)
                names = re.findall(r"^KERNEL (\w+)", self._source, re.MULTILINE)
                self.by_name = {name: module.get_function(name) for name in names}


class CardData:
    """A grid's data on the card. The groups that train on it share it, and it goes when the last of them ends."""

    def __init__(self, cupy: ModuleType, data: GridData) -> None:
        stream, self.n_train = GroupStream(cupy), data.n_train
        shape, count = data.source.shape, len(data.labels)
        arrays = {"images": (shape, np.float32), "labels": ((count,), np.int32), "in_turn": ((count,), np.int32)}
        self.images, self.labels, self.in_turn = stream.zeros(arrays).values()
        stream.upload([(self.labels, data.labels), (self.in_turn, np.arange(count))])
        step = max(1, UPLOADED_FLOATS * count // math.prod(shape))
        for part in (slice(start, start + step) for start in range(0, count, step)):
            stream.upload([(self.images[part], data.source[part])])


class GroupTrainer:
    """Allocates everything when it is made. Once it has recorded its graphs, it only copies and launches."""

    layout: PackedWeights
    packed: list[Any]
    """This is each run's weights on the card."""

    def __init__(self, cupy: ModuleType, kernels: Kernels, macs: int, runs: int, progress: Progress) -> None:
        self.kernels, self.macs, self.runs, self.progress = kernels, macs, runs, progress
        self.stream = GroupStream(cupy)

    def _paced(self, counts: Sequence[int], training: bool) -> Iterable[int]:
        """Yields each count for the caller to queue, and now and then waits for the stream."""
        stride = max(1, min(64, QUEUED_MACS // (self.runs * counts[0] * self.macs)))
        for start in range(0, len(counts), stride):
            yield from counts[start : start + stride]
            self.stream.wait()
            self.progress.advance(sum(counts[start : start + stride]), training)

    @raising_memory_error()
    def weights(self) -> list[Weights]:
        return [self.layout.unpack(self.stream.download(packed)) for packed in self.packed]
