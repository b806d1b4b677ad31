"""Sizes the short runs and the final run of `find`, from a few timed steps on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

import numpy as np

from depthlaw.compute.estimate import finish_time, time_groups
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import LocalWorkers
from depthlaw.data.splits import pool_of, set_test_aside
from depthlaw.errors import DepthlawError
from depthlaw.find.budget import Macs, Widths, within
from depthlaw.find.candidates import Depths, UsualGrids
from depthlaw.find.pacing import SCORING_EPOCHS
from depthlaw.find.recipe import final_shift, with_its_rate
from depthlaw.model.sizing import batch_for
from depthlaw.search.base import Place, Setup
from depthlaw.settings.study import TestPart
from depthlaw.settings.sweep import Training
from depthlaw.store.experiment import FindRequest, SearchPlan

LEAST_IMAGES = 256
"""However short the time, no run trains on fewer images than this, if there are so many."""


class ShortRuns:
    """How the runs of the search are sized. A pass is one image that is trained on once."""

    share = 1 / 3
    """Together they take this share of the time, or on `many_images` the share that the family asks for."""
    many_images = 5000
    """On fewer, a longer final run gains little."""
    training_share = 0.85
    """Each trains for this share of its time, and is scored in the rest."""
    held_out = (1000, 10_000)
    """Each holds out a third of the images, but no more than suits its length, within these bounds."""
    epochs = (4, 60)
    """Each takes fewer images rather than fewer epochs than the first number, and never has more than the second."""
    good_passes = 50_000
    """Fewer passes say little about a depth, so if time is short the runs are narrower than the final one."""
    budget_slack = 8
    """A budget that the user gave is filled, even if each run then gets only an eighth of `good_passes`."""


class LongRun:
    """How the final run is sized."""

    good_passes = 150_000
    good_epochs = (30, 300)
    """The run is as wide as still allows it `good_passes`, in a number of epochs within these bounds."""
    budget_slack = 4
    """A budget that the user gave is filled, even if the run then gets only a quarter of its usual epochs."""
    most_epochs = 1000
    most_unmoved_epochs = (30, 120)
    """With no flips or shifts a longer run only overfits, so it stops at `good_passes`, within these bounds."""


def runs_planned(grids: int, is_tuned: bool) -> int:
    """Counts the short runs that there must be time for: some at each grid, more to tune it, and some to decide."""
    return (6 + 8 * is_tuned) * grids + 18


class FinalPlan(NamedTuple):
    setup: Setup
    place: Place
    most_epochs: int
    """The run may be stretched to this many epochs, if time allows."""
    could_be_larger: bool
    """Whether more time would have given it more width or more images."""

    def group(self) -> RunGroup:
        return group_at(self.setup, self.place)


def group_at(setup: Setup, place: Place) -> RunGroup:
    return RunGroup(setup.settings, setup.network(*place), (0,), setup.manifest.images())


def _affordable(bounds: tuple[int, int], seconds_with: Callable[[int], float], allowed: float) -> int:
    """Returns the MACs within the bounds at which `seconds_with` gives about the `allowed` time."""
    macs = within(Macs.first_timed, bounds)
    for _ in range(5):
        macs, before = within(macs * min(8, allowed / seconds_with(macs)), bounds), macs
        if 0.7 < macs / before < 1.4:
            break
    return macs


class Planner:
    def __init__(self, base: Setup, request: FindRequest, local: LocalWorkers) -> None:
        """`base` has the settings that every run shares. `local` stands for this machine, and is only timed."""
        self.request, self.local, dataset = request, local, base.dataset
        self.shape, self.pool = dataset.images.shape[1:], pool_of(dataset, base.training.split)
        self.usable, self.test = set_test_aside(dataset, base.training.split)
        self.has_own_test = self.usable == len(self.pool)
        self._clocks = np.full(2, 1e-3)
        """The wall time and the processor time that all the timings have taken."""
        self.guide = base.training.family.guide
        if not len(self.test) or self.pool.cut_before(self.usable - 1) < 2:
            raise DepthlawError(
                f"{dataset.name} has too few different images to train on, choose with and test on. Add images."
            )
        self.widths = Widths(base, request, self.usable)
        self.base = self.widths.base
        self.search_share = self.guide.search_share if self.usable >= ShortRuns.many_images else ShortRuns.share

    def typical_run(self, most: int = Macs.most) -> RunGroup:
        """Returns a run on all the images at the likeliest place, as wide as the budget and `most` MACs allow."""
        macs = min(most, self.widths.most_macs(self.request.grids or ()))
        setup = self.widths.filling(self._on_all_images(self.base).changed(batch=batch_for(self.usable, 30)), macs)
        return group_at(setup, self.widths.likeliest_place(setup, macs))

    def would_lead(self, seconds: float) -> bool:
        """Says whether the family's usual depth fits the budget, in a final run that should beat the next family's."""
        network, lead = (group := self.typical_run()).network, self.guide.lead
        suits = self.usable >= lead.images and network.grid >= lead.grid and network.inputs >= lead.channels
        if not suits or network.depth != self.guide.first_depths[0]:
            return False
        return (1 - self.search_share) * seconds / self._pace(group, alone=True) >= lead.passes

    def seconds_for_a_pass(self, setup: Setup, place: Place, alone: bool) -> float:
        return self._pace(group_at(setup, place), alone)

    def _pace(self, group: RunGroup, alone: bool) -> float:
        """Estimates the time to train on one image: `alone` on the machine, or beside as many runs as it takes."""
        before = np.array([time.monotonic(), time.process_time()])
        seconds = time_groups(self.local.engine_for, [group], 1 if alone else self.local.slots())
        self._clocks += [time.monotonic(), time.process_time()] - before
        if self.local.engine_for(group).name == "cpu":  # a timed step is too short to show other programs' load
            seconds[0] *= max(1, self._clocks[0] / self._clocks[1])
        return finish_time(seconds, self.local.jobs, self.local.most_cores(group) if alone else 1) / group.passes

    def _short(self, passes: float) -> Setup:
        """Returns the setup of a short run that sees about so many images."""
        held_out = max(1, min(self.usable // 3, within(passes / 12, ShortRuns.held_out)))
        start = self.pool.cut_before(self.usable - held_out) or self.pool.cut_from(1)
        n_train = within(passes / ShortRuns.epochs[0], (LEAST_IMAGES, start))
        epochs = within(
            passes / n_train + 0.5, (1, min(ShortRuns.epochs[1], self.request.epochs or LongRun.most_epochs))
        )
        sizes = {"n_train": n_train, "held_out_from": start, "n_test": self.usable - start}
        setup = self.base.changed(
            **sizes, epochs=epochs, batch=batch_for(n_train, epochs), channels=self.guide.channels
        )
        return self.searching(with_its_rate(setup).training)

    def searching(self, training: Training) -> Setup:
        """Returns the setup of the short runs, which never see the test images."""
        aside = len(self.pool) - self.usable
        test_part: TestPart | None = "unused" if self.has_own_test or self.pool.shares_with_test else None
        return replace(self.base, training=training, test_part=test_part, set_aside=aside)

    def _seconds_to_train(self, grids: Sequence[int], seconds: float) -> float:
        """Returns how long one short run may train, if the whole `find` has so many seconds."""
        for_a_run = self.search_share * seconds * self.local.slots() / runs_planned(len(grids), bool(self.guide.rates))
        return ShortRuns.training_share * for_a_run

    def _short_macs(self, setup: Setup, seconds: float) -> int:
        """Returns the MACs of the short runs, which are the budget's unless the time is too short for that."""
        request, named = self.request, self.request.grids or ()
        most = self.widths.most_macs(named)
        allowed = self._seconds_to_train(self.widths.grids(most), seconds) / (
            setup.settings.epochs * setup.settings.n_train
        )
        if request.max_macs or request.is_for_a_device():
            allowed *= ShortRuns.budget_slack
        elif request.epochs:
            allowed = min(allowed, (1 - self.search_share) * seconds / (request.epochs * self.usable))

        def seconds_with(macs: int) -> float:
            filled = self.widths.filling(setup, macs)
            return self.seconds_for_a_pass(filled, self.widths.likeliest_place(filled, macs), alone=False)

        least = max(Macs.least, 64 * self.shape[2] * max(named, default=0) ** 2)  # for a few channels
        macs = _affordable((least, most), seconds_with, allowed)
        # Short runs that are too narrow for a usual grid would rule it out, so they are made wider and shorter.
        for_a_usual_grid = (self.guide.macs_for_a_pixel or 0) * min(UsualGrids.largest, *self.shape[:2]) ** 2
        macs = max(macs, min(for_a_usual_grid, LongRun.budget_slack * macs))
        return min(macs, self.widths.most_macs(self.widths.grids(macs)))

    def search_plan(self, seconds: float) -> SearchPlan:
        """Plans the short runs of a `find` that has this long for all its work."""
        setup, macs = self._short(min(ShortRuns.good_passes, ShortRuns.epochs[1] * self.usable)), None
        if not self.guide.channels or self.request.limited():
            setup = self.widths.filling(setup, macs := self._short_macs(setup, seconds))
        place = (depths := Depths(setup, self.request)).likeliest_place(self.widths.grids(macs))
        grids = tuple(grid for grid in self.widths.grids(macs) if depths.first(grid))
        works = [group_at(setup, (grid, depth)).work for grid in grids for depth in depths.first(grid)]
        pace = self.seconds_for_a_pass(setup, place, alone=False) * mean(works) / group_at(setup, place).work
        setup = self._short(self._seconds_to_train(grids, seconds) / pace)
        setup = self.widths.filling(setup, macs) if macs else setup
        if self.request.max_flash:  # every depth and grid then gets as many values as the likeliest has room for
            widest = self.typical_run().network.values
            setup = setup.changed(values_target=min(widest, self.request.max_values or widest))
        training = setup.training
        return SearchPlan(request=self.request, grids=grids, training=training)

    def _on_all_images(self, short: Setup) -> Setup:
        """Returns the setup that trains on all the images but the test images, and is scored on those."""
        setup = replace(short, test_part="held_out" if self.has_own_test else None, set_aside=0, name="final")
        return setup.changed(n_train=self.usable, n_test=len(self.test), held_out_from=self.usable)

    def _widened(self, setup: Setup, place: Place, allowed: float) -> tuple[Setup, bool]:
        """Widens the model as far as a pass may take `allowed` seconds, and says whether time limited it."""
        request, least, most = self.request, setup.training.macs_target, self.widths.most_macs(place[:1], place)
        if not least:
            return setup, False
        is_measured = setup.training.family.is_measured
        while most > least and not is_measured and not Depths(self.widths.filling(setup, most)).fits(*place):
            most = max(least, most // 2)  # a shallow network reaches the limit on channels first
        if request.max_macs:
            allowed = math.inf if request.epochs else allowed * LongRun.budget_slack

        def seconds_with(macs: int) -> float:
            return self.seconds_for_a_pass(self.widths.filling(setup, macs), place, alone=True)

        widened = self.widths.filling(setup, macs := _affordable((least, most), seconds_with, allowed))
        return widened, macs < most and widened.network(*place).macs > macs / 2  # or else the values limit it

    def final_plan(self, short: Setup, place: Place, seconds: float) -> FinalPlan:
        """Plans a final run of so many seconds. `short` is the setup of the short runs at the chosen place."""
        request, usable, training = self.request, self.usable, short.training
        unmoved = within(LongRun.good_passes / usable, LongRun.most_unmoved_epochs)
        most_epochs = request.epochs or (LongRun.most_epochs if training.flip or training.shift else unmoved)
        good_epochs = request.epochs or min(most_epochs, within(LongRun.good_passes / usable, LongRun.good_epochs))
        setup = self._on_all_images(short).changed(batch=batch_for(usable, good_epochs))
        setup, could_be_larger = self._widened(setup, place, seconds / (good_epochs * usable))
        passes = seconds / self.seconds_for_a_pass(setup, place, alone=True) - len(self.test) / 3
        epochs = request.epochs or min(most_epochs, int(passes / usable - SCORING_EPOCHS))
        if not request.epochs and epochs < 2:
            images, epochs = within(passes / (2 + SCORING_EPOCHS), (LEAST_IMAGES, usable)), 2
            setup, could_be_larger = setup.changed(n_train=images, batch=batch_for(images, epochs)), True
        setup = with_its_rate(setup.changed(epochs=epochs))
        if request.shift is None:
            setup = setup.changed(shift=final_shift(setup.training, setup.network(*place)))
        return FinalPlan(setup, place, most_epochs, could_be_larger)
