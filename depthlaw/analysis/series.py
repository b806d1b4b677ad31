"""Groups stored runs into series. A series has a curve at each grid: it is a study, or a variant of an experiment."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from depthlaw.analysis.noise import Arm
from depthlaw.compute.training import RunGroup
from depthlaw.data.averaging import resizing_macs
from depthlaw.model.network import Network, Sight
from depthlaw.model.scores import unpack_labels
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import RunKey
from depthlaw.store.experiment import Choice, ExperimentManifest, Variant
from depthlaw.store.final import Final, final_in, latest_final_in
from depthlaw.store.study import Manifest, Run, Study
from depthlaw.store.trials import Trials


@dataclass(frozen=True)
class Series:
    """The stored runs that give one curve of accuracy over depth at each grid."""

    folder: Path
    """The folder of the study or of the experiment."""
    studies: list[Study]
    """The one study, those that were joined, or one for each tuned value. They share their data and held-out images."""
    runs: dict[tuple[int, int], list[Run]]
    """The runs by grid and depth, in ascending order."""
    missing: list[RunKey] = field(default_factory=list)
    """The runs that a sweep asked for and that are not here."""
    experiment: ExperimentManifest | None = None
    variant: Variant | None = None
    siblings: list["Series"] = field(default_factory=list, repr=False)
    """All the variants of the experiment, with this one."""
    final: Final | None = None
    """The final run, if these are the short runs of `find`."""
    latest_final: Final | None = None
    """The final run, or that of an earlier `find` in the folder if the last one was stopped before it had one."""

    @property
    def manifest(self) -> Manifest:
        """The first study's manifest. Those of the others differ only in the tuned setting."""
        return self.studies[0].manifest

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    @property
    def tuned(self) -> str | None:
        return self.experiment.tune if self.experiment else None

    @property
    def is_joined(self) -> bool:
        return len(self.studies) > 1 and not self.experiment

    @cached_property
    def choices(self) -> dict[tuple[float, float], Choice]:
        return {(each.grid, each.depth): each for each in self.variant.choices} if self.variant else {}

    def study_of(self, run: Run) -> Study:
        return next(study for study in self.studies if study.settings == run.settings and run.key in study.runs)

    def all_runs(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs]

    def damaged(self) -> dict[Path, str]:
        return {path: reason for study in self.studies for path, reason in study.damaged.items()}

    def held_out(self) -> tuple[object, ...]:
        """A key that is equal for two series that are scored on the same images."""
        settings = self.settings
        return settings.data, settings.split, settings.held_out_from or settings.n_train, settings.n_test

    def sight(self) -> Sight | None:
        """How far the models see, if that is known, grows with depth and follows one rule at every depth."""
        sight = self.manifest.network(2, 1).sight
        return sight if sight and sight.radius and self.tuned not in ("kernel", "dilation", "downsample") else None

    def arms(self) -> list[Arm]:
        return [_arm(self.study_of(runs[0]).manifest, runs) for runs in self.runs.values()]

    def seconds(self, grid: int, depth: int, manifest: Manifest | None = None) -> float:
        """The time that one more run would take on the same hardware, judged from the runs at the nearest grid."""
        nearest = min(self._paces, key=lambda each: abs(each - grid), default=None)
        return self._paces[nearest] * _work(manifest or self.manifest, grid, depth) if nearest else 0.0

    def overlap(self) -> float:
        """How many groups of runs were training at once, on average over the time in which any was."""
        groups: dict[float, float] = defaultdict(float)
        for run in self.all_runs():
            groups[run.finished.timestamp()] += run.seconds  # a group's runs end together, and share its time
        busy, covered_until = 0.0, -math.inf
        for start, end in sorted((end - seconds, end) for end, seconds in groups.items()):
            busy += max(0, end - max(start, covered_until))
            covered_until = max(covered_until, end)
        return sum(groups.values()) / busy if busy else 1

    @cached_property
    def _paces(self) -> dict[int, float]:
        """Seconds for a unit of work, by grid. It is the lower quartile, since other programs only slow runs down."""
        paces: dict[int, list[float]] = {}
        for (grid, depth), runs in self.runs.items():
            work = _work(self.study_of(runs[0]).manifest, grid, depth)
            paces.setdefault(grid, []).extend(run.seconds / work for run in runs if run.acc is not None)
        return {grid: float(np.quantile(each, 0.25)) for grid, each in paces.items() if each}


