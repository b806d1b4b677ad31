"""Trains published results again from nothing, to compare with them."""

import signal
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import at_grid
from depthlaw.data.sources import DataFinder
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError
from depthlaw.model.schedule import epoch_orders, epoch_rates
from depthlaw.model.stack import Stack
from depthlaw.model.weights import initial_weights
from depthlaw.run.plans import Wanted
from depthlaw.run.runner import Runner
from depthlaw.run.verify import data_of
from depthlaw.run.workspace import Workspace
from depthlaw.settings.sweep import Placement, Recipe, SweepConfig
from depthlaw.store.experiment import Experiment, open_results, read_experiment_manifest
from depthlaw.store.folders import RESULTS, find_folders
from depthlaw.store.study import MANIFEST, Study, open_study, run_path
from depthlaw.support.terminal import Table

LOSS_TOLERANCE = 1e-3


def gap_to_dense(engine: str) -> float:
    """The largest difference in loss between short runs on `engine` and on `dense`, in both kinds of layout.

    `dense` runs on NumPy here. On a GPU it would need cuBLAS, which the `cuda` engine does not.
    """
    sample, recipe = load_sample(), Recipe(epochs=2, hidden_target=600)
    parts, engines = split_dataset(sample, "pooled", 300, 100), (choose_engine(engine)[0], DenseEngine())

    def losses(chosen: Engine, grid: int) -> list[np.ndarray]:
        data, stack = at_grid(sample, parts, grid), Stack.of(recipe, grid, 3, 1, 10)
        trainer = chosen.trainer(stack, recipe, data, [initial_weights(stack, 0)], Progress())
        epochs = zip(epoch_orders(0, data.n_train), epoch_rates(recipe, data.n_train, stack.features), strict=False)
        return [trainer.epoch(order[None], rates) for order, rates in epochs]

    fast, dense = (np.array([losses(each, grid) for grid in (7, 14)]) for each in engines)
    gap = float(np.abs(fast - dense).max())
    if not gap <= LOSS_TOLERANCE:
        raise DepthlawError(f"the {engine} engine's loss is {gap:.2g} from dense's. That is a fault: please report it.")
    return gap


class CheckedEngine(NamedTuple):
    name: str
    hardware: str
    unused_gpu: str | None
    gap: float


def _check_here(name: str) -> CheckedEngine:
    engine, unused = choose_engine(name)
    return CheckedEngine(engine.name, engine.hardware(), unused, gap_to_dense(engine.name))


def check_engine(name: str) -> CheckedEngine:
    """Holds the engine against `dense`. Where workers will own the GPUs, a passing process takes the context for it."""
    if name == "cpu" or gpu_count() < 2:
        return _check_here(name)
    with ProcessPoolExecutor(1, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return pool.submit(_check_here, name).result()


class ReplayPlan:
    """Every run of a published study or experiment, in a folder of its own.

    It resumes an unfinished attempt, but never takes a finished one's runs.
    """

    def __init__(self, published: Path, workspace: Workspace, finder: DataFinder) -> None:
        self.source, self.workspace = published, workspace
        self.studies = [open_study(folder) for folder in find_folders(published, MANIFEST)]
        self.configs = []
        for study in self.studies:
            dataset = data_of(study, finder)
            workspace.provide(dataset.name, dataset)
            settings = study.settings.model_dump(include={*Recipe.model_fields, "n_train", "n_test"})
            self.configs.append(SweepConfig(data=dataset.name, **settings))
        for number in count(1):
            self.folder = RESULTS / "reproduce" / (f"{published.name}-{number}" if number > 1 else published.name)
            if not all(run_path(each.folder, key).exists() for each in self.wanted() for key in each.keys):
                break

    def wanted(self) -> list[Wanted]:
        places = (study.folder.relative_to(self.source) for study in self.studies)
        return [
            Wanted(self.folder / place, config, sorted(study.runs), "/".join(place.parts))
            for place, study, config in zip(places, self.studies, self.configs, strict=True)
        ]

    def record(self) -> None:
        if manifest := read_experiment_manifest(self.source):
            manifest.write(self.folder)

    def results(self) -> Study | Experiment:
        return open_results(self.folder)

    def pairs(self) -> list[tuple[Study, Study]]:
        """Each published study with its fresh one."""
        fresh = (self.workspace.study(each.folder, each.config) for each in self.wanted())
        return list(zip(self.studies, fresh, strict=True))


def again(published: Path, finder: DataFinder, where: Placement) -> tuple[ReplayPlan, Runner]:
    if not any(published.rglob("runs/g*.json")):
        raise DepthlawError(f"{published} has no runs to compare with. Restore it from the repository.")
    workspace = Workspace()
    plan = ReplayPlan(published, workspace, finder)
    return plan, Runner(plan, workspace, where)


def accuracy_differences(published: Study, fresh: Study) -> Table:
    before, after, rows = published.summary(), fresh.summary(), []
    for arm, entry in before.items():
        old, new = entry["acc"], after[arm]["acc"]
        change = "-" if old is None or new is None else f"{new - old:+.4f}"
        rows.append([arm, *("diverged" if each is None else f"{each:.4f}" for each in (old, new)), change])
    return Table("Mean accuracy", ["grid/depth", "published", "here", "difference"], rows)
