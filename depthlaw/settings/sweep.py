"""What a sweep is asked to do: which runs to train, with which recipe and data, and where."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.reading import DataChoice
from depthlaw.settings.recipe import MAX_GRID, Recipe
from depthlaw.settings.values import MAX_LIST, WHOLE_SET, Count, Jobs, Seed

MAX_DEPTH = 64
MAX_RUNS = MAX_LIST

Grids = Annotated[tuple[Annotated[int, Field(ge=2, le=MAX_GRID)], ...], WHOLE_SET]
Out = Annotated[Path | None, Setting("DIR", "The folder for the results.", "one in results/, named after the flags")]


class RunKey(NamedTuple):
    """Names one run within a study."""

    grid: int
    depth: int
    seed: int

    def __str__(self) -> str:
        return f"{self.grid}x{self.grid} depth {self.depth} seed {self.seed}"


class RunRange(Options):
    """Every combination of some grids, depths and seeds."""

    grids: Annotated[
        Grids,
        Setting(
            "N...",
            "The sizes to shrink the images to, as sides from 2 to 256 (64 for the stack).",
        ),
    ] = (7, 14, 28)
    depths: Annotated[
        tuple[Annotated[int, Field(ge=1, le=MAX_DEPTH)], ...],
        WHOLE_SET,
        Setting("N...", "The numbers of layers to try, up to 64. Lists and ranges mix, as in 1-3 5 8.", "1-5"),
    ] = (1, 2, 3, 4, 5)
    seeds: Annotated[
        tuple[Seed, ...],
        WHOLE_SET,
        Setting(
            "N...", "The seeds to train each model with. A seed sets the initial weights and the order of the images."
        ),
    ] = (0, 1)

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        count = len(self.grids) * len(self.depths) * len(self.seeds)
        if count > MAX_RUNS:
            raise ValueError(f"grids x depths x seeds is {count:,} runs; the limit is {MAX_RUNS:,}. Ask for fewer.")
        return self

    def runs(self) -> list[RunKey]:
        return [RunKey(grid, depth, seed) for grid in self.grids for depth in self.depths for seed in self.seeds]


class Placement(Options):
    """Where runs train."""

    engine: Annotated[
        Literal["auto", "cuda", "cpu", "dense", "torch"],
        Setting(
            "auto|cuda|cpu|dense|torch",
            "What trains the models. Auto takes the faster of cuda and cpu, or torch for what those lack.",
        ),
    ] = "auto"
    jobs: Annotated[
        Jobs | None,
        Setting(
            "N",
            "How many CPU cores to use. Each model has one, and any but the stack also takes spare ones.",
            "all cores",
        ),
    ] = None
    scheduler: Annotated[
        str | None, Setting("ADDRESS", "The address of a Dask scheduler, to train on its cluster.")
    ] = None


class ExactPlacement(Placement):
    """Where `verify` and `reproduce` train."""

    engine: Annotated[
        Literal["auto", "cuda", "cpu"],
        Setting("auto|cuda|cpu", "What trains the models. Auto takes the faster of cuda and cpu."),
    ] = "auto"


class _Sizes(Options):
    n_train: Annotated[Count | None, Setting("N", "The number of training images.", "20000", axis=True)] = None
    n_test: Annotated[
        Count | None, Setting("N", "The number of held-out images, on which models are scored.", "10000", axis=True)
    ] = None


class Training(Recipe, _Sizes):
    """A recipe, and on how many images it trains and is scored."""


class SweepConfig(Placement, Training, DataChoice, RunRange):
    """One study's worth of a sweep. Each field is both a YAML key and a flag."""

    tune: Annotated[
        Annotated[str, AfterValidator(lambda key: key.replace("-", "_"))] | None,
        Setting(
            "SETTING",
            "A setting with several values, such as lr. Each grid and depth tries them all and keeps its best.",
        ),
    ] = None
    tuned_from: Annotated[
        Path | None,
        Setting(
            "DIR", "The folder of an earlier tuned sweep. Each grid and depth reuses the value that it chose there."
        ),
    ] = None
    out: Out = None
    publish: Annotated[bool, Setting(BOOLEAN, "Allow this sweep to add runs to a study in results/published.")] = False

    @model_validator(mode="after")
    def _fits_the_grids(self) -> Self:
        if problem := self.problem_at(self.grids[-1]) or self.problem_at(self.grids[0]):
            raise ValueError(problem)
        return self

    def training(self) -> Training:
        return Training(**self.model_dump(include=set(Training.model_fields)))

    def run_range(self) -> RunRange:
        return RunRange(grids=self.grids, depths=self.depths, seeds=self.seeds)