def _work(manifest: Manifest, grid: int, depth: int) -> float:
    return RunGroup(manifest.settings, manifest.network(grid, depth), (0,), manifest.images()).work


def _filled(settings: Settings, network: Network) -> float | None:
    """The share of its target for the cost that a network uses, if it has one."""
    costs = ((network.macs, settings.macs_target), (network.values, settings.values_target))
    return max((cost / target for cost, target in costs if target), default=None)


def _arm(manifest: Manifest, runs: list[Run]) -> Arm:
    network, images = manifest.network(runs[0].grid, runs[0].depth), manifest.settings.n_test
    accuracies = tuple(run.score for run in runs if run.score is not None)
    on_training = [score for run in runs if (score := run.scores.train_acc) is not None]
    labels = unpack_labels(manifest.held_out_labels) if manifest.held_out_labels else None
    of_commonest = manifest.commonest or 1 / len(manifest.data.classes)
    hits = np.zeros(images, np.int32)
    for run in runs:
        if run.status == "ok":
            hits += np.unpackbits(run.correct_bits(), count=images)
    return Arm(
        grid=network.grid,
        depth=network.depth,
        seeds=len(accuracies),
        mean=float(np.mean(accuracies)) if accuracies else None,
        sd=float(np.std(accuracies)) if accuracies else None,
        values=network.values,
        script_values=network.script_values,
        macs=network.macs,
        resizing_macs=resizing_macs(manifest.data.shape, network.grid, manifest.settings.detail),
        channels=network.channels,
        filled=_filled(manifest.settings, network),
        diverged=len(runs) - len(accuracies),
        accuracies=accuracies,
        hits=hits,
        labels=labels,
        groups=unpack_labels(manifest.held_out_groups) if manifest.held_out_groups else None,
        baseline=of_commonest if labels is None else 1 / len(np.unique(labels)),
        train_mean=float(np.mean(on_training)) if on_training else None,
        train_sd=float(np.std(on_training)) if on_training else 0,
    )


def series_of(results: Study | Trials) -> list[Series]:
    """The one series of a study, or a series for each variant of an experiment that has begun."""
    if isinstance(results, Study):
        return [Series(results.folder, [results], results.arms(), results.missing())]
    found: list[Series] = []
    for variant in results.experiment.variants if results.experiment else ():
        if studies := [results.studies[name] for name in variant.folders() if name in results.studies]:
            runs = _runs_of(variant, studies)
            missing = missing_runs(results, variant)
            finals = final_in(results), latest_final_in(results)
            found.append(Series(results.folder, studies, runs, missing, results.experiment, variant, found, *finals))
    return found


def joined(studies: list[Study]) -> Series:
    """The series of some studies that have the same settings. A run that several of them hold counts once."""
    runs = {key: run for study in reversed(studies) for key, run in study.runs.items()}
    missing = sorted({key for study in studies for key in study.missing()} - runs.keys())
    return Series(studies[0].folder, studies, replace(studies[0], runs=runs).arms(), missing)


def _runs_of(variant: Variant, studies: list[Study]) -> dict[tuple[int, int], list[Run]]:
    """A variant's runs by grid and depth. With tuning, each counts only its runs at the value that it chose."""
    chosen = {(choice.grid, choice.depth): choice.folder for choice in variant.choices}
    runs = {
        arm: runs
        for study in studies
        for arm, runs in study.arms().items()
        if variant.folder or chosen.get(arm) == study.folder.name
    }
    return dict(sorted(runs.items()))


def missing_runs(trials: Trials, variant: Variant) -> list[RunKey]:
    """The runs of a variant that a sweep asked for and that are not stored."""
    if variant.folder in trials.studies:
        return trials.studies[variant.folder].missing()
    planned = trials.experiment.planned.runs() if trials.experiment and trials.experiment.planned else []
    folders = dict.fromkeys(variant.unfinished, "") | {(each.grid, each.depth): each.folder for each in variant.choices}
    stored = {(name, key) for name in variant.folders() if name in trials.studies for key in trials.studies[name].runs}
    return [key for key in planned if variant.folder or (key[:2] in folders and (folders[key[:2]], key) not in stored)]
