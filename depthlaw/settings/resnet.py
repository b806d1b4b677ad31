"""Declares the architectures of ResNets and the settings that train them. Nothing here needs torch."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.options import CONFIGS, find_config, read_yaml, validate
from depthlaw.settings.reading import DataChoice
from depthlaw.settings.recipe import BlockKind
from depthlaw.settings.sweep import Out
from depthlaw.settings.values import REAL, WHOLE, Count, Jobs, Rate, Seed, Share

MODELS: dict[str, tuple[BlockKind, tuple[int, ...], int]] = {
    "18": ("basic", (2, 2, 2, 2), 64),
    "34": ("basic", (3, 4, 6, 3), 64),
    "50": ("bottleneck", (3, 4, 6, 3), 64),
    "101": ("bottleneck", (3, 4, 23, 3), 64),
    "152": ("bottleneck", (3, 8, 36, 3), 64),
    "20": ("basic", (3, 3, 3), 16),
    "32": ("basic", (5, 5, 5), 16),
    "56": ("basic", (9, 9, 9), 16),
    "110": ("basic", (18, 18, 18), 16),
}
LARGEST_SMALL_IMAGE = 64
ENGINE_DEVICES = ("auto", "cpu", "cuda")
"""These values of `device` name an engine too. Only PyTorch takes another, such as cuda:1."""
MUON_EPOCHS, MUON_LEAST_PASSES = (5, 60), 150_000
"""By default Muon trains for the first number of epochs, or up to the second until it has seen so many images."""
FINE_TUNING = {"lr": 3e-4, "batch": 32, "label_smoothing": 0}
"""These defaults replace the usual ones when a pretrained model is fine-tuned."""
FINE_TUNING_FROM_ZERO = {"lr": 0.05, "batch": 32}
"""A checkpoint whose head was not fitted first has these defaults, and resumes with them."""


def _model_name(value: Any) -> str:
    name = re.sub(r"^resnet-?", "", str(value).lower()) if isinstance(value, str | int) else ""
    if name not in MODELS:
        raise ValueError(f"must be one of {', '.join(MODELS)}")
    return name


def _stages(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    return [word for item in items for word in (item.replace(",", " ").split() if isinstance(item, str) else [item])]


ModelName = Annotated[
    str,
    BeforeValidator(_model_name),
    Setting("N", "The ResNet's depth: 18, 34, 50, 101 or 152, or for small images 20, 32, 56 or 110."),
]
Stages = Annotated[
    tuple[Annotated[int, Field(ge=1, le=200), WHOLE], ...], Field(min_length=1, max_length=6), BeforeValidator(_stages)
]
Width = Annotated[int, Field(ge=1, le=512), WHOLE]
Pixels = Annotated[int, Field(ge=0, le=256), WHOLE]


class Architecture(Options):
    block: BlockKind
    layers: Stages
    """The number of blocks in each stage. A stage after the first halves the side and doubles the width."""
    base_width: Width
    classes: Count = 1000
    inputs: Count = 3
    side: Count = 224
    """The images' shorter side. Small images get a 3x3 stem, since a 7x7 stem and max-pool would leave little."""
    plain: bool = False
    zero_init: bool = True

    @classmethod
    def named(cls, name: str | int, **changes: Any) -> "Architecture":
        """Returns a standard ResNet with changes, as in `named(50, classes=10)`. A change that is None is ignored."""
        shape = dict(zip(("block", "layers", "base_width"), MODELS[_model_name(name)], strict=True))
        return validate(cls, shape, changes, None)

    @property
    def label(self) -> str:
        depth = 2 + sum(self.layers) * (2 if self.block == "basic" else 3)
        usual = (self.block, self.layers, self.base_width) in MODELS.values()
        return f"{'plain' if self.plain else 'ResNet'}-{depth}" + ("" if usual else f" of width {self.base_width}")


class Preprocessing(Options):
    """How a picture becomes a model's input."""

    shape: tuple[int, int, int]
    """The model takes inputs of this height, width and number of channels."""
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    crop: float = 1.0
    """The share of the shorter side that the centre crop keeps."""
    resampling: Literal["bicubic", "bilinear"] = "bicubic"
    resizing: Literal["bicubic", "bilinear", "area"] = Field("bilinear", exclude_if=lambda mode: mode == "bilinear")
    """A dataset's images are brought to the model's size in this way. `area` averages them, as a sweep does."""


class ResNetRecipe(Options):
    """How a ResNet is trained. The defaults here are those of SGD."""

    optimizer: Annotated[
        Literal["muon", "sgd"],
        Setting(
            "muon|sgd",
            "Muon trains on the cpu or cuda engine, with the recipe of a sweep. SGD trains on PyTorch.",
            "muon, unless the model or another setting needs PyTorch",
        ),
    ] = "sgd"
    epochs: Annotated[
        Count,
        Field(le=100_000),
        Setting("N", "How many times to pass over the training images.", "5, or more on few images; 10 with sgd"),
    ] = 10
    batch: Annotated[
        int,
        Field(ge=2, le=10**9),
        WHOLE,
        Setting("N", "The images in each step.", "up to 128; 64 with sgd"),
    ] = 64
    lr: Annotated[
        Rate,
        Setting(
            "RATE", "The peak learning rate, to which it rises before it falls to zero.", "up to 0.12; 0.15 with sgd"
        ),
    ] = 0.15
    weight_decay: Annotated[Share, Setting("X", "How strongly the weights decay. Gains and biases do not.")] = 5e-4
    label_smoothing: Annotated[Share, Setting("X", "The share of each label that is spread over all classes.")] = 0.1
    shift: Annotated[Pixels, Setting("N", "Shift each training image at random by up to this many pixels.")] = 1
    erase: Annotated[Pixels, Setting("N", "Erase a square with this side from each training image.")] = 0
    flip: Annotated[
        bool | None,
        Setting(BOOLEAN, "Mirror half of the training images, left to right.", "for Fashion-MNIST and CIFAR"),
    ] = None
    seed: Annotated[
        Seed, Setting("N", "The seed of the initial weights, the order of the images and the augmentation.")
    ] = 0


