"""The settings of `depthlaw find`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from depthlaw.settings.declare import Setting
from depthlaw.settings.sweep import (
    SPLIT_HELP,
    DataChoice,
    Dilation,
    Goal,
    Grids,
    Kernel,
    ModelChoice,
    Out,
    Placement,
    SplitName,
)

SECONDS = {"s": 1, "m": 60, "h": 3600}


def _seconds(value: Any) -> Any:
    """Accepts 90s, 10m, "10 min" and 1h30m. From Python, a number is seconds."""
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?) ?(s|m|h)(?:ec(?:ond)?s?|in(?:ute)?s?|ours?|rs?)? ?"
    if not re.fullmatch(f"({part})+", value.strip().lower()):
        raise ValueError("needs a unit, as in 90s, 10m or 2h")
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(part, value.lower()))


class FindConfig(Placement, Goal, DataChoice):
    time: Annotated[
        float,
        Field(gt=0),
        BeforeValidator(_seconds),
        Setting("TIME", "How long to take at most, such as 90s or 2h.", "10m"),
    ] = 600
    grids: Annotated[
        Grids | None, Setting("N...", "The sizes to shrink the images to, as sides.", "three that suit the images")
    ] = None
    split: Annotated[SplitName | None, Setting("stratified|pooled|official", SPLIT_HELP, "stratified")] = None
    model: ModelChoice = "stack"
    kernel: Kernel = 3
    dilation: Dilation = 1
    out: Out = None
