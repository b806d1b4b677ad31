"""Trains stored runs again and compares them: a few in memory for `verify`, or all in a new folder for `reproduce`."""

import json
import signal
from collections import defaultdict
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthlaw.analysis.series import missing_runs
from depthlaw.compute.placement import find_workers
from depthlaw.compute.scheduler import arms_of, make_groups, train_all
from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import at_grid
from depthlaw.data.sources import DataFinder
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine, initial_state
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.engines.dense import DenseEngine
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError
from depthlaw.model.families import network_of
from depthlaw.model.schedule import epoch_orders, epoch_rates
from depthlaw.run.runner import Runner
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.sweep import Placement, RunKey, Training
from depthlaw.store.experiment import TUNING, read_experiment_manifest
from depthlaw.store.folders import RESULTS, find_folders
from depthlaw.store.study import EXPERIMENT, SUMMARY, Run, Study, run_path
from depthlaw.store.trials import Trials
from depthlaw.support.records import DamagedFileError

FEW = 3
LOSS_TOLERANCE = 1e-3


def faults_on_disk(study: Study, every: bool) -> list[str]:
    """What is wrong with a study's files. Runs that were asked for and never trained count only with `every`."""
    faults = [f"{path} is damaged: {reason}." for path, reason in study.damaged.items()]
    absent = set(study.missing() if every else ())
    try:
        stored = json.loads((study.folder / SUMMARY).read_bytes()) if (study.folder / SUMMARY).exists() else {}
        listed = {RunKey(*map(int, arm.split("/")), run["seed"]) for arm in stored for run in stored[arm]["runs"]}  # type: ignore[call-arg]
    except (ValueError, TypeError, KeyError, AttributeError):
        stored, listed = None, set()
    absent |= listed - study.runs.keys()
    # A summary may lag behind the runs after a kill, so it is held against the runs that it lists.
    if (
        listed <= study.runs.keys()
        and stored != replace(study, runs={key: study.runs[key] for key in listed}).summary()
    ):
        faults.append(f"{study.folder / SUMMARY} does not match the runs. The study's sweep writes it again.")
    lost = [key for key in sorted(absent) if run_path(study.folder, key) not in study.damaged]
    return faults + [f"{study.folder}: {key} is missing." for key in lost]


def why_unverifiable(study: Study) -> str | None:
    version = study.settings.arithmetic
    if version in ("dense", "torch"):
        return f"the {version} engine makes no promise of bits; only cpu and cuda do"
    if version != ARITHMETIC:
        return f"it has arithmetic version {version} and this depthlaw has {ARITHMETIC}; use the depthlaw that made it"
    return None if study.runs else "it has no runs; finish its sweep"


def cheapest(studies: Sequence[Study]) -> dict[Path, list[RunKey]]:
    """A few runs of each study, by its folder.

    One has a hidden layer if any has, since those use other kernels than the first. Studies that differ only in a
    tuned value share their few, since the study of one value may hold nothing but the dearest runs.
    """
    ranked = defaultdict(list)
    for study in studies:
        first_seeds, group = {runs[0].key for runs in study.arms().values()}, _apart_from_tuning(study)
        for key in study.runs:
            ranked[group].append((key not in first_seeds, study.manifest.network(*key[:2]).macs, key, study.folder))
    chosen: dict[Path, list[RunKey]] = {study.folder: [] for study in studies}
    for group_runs in ranked.values():
        runs = [(key, folder) for _, _, key, folder in sorted(group_runs)]
        deep = [run for run in runs if run[0].depth > 1][:1]
        for key, folder in sorted([*deep, *[run for run in runs if run not in deep][: FEW - len(deep)]]):
            chosen[folder].append(key)
    return chosen


def _apart_from_tuning(study: Study) -> tuple[Path, str]:
    """The same for the studies of one experiment that differ only in the tuned setting."""
    parent = study.folder.parent
    with suppress(DamagedFileError):  # another program's file may lie beside a study
        manifest = read_experiment_manifest(parent.parent if parent.name == TUNING else parent)
        if manifest and manifest.tune:
            return parent, study.settings.model_dump_json(exclude={manifest.tune})
    return study.folder, ""


def data_of(study: Study, finder: DataFinder) -> Dataset:
    return finder.find(study.manifest.data, study.settings.data, study.settings.split)


