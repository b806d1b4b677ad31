"""The setups and trials that a search proposes, and the protocol by which the runner asks it for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from depthlaw.data.dataset import Dataset
from depthlaw.data.info import DataInfo
from depthlaw.data.splits import split_dataset
from depthlaw.engines.choice import inexact_engine, pretrained_identity
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import require_torch
from depthlaw.model.code import ModelCode
from depthlaw.model.limits import check_grid_data, check_network
from depthlaw.model.network import Network
from depthlaw.model.scores import pack_labels
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.settings.study import Settings, TestPart
from depthlaw.settings.sweep import RunKey, RunRange, Training
from depthlaw.store.experiment import Value
from depthlaw.store.study import Manifest, Run, Source, Study
from depthlaw.store.trials import Trials

Place = tuple[int, int]
"""A grid and a depth."""


@dataclass(frozen=True, eq=False)
class Setup:
    """One study's recipe, with the data and any code of the user's that it trains."""

    training: Training
    dataset: Dataset
    code: ModelCode | None = None
    source: Source = field(default_factory=Source)
    values: dict[str, Value] = field(default_factory=dict)
    """What sets it apart from the experiment's other variants."""
    tuning: bool = False
    """Whether its runs only choose the value of a tuned setting, and so are left out of reports."""
    test_part: TestPart | None = None
    set_aside: int = 0
    """This many images at the end of the pool are kept for a test, so tuning may not use them."""
    name: str | None = None
    """The name for a new study's folder, if the experiment's axes do not give one."""

    def changed(self, **changes: Any) -> "Setup":
        return replace(self, training=Training.model_validate(dict(self.training) | changes))

    @property
    def arithmetic(self) -> str:
        return inexact_engine(self.training, self.source.engine) or ARITHMETIC

    @cached_property
    def manifest(self) -> Manifest:
        """The study's manifest, with any default sizes worked out."""
        training, dataset = self.training, self.dataset
        sizes = training.n_train, training.n_test, training.held_out_from
        parts = split_dataset(dataset, training.split, *sizes, self.test_part)
        values = training.as_stored() | {
            "n_train": len(parts.train),
            "n_test": len(parts.held_out),
            "held_out_from": None if training.held_out_from == len(parts.train) else training.held_out_from,
            "data": dataset.identity(training.split),
            "arithmetic": self.arithmetic,
            "test_part": self.test_part,
        }
        if self.code:
            values |= {"model": self.code.label, "model_sha256": self.code.sha256}
        revision = None
        if training.family.is_frozen:
            values["model_sha256"], revision = pretrained_identity(training.model)
        settings, data = Settings.model_validate(values), DataInfo.of(dataset, training.split)
        labels = dataset.labels[parts.held_out]
        commonest = np.bincount(labels).max() / len(labels)
        packed = pack_labels(labels) if settings.metric == "balanced" else None
        in_pool = settings.split in GROUPING_SPLITS and self.test_part != "held_out"
        groups = dataset.pool(settings.split).groups_of(parts.held_out) if in_pool else None
        held_out = {"held_out_labels": packed, "held_out_groups": None if groups is None else pack_labels(groups)}
        manifest = Manifest(
            format=settings.format(), settings=settings, data=data, commonest=commonest, revision=revision, **held_out
        )
        return manifest.with_code(self.code)

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    def network(self, grid: int, depth: int) -> Network:
        """The network at a grid and depth. One that is past a limit, or a module that fails, is refused here."""
        manifest = self.manifest
        if self.training.family.is_measured and f"{grid}/{depth}" not in manifest.counts:
            require_torch(f"--model {self.training.model}")
            from depthlaw.engines.pytorch.measure import measure

            check_network(manifest.network(grid, depth))
            manifest.counts[f"{grid}/{depth}"] = measure(manifest.network(grid, depth), self.training)
        check_network(network := manifest.network(grid, depth))
        return network

    def check_grid(self, grid: int) -> None:
        check_grid_data(self.dataset, self.training, self.manifest.images(), grid)

    def study_in(self, trials: Trials) -> Study:
        return trials.study(self.manifest, self.dataset, self.tuning, self.name)


class Trial(NamedTuple):
    setup: Setup
    key: RunKey

    def run_in(self, trials: Trials) -> Run | None:
        return self.setup.study_in(trials).runs.get(self.key)


class Proposal(NamedTuple):
    trials: list[Trial]
    """Every trial that is wanted so far, trained or not."""
    later: list[Trial]
    """Trials that wait for tuning, at a provisional value. They are not trained, but count in the time estimate."""
    planned: RunRange | None = None
    """What each study should record as asked of it."""


class Capacity(NamedTuple):
    """How many groups of runs can train at once, and how many seeds a group can hold."""

    groups: int = 0
    seeds: int = 1


class Search(Protocol):
    setups: list[Setup]
    """The setup of each variant."""

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        """The trials that are wanted now. This also notes what has been decided in `trials.experiment`."""

    def is_out_of_time(self) -> bool:
        return False
