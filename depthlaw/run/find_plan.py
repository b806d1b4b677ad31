"""The experiment that `find` runs: a recipe and grids that suit the images, and runs that are asked for one by one."""

import math
from dataclasses import replace

from depthlaw.analysis.allocation import FIRST_DEPTHS, FIRST_SEEDS, LADDER
from depthlaw.data.splits import pool_of, split_dataset
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import Arm, ExperimentPlan
from depthlaw.run.plans import Wanted
from depthlaw.run.tuning import Decision
from depthlaw.run.workspace import Workspace
from depthlaw.settings.find import FindConfig
from depthlaw.settings.request import load_request
from depthlaw.settings.sweep import DataChoice, Goal, RunKey, SweepConfig
from depthlaw.store.experiment import read_experiment_manifest, stored_split

RECIPE = {"schedule": "linear", "warmup": 0.2, "head_lr": "scaled", "lr": [4e-3, 8e-3, 1.6e-2], "tune": "lr"}
WIDTHS = (16, 8, 4, 2, 1)
"""The channels are the first of these that leaves three depths within the budget at the smallest grid."""
LARGEST_GRID = 32
STEPS = 600
"""Small datasets get smaller batches and then more epochs, to make about this many steps."""
MOST_HELD_OUT = 25_000
TUNED_DEPTHS = (2, 8, 20)
"""Only these are tuned. Another depth takes the rate of the nearest, in the logarithm."""


def usual_grids(height: int, width: int) -> list[int]:
    side = min(LARGEST_GRID, height, width)
    return sorted({side // part for part in (1, 2, 4) if side // part >= 4} or {side})


class FindPlan(ExperimentPlan):
    def __init__(self, config: FindConfig, workspace: Workspace) -> None:
        self.budget = config
        flags = config.model_dump(
            include={*DataChoice.model_fields, "model", "kernel", "dilation", "engine", "jobs", "scheduler", "out"}
        )
        dataset = workspace.dataset(SweepConfig(**flags))
        self.grids = list(config.grids or usual_grids(*dataset.images.shape[1:3]))
        flags["split"] = split = config.split or stored_split(config.out) or "stratified"
        n_train, pool = len(split_dataset(dataset, split).train), pool_of(dataset, split)
        n_test = min(MOST_HELD_OUT, len(pool) - pool.cut_from(n_train))
        batch = min(128, max(16, 2 ** round(math.log2(n_train * 8 / STEPS))))
        flags |= RECIPE | {"n_train": n_train, "n_test": n_test, "batch": batch}
        flags |= {"epochs": min(60, max(8, round(STEPS / math.ceil(n_train / batch)))), "grids": self.grids}
        earlier = config.out and read_experiment_manifest(config.out)
        for channels in [earlier.shared.get("channels")] if earlier and earlier.found else WIDTHS:
            request = load_request(**flags, channels=channels, depths=LADDER)
            self.template = workspace.manifest(request.first)
            if len(self.depths(self.grids[0])) >= 3:
                break
        workspace.check(request.first)
        self.grids = [grid for grid in self.grids if self.depths(grid)]
        if not self.grids:
            raise DepthlawError("no model is within the budget. Raise --max-macs or --max-values, or lower --grids.")
        super().__init__(
            replace(request, name=f"find-{dataset.name}", stored=request.first, stored_axes=["lr"]), workspace
        )
        as_found = {"planned": None, "found": True, "named_grids": tuple(config.grids or ())}
        goal = Goal(**config.model_dump(include=set(Goal.model_fields)))
        self.manifest = self.manifest.model_copy(update=as_found | {"goal": goal})
        self.earlier = {(each.grid, each.depth): each for variant in self.manifest.variants for each in variant.choices}
        self.seeds: dict[Arm, int] = {}
        """How many runs are wanted of each grid and depth."""

    def depths(self, grid: int) -> list[int]:
        """Those within the budget."""
        stacks = (self.template.stack(grid, depth) for depth in LADDER)
        return [stack.depth for stack in stacks if self.budget.allows(stack.values, stack.macs)]

    def admit(self, grid: int) -> None:
        """Asks for the runs that a grid needs before it has a curve."""
        for depth in self.depths(grid)[: len(FIRST_DEPTHS)]:
            self.seeds[grid, depth] = max(FIRST_SEEDS, self.seeds.get((grid, depth), 0))

    def asked(self, variant: SweepConfig) -> list[RunKey]:
        return [RunKey(*arm, seed) for arm, count in sorted(self.seeds.items()) for seed in range(count)]

    def tuned_depth(self, grid: int, depth: int) -> int:
        nearest = min(TUNED_DEPTHS, key=lambda each: abs(math.log(each / depth)) + 1e-9 / each)
        return min(nearest, self.depths(grid)[-1])

    def choose(self, variant: SweepConfig, arm: Arm) -> tuple[Decision, bool, list[Wanted]]:
        if choice := self.earlier.get(arm):
            return Decision([], choice.value, choice.at_end), choice.borrowed, []
        tuned = (arm[0], self.tuned_depth(*arm))
        found, tuning = self.decision(variant, tuned)
        return found, tuned != arm, tuning
