"""An experiment's folder: `experiment.json`, and a study's folder for each variant."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import as_text
from depthlaw.settings.sweep import Goal, Recipe, RunKey, RunRange, SplitName, SweepConfig
from depthlaw.store.records import Record, read_record
from depthlaw.store.study import EXPERIMENT, MANIFEST, Study, open_study, stored_settings
from depthlaw.support.files import write_atomically

TUNING = "tuning"
"""The subfolder for the studies whose runs choose the tuned setting, and score nothing."""

Value = bool | int | float | str | None
Subfolder = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]


class Choice(Record):
    """The value of the tuned setting at one grid and depth."""

    grid: int
    depth: int
    value: Value
    folder: Subfolder
    """The study that holds this arm's runs."""
    at_end: bool = False
    """Whether it is the smallest or the largest value tried, so that a better one may lie beyond."""
    borrowed: bool = False
    """Whether it was chosen for another depth or in another experiment."""


class Variant(Record):
    """One curve of accuracy over grids and depths: a study, or with tuning a study for each chosen value."""

    values: dict[str, Value]
    """Of every axis but the tuned one. Data goes by its name."""
    folder: Subfolder | None = None
    choices: tuple[Choice, ...] = ()
    unfinished: tuple[tuple[int, int], ...] = ()
    """The grids and depths that the last sweep asked for and that have not chosen yet."""

    def label(self) -> str:
        return ", ".join(f"{key} {as_text(value) or 'none'}" for key, value in self.values.items())

    def folders(self) -> list[str]:
        return [self.folder] if self.folder else list(dict.fromkeys(choice.folder for choice in self.choices))


class ExperimentManifest(Record):
    format: int = 2
    axes: dict[str, tuple[Value, ...]]
    tune: str | None = None
    tuned_from: str | None = None
    """The name of the experiment that chose the tuned values, if this one did not."""
    found: bool = False
    """Whether `find` made it, and chose its runs one by one."""
    named_grids: tuple[int, ...] = ()
    """The `--grids` of the last `find`, if it was given any."""
    goal: Goal | None = None
    """The budget and the margin of the last `find`, which reports and exports keep to unless they are given others."""
    shared: dict[str, Value]
    """The other settings, where they are not neutral. An experiment is extended only with the same."""
    planned: RunRange | None = None
    """What the last sweep asked of each of its variants."""
    variants: tuple[Variant, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.axes or not self.axes.keys() <= SweepConfig.model_fields.keys():
            raise ValueError("its axes are not settings of a sweep")
        if self.tune is not None and (self.tune not in self.axes or self.tune not in Recipe.model_fields):
            raise ValueError("it tunes a setting that is not one of its axes")
        for variant in self.variants:
            listed = all(value in self.axes.get(key, ()) for key, value in variant.values.items())
            if (
                not listed
                or variant.values.keys() != self.axes.keys() - {self.tune}
                or bool(variant.folder) == bool(self.tune)
            ):
                raise ValueError("a variant does not fit its axes")
        return self

    def identity(self) -> dict[str, Any]:
        return {"the list of axes": " ".join(self.axes), "tune": self.tune, "tuned_from": self.tuned_from} | self.shared

    def write(self, folder: Path) -> None:
        write_atomically(folder / EXPERIMENT, self.model_dump_json(indent=2) + "\n")


@dataclass
class Experiment:
    folder: Path
    manifest: ExperimentManifest
    studies: dict[str, Study]
    """The variants' studies that have begun, by their subfolders."""

    def arms(self, variant: Variant) -> dict[tuple[int, int], Study]:
        """The study that holds each grid and depth of a variant, for those that have runs."""
        held = {name: self.studies[name].arms().keys() for name in variant.folders() if name in self.studies}
        chosen = {(choice.grid, choice.depth): choice.folder for choice in variant.choices}
        arms = {arm: name for name in held for arm in held[name] if variant.folder or chosen.get(arm) == name}
        return {arm: self.studies[arms[arm]] for arm in sorted(arms)}

    def missing(self, variant: Variant) -> list[RunKey]:
        """The runs of a variant that a sweep asked for and that are not here."""
        planned = self.manifest.planned
        if variant.folder in self.studies:
            return self.studies[variant.folder].missing()
        if variant.folder or not planned:
            return planned.runs() if planned else []
        arms, asked = self.arms(variant), {*variant.unfinished, *((each.grid, each.depth) for each in variant.choices)}
        return [
            key for key in planned.runs() if key[:2] in asked and (key[:2] not in arms or key not in arms[key[:2]].runs)
        ]


def read_experiment_manifest(folder: Path) -> ExperimentManifest | None:
    return read_record(ExperimentManifest, folder / EXPERIMENT) if (folder / EXPERIMENT).exists() else None


def open_experiment(folder: str | Path) -> Experiment:
    folder = Path(folder)
    if not (manifest := read_experiment_manifest(folder)):
        raise DepthlawError(f"{folder} is not an experiment: it has no {EXPERIMENT}. Give a folder that a sweep wrote.")
    names = {name for variant in manifest.variants for name in variant.folders() if (folder / name / MANIFEST).exists()}
    return Experiment(folder, manifest, {name: open_study(folder / name) for name in sorted(names)})


def open_results(folder: Path) -> Study | Experiment:
    return open_experiment(folder) if (folder / EXPERIMENT).exists() else open_study(folder)


def stored_split(folder: Path | None) -> SplitName | None:
    """The split of the results in a folder, which a command that names none goes on with."""
    identity = stored_identity(folder) if folder else None
    return identity.get("split", "pooled") if identity else None


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """What the experiment or study in `folder` is of, or None if one could begin there."""
    manifest = read_experiment_manifest(folder)
    return manifest.identity() if manifest else stored_settings(folder)
