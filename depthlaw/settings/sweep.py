"""What a sweep is asked to do, and the settings that define a study."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.reading import Reading
from depthlaw.settings.values import MAX_LIST, REAL, WHOLE, WHOLE_SET, Count, Jobs, Rate, Seed, Share, Text

MAX_GRID = 64
MAX_DEPTH = 64
MAX_RUNS = MAX_LIST
HIDDEN_TARGET = 3136
WIDTHS = ("hidden_target", "channels", "values_target", "macs_target")
"""The ways to set the width, of which a study has one."""

SplitName = Literal["stratified", "pooled", "official"]
EngineName = Literal["auto", "cuda", "cpu", "dense", "torch"]
Grid = Annotated[int, Field(ge=2, le=MAX_GRID)]
Grids = Annotated[tuple[Grid, ...], WHOLE_SET]
Cost = Annotated[int, Field(ge=1), WHOLE]

Data = Annotated[
    Text,
    Field(min_length=1),
    Setting(
        "NAME|PATH",
        "A file, folder or zip of your own, or fashion-mnist, sample, mnist, cifar10 or cifar100.",
        axis=True,
    ),
]
Out = Annotated[Path | None, Setting("DIR", "The folder for the results.", "named after what flags changed")]


def _model(name: str) -> str:
    if name not in ("stack", "resnet", "plain") and not re.fullmatch(r".+\.py:\w+", name):
        raise ValueError("must be stack, resnet, plain or FILE.py:FUNCTION")
    return name


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


ModelChoice = Annotated[
    Text,
    AfterValidator(_model),
    Setting("NAME", "stack, resnet, plain, or your own FILE.py:FUNCTION.", axis=True, engine=True, format=2),
]
Kernel = Annotated[
    Count,
    Field(le=15),
    AfterValidator(_odd),
    Setting("N", "The side of the stack's kernels.", axis=True, engine=True, format=2),
]
Dilation = Annotated[
    Count, Field(le=32), Setting("N", "The spacing of a kernel's taps.", axis=True, engine=True, format=2)
]
STACK_ONLY = ("outside", "head", "residual", "branch_gain", "kernel", "dilation")
TORCH_ONLY = ("model", "kernel", "dilation")


class RunKey(NamedTuple):
    """Names one run within a study."""

    grid: int
    depth: int
    seed: int

    def __str__(self) -> str:
        return f"{self.grid}x{self.grid} depth {self.depth} seed {self.seed}"


class Recipe(Options):
    """How every model of a study is built and trained. The defaults are the original script's."""

    split: Annotated[
        SplitName,
        Setting(
            "stratified|pooled|official",
            "How the images are divided. Stratified keeps the test part, near-copies and groups apart.",
            "stratified for your own data, pooled for the built-in sets",
            axis=True,
        ),
    ] = "pooled"
    epochs: Annotated[Count, Field(le=100_000), Setting("N", "Passes over the training images.", axis=True)] = 40
    batch: Annotated[
        Count, Setting("N", "Images in a step. The last batch may be smaller.", axis=True, engine=True)
    ] = 128
    lr: Annotated[Rate, Setting("RATE", "Adam's learning rate.", axis=True)] = 1e-3
    schedule: Annotated[
        Literal["constant", "linear"],
        Setting("constant|linear", "With linear, step t of T (from 0) has its rate times 1 - t/T.", axis=True),
    ] = "constant"
    hidden_target: Annotated[
        Count | None, Setting("N", "Each grid gets this over grid^2 channels.", str(HIDDEN_TARGET), axis=True)
    ] = None
    channels: Annotated[
        Count | None, Setting("N", "Sets the width instead: the same channels everywhere.", axis=True)
    ] = None
    outside: Annotated[
        Literal["learned", "zero"],
        Setting("learned|zero", "Whether the weight outside the 3x3 window is trained.", axis=True, engine=True),
    ] = "learned"
    head: Annotated[
        Literal["dense", "pooled"],
        Setting("dense|pooled", "The head reads every position, or each channel's mean.", axis=True, engine=True),
    ] = "dense"
    residual: Annotated[
        bool, Setting(BOOLEAN, "Shortcuts around each layer from the second on.", axis=True, engine=True)
    ] = False
    warmup: Annotated[
        Share,
        Setting("SHARE", "Step t of T (from 1) has its rate times min(1, t / (warmup * T)).", axis=True, format=2),
    ] = 0.0
    head_lr: Annotated[
        Literal["same", "scaled"],
        Setting(
            "same|scaled",
            "With scaled, the head's weights learn at min(1, 392 / features) of the rate.",
            axis=True,
            engine=True,
            format=2,
        ),
    ] = "same"
    branch_gain: Annotated[
        Literal["one", "scaled"],
        Setting(
            "one|scaled",
            "With scaled and shortcuts, gains start at 1 / sqrt(depth) from layer 2 on.",
            axis=True,
            format=2,
        ),
    ] = "one"
    weight_decay: Annotated[
        float,
        Field(ge=0, le=1000),
        REAL,
        Setting("X", "Decoupled decay of the kernels and the head's weights.", axis=True, engine=True, format=2),
    ] = 0.0
    detail: Annotated[
        Annotated[Count, Field(ge=2, le=MAX_GRID)] | None,
        Setting("N", "Average the images to this side, and then enlarge them to the grid.", axis=True, format=2),
    ] = None
    values_target: Annotated[
        Cost | None,
        Setting("N", "Sets the width instead: the most channels within this many stored values.", axis=True, format=2),
    ] = None
    macs_target: Annotated[
        Cost | None,
        Setting("N", "Sets the width instead: the most channels within this many multiplies.", axis=True, format=2),
    ] = None
    model: ModelChoice = "stack"
    kernel: Kernel = 3
    dilation: Dilation = 1
    held_out_from: Annotated[
        Count | None, Setting("N", "Where the held-out images start in the shuffle.", "n_train", format=2)
    ] = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(given := [key for key in WIDTHS if getattr(self, key)]) > 1:
            raise ValueError(f"{given[0]} and {given[1]} both set the width. Give one of them.")
        if self.branch_gain == "scaled" and not self.residual:
            raise ValueError("branch_gain scaled needs shortcuts. Add --residual, or leave it out.")
        if given := [key for key in self.lacking() if getattr(self, key) != Recipe.model_fields[key].default]:
            raise ValueError(f"{given[0]} is a setting of the stack, and {self.model} has none. Leave it out.")
        return self

    def lacking(self) -> tuple[str, ...]:
        """The settings that this model does not have."""
        return () if self.model == "stack" else STACK_ONLY

    def is_users_model(self) -> bool:
        return ":" in self.model

    def inexact_engine(self, engine: str) -> str | None:
        """The engine that trains this recipe when `engine` is asked for, if that is one that promises no bits."""
        if engine == "auto" and not self.changed().keys().isdisjoint(TORCH_ONLY):
            return "torch"
        return engine if engine in ("dense", "torch") else None

    def as_stored(self) -> dict[str, Any]:
        """The recipe's settings with the default width spelled out, as a study stores them."""
        recipe = {key: getattr(self, key) for key in Recipe.model_fields}
        return recipe if any(recipe[key] for key in WIDTHS) else recipe | {"hidden_target": HIDDEN_TARGET}


