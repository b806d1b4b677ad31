"""What a sweep is asked to do, and the settings that define a study."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.reading import Reading
from depthlaw.settings.values import MAX_LIST, REAL, WHOLE, WHOLE_SET, Count, Jobs, Rate, Seed, Share, Text

MAX_GRID = 256
MAX_STACK_GRID = 64
MAX_DEPTH = 64
MAX_RUNS = MAX_LIST
HIDDEN_TARGET = 3136
CONVNET_CHANNELS = 32
MUON_LR = 0.12
IN_MEMORY = "function:"
"""The name of a model that was given as a Python function starts with this."""
WIDTHS = ("hidden_target", "channels", "values_target", "macs_target")
"""The ways to set the width. A study has one of them, or both of the targets for the cost."""

SplitName = Literal["separated", "stratified", "pooled", "official"]
GROUPING_SPLITS = ("separated", "stratified")
"""These splits keep groups of images on one side."""
SPLIT_NAMES = "separated|stratified|pooled|official"
TestPart = Literal["unused", "held_out"]
EngineName = Literal["auto", "cuda", "cpu", "dense", "torch"]
Grid = Annotated[int, Field(ge=2, le=MAX_GRID)]
Grids = Annotated[tuple[Grid, ...], WHOLE_SET]
Cost = Annotated[int, Field(ge=1), WHOLE]

SPLIT_HELP = (
    "How the images are divided between training and scoring. Pooled shuffles them all. Official sets the data's own "
    "test part aside. Stratified does too, and keeps each class's share and each group of near-copies intact. "
    "Separated also keeps together neighbours that look alike, such as the frames of a clip."
)

Data = Annotated[
    Text,
    Field(min_length=1),
    Setting(
        "NAME|PATH",
        "The labelled images: a file, folder or zip of your own, or fashion-mnist, sample, mnist, cifar10 or cifar100.",
        axis=True,
    ),
]
Out = Annotated[Path | None, Setting("DIR", "The folder for the results.", "one in results/, named after the flags")]


def _model(name: str) -> str:
    if name not in ("stack", "convnet", "resnet", "plain") and not re.fullmatch(
        rf"timm/[\w.-]+|(.+\.py:|{IN_MEMORY})\w+", name
    ):
        raise ValueError("must be stack, convnet, resnet, plain, timm/NAME or FILE.py:FUNCTION")
    return name


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


def _pixels_or_share(shift: float) -> int | float:
    if shift > 1 and not shift.is_integer():
        raise ValueError("must be a whole number of pixels, or a share of the side below 1")
    return int(shift) if shift.is_integer() else shift


ModelChoice = Annotated[
    Text,
    AfterValidator(_model),
    Setting(
        "NAME",
        "The network: stack (convolutions of one width), convnet (with pooling and batch norm), resnet, plain (resnet "
        "without shortcuts), a pretrained timm/NAME, or your own FILE.py:FUNCTION.",
        axis=True,
        engine=True,
        format=2,
    ),
]
Kernel = Annotated[
    Count,
    Field(le=15),
    AfterValidator(_odd),
    Setting("N", "The side of the stack's convolution kernels, an odd number.", axis=True, engine=True, format=2),
]
Dilation = Annotated[
    Count,
    Field(le=32),
    Setting(
        "N", "The dilation of the stack's convolutions. With 1, a kernel has no gaps.", axis=True, engine=True, format=2
    ),
]
Epochs = Annotated[Count, Field(le=100_000)]
Shift = Annotated[float, Field(ge=0, lt=MAX_GRID), REAL, AfterValidator(_pixels_or_share)]
Metric = Literal["accuracy", "balanced"]
OWN_SETTINGS = {
    "stack": ("outside", "head", "residual", "branch_gain", "kernel", "dilation"),
    "convnet": ("downsample", "pooling"),
}
"""Only the model that they are listed under has these settings."""
PRETRAINED_SETTINGS = ("model", "split", "held_out_from", "detail", "balance", "metric")
"""A pretrained model has only these of a recipe's settings, since its blocks are frozen and its head is fitted."""


def is_pretrained(model: str) -> bool:
    return model.startswith("timm/") and ":" not in model


def settings_lacked_by(model: str) -> tuple[str, ...]:
    """Lists the settings that a model does not have. A convnet's layers shrink, so it has no one hidden size."""
    if is_pretrained(model):
        return tuple(key for key in Recipe.model_fields if key not in PRETRAINED_SETTINGS)
    of_others = tuple(key for owner, keys in OWN_SETTINGS.items() if owner != model for key in keys)
    return (*of_others, "hidden_target") if model == "convnet" else of_others


