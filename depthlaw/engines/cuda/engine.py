"""The GPU engine: CuPy compiles the kernels, and each group replays a graph on a stream of its own."""

import re
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress, mean_loss
from depthlaw.engines.cuda.device import gpu_free_bytes, gpu_name
from depthlaw.engines.cuda.steps import OPTIONS, THREADS, Feed, Launch, Plan, Steps
from depthlaw.engines.cuda.stream import GroupStream, raising_memory_error
from depthlaw.engines.layout import Layout
from depthlaw.model.network import Network
from depthlaw.model.weights import Weights
from depthlaw.settings.sweep import Recipe
from depthlaw.support.locks import SharedLock

STREAMS = 16
GROUP_RUNS = 8
QUEUED_MACS = 2 * 10**10
"""The host waits for the stream after about this many forward multiplies, so that Ctrl-C finds little queued."""


class CudaEngine:
    name = "cuda"
    implements = frozenset({"batch", "outside", "head", "residual", "head_lr", "weight_decay"})

    def __init__(self, cupy: ModuleType) -> None:
        self.cupy = cupy
        self._kernels: dict[str, Kernels] = {}
        self._on_card: WeakValueDictionary[GridData, CardData] = WeakValueDictionary()
        self._uploading = threading.Lock()
        # Loading a module or allocating in one thread can spoil a graph that another is recording.
        self._setting_up = SharedLock()

    def hardware(self) -> str:
        return gpu_name(self.cupy)

    def versions(self) -> dict[str, str]:
        return {"cupy": self.cupy.__version__, "cuda": str(self.cupy.cuda.runtime.runtimeGetVersion())}

    def workers(self, jobs: int) -> int:
        return STREAMS

    def most_runs(self) -> int:
        return GROUP_RUNS

    @raising_memory_error()
    def free_bytes(self) -> int:
        return gpu_free_bytes(self.cupy)

    def bytes_needed(self, network: Network, recipe: Recipe, runs: int, images: int) -> int:
        data = images * (network.inputs * network.grid**2 + 4)
        return 4 * (data + runs * (Plan(Layout(network, True)).floats + 4 * images))

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> "CudaTrainer":
        data.check(network.inputs, network.grid, network.classes)
        plan = Plan(Layout(network, recipe.outside == "learned"))
        kernels = self._kernels.setdefault(source := plan.source(), Kernels(self.cupy, source))
        with raising_memory_error():
            with self._setting_up.hold(alone=False):
                kernels.load()
                on_card = self._upload(data)
                trainer = CudaTrainer(self.cupy, kernels, plan, recipe.batch, on_card, initial, progress)
            with self._setting_up.hold(alone=True):
                trainer.record()
        return trainer

    def _upload(self, data: GridData) -> "CardData":
        with self._uploading:
            on_card = self._on_card[data] = self._on_card.get(data) or CardData(self.cupy, data)
            return on_card


class Kernels:
    """The kernels of one shape. The first group to need them compiles them, and CuPy keeps the result on disk."""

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
        sources = {"images": data.images, "labels": data.labels, "in_turn": np.arange(len(data.labels), dtype=np.int32)}
        arrays = stream.zeros({name: (source.shape, source.dtype.type) for name, source in sources.items()})
        stream.upload((arrays[name], source) for name, source in sources.items())
        self.images, self.labels, self.in_turn = arrays.values()


class CudaTrainer:
    """Allocates everything when it is made. Once it has recorded its graphs, it only copies and launches."""

    def __init__(
        self,
        cupy: ModuleType,
        kernels: Kernels,
        plan: Plan,
        batch: int,
        data: CardData,
        initial: Sequence[Weights],
        progress: Progress,
    ) -> None:
        self.kernels, self.plan, self.data, self.runs, self.progress = kernels, plan, data, len(initial), progress
        self.stream = GroupStream(cupy)
        runs, n_train, images = self.runs, data.n_train, data.labels.shape[0]
        self.counts = [min(batch, n_train - start) for start in range(0, n_train, batch)]
        arrays = self.stream.zeros(
            {
                "arena": ((runs * plan.floats,), np.float32),
                "rates": ((len(self.counts), 3, 3), np.float32),
                "losses": ((runs, n_train, 2), np.float32),
                "guesses": ((runs, images), np.int32),
                "shuffled": ((runs, n_train), np.int32),
                "clock": ((1,), np.int32),
            }
        )
        self.rates, self.losses, self.guesses = arrays["rates"], arrays["losses"], arrays["guesses"]
        self.steps = Steps(plan, arrays["arena"], data.images, data.labels)
        self.shuffled = Feed(arrays["shuffled"], np.int64(n_train), arrays["clock"], batch)
        self.in_turn = Feed(data.in_turn, np.int64(0), arrays["clock"], 0)
        self.packed = [arrays["arena"][run * plan.floats :][: plan.layout.size] for run in range(runs)]
        self.stream.upload(zip(self.packed, map(plan.layout.pack, initial), strict=True))
        self.graphs: dict[int, Any] = {}

    def record(self) -> None:
        """Records a step as a graph, for each size of batch."""
        for count in set(self.counts):
            launches = self.steps.train(self.shuffled, count, self.rates, self.losses)
            self.graphs[count] = self.stream.record(partial(self._launch, launches))

    def _launch(self, launches: Iterable[Launch]) -> None:
        for kernel, blocks, arguments, layers in launches:
            typed = (np.int32(each) if isinstance(each, int) else each for each in arguments)
            grid = (blocks, self.runs, layers)
            self.stream.launch(self.kernels.by_name[kernel], grid, THREADS, (np.int64(self.plan.floats), *typed))

    def _paced(self, counts: Sequence[int], training: bool) -> Iterable[int]:
        """Yields each count for the caller to queue, and now and then waits for the stream."""
        stride = max(1, min(64, QUEUED_MACS // (self.runs * counts[0] * self.plan.layout.stack.macs)))
        for start in range(0, len(counts), stride):
            yield from counts[start : start + stride]
            self.stream.wait()
            self.progress.advance(sum(counts[start : start + stride]), training)

    @raising_memory_error()
    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        self.stream.upload([(self.shuffled.order, orders), (self.shuffled.clock, np.zeros(1)), (self.rates, rates)])
        for count in self._paced(self.counts, training=True):
            self.stream.replay(self.graphs[count])
        return mean_loss(self.stream.download(self.losses))

    @raising_memory_error()
    def predict(self) -> np.ndarray:
        images, chunk = self.guesses.shape[1], self.plan.chunk
        counts = [min(chunk, images - first) for first in range(0, images, chunk)]
        self._launch([self.steps.prepare()])
        for index, count in enumerate(self._paced(counts, training=False)):
            self._launch(self.steps.predict(self.in_turn, index * chunk, count, self.guesses))
        return self.stream.download(self.guesses)

    @raising_memory_error()
    def weights(self) -> list[Weights]:
        return [self.plan.layout.unpack(self.stream.download(packed)) for packed in self.packed]
