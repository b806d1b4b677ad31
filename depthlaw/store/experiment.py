"""`experiment.json`: what was asked of an experiment, and what its searches have decided."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from depthlaw.settings.declare import as_text
from depthlaw.settings.find import FindConfig, Overrides
from depthlaw.settings.goal import Budget, Goal
from depthlaw.settings.recipe import NEUTRAL, Recipe, SplitName, usual_models
from depthlaw.settings.sweep import RunKey, RunRange, SweepConfig, Training
from depthlaw.store.study import EXPERIMENT, stored_settings
from depthlaw.support.records import Record, is_absent, read_record

TUNING = "tuning"
"""The subfolder for the studies whose runs only choose the tuned setting, and are left out of reports."""
RECIPE_OF_FIND = [key for key in Recipe.model_fields if key in FindConfig.model_fields.keys() - Overrides.model_fields]
FIND_IDENTITY = ("data", *RECIPE_OF_FIND, "model_sha256", "arithmetic")
"""A folder of `find` is added to only with the same values of these settings."""

Value = bool | int | float | str | None
Subfolder = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]


def label_of(values: dict[str, Value]) -> str:
    return ", ".join(f"{key} {as_text(value) or 'none'}" for key, value in values.items())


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
    """The variant's value of each setting that varies, except the tuned one. Data goes by its name."""
    folder: Subfolder | None = None
    choices: tuple[Choice, ...] = ()
    unfinished: tuple[tuple[int, int], ...] = ()
    """The grids and depths that the last sweep asked for and that have not chosen yet."""

    def label(self) -> str:
        return label_of(self.values)

    def folders(self) -> list[str]:
        return [self.folder] if self.folder else list(dict.fromkeys(choice.folder for choice in self.choices))


class FindRequest(Budget, Overrides):
    """What a user asked of `find`, as far as that decides which models are acceptable."""

    grids: tuple[int, ...] | None = None


class SearchPlan(Record):
    """The short runs with which `find` compares grids and depths. A later `find` goes on with them."""

    request: FindRequest
    grids: tuple[int, ...]
    training: Training


class FinalRun(Record):
    """Names a final run of `find`."""

    request: FindRequest
    folder: Subfolder
    key: RunKey
    time: float
    """The seconds that its `find` was given."""
    could_go_on: bool
    """Whether it would have been larger or longer with more time."""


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
    stopped: Literal["tight", "flat", "time"] | None = None
    """Why the last search of `find` stopped: its choice was clear, no run would make it so, or its time ended."""
    search: SearchPlan | None = Field(None, exclude_if=is_absent)
    finals: tuple[FinalRun, ...] = Field((), exclude_if=lambda finals: not finals)
    """The best final run for each request that `find` has had here."""
    shared: dict[str, Value]
    """The other settings, where they are not neutral. An experiment is extended only with the same."""
    planned: RunRange | None = None
    """What the last sweep asked of each of its variants."""
    variants: tuple[Variant, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.axes or self.found) or not self.axes.keys() <= SweepConfig.model_fields.keys():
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

    @property
    def final(self) -> FinalRun | None:
        """The final run for the last request, if there is one."""
        return next((each for each in self.finals if self.search and each.request == self.search.request), None)

    def identity(self) -> dict[str, Any]:
        """What a folder has to agree in, to be added to. `find` chooses its own recipe each time."""
        if self.found:
            facts = {"made by": "find"} | {key: self.shared.get(key, NEUTRAL.get(key)) for key in FIND_IDENTITY}
            return facts | ({"model": "a usual one"} if facts["model"] in usual_models() else {})
        return {"the list of axes": " ".join(self.axes), "tune": self.tune, "tuned_from": self.tuned_from} | self.shared

    def choices_of(self, values: dict[str, Value]) -> tuple[Choice, ...]:
        return next((variant.choices for variant in self.variants if variant.values == values), ())

    def with_variant(self, variant: Variant) -> Self:
        """With this variant in place of any that has its values, in the order of the axes."""
        variants = [*(each for each in self.variants if each.values != variant.values), variant]
        variants.sort(key=lambda each: [self.axes[key].index(value) for key, value in each.values.items()])
        return self.model_copy(update={"variants": tuple(variants)})


def read_experiment_manifest(folder: Path) -> ExperimentManifest | None:
    return read_record(ExperimentManifest, folder / EXPERIMENT) if (folder / EXPERIMENT).exists() else None


def stored_split(folder: Path | None) -> SplitName | None:
    """The split of the results in a folder, which a command that names none goes on with."""
    identity = stored_identity(folder) if folder else None
    return identity.get("split", "pooled") if identity else None


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """What the experiment or study in `folder` is of, or None if one could begin there."""
    manifest = read_experiment_manifest(folder)
    return manifest.identity() if manifest else stored_settings(folder)
