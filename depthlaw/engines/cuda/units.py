"""Trains a group of runs of a network of units on the GPU, with the bits that the `cpu` engine gives."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any

import numpy as np

from depthlaw.engines.base import Progress, check_moves, mean_loss
from depthlaw.engines.cuda.group import CardData, GroupTrainer, Kernels
from depthlaw.engines.cuda.jobs import RECORD, Work, as_table
from depthlaw.engines.cuda.steps import THREADS
from depthlaw.engines.cuda.stream import raising_memory_error
from depthlaw.engines.cuda.unit_plan import CHUNK, UnitPlan
from depthlaw.model.moves import MOVE_NUMBERS
from depthlaw.model.network import Network
from depthlaw.model.schedule import batch_sizes
from depthlaw.model.weights import Weights


class CudaUnitTrainer(GroupTrainer):
    def __init__(
        self,
        cupy: ModuleType,
        kernels: Kernels,
        plan: UnitPlan,
        network: Network,
        loss_terms: np.ndarray,
        data: CardData,
        initial: Sequence[Weights],
        progress: Progress,
    ) -> None:
        """`loss_terms` is the label smoothing, and then what training adds to each class's logit."""
        super().__init__(cupy, kernels, network.macs, len(initial), progress)
        self.plan, self.layout, self.grid, self.data, self.steps_taken = plan, plan.layout, network.grid, data, 0
        runs, n_train, images, table = self.runs, data.n_train, data.labels.shape[0], as_table(plan.works)
        self.counts = {True: batch_sizes(n_train, plan.batch), False: batch_sizes(images, plan.chunks * CHUNK)}
        """These are the images of each step in training, and in predicting."""
        self.arrays = arrays = self.stream.zeros(
            {
                "arena": ((runs * plan.floats,), np.float32),
                "jobs": (table.shape, np.uint8),
                "loss_terms": (loss_terms.shape, np.float32),
                "rates": ((len(self.counts[True]), 3, 3), np.float32),
                "losses": ((runs, n_train, 2), np.float32),
                "guesses": ((runs, images), np.int32),
                "orders": ((runs, n_train), np.int32),
                "moves": ((runs, n_train, MOVE_NUMBERS), np.int32),
                "clock": ((2,), np.int32),
            }
        )
        self._states = [arrays["arena"][run * plan.floats :][: 3 * plan.layout.size] for run in range(runs)]
        self.packed = [state[: plan.layout.size] for state in self._states]
        self.stream.upload([(arrays["jobs"], table), (arrays["loss_terms"], loss_terms)])
        self.stream.upload(zip(self.packed, map(plan.layout.pack, initial), strict=True))
        starts = accumulate((RECORD.itemsize * len(work.jobs) for work in plan.works), initial=0)
        self._jobs = {id(work): arrays["jobs"][start:] for work, start in zip(plan.works, starts, strict=False)}
        self._graphs: dict[tuple[bool, int], Any] = {}

    def record(self) -> None:
        """Records a step as a graph, for each size of batch, in training and in predicting."""
        for training, counts in self.counts.items():
            for count in set(counts):
                self._graphs[training, count] = self.stream.record(partial(self._queue_step, training, count))

    def _queue_step(self, training: bool, count: int) -> None:
        plan, at_once = self.plan, self.plan.chunks * CHUNK
        self._launch(plan.prepare, training, count)
        for first in range(0, count, at_once):
            self._launch(plan.forward + plan.backward * training, training, count, first, min(at_once, count - first))
        self._launch([*plan.update * training, plan.tick], training, count)

    def _launch(self, works: Sequence[Work], training: bool, count: int, first: int = 0, images: int = 0) -> None:
        """Queues some launches for `images` images of a step of `count`, from its image `first` on."""
        plan, arrays, data, batch = self.plan, self.arrays, self.data, np.int32(count * training)
        order = (arrays["orders"], np.int64(data.n_train)) if training else (data.in_turn, np.int64(0))
        feed = (*order, arrays["clock"], np.int32(self.counts[training][0]), np.int32(first))
        results = (arrays["losses"], arrays["guesses"], np.int64(data.labels.shape[0]))
        further = {
            "gather_images": (*feed, data.images, arrays["moves"]),
            "classify": (*feed, data.labels, arrays["loss_terms"], batch, *results),
            "add_chunks": (np.int32(first),),
            "tick": (arrays["clock"],),
            **dict.fromkeys(("step_weights", "muon_product"), (arrays["clock"], arrays["rates"])),
            **{name: (batch,) for name in self.kernels.by_name if "norm" in name},
        }
        arena = (np.int64(plan.floats), arrays["arena"], np.int64(plan.shared.floats), np.int64(plan.own.floats))
        for work in works:
            jobs = (self._jobs[id(work)], np.int32(len(work.jobs)), np.int32(images))
            grid = (work.first_blocks()[-1], self.runs, -(-images // CHUNK) if work.has_chunks else 1)
            arguments = (*arena, *jobs, *further.get(work.kernel, ()))
            self.stream.launch(self.kernels.by_name[work.kernel], grid, THREADS, arguments)

    def _replay(self, training: bool, **uploads: np.ndarray) -> None:
        uploads["clock"] = np.array([0, self.steps_taken])
        self.stream.upload((self.arrays[name], array) for name, array in uploads.items())
        for count in self._paced(self.counts[training], training):
            self.stream.replay(self._graphs[training, count])

    @raising_memory_error()
    def epoch(self, orders: np.ndarray, rates: np.ndarray, moves: np.ndarray | None = None) -> np.ndarray:
        moves = np.zeros((*orders.shape, MOVE_NUMBERS), np.int32) if moves is None else moves
        check_moves(moves, orders, self.grid)
        self._replay(True, orders=orders, rates=rates, moves=moves)
        self.steps_taken += len(rates)
        return mean_loss(self.stream.download(self.arrays["losses"]))

    @raising_memory_error()
    def predict(self, images: slice = slice(None)) -> np.ndarray:
        self._replay(False)
        return self.stream.download(self.arrays["guesses"])[:, images]

    def training_guesses(self) -> np.ndarray:
        return self.stream.download(self.arrays["guesses"])[:, : self.data.n_train]

    def moments(self) -> list[list[Weights]]:
        return [list(map(self.layout.unpack, self.stream.download(state).reshape(3, -1)[1:])) for state in self._states]

    def resume(self, moments: Sequence[Sequence[Weights]], steps_taken: int) -> None:
        packed = (np.hstack(list(map(self.layout.pack, each))) for each in moments)
        self.stream.upload(zip((state[self.layout.size :] for state in self._states), packed, strict=True))
        self.steps_taken = steps_taken
