"""The recipe says how every model of a study is built and trained."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.values import REAL, Cost, Count, Rate, Share, Text

if TYPE_CHECKING:
    from depthlaw.model.family import Family

MAX_GRID = 256
HIDDEN_TARGET = 3136
CHANNELS = 32
MUON_LR = 0.12
ADAM_SHARE = 0.125
"""With `optimizer: muon`, the head keeps Adam at this share of the learning rate, and by default so do the biases."""
WIDTHS = ("hidden_target", "channels", "values_target", "macs_target")
"""The ways to set the width. A study has one of them, or both of the targets for the cost."""

SplitName = Literal["separated", "stratified", "pooled", "official"]
GROUPING_SPLITS = ("separated", "stratified")
"""These splits keep groups of images on one side."""
SPLIT_NAMES = "separated|stratified|pooled|official"
SPLIT_HELP = (
    "How the images are divided between training and scoring. Pooled shuffles them all. Official sets the data's own "
    "test part aside. Stratified does too, and keeps each class's share and each group of near-copies intact. "
    "Separated also keeps together neighbours that look alike, such as the frames of a clip."
)


def family_named(model: str) -> "Family":
    """Returns a model's family, or raises ValueError. The families are imported late, since `--help` needs no NumPy."""
    from depthlaw.model.families import family_of

    return family_of(model)


def usual_models() -> list[str]:
    """Lists the models that `find` chooses among if it is not told, in the order in which it prefers them."""
    from depthlaw.model.families import USUAL_FAMILIES

    return [kind.name for kind in USUAL_FAMILIES]


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


def in_pixels(length: float, grid: int) -> int:
    """Returns a `shift` or an `erase` at a grid. A share of the side is rounded to the nearest pixel."""
    return int(length) if length >= 1 else min(int(length * grid + 0.5), grid - 1)


def _pixels_or_share(shift: float) -> int | float:
    if shift > 1 and not shift.is_integer():
        raise ValueError("must be a whole number of pixels, or a share of the side below 1")
    return int(shift) if shift.is_integer() else shift


MODEL_HELP = (
    "The network: stack (convolutions of one width), convnet (with pooling and batch norm), mobile (with depthwise "
    "layers and shortcuts), resnet, plain (resnet without shortcuts), a pretrained timm/NAME, or your own "
    "FILE.py:FUNCTION."
)
ModelName = Annotated[Text, AfterValidator(lambda model: family_named(model).model)]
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
BlockKind = Literal["basic", "bottleneck"]
LIGHT_HELP = "Change the brightness and the contrast of training images at random."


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
            "The channels of every layer at every grid, in place of hidden_target. Layers on smaller sides have more.",
            f"{CHANNELS} for a convnet, 16 for mobile",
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
        bool,
        Setting(
            BOOLEAN, "Add a residual shortcut around each later layer that keeps its shape.", axis=True, engine=True
        ),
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
    model: Annotated[ModelName, Setting("NAME", MODEL_HELP, axis=True, engine=True, format=2)] = "stack"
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
            "With muon, the kernels take Muon's step at lr, and the head keeps Adam at an eighth of lr.",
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
    erase: Annotated[
        Shift,
        Setting(
            "N|SHARE",
            "Blank out a square with this side in each training image. A number below 1 is a share of the grid.",
            axis=True,
            engine=True,
            format=4,
        ),
    ] = 0
    light: Annotated[bool, Setting(BOOLEAN, LIGHT_HELP, axis=True, engine=True, format=4)] = False
    adam_share: Annotated[
        Rate,
        Setting(
            "X",
            "With muon, the share of lr with which Adam trains the gains, the biases and any depthwise kernels.",
            axis=True,
            format=4,
        ),
    ] = ADAM_SHARE
    widening: Annotated[
        float,
        Field(ge=1, le=4),
        REAL,
        Setting("X", "The factor by which mobile's width grows wherever its side halves.", axis=True, format=4),
    ] = 2.0
    stages: Annotated[
        Count,
        Field(le=6),
        Setting(
            "N",
            "The stages that share a ResNet's blocks. Each after the first halves the side and doubles the width.",
            axis=True,
            format=4,
        ),
    ] = 1
    block: Annotated[BlockKind, Setting("basic|bottleneck", "The kind of a ResNet's blocks.", axis=True, format=4)] = (
        "basic"
    )
    zero_init: Annotated[
        bool, Setting(BOOLEAN, "Start each block of a ResNet as its shortcut alone.", axis=True, format=4)
    ] = False
    norm: Annotated[
        Literal["batch", "chunk"],
        Setting(
            "chunk|batch",
            "What a ResNet's norms standardise together: 16 images, or the whole batch, which needs the torch engine.",
            "chunk, or that of the stored results",
            format=4,
        ),
    ] = "batch"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        family, changed = self.family, self.changed()
        if idle := [key for key in changed if key in family.idle_settings]:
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
        for key in changed:
            if owner := family.foreign_settings.get(key):
                cure = "Give --channels or --macs-target instead." if key in WIDTHS else "Leave it out."
                raise ValueError(f"{key} is a setting of the {owner}, and {self.model} has none. {cure}")
        if self.norm == "batch" and (shaped := changed.keys() & {"stages", "block", "zero_init"}):
            raise ValueError(f"{min(shaped)} needs norm chunk. Give --norm chunk, or leave it out.")
        return self

    @property
    def family(self) -> "Family":
        return family_named(self.model).for_recipe(self)

    def has(self, setting: str) -> bool:
        """Says whether this recipe's model has a setting. A head that is fitted to convergence has no `lr`, say."""
        return setting not in self.family.lacking

    def epochs_trained(self) -> int:
        """A model that has no `epochs` passes over its training images once."""
        return self.epochs if self.has("epochs") else 1

    def metric_name(self) -> str:
        return "balanced accuracy" if self.metric == "balanced" else "accuracy"

    def problem_at(self, grid: int) -> str | None:
        """Says why this recipe cannot train at a grid, and what to do, if it cannot."""
        if self.shift >= grid:
            return (
                f"shift {self.shift} would move an image out of grid {grid}. Give fewer pixels, or a share of the side "
                "such as --shift 0.0625."
            )
        if self.erase >= grid:
            return f"erase {self.erase} could blank out all of grid {grid}. Give fewer pixels, or a share such as 0.25."
        return self.family.problem_at(grid)

    def moves_images(self) -> bool:
        return bool(self.flip or self.shift or self.erase or self.light)

    def as_stored(self) -> dict[str, Any]:
        """The recipe's settings with the default width spelled out, as a study stores them."""
        recipe = {key: getattr(self, key) for key in Recipe.model_fields}
        return recipe if any(recipe[key] for key in WIDTHS) else recipe | dict(self.family.default_width)


NEUTRAL = {key: field.default for key, field in Recipe.model_fields.items()}
ENGINE_SETTINGS = frozenset(key for key, setting in Recipe.declared().items() if setting.engine)
