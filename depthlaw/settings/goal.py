"""What a model may cost and how good it must be, which decides the run that is recommended or exported."""

from typing import Annotated

from pydantic import Field

from depthlaw.settings.declare import Options, Setting
from depthlaw.settings.values import REAL, Cost, Count, Seed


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


class ExportConfig(Goal):
    grid: Annotated[
        Count | None, Setting("N", "The image size (grid) of the run to export.", "the recommended one")
    ] = None
    depth: Annotated[Count | None, Setting("N", "The depth of the run to export.", "the recommended one")] = None
    seed: Annotated[Seed | None, Setting("N", "The seed of the run to export.", "the first")] = None
