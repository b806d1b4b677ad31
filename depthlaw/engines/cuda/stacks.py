"""Trains a group of stacks on the GPU."""

from collections.abc import Iterable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from depthlaw.engines.base import Progress, mean_loss
from depthlaw.engines.cuda.group import CardData, GroupTrainer, Kernels
from depthlaw.engines.cuda.steps import THREADS, Feed, Launch, Plan, Steps
from depthlaw.engines.cuda.stream import raising_memory_error
from depthlaw.model.weights import Weights


class StackTrainer(GroupTrainer):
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
        super().__init__(cupy, kernels, plan.layout.stack.macs, len(initial), progress)
        self.plan, self.layout, self.data = plan, plan.layout, data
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