class RunKey(NamedTuple):
    """Names one run within a study."""

    grid: int
    depth: int
    seed: int

    def __str__(self) -> str:
        return f"{self.grid}x{self.grid} depth {self.depth} seed {self.seed}"


class Recipe(Options):
    """How every model of a study is built and trained. The defaults are those of the `original` study."""

    split: Annotated[
        SplitName,
        Setting(
            SPLIT_NAMES,
            SPLIT_HELP,
            "separated for your own data, pooled for the built-in sets",
            axis=True,
        ),
    ] = "pooled"
    epochs: Annotated[Epochs, Setting("N", "Passes over the training images.", axis=True)] = 40
    batch: Annotated[
        Count, Setting("N", "The batch size. An epoch's last batch may be smaller.", axis=True, engine=True)
    ] = 128
    lr: Annotated[Rate, Setting("RATE", "The learning rate.", f"0.001, or {MUON_LR} with muon alone", axis=True)] = 1e-3
    schedule: Annotated[
        Literal["constant", "linear"],
        Setting(
            "constant|linear",
            "With linear, the learning rate decays: step t of T (from 0) has 1 - t/T of it.",
            axis=True,
        ),
    ] = "constant"
    hidden_target: Annotated[
        Count | None,
        Setting(
            "N",
            "The size of a hidden layer. A grid of side n gets this divided by n^2 channels.",
            str(HIDDEN_TARGET),
            axis=True,
        ),
    ] = None
    channels: Annotated[
        Count | None,
        Setting(
            "N",
            "The channels of every layer at every grid, in place of hidden_target. A convnet's later layers have more.",
            f"{CONVNET_CHANNELS} for a convnet",
            axis=True,
        ),
    ] = None
    outside: Annotated[
        Literal["learned", "zero"],
        Setting(
            "learned|zero",
            "A layer has one weight for all pixels outside its 3x3 window. With zero it is not trained, which gives an "
            "ordinary convolution.",
            axis=True,
            engine=True,
        ),
    ] = "learned"
    head: Annotated[
        Literal["dense", "pooled"],
        Setting(
            "dense|pooled",
            "What the final linear layer, the head, reads: every position, or each channel's mean.",
            axis=True,
            engine=True,
        ),
    ] = "dense"
    residual: Annotated[
        bool, Setting(BOOLEAN, "Add a residual shortcut around each layer from the second on.", axis=True, engine=True)
    ] = False
    warmup: Annotated[
        Share,
        Setting(
            "SHARE",
            "The share of the steps over which the learning rate rises. Step t of T (from 1) has "
            "min(1, t / (warmup * T)) of it.",
            axis=True,
            format=2,
        ),
    ] = 0.0
    head_lr: Annotated[
        Literal["same", "scaled"],
        Setting(
            "same|scaled",
            "With scaled, the head's weights get min(1, 392 / its inputs) of the learning rate.",
            axis=True,
            engine=True,
            format=2,
        ),
    ] = "same"
    branch_gain: Annotated[
        Literal["one", "scaled"],
        Setting(
            "one|scaled",
            "With scaled, which needs residual, the norms' gains start at 1 / sqrt(depth) from layer 2 on.",
            axis=True,
            format=2,
        ),
    ] = "one"
    weight_decay: Annotated[
        float,
        Field(ge=0, le=1000),
        REAL,
        Setting(
            "X", "Weight decay as in AdamW, on the kernels and the head's weights.", axis=True, engine=True, format=2
        ),
    ] = 0.0
    detail: Annotated[
        Annotated[Count, Field(ge=2, le=MAX_GRID)] | None,
        Setting(
            "N",
            "Shrink the images to this side and enlarge them again, so that larger grids hold no more detail.",
            axis=True,
            format=2,
        ),
    ] = None
    values_target: Annotated[
        Cost | None,
        Setting(
            "N",
            "Give each model the most channels that fit in this many stored values (parameters).",
            axis=True,
            format=2,
        ),
    ] = None
    macs_target: Annotated[
        Cost | None,
        Setting(
            "N",
            "Give each model the most channels that fit in this many multiplies (multiply-accumulates for one image).",
            axis=True,
            format=2,
        ),
    ] = None
    model: ModelChoice = "stack"
    kernel: Kernel = 3
    dilation: Dilation = 1
    held_out_from: Annotated[
        Count | None,
        Setting("N", "The position in the shuffled data at which the held-out images start.", "n_train", format=2),
    ] = None
    downsample: Annotated[
        bool,
        Setting(
            BOOLEAN,
            "With false, all the layers of a convnet keep the grid's side and one width.",
            axis=True,
            engine=True,
            format=3,
        ),
    ] = True
    pooling: Annotated[
        Literal["early", "even"],
        Setting(
            "early|even",
            "Where a convnet pools. Early leaves most layers on small sides, and even spreads the pools out.",
            axis=True,
            format=3,
        ),
    ] = "early"
    optimizer: Annotated[
        Literal["adam", "muon"],
        Setting(
            "adam|muon",
            "With muon, the kernels take Muon's step at lr, and the other weights keep Adam at an eighth of lr.",
            axis=True,
            engine=True,
            format=3,
        ),
    ] = "adam"
    flip: Annotated[
        bool,
        Setting(
            BOOLEAN,
            "Mirror each training image, left to right, in every other epoch.",
            axis=True,
            engine=True,
            format=3,
        ),
    ] = False
    shift: Annotated[
        Shift,
        Setting(
            "N|SHARE",
            "Shift each training image at random by up to this many pixels. A number below 1 is a share of the grid.",
            axis=True,
            engine=True,
            format=3,
        ),
    ] = 0
    label_smoothing: Annotated[
        Share,
        Field(lt=1),
        Setting("SHARE", "The share of each label that is spread over all classes.", axis=True, engine=True, format=3),
    ] = 0.0
    balance: Annotated[
        bool,
        Setting(
            BOOLEAN,
            "Keep rare classes from being neglected: in training, add the log of each class's share to its logit.",
            axis=True,
            engine=True,
            format=3,
        ),
    ] = False
    metric: Annotated[
        Metric,
        Setting(
            "accuracy|balanced",
            "What tuning, curves and the recommendation go by. Balanced is the mean of the classes' recalls.",
            format=3,
        ),
    ] = "accuracy"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if idle := [key for key in self.changed() if key in self.idle()]:
            raise ValueError(
                f"{self.model} is frozen, and its head is fitted to convergence. Leave out {', '.join(idle)}."
            )
        given = [key for key in WIDTHS if getattr(self, key)]
        if len(given) > 1 and given != ["values_target", "macs_target"]:
            raise ValueError(f"{given[0]} and {given[1]} both set the width. Give one of them.")
        if self.branch_gain == "scaled" and not self.residual:
            raise ValueError("branch_gain scaled needs shortcuts. Add --residual, or leave it out.")
        if self.pooling == "even" and not self.downsample:
            raise ValueError("pooling even needs a convnet that downsamples. Leave out one of the two settings.")
        for key in self.lacking():
            if getattr(self, key) != Recipe.model_fields[key].default:
                owner = next((model for model, keys in OWN_SETTINGS.items() if key in keys), "stack")
                cure = "Give --channels or --macs-target instead." if key in WIDTHS else "Leave it out."
                raise ValueError(f"{key} is a setting of the {owner}, and {self.model} has none. {cure}")
        return self

    def lacking(self) -> tuple[str, ...]:
        """The settings that this model does not have."""
        return settings_lacked_by(self.model)

    def idle(self) -> tuple[str, ...]:
        """The settings that have no effect on a pretrained model, and that are neither stored nor shown for one."""
        return self.lacking() if self.is_pretrained() else ()

    def epochs_trained(self) -> int:
        """A pretrained model passes over its training images once."""
        return 1 if self.is_pretrained() else self.epochs

    def is_users_model(self) -> bool:
        return ":" in self.model

    def is_pretrained(self) -> bool:
        return is_pretrained(self.model)

    def metric_name(self) -> str:
        return "balanced accuracy" if self.metric == "balanced" else "accuracy"

    def problem_at(self, grid: int) -> str | None:
        """Says why this recipe cannot train at a grid, and what to do, if it cannot."""
        if self.model == "stack" and grid > MAX_STACK_GRID:
            return (
                f"grids must be at most {MAX_STACK_GRID} for the stack; got {grid}. Lower it, or give --model convnet."
            )
        if self.shift >= grid:
            return (
                f"shift {self.shift} would move an image out of grid {grid}. Give fewer pixels, or a share of the side "
                "such as --shift 0.0625."
            )
        return None

    def shift_pixels(self, grid: int) -> int:
        """Returns the largest shift at a grid. A share of the side is rounded to the nearest pixel."""
        return int(self.shift) if self.shift >= 1 else min(int(self.shift * grid + 0.5), grid - 1)

    def as_stored(self) -> dict[str, Any]:
        """The recipe's settings with the default width spelled out, as a study stores them."""
        recipe = {key: getattr(self, key) for key in Recipe.model_fields}
        width = {"channels": CONVNET_CHANNELS} if self.model == "convnet" else {"hidden_target": HIDDEN_TARGET}
        return recipe if self.is_pretrained() or any(recipe[key] for key in WIDTHS) else recipe | width