def unfinished_experiments(path: Path) -> list[str]:
    """A sentence for each run that a tuned experiment under `path` asked for and lacks."""
    return [
        f"{trials.folder}: {key} is missing."
        for trials in map(Trials, find_folders(path, EXPERIMENT))
        if trials.experiment and trials.experiment.tune
        for variant in trials.experiment.variants
        for key in missing_runs(trials, variant)
    ]


def retrain(
    study: Study, keys: Sequence[RunKey], dataset: Dataset, where: Placement
) -> Generator[tuple[list[tuple[Run, str | None]], float], None, None]:
    """Yields the runs that just finished, each with how it differs, and the share that is done. Writes nothing."""
    workers, _ = find_workers(where, {study.settings.data: dataset}, [study.settings], arms_of(study.manifest, keys))
    with closing(workers), closing(train_all(workers, make_groups(study.manifest, keys, workers))) as updates:
        for runs, share in updates:
            yield [(run, difference(study.runs[run.key], run)) for run in runs], share


def difference(stored: Run, again: Run) -> str | None:
    """Why a run that was trained again differs from the stored one, or None. It names the earliest cause."""
    causes = {
        "different data: the scaled images differ": stored.hashes.data != again.hashes.data,
        "different initial weights: NumPy drew other numbers": stored.hashes.initial != again.hashes.initial,
        "different order of images: NumPy drew other numbers": stored.hashes.order != again.hashes.order,
        "different arithmetic: the same start gave other weights": stored.hashes.weights != again.hashes.weights,
        "different results from the same weights": _scores(stored) != _scores(again),
        "different losses from the same weights": not _same_losses(stored, again),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _scores(run: Run) -> tuple[object, ...]:
    return run.acc, run.train_acc, run.test_acc, run.balanced, run.correct and run.correct_bits().tobytes()


def _same_losses(stored: Run, again: Run) -> bool:
    """Whether the losses agree but for their last decimal, which depends on the C library's logarithm."""
    first, second = (np.array(run.loss, float) for run in (stored, again))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-12, atol=1.5e-6, equal_nan=True)


class Replay(Search):
    """Proposes the runs that some studies hold already."""

    def __init__(self, studies: list[tuple[Study, Dataset]]) -> None:
        self.setups, self.trials = [], []
        for study, dataset in studies:
            training = Training(**study.settings.model_dump(include=set(Training.model_fields)))
            self.setups.append(setup := Setup(training, dataset))
            self.trials += [Trial(setup, key) for key in sorted(study.runs)]

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        return Proposal(self.trials, [])


class Reproduction(Runner):
    """Every run of a published study or experiment, in a folder of its own.

    It resumes an unfinished attempt, but never takes a finished one's runs.
    """

    def __init__(self, folder: Path, finder: DataFinder, where: Placement) -> None:
        self.published = published = Trials(folder)
        runs = [(place, key) for place, study in published.studies.items() for key in study.runs]
        if not runs:
            raise DepthlawError(f"{folder} has no runs to compare with. Restore it from the repository.")
        search = Replay([(study, data_of(study, finder)) for study in published.studies.values()])
        for number in count(1):
            attempt = RESULTS / "reproduce" / (f"{folder.name}-{number}" if number > 1 else folder.name)
            if not all(run_path(attempt / place, key).exists() for place, key in runs):
                break
        trials = Trials(attempt)
        trials.experiment, trials.places = published.experiment, dict(published.places)
        super().__init__(search, trials, where)


def gap_to_dense(engine: str) -> float:
    """The largest difference in loss between short runs on `engine` and on `dense`, in both kinds of layout.

    `dense` runs on NumPy here. On a GPU it would need cuBLAS, which the `cuda` engine does not.
    """
    sample, recipe = load_sample(), Recipe(epochs=2, hidden_target=600)
    parts, engines = split_dataset(sample, "pooled", 300, 100), (choose_engine(engine)[0], DenseEngine())

    def losses(chosen: Engine, grid: int) -> list[np.ndarray]:
        data, network = at_grid(sample, parts, grid), network_of(recipe, grid, 3, 1, 10)
        trainer = chosen.trainer(network, recipe, data, [initial_state(network, 0)], Progress())
        epochs = zip(epoch_orders(0, data.n_train), epoch_rates(recipe, data.n_train, network.features), strict=False)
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
    """Compares an engine with `dense` on a few short runs, before hours are spent on it.

    With several GPUs this is done in a child process, so that this one holds no CUDA context beside the workers'.
    """
    if name == "cpu" or gpu_count() < 2:
        return _check_here(name)
    with ProcessPoolExecutor(1, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return pool.submit(_check_here, name).result()