class Settings(Recipe):
    """Everything but grid, depth and seed that decides a run's results. Equal settings mean the same study."""

    data: str
    """SHA-256 of the data's content."""
    n_train: Count
    n_test: Count
    arithmetic: str
    """The arithmetic version, or the name of an engine that promises no bits."""
    model_sha256: str | None = None
    """Of the source of a user's model, whose `model` has only the file's name."""

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        return {key: (mine, getattr(other, key)) for key, mine in self if mine != getattr(other, key)}

    def format(self) -> int:
        """The earliest result format that can hold these settings."""
        if self.split == "stratified":
            return 3
        return max((each.format for key, each in LATER.items() if getattr(self, key) != NEUTRAL[key]), default=1)

    @model_serializer(mode="wrap")
    def _without_later_neutrals(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        later = {key: NEUTRAL[key] for key in LATER} | {"model_sha256": None}
        return {key: value for key, value in handler(self).items() if (key, value) not in later.items()}


NEUTRAL = dict(Recipe())
LATER = {key: setting for key, setting in Recipe.declared().items() if setting.format > 1}


class RunRange(Options):
    """Every combination of some grids, depths and seeds."""

    grids: Annotated[Grids, Setting("N...", "Image sides, from 2 to 64 and at most the images' own.")] = (7, 14, 28)
    depths: Annotated[
        tuple[Annotated[int, Field(ge=1, le=MAX_DEPTH)], ...],
        WHOLE_SET,
        Setting("N...", "Layers, up to 64. Lists and ranges mix, as in 1-3 5 8.", "1-5"),
    ] = (1, 2, 3, 4, 5)
    seeds: Annotated[
        tuple[Seed, ...], WHOLE_SET, Setting("N...", "A seed sets the initial weights and the order of the images.")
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
        EngineName,
        Setting(
            "auto|cuda|cpu|dense|torch", "With auto, cuda if a GPU works and otherwise cpu, or torch where needed."
        ),
    ] = "auto"
    jobs: Annotated[Jobs | None, Setting("N", "Runs trained at once on a CPU, each on one core.", "all cores")] = None
    scheduler: Annotated[str | None, Setting("ADDRESS", "A Dask cluster to train on.")] = None


class ExactPlacement(Placement):
    """Where `verify` and `reproduce` train."""

    engine: Annotated[
        Literal["auto", "cuda", "cpu"], Setting("auto|cuda|cpu", "With auto, cuda if a GPU works and otherwise cpu.")
    ] = "auto"


class _Source(Options):
    data: Data = "fashion-mnist"


class DataChoice(Reading, _Source):
    """Some data, and how to read it."""


class _Sizes(Options):
    n_train: Annotated[Count | None, Setting("N", "Training images.", "20000", axis=True)] = None
    n_test: Annotated[Count | None, Setting("N", "Held-out images.", "10000", axis=True)] = None


class Training(Recipe, _Sizes):
    """A recipe, and on how many images it trains and is scored."""


class SweepConfig(Placement, Training, DataChoice, RunRange):
    """One study's worth of a sweep. Each field is both a YAML key and a flag."""

    tune: Annotated[
        Annotated[str, AfterValidator(lambda key: key.replace("-", "_"))] | None,
        Setting("SETTING", "Each grid and depth picks its own value from this setting's list."),
    ] = None
    tuned_from: Annotated[
        Path | None, Setting("DIR", "Each grid and depth takes the value that it picked in this tuned experiment.")
    ] = None
    out: Out = None
    publish: Annotated[bool, Setting(BOOLEAN, "Allows adding runs to results in results/published.")] = False

    def training(self) -> Training:
        return Training(**self.model_dump(include=set(Training.model_fields)))

    def run_range(self) -> RunRange:
        return RunRange(grids=self.grids, depths=self.depths, seeds=self.seeds)


class Budget(Options):
    """What a model may cost."""

    max_values: Annotated[Cost | None, Setting("N", "Recommend a model of at most this many stored values.")] = None
    max_macs: Annotated[Cost | None, Setting("N", "Recommend a model of at most this many multiplies an image.")] = None

    def limited(self) -> bool:
        return self.max_values is not None or self.max_macs is not None

    def allows(self, values: int | None, macs: int | None) -> bool:
        limits = ((values, self.max_values), (macs, self.max_macs))
        return all(limit is None or (cost is not None and cost <= limit) for cost, limit in limits)


class Goal(Budget):
    """What counts as good enough, and what that may cost."""

    margin: Annotated[
        float, Field(ge=0), REAL, Setting("X", "A depth whose score is within this of the best is good enough.")
    ] = 0.005