class Settings(Recipe):
    """Everything but grid, depth and seed that decides a run's results. Equal settings mean the same study."""

    data: str
    """SHA-256 of the data's content."""
    n_train: Count
    n_test: Count
    arithmetic: str
    """The version of the bit-exact arithmetic, or the name of an engine that is not bit-exact."""
    model_sha256: str | None = None
    """SHA-256 of a pretrained model's weights, or of the file of a user's model, whose `model` then has no path."""

    test_part: TestPart | None = None
    """A run is also scored on the data's test part, unless that is `unused` or stands in for the `held_out` images."""
    horizons: tuple[tuple[int, Count], ...] | None = None
    """If a run was paced by the clock: from each of these epochs on, its schedule aimed to end after so many."""

    def horizon(self, epoch: int) -> int:
        """Returns the number of epochs that the schedule aims at, once this many are done."""
        return [aim for start, aim in ((0, self.epochs_trained()), *(self.horizons or ())) if start <= epoch][-1]

    def differences(self, other: "Settings") -> dict[str, tuple[Any, Any]]:
        return {key: (mine, getattr(other, key)) for key, mine in self if mine != getattr(other, key)}

    def format(self) -> int:
        """The earliest result format that can hold these settings."""
        if self.split == "separated":
            return 4
        later = self.test_part or self.horizons or (self.values_target and self.macs_target)
        if later or self.split == "stratified" or self.model == "convnet" or self.is_pretrained():
            return 3
        return max((each.format for key, each in LATER.items() if getattr(self, key) != NEUTRAL[key]), default=1)

    def listed(self) -> dict[str, Any]:
        """The settings as reports list them: those of format 3 appear only where they are not neutral."""
        unlisted = {key: NEUTRAL[key] for key, each in LATER.items() if each.format >= 3} | OF_FIND
        return {key: value for key, value in self if (key, value) not in unlisted.items() and key not in self.idle()}

    @model_serializer(mode="wrap")
    def _without_later_neutrals(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        later = {key: NEUTRAL[key] for key in (*LATER, *self.idle())} | {"model_sha256": None} | OF_FIND
        return {key: value for key, value in handler(self).items() if (key, value) not in later.items()}


OF_FIND = {"test_part": None, "horizons": None}
"""The settings that only `find` gives a value, with the value that they have in a sweep."""
NEUTRAL = dict(Recipe())
LATER = {key: setting for key, setting in Recipe.declared().items() if setting.format > 1}
ENGINE_SETTINGS = frozenset(key for key, setting in Recipe.declared().items() if setting.engine)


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
        EngineName,
        Setting(
            "auto|cuda|cpu|dense|torch",
            "What trains the models. Auto takes cuda if a GPU works and otherwise cpu, or torch for what those lack.",
        ),
    ] = "auto"
    jobs: Annotated[
        Jobs | None,
        Setting(
            "N", "How many CPU cores to use. Each model has one, and a convnet also takes spare ones.", "all cores"
        ),
    ] = None
    scheduler: Annotated[
        str | None, Setting("ADDRESS", "The address of a Dask scheduler, to train on its cluster.")
    ] = None


