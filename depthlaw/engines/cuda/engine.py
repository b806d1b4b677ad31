"""The GPU engine: CuPy compiles the kernels, and each group replays a graph on a stream of its own."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from weakref import WeakValueDictionary

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import FAST_ENGINES_IMPLEMENT, Progress
from depthlaw.engines.cuda import jobs
from depthlaw.engines.cuda.device import gpu_free_bytes, gpu_name
from depthlaw.engines.cuda.group import CardData, Kernels
from depthlaw.engines.cuda.stacks import StackTrainer
from depthlaw.engines.cuda.steps import Plan
from depthlaw.engines.cuda.stream import raising_memory_error
from depthlaw.engines.cuda.unit_plan import UnitPlan
from depthlaw.engines.cuda.units import CudaUnitTrainer
from depthlaw.engines.layout import Layout
from depthlaw.engines.unit_layout import UnitLayout
from depthlaw.model.moves import MOVE_NUMBERS
from depthlaw.model.network import Network
from depthlaw.model.stack import Stack
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe
from depthlaw.support.locks import SharedLock

STREAMS = 16
GROUP_RUNS = 8


class CudaEngine:
    name = "cuda"
    implements = FAST_ENGINES_IMPLEMENT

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
        if isinstance(network, Stack):
            return 4 * (data + runs * (Plan(Layout(network, True)).floats + 4 * images))
        return 4 * (data + runs * (_unit_plan(network, recipe, runs).floats + (4 + MOVE_NUMBERS) * images))

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> StackTrainer | CudaUnitTrainer:
        data.check(network.inputs, network.grid, network.classes)
        make: Callable[..., StackTrainer | CudaUnitTrainer]
        if isinstance(network, Stack):
            plan = Plan(Layout(network, recipe.outside == "learned"))
            source, make = plan.source(), partial(StackTrainer, plan=plan, batch=recipe.batch)
        else:
            log_shares = data.log_shares(network.classes) if recipe.balance else np.zeros(network.classes)
            loss_terms, units = (
                np.array([recipe.label_smoothing, *log_shares]),
                _unit_plan(network, recipe, len(initial)),
            )
            source, make = jobs.source(), partial(CudaUnitTrainer, plan=units, network=network, loss_terms=loss_terms)
        kernels = self._kernels.setdefault(source, Kernels(self.cupy, source))
        with raising_memory_error():
            with self._setting_up.hold(alone=False):
                kernels.load()
                trainer = make(self.cupy, kernels, data=self._upload(data), initial=initial, progress=progress)
            with self._setting_up.hold(alone=True):
                trainer.record()
        return trainer

    def _upload(self, data: GridData) -> CardData:
        with self._uploading:
            on_card = self._on_card[data] = self._on_card.get(data) or CardData(self.cupy, data)
            return on_card


def _unit_plan(network: Network, recipe: Recipe, runs: int) -> UnitPlan:
    return UnitPlan(UnitLayout(network, recipe.optimizer == "muon"), recipe.batch, runs)
