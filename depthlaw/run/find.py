"""`find`: spends a time allowance on the runs that narrow the best depth most."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, Literal, NamedTuple

from depthlaw.analysis.allocation import Prospects, next_pick
from depthlaw.analysis.findings import Findings, analyse
from depthlaw.compute.scheduler import Scheduler
from depthlaw.compute.workers import Workers
from depthlaw.errors import DepthlawError
from depthlaw.run.find_plan import FindPlan
from depthlaw.run.runner import Runner
from depthlaw.run.series import Series, series_of
from depthlaw.run.workspace import Workspace
from depthlaw.settings.find import FindConfig
from depthlaw.settings.options import validate
from depthlaw.store.experiment import Experiment

FIRST_SHARE = 0.75
"""The runs that the grids need for their first curves may be expected to take this share of the time."""
CLOSING_SECONDS = 2


class Look(NamedTuple):
    """The answer so far."""

    findings: Findings | None
    runs: int
    """That this call has trained."""
    share: float
    """Of the time."""


class Search(Runner):
    """Making one reads the data and starts the clock, and writes nothing."""

    plan: FindPlan

    def __init__(self, **flags: Any) -> None:
        self.started, workspace = time.monotonic(), Workspace()
        self.config = validate(FindConfig, {}, workspace.named(flags), None)
        super().__init__(FindPlan(self.config, workspace), workspace, self.config)
        self.dropped: list[int] = []
        """The grids that there is no time for."""
        self.ending: Literal["tight", "flat", "time"] = "time"

    def time_left(self) -> float:
        return self.config.time - (time.monotonic() - self.started)

    def choose_grids(self, workers: Workers) -> None:
        """Takes the grids from the smallest, for as long as their first runs fit the time."""
        if series := self.series():
            self.plan.seeds = {arm: runs[-1].seed + 1 for arm, runs in series.runs.items()}
        for number, grid in enumerate(self.plan.grids):
            before = dict(self.plan.seeds)
            self.plan.admit(grid)
            if number and workers.estimate(self.groups(workers)) > FIRST_SHARE * self.time_left():
                self.plan.seeds, self.dropped = before, self.plan.grids[number:]
                return

    def series(self) -> Series | None:
        """The scoring runs so far, without reading them from disk again."""
        plan, variant = self.plan, self.plan.configs[0]
        choices = [choice for each in plan.manifest.variants for choice in each.choices]
        configs = {choice.folder: variant.model_copy(update={"lr": choice.value}) for choice in choices}
        studies = {name: self.workspace.study(self.folder / name, config) for name, config in configs.items()}
        return next(iter(series_of(Experiment(self.folder, plan.manifest, studies))), None)

    def check_result(self) -> Series:
        if not (series := self.series()) or not series.homes:
            raise DepthlawError("no depth has a result yet. Run it again to go on, or give more --time.")
        return series

    def search(self, workers: Workers) -> Generator[Look, None, None]:
        """Yields several times a second, until the answer is tight, no run would narrow it, or the time is up."""
        trained, changed, series, findings = 0, True, None, None
        # The cheapest runs go first, so that there is an answer early.
        with closing(Scheduler(workers, shortest_first=True)) as scheduler:
            while True:
                if changed:
                    self.queue(scheduler)
                    if series := self.series():
                        findings = analyse(series.arms(), series.settings.n_test, self.config)
                        self._fill(scheduler, series, findings)
                yield Look(findings, trained, min(1, 1 - self.time_left() / self.config.time))
                if not scheduler.busy() or self.time_left() < self._closing(series, findings):
                    self.ending = "time" if scheduler.busy() else self.ending
                    return
                runs = self.store(scheduler.advance())
                trained, changed = trained + len(runs), bool(runs)

    def _closing(self, series: Series | None, findings: Findings | None) -> float:
        """Seconds to keep for the report, and for training the recommended model again."""
        arm = findings.recommendation if findings else None
        return CLOSING_SECONDS + (1.2 * series.seconds(int(arm.grid), int(arm.depth)) if series and arm else 0)

    def _fill(self, scheduler: Scheduler, series: Series, findings: Findings) -> None:
        plan, left = self.plan, self.time_left() - self._closing(series, findings)
        fits = {int(grid): Prospects(fit) for grid, fit in findings.fits.items() if grid in plan.grids}
        allowed = {(grid, depth) for grid in fits for depth in plan.depths(grid)}

        def cost(grid: int, depth: int) -> float:
            return series.seconds(grid, depth) + 0.01

        def in_time(grid: int, depth: int) -> bool:
            if (grid, depth) not in allowed:
                return False
            tuned = any(
                at == grid and plan.tuned_depth(at, each) == plan.tuned_depth(grid, depth) for at, each in plan.seeds
            )
            return 1.2 * cost(grid, depth) * (1 if tuned else 6) < left

        while scheduler.idle_slots() > 0 and (pick := next_pick(fits, plan.seeds, cost, in_time)):
            plan.seeds[pick] = plan.seeds.get(pick, 0) + 1
            self.queue(scheduler)
        if not scheduler.busy() and not next_pick(fits, plan.seeds, cost, lambda *arm: arm in allowed):
            self.ending = "tight" if fits and all(findings.peaks[grid].is_tight() for grid in fits) else "flat"