class ExactPlacement(Placement):
    """Where `verify` and `reproduce` train."""

    engine: Annotated[
        Literal["auto", "cuda", "cpu"],
        Setting("auto|cuda|cpu", "What trains the models. Auto takes cuda if a GPU works and otherwise cpu."),
    ] = "auto"


class _Source(Options):
    data: Data = "fashion-mnist"


class DataChoice(Reading, _Source):
    """Some data, and how to read it."""

    def check_groups_are_kept_by(self, split: str) -> None:
        if self.group_column and split not in GROUPING_SPLITS:
            raise DepthlawError(f"the {split} split would ignore group_column. Give --split separated.")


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


class Budget(Options):
    """What a model may cost."""

    max_values: Annotated[
        Cost | None, Setting("N", "Recommend a model of at most this many stored values (parameters).")
    ] = None
    max_macs: Annotated[
        Cost | None,
        Setting("N", "Recommend a model of at most this many multiplies (multiply-accumulates for one image)."),
    ] = None

    def limited(self) -> bool:
        return self.max_values is not None or self.max_macs is not None

    def allows(self, values: int | None, macs: int | None) -> bool:
        limits = ((values, self.max_values), (macs, self.max_macs))
        return all(limit is None or (cost is not None and cost <= limit) for cost, limit in limits)


class Goal(Budget):
    """What counts as good enough, and what that may cost."""

    margin: Annotated[
        float,
        Field(ge=0),
        REAL,
        Setting("X", "A depth whose score is within this of the best is good enough. For accuracy, 0.01 is one point."),
    ] = 0.005
