"""Retrains stored runs and compares them."""

from collections.abc import Generator, Sequence
from contextlib import closing

from depthlaw.config import RunKey
from depthlaw.data.sources import load_recorded
from depthlaw.data.splits import split_dataset
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError
from depthlaw.placement import find_workers
from depthlaw.store import Run, Study
from depthlaw.sweep import make_packs
from depthlaw.workers import train_all

FEW = 3


def difference(stored: Run, again: Run) -> str | None:
    """The first thing that differs, in the order in which one leads to the next."""
    causes = {
        "different data: the scaled images differ": stored.hashes.data != again.hashes.data,
        "different initial weights: NumPy drew other numbers": stored.hashes.initial != again.hashes.initial,
        "different order of images: NumPy drew other numbers": stored.hashes.order != again.hashes.order,
        "different arithmetic: the same start gave other weights": stored.hashes.weights != again.hashes.weights,
        "different results from the same weights": _scores(stored) != _scores(again),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _scores(run: Run) -> tuple[object, ...]:
    return run.acc, run.train_acc, run.test_acc, run.correct and run.correct_bits().tobytes()


def why_unverifiable(study: Study) -> str | None:
    version = study.settings.arithmetic
    if version == "dense":
        return "the dense engine makes no promise of bits; sweep again with --engine cpu or cuda"
    if version != ARITHMETIC:
        return f"it has arithmetic version {version} and this depthlaw has {ARITHMETIC}; use the depthlaw that made it"
    return None if study.runs else "it has no runs; finish its sweep"


def cheapest(study: Study) -> list[RunKey]:
    """A few runs, one of them with a hidden layer if any has one, since those use other kernels than the first."""
    first_seeds = {runs[0].key for runs in study.arms().values()}
    keys = sorted(study.runs, key=lambda key: (key not in first_seeds, study.manifest.stack(*key[:2]).macs, key))
    deep = [key for key in keys if key.depth > 1][:1]
    return sorted([*deep, *[key for key in keys if key not in deep][: FEW - len(deep)]])


def retrain(
    study: Study,
    keys: Sequence[RunKey],
    data: str | None = None,
    label_column: str | None = None,
    engine: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Generator[tuple[list[tuple[Run, str | None]], float], None, None]:
    """Yields the runs that just finished, each with how it differs, and the share that is done. Writes nothing."""
    if reason := why_unverifiable(study):
        raise DepthlawError(f"{study.folder} cannot be verified: {reason}.")
    settings, info = study.settings, study.manifest.data
    dataset = load_recorded(info.name, info.builtin, settings.data, settings.split, data, label_column)
    parts = split_dataset(dataset, settings.split, settings.n_train, settings.n_test)
    workers, _ = find_workers(engine, jobs, scheduler, dataset, parts)
    with closing(workers), closing(train_all(workers, make_packs(study.manifest, keys, parts, workers))) as updates:
        for runs, share in updates:
            yield [(run, difference(study.runs[run.key], run)) for run in runs], share