class ResNetConfig(DataChoice, ResNetRecipe):
    """The settings of `depthlaw resnet train`. Each field is both a YAML key and a flag."""

    model: ModelName = "20"
    pretrained: Annotated[
        str | None, Setting("NAME", "Fine-tune this timm ResNet from Hugging Face, such as timm/resnet18.a1_in1k.")
    ] = None
    size: Annotated[
        Annotated[int, Field(ge=32, le=1024), WHOLE] | None,
        Setting("N", "Resize images to this side for a pretrained model.", "its own, or 4 times a small image's"),
    ] = None
    block: Annotated[BlockKind | None, Setting("basic|bottleneck", "The kind of residual block.", "the model's")] = None
    layers: Annotated[Stages | None, Setting("N...", "The number of blocks in each stage.", "the model's")] = None
    base_width: Annotated[Width | None, Setting("N", "The number of channels in the first stage.", "the model's")] = (
        None
    )
    plain: Annotated[bool, Setting(BOOLEAN, "Leave out the shortcuts.")] = False
    zero_init: Annotated[
        bool, Setting(BOOLEAN, "Start each block as its shortcut alone. A plain network ignores this.")
    ] = True
    split: Annotated[
        Literal["separated", "stratified", "official"] | None,
        Setting(
            "separated|stratified|official",
            "Stratified keeps near-copies and groups on one side, and each class's share on both. Separated also "
            "keeps together neighbours that look alike, such as the frames of a clip.",
            "separated for your own data",
        ),
    ] = None
    n_train: Annotated[
        Annotated[int, Field(ge=2), WHOLE] | None,
        Setting("N", "The number of images to train on.", "all but those that validate and test"),
    ] = None
    device: Annotated[str, Setting("auto|cpu|cuda", "Where to train. Auto takes a GPU if there is one.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16"],
        Setting(
            "auto|fp32|bf16",
            "With sgd, auto chooses bf16 on an Ampere or later GPU, and otherwise fp32. A resumed run keeps its own.",
        ),
    ] = "auto"
    compile: Annotated[
        bool | None, Setting(BOOLEAN, "Compile the model with torch.compile.", "for 50,000 steps or more on a GPU")
    ] = None
    jobs: Annotated[Jobs | None, Setting("N", "How many CPU cores to train on.", "all")] = None
    out: Out = None

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        given = [
            key for key in ("model", "block", "layers", "base_width", "plain", "zero_init") if key in self.changed()
        ]
        if self.pretrained and given:
            raise ValueError(f"pretrained sets the model, so {given[0]} cannot. Leave one out.")
        if self.size and not self.pretrained:
            raise ValueError("size is for a pretrained model. Give --pretrained, or leave it out.")
        return self

    def needs_pytorch_for(self, side: int) -> str | None:
        """Names whatever keeps this request from the fast engines, on images with this shorter side."""
        reasons = {
            "a pretrained model": self.pretrained,
            f"the 7x7 stem of images over {LARGEST_SMALL_IMAGE} pixels": side > LARGEST_SMALL_IMAGE,
            "precision bf16": self.precision == "bf16",
            "compile": self.compile,
            f"device {self.device}": self.device not in ENGINE_DEVICES,
            "optimizer sgd": self.optimizer == "sgd" and "optimizer" in self.model_fields_set,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def recipe(self, **defaults: Any) -> ResNetRecipe:
        """Returns the recipe, with these defaults for the settings that the user did not give."""
        given = self.model_dump(include=self.model_fields_set & ResNetRecipe.model_fields.keys(), exclude_none=True)
        return ResNetRecipe.model_validate(defaults | given)

    def architecture(self, classes: int, inputs: int, side: int) -> Architecture:
        changes = self.model_dump(include={"block", "layers", "base_width", "plain", "zero_init"})
        return Architecture.named(self.model, classes=classes, inputs=inputs, side=side, **changes)


class SearchConfig(Options):
    top: Annotated[Count, Field(le=10_000)] = 5


class FlowConfig(Options):
    model: ModelName = "56"
    batch: Annotated[int, Field(ge=2, le=1024), WHOLE, Setting("N", "The number of images to measure on.")] = 64
    seed: Annotated[Seed, Setting("N", "The seed of the weights.")] = 0
    weight: Annotated[
        float, Field(gt=0, le=2), REAL, Setting("X", "The weight of each layer in the chain of scalar layers.")
    ] = 0.1


def load_resnet_config(config: str | Path | None = None, **flags: Any) -> ResNetConfig:
    path = find_config(config, CONFIGS / "resnet") if config is not None else None
    return validate(ResNetConfig, read_yaml(path) if path else {}, flags, path)
