"""The data and the studies that one sweep works with."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import dataset_of_arrays, is_builtin, load_dataset
from depthlaw.data.splits import split_dataset
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.model.code import ModelCode
from depthlaw.model.families import is_measured
from depthlaw.model.limits import check_grid_data, check_stack
from depthlaw.settings.reading import Reading
from depthlaw.settings.sweep import HIDDEN_TARGET, TORCH_ONLY, WIDTHS, Recipe, RunRange, Settings, SweepConfig
from depthlaw.settings.values import is_list
from depthlaw.store.experiment import stored_identity
from depthlaw.store.folders import check_same_settings, exclusive
from depthlaw.store.records import DataInfo
from depthlaw.store.study import Manifest, Run, Source, Study, open_or_begin

SUMMARY_INTERVAL = 2.0


def recipe_of(config: SweepConfig) -> dict[str, object]:
    """With the default width spelled out, as a study stores it."""
    recipe = {key: getattr(config, key) for key in Recipe.model_fields}
    return recipe if any(recipe[key] for key in WIDTHS) else recipe | {"hidden_target": HIDDEN_TARGET}


def arithmetic_of(config: SweepConfig) -> str:
    if config.engine == "auto" and not config.changed().keys().isdisjoint(TORCH_ONLY):
        return "torch"
    return config.engine if config.engine in ("dense", "torch") else ARITHMETIC


def _counted(manifest: Manifest, config: SweepConfig) -> Manifest:
    """Builds and checks each module that is asked for, so that a fault shows before anything trains."""
    if not is_measured(config):
        return manifest
    require_torch(f"--model {config.model}")
    from depthlaw.engines.pytorch.measure import measure

    stacks = {f"{grid}/{depth}": manifest.stack(grid, depth) for grid in config.grids for depth in config.depths}
    for stack in stacks.values():
        check_stack(stack)
    return manifest.model_copy(update={"counts": {arm: measure(stack, config) for arm, stack in stacks.items()}})


class Workspace:
    """Reads each dataset and study once. It writes only within `writing`, and only to studies that were `begun`."""

    def __init__(self) -> None:
        self.datasets: dict[str, Dataset] = {}
        """By the hash that settings have."""
        self._loaded: dict[str, Dataset] = {}
        self._provided: set[str] = set()
        self._code: dict[str, ModelCode] = {}
        self._manifests: dict[SweepConfig, Manifest] = {}
        self._studies: dict[Path, Study] = {}
        self._begun: dict[Settings, Study] = {}
        self._locks: ExitStack | None = None
        self._held: Path | None = None
        self._summary_due: dict[Path, float] = {}

    def dataset(self, config: SweepConfig) -> Dataset:
        if config.data not in self._loaded:
            self._loaded[config.data] = load_dataset(config.data, config.reading())
        return self._loaded[config.data]

    def provide(self, source: str, dataset: Dataset) -> None:
        """Takes data that has been read already, for the configs that name it as `source`."""
        self._loaded[source] = dataset
        self._provided.add(source)

    def named(self, flags: dict[str, Any]) -> dict[str, Any]:
        """The flags with a name in place of any `data=(images, labels)`."""
        data = flags.get("data")
        if (
            data is None
            or isinstance(data, str | Path)
            or (is_list(data) and all(isinstance(each, str | Path) for each in data))
        ):
            return flags
        dataset = dataset_of_arrays(data, Reading(**{key: flags.get(key) for key in Reading.model_fields}))
        self.provide(dataset.name, dataset)
        return flags | {"data": dataset.name}

    def code(self, config: SweepConfig) -> ModelCode | None:
        """A user's model, as its file was when it was first named."""
        if ":" in config.model and config.model not in self._code:
            self._code[config.model] = ModelCode.read(config.model)
        return self._code.get(config.model)

    def code_of(self, settings: Settings) -> ModelCode | None:
        """The model that a config has named for these settings, if one has."""
        return next(
            (
                each
                for each in self._code.values()
                if (each.label, each.sha256) == (settings.model, settings.model_sha256)
            ),
            None,
        )

    def manifest(self, config: SweepConfig) -> Manifest:
        """Of the study that `config` asks for."""
        if config not in self._manifests:
            dataset = self.dataset(config)
            if config.group_column and config.split != "stratified":
                raise DepthlawError(f"the {config.split} split would ignore group_column. Give --split stratified.")
            parts = split_dataset(dataset, config.split, config.n_train, config.n_test, config.held_out_from)
            sizes = {"n_train": len(parts.train), "n_test": len(parts.held_out)}
            start = {"held_out_from": None if config.held_out_from == len(parts.train) else config.held_out_from}
            others = {"data": dataset.identity(config.split), "arithmetic": arithmetic_of(config)}
            if code := self.code(config):
                others |= {"model": code.label, "model_sha256": code.sha256}
            settings = Settings.model_validate(recipe_of(config) | sizes | start | others)
            commonest = np.bincount(dataset.labels[parts.held_out]).max() / len(parts.held_out)
            manifest = Manifest(
                format=settings.format(),
                settings=settings,
                data=DataInfo.of(dataset, config.split),
                commonest=commonest,
            )
            check_grid_data(dataset, manifest.images(), config.grids[-1])
            self._manifests[config] = _counted(manifest.with_code(code), config)
            self.datasets[settings.data] = dataset
        return self._manifests[config]

    def _source(self, config: SweepConfig) -> Source:
        code, own = self.code(config), not is_builtin(config.data) and config.data not in self._provided
        data = str(Path(config.data).expanduser().absolute()) if own else None
        model = code and f"{code.path}:{code.function}"
        parent = config.tuned_from and str(config.tuned_from.resolve())
        reading = config.reading().changed()
        if config.labels and (table := Path(config.labels).expanduser()).is_file():
            reading["labels"] = str(table.absolute())
        return Source(data=data, model=model, tuned_from=parent, **reading)

    def check(self, config: SweepConfig) -> None:
        """Refuses a study that is past a limit."""
        manifest = self.manifest(config)
        for grid in config.grids:
            for depth in config.depths:
                check_stack(manifest.stack(grid, depth))

    def study(self, folder: Path, config: SweepConfig) -> Study:
        """The study as it stands, empty if it has not begun. A folder that holds other settings is refused."""
        if folder not in self._studies:
            manifest = self.manifest(config)
            check_same_settings(folder, stored_identity(folder), dict(manifest.settings))
            self._studies[folder] = study = open_or_begin(folder, manifest)
            study.manifest = study.manifest.model_copy(update={"counts": study.manifest.counts | manifest.counts})
        return self._studies[folder]

    def studies(self) -> list[Study]:
        return list(self._studies.values())

    @contextmanager
    def writing(self, folder: Path) -> Iterator[None]:
        """Holds `folder` against other sweeps, and leaves every summary up to date."""
        with ExitStack() as self._locks:
            self._locks.enter_context(exclusive(folder))
            self._held = folder
            self._studies.clear()  # another sweep may have added to them before the lock was had
            try:
                yield
            finally:
                for study in self._begun.values():
                    study.write_summary()
                self._begun.clear()

    def begin(self, folder: Path, config: SweepConfig, wanted: RunRange | None = None) -> None:
        """Makes a study ready for `store`, and records the runs that are `wanted` of it."""
        study = self.study(folder, config)
        if study.settings not in self._begun:
            assert self._locks
            if folder != self._held:
                self._locks.enter_context(exclusive(folder))
            study.plan(wanted, self.manifest(config).commonest)
            if (source := self._source(config)) != Source():
                study.remember(source)
            self._begun[study.settings] = study

    def store(self, run: Run) -> None:
        study = self._begun[run.settings]
        study.add(run)
        if (now := time.monotonic()) > self._summary_due.get(study.folder, 0):
            study.write_summary()
            self._summary_due[study.folder] = now + max(SUMMARY_INTERVAL, 20 * (time.monotonic() - now))
