"""Retrains stored runs and compares them."""

import json
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthlaw.analysis.series import missing_runs
from depthlaw.compute.placement import find_workers
from depthlaw.compute.scheduler import make_groups, train_all
from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import DataFinder
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.settings.sweep import Placement, RunKey
from depthlaw.store.experiment import TUNING, read_experiment_manifest
from depthlaw.store.folders import find_folders
from depthlaw.store.study import EXPERIMENT, SUMMARY, Run, Study, run_path
from depthlaw.store.trials import Trials
from depthlaw.support.records import DamagedFileError

FEW = 3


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
    damaged = set(study.damaged)
    return faults + [
        f"{study.folder}: {key} is missing." for key in sorted(absent) if run_path(study.folder, key) not in damaged
    ]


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
    workers, _ = find_workers(where, {study.settings.data: dataset}, [study.settings])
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
