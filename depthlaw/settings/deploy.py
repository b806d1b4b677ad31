"""The settings of `depthlaw export`."""

from typing import Annotated

from depthlaw.settings.declare import Setting
from depthlaw.settings.sweep import Goal
from depthlaw.settings.values import Count, Seed


class ExportConfig(Goal):
    grid: Annotated[
        Count | None, Setting("N", "The image size (grid) of the run to export.", "the recommended one")
    ] = None
    depth: Annotated[Count | None, Setting("N", "The depth of the run to export.", "the recommended one")] = None
    seed: Annotated[Seed | None, Setting("N", "The seed of the run to export.", "the first")] = None
