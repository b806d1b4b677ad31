"""The settings of `depthlaw find`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from depthlaw.settings.declare import BOOLEAN, Options, Setting
from depthlaw.settings.goal import Goal
from depthlaw.settings.reading import DataChoice
from depthlaw.settings.recipe import (
    LIGHT_HELP,
    MODEL_HELP,
    SPLIT_HELP,
    SPLIT_NAMES,
    Dilation,
    Epochs,
    Kernel,
    Metric,
    ModelName,
    Recipe,
    Shift,
    SplitName,
    family_named,
    usual_models,
)
from depthlaw.settings.sweep import Grids, Out, Placement

SECONDS = {"s": 1, "m": 60, "h": 3600}


def _seconds(value: Any) -> Any:
    """Accepts 90s, 10m, "10 min" and 1h30m. From Python, a number is seconds."""
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?) ?(s|m|h)(?:ec(?:ond)?s?|in(?:ute)?s?|ours?|rs?)? ?"
    if not re.fullmatch(f"({part})+", value.strip().lower()):
        raise ValueError("needs a unit, as in 90s, 10m or 2h")
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(part, value.lower()))


class Overrides(Options):
    """The parts of the recipe that `find` chooses unless it is told."""

    epochs: Annotated[Epochs | None, Setting("N", "The epochs of the final run.", "as many as the time allows")] = None
    flip: Annotated[bool | None, Setting(BOOLEAN, "Mirror the training images, left to right.", "tried both ways")] = (
        None
    )
    light: Annotated[bool | None, Setting(BOOLEAN, LIGHT_HELP, "tried both ways on colour images")] = None
    shift: Annotated[
        Shift | None,
        Setting(
            "N|SHARE",
            "Shift each training image at random by up to this many pixels. A number below 1 is a share of the grid.",
            "one that suits the run",
        ),
    ] = None
    metric: Annotated[
        Metric | None,
        Setting(
            "accuracy|balanced",
            "What the model is trained and chosen for. Balanced is the mean of the classes' recalls.",
            "balanced if one class has over three times the images of another",
        ),
    ] = None


class FindConfig(Placement, Overrides, Goal, DataChoice):
    time: Annotated[
        float,
        Field(gt=0),
        BeforeValidator(_seconds),
        Setting("TIME", "How long to take at most, such as 90s or 2h.", "10m"),
    ] = 600
    grids: Annotated[
        Grids | None,
        Setting("N...", "The sizes to shrink the images to, as sides.", "two or three that suit the images"),
    ] = None
    split: Annotated[SplitName | None, Setting(SPLIT_NAMES, SPLIT_HELP, "separated")] = None
    model: Annotated[ModelName | None, Setting("NAME", MODEL_HELP, "mobile or convnet, whichever suits")] = None
    kernel: Kernel = 3
    dilation: Dilation = 1
    out: Out = None

    @model_validator(mode="before")
    @classmethod
    def _with_the_model_of_its_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A setting that the usual models lack, such as `kernel`, chooses the family that has it."""
        owners = family_named(usual_models()[0]).foreign_settings
        return next(({"model": owners[key]} for key in values if key in owners), {}) | values

    def given_recipe(self) -> dict[str, Any]:
        """Returns each setting of a recipe that the user gave for every run."""
        keys = self.model_fields_set & Recipe.model_fields.keys() - {"epochs"}  # which is for the final run alone
        return self.model_dump(include=keys, exclude_none=True)
