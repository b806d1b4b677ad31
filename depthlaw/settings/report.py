"""The settings of `depthlaw report`."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from depthlaw.settings.declare import BOOLEAN, Setting, as_text
from depthlaw.settings.goal import Goal
from depthlaw.settings.values import is_list

MOST_PREDICTIONS = 10
SIZE_LIMIT = 1e100


def _texts(value: Any) -> tuple[str, ...]:
    """Accepts one value or several."""
    return tuple(map(as_text, value if is_list(value) else [] if value is None else [value]))


def _conditions(value: Any) -> tuple[str, ...]:
    """Accepts "lr=0.1", a list of such, or a mapping from each column to its value or values."""
    if isinstance(value, Mapping):
        value = [f"{name}={text}" for name, each in value.items() for text in _texts(each) or [""]]
    if not all(text.find("=") > 0 for text in _texts(value)):
        raise ValueError("must be COLUMN=VALUE, such as dataset=cifar10")
    return _texts(value)


def _size(text: str) -> float:
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not 1 / SIZE_LIMIT <= size <= SIZE_LIMIT:
        raise ValueError("must be a positive size, such as 224 or 7e9")
    return int(size) if size.is_integer() and size < 1e15 else size


def _sizes(value: Any) -> tuple[float, ...]:
    """Accepts one size or several. Whole sizes become integers, so that they are written as those of a study are."""
    sizes = tuple(sorted(set(map(_size, _texts(value)))))
    if len(sizes) > MOST_PREDICTIONS:
        raise ValueError(f"takes at most {MOST_PREDICTIONS} sizes")
    return sizes


class ReportConfig(Goal):
    predict: Annotated[
        tuple[int | float, ...],
        BeforeValidator(_sizes),
        Setting("N...", "Give the best depth that each form of the law predicts at these sizes."),
    ] = ()
    join: Annotated[
        bool, Setting(BOOLEAN, "Read studies that have the same settings as one, and do not compare them.")
    ] = False
    size: Annotated[str, Setting("COLUMN", "In a CSV of runs, the column that has the image size or other scale.")] = (
        "grid"
    )
    depth: Annotated[str, Setting("COLUMN", "In a CSV of runs, the column that has the depth.")] = "depth"
    score: Annotated[str, Setting("COLUMN", "In a CSV of runs, the column that has the score.")] = "acc"
    lowest: Annotated[
        bool | None, Setting(BOOLEAN, "The lowest score is the best, as with a loss.", "guessed from the column's name")
    ] = None
    where: Annotated[
        tuple[str, ...],
        BeforeValidator(_conditions),
        Setting(
            "COLUMN=VALUE...", "Use only the CSV's rows that have this value. Repeat the flag for more conditions."
        ),
    ] = ()
    ignore: Annotated[
        tuple[str, ...],
        BeforeValidator(_texts),
        Setting(
            "COLUMN...",
            "Treat rows that differ in this column as repeats of one run. Repeat the flag for more columns.",
        ),
    ] = ()

    @classmethod
    def default_text(cls, name: str) -> str:
        return super().default_text(name) + ", or what suits a table's scores" * (name == "margin")

    def for_a_table(self) -> bool:
        return bool(self.lowest) or not self.changed().keys().isdisjoint({"size", "depth", "score", "where", "ignore"})

    def conditions(self) -> dict[str, list[str]]:
        """The values that `where` allows, by column."""
        found: dict[str, list[str]] = {}
        for name, _, value in (text.partition("=") for text in self.where):
            found.setdefault(name.strip(), []).append(value.strip())
        return found
