"""Sizes the short runs and the final run of `find`, from a few timed steps on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from depthlaw.analysis.allocation import Place
from depthlaw.compute.estimate import finish_time, time_groups
from depthlaw.compute.pacing import SCORING_EPOCHS
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import LocalWorkers
from depthlaw.data.averaging import resizing_macs
from depthlaw.data.splits import pool_of, set_test_aside
from depthlaw.errors import DepthlawError
from depthlaw.model.families import is_measured
from depthlaw.search.base import Setup
from depthlaw.search.candidates import LARGEST_USUAL_GRID, MACS_FOR_A_PIXEL, Depths, usual_grids
from depthlaw.search.recipes import CHANNELS, batch_for, with_its_rate, with_its_shift
from depthlaw.settings.sweep import TestPart, Training
from depthlaw.store.experiment import FindRequest, SearchPlan

SEARCH_SHARE = 1 / 3
RUNS_FOR_A_GRID = 6
TUNING_RUNS_FOR_A_GRID = 8
FURTHER_RUNS = 18
"""The short runs are sized so that the search has time for these three counts of them."""
TRAINING_SHARE = 0.85
"""A short run trains for this share of its time, and is scored in the rest."""
HELD_OUT = (1000, 10_000)
"""A short run holds out a third of the images, but no more than suits its length, within these bounds."""
SHORT_EPOCHS = (4, 60)
"""A short run takes fewer images rather than fewer epochs than the first of these, and never more than the second."""
GOOD_SHORT_PASSES = 50_000
"""A short run should see this many images, counting repeats. If time is short, it is narrower than the final run."""
GOOD_FINAL_PASSES = 150_000
GOOD_FINAL_EPOCHS = (30, 300)
"""The final run is as wide as allows it `GOOD_FINAL_PASSES`, in a number of epochs within these bounds."""
SHORT_SLACK, FINAL_SLACK = 8, 4
"""A budget that the user gave is filled even if that makes these runs so many times shorter than is good."""
MOST_EPOCHS = 1000
MOST_UNMOVED_EPOCHS = (30, 120)
"""With no flips or shifts a long run only overfits, so it stops at `GOOD_FINAL_PASSES`, within these bounds."""
MACS_FOR_AN_IMAGE = 100_000
"""With no budget, a model has at most this many multiplies for each training image, and for each pixel of an image."""
MACS = (200_000, 10**9)
"""These bound the multiplies that the time alone can lead to."""
FIRST_TIMED_MACS = 2_000_000
LEAST_IMAGES = 256


class FinalPlan(NamedTuple):
    setup: Setup
    place: Place
    most_epochs: int
    """The run may be stretched to this many epochs, if time allows."""
    could_be_larger: bool
    """Whether more time would have given it more width or more images."""

    def group(self) -> RunGroup:
        return group_at(self.setup, self.place)


def within(value: float, bounds: tuple[int, int]) -> int:
    """Returns the value to two digits, within the bounds. If they cross, the upper one holds."""
    return min(bounds[1], max(bounds[0], int(float(f"{value:.2g}"))))


def group_at(setup: Setup, place: Place) -> RunGroup:
    return RunGroup(setup.settings, setup.network(*place), (0,), setup.manifest.images())


def _affordable(bounds: tuple[int, int], seconds_with: Callable[[int], float], allowed: float) -> int:
    """Returns the multiplies within the bounds at which `seconds_with` gives about the `allowed` time."""
    macs = within(FIRST_TIMED_MACS, bounds)
    for _ in range(5):
        macs, before = within(macs * min(8, allowed / seconds_with(macs)), bounds), macs
        if 0.7 < macs / before < 1.4:
            break
    return macs


def likeliest_place(candidates: Depths, grids: Sequence[int]) -> Place:
    """Returns the largest grid at which a model fits, with its likeliest depth."""
    for grid in reversed(grids):
        if depths := candidates.first(grid):
            return grid, depths[0]
    raise DepthlawError("no model is within the budget. Raise --max-macs or --max-values, or lower --grids.")


class Planner:
    def __init__(self, base: Setup, request: FindRequest, local: LocalWorkers) -> None:
        """`base` has the settings that every run shares. `local` stands for this machine, and is only timed."""
        self.base, self.request, self.local, dataset = base, request, local, base.dataset
        self.shape, self.pool = dataset.images.shape[1:], pool_of(dataset, base.training.split)
        self.usable, self.test = set_test_aside(dataset, base.training.split)
        self.has_own_test = self.usable == len(self.pool)
        self._clocks = np.full(2, 1e-3)
        """The wall time and the processor time that all the timings have taken."""
        self.is_convnet = base.training.model == "convnet"
        if not len(self.test) or self.pool.cut_before(self.usable - 1) < 2:
            raise DepthlawError(
                f"{dataset.name} has too few different images to train on, choose with and test on. Add images."
            )

    def seconds_for_a_pass(self, setup: Setup, place: Place, alone: bool) -> float:
        """Estimates the time to train on one image, with one core, or `alone` with all that the run can use."""
        group, before = group_at(setup, place), np.array([time.monotonic(), time.process_time()])
        seconds = time_groups(self.local.engine_for, [group])
        self._clocks += [time.monotonic(), time.process_time()] - before
        if self.local.engine_for(group).name == "cpu":  # a timed step is too short to show other programs' load
            seconds[0] *= max(1, self._clocks[0] / self._clocks[1])
        return finish_time(seconds, self.local.jobs, self.local.most_cores(group) if alone else 1) / group.passes

    def _most_macs(self, grids: Sequence[int]) -> int:
        """Returns what the budget leaves for the network, once the images are resized to any of these grids."""
        if not self.request.max_macs:
            return within(MACS_FOR_AN_IMAGE * min(self.usable, self.shape[0] * self.shape[1]), MACS)
        resizing, grid = max(((resizing_macs(self.shape, grid), grid) for grid in grids), default=(0, 0))
        if resizing >= self.request.max_macs:
            raise DepthlawError(
                f"no model is within the budget, since resizing the images to {grid}x{grid} takes {resizing:,} "
                "multiplies. Raise --max-macs, or give --grids that divide the images' sides."
            )
        return self.request.max_macs - resizing

    def _grids(self, macs: int | None) -> Sequence[int]:
        """Returns the user's grids, or else the usual ones that are larger than any shift that the user gave."""
        usual = usual_grids(self.shape, self.base.training.model, macs)
        return self.request.grids or [grid for grid in usual if grid > self.base.training.shift] or usual[-1:]

    def _filling(self, setup: Setup, macs: int) -> Setup:
        return setup.changed(channels=None, macs_target=macs, values_target=self.request.max_values)

    def _short(self, passes: float) -> Setup:
        """Returns the setup of a short run that sees about so many images."""
        held_out = max(1, min(self.usable // 3, within(passes / 12, HELD_OUT)))
        start = self.pool.cut_before(self.usable - held_out) or self.pool.cut_from(1)
        n_train = within(passes / SHORT_EPOCHS[0], (LEAST_IMAGES, start))
        epochs = within(passes / n_train + 0.5, (1, min(SHORT_EPOCHS[1], self.request.epochs or MOST_EPOCHS)))
        sizes = {"n_train": n_train, "held_out_from": start, "n_test": self.usable - start}
        setup = self.base.changed(**sizes, epochs=epochs, batch=batch_for(n_train, epochs), channels=CHANNELS)
        return self.searching(with_its_rate(setup).training)

    def searching(self, training: Training) -> Setup:
        """Returns the setup of the short runs, which never see the test images."""
        aside = len(self.pool) - self.usable
        test_part: TestPart | None = "unused" if self.has_own_test or self.pool.shares_with_test else None
        return replace(self.base, training=training, test_part=test_part, set_aside=aside)

    def _seconds_for_a_run(self, grids: Sequence[int], seconds: float) -> float:
        runs = (RUNS_FOR_A_GRID + TUNING_RUNS_FOR_A_GRID * (not self.is_convnet)) * len(grids) + FURTHER_RUNS
        return SEARCH_SHARE * seconds * self.local.slots() / runs

    def _short_macs(self, setup: Setup, seconds: float) -> int:
        """Returns the multiplies of the short runs, which are the budget's unless the time is too short for that."""
        request, named = self.request, self.request.grids or ()
        most = self._most_macs(named)
        allowed = (
            TRAINING_SHARE
            * self._seconds_for_a_run(self._grids(most), seconds)
            / (setup.settings.epochs * setup.settings.n_train)
        )
        if request.max_macs:
            allowed *= SHORT_SLACK
        elif request.epochs:
            allowed = min(allowed, (1 - SEARCH_SHARE) * seconds / (request.epochs * self.usable))

        def seconds_with(macs: int) -> float:
            filled = self._filling(setup, macs)
            return self.seconds_for_a_pass(filled, likeliest_place(Depths(filled), self._grids(macs)), alone=False)

        least = max(MACS[0], 64 * self.shape[2] * max(named, default=0) ** 2)  # for a few channels
        macs = _affordable((least, most), seconds_with, allowed)
        # Runs that are too narrow for a usual grid would rule it out for the final run too, so these are shorter.
        for_a_usual_grid = MACS_FOR_A_PIXEL * min(LARGEST_USUAL_GRID, *self.shape[:2]) ** 2
        macs = max(macs, min(for_a_usual_grid, FINAL_SLACK * macs)) if self.is_convnet else macs
        return min(macs, self._most_macs(self._grids(macs)))

    def search_plan(self, seconds: float) -> SearchPlan:
        """Plans the short runs of a `find` that has this long for all its work."""
        setup, macs = self._short(min(GOOD_SHORT_PASSES, SHORT_EPOCHS[1] * self.usable)), None
        if self.is_convnet or self.request.max_macs or self.request.max_values:
            setup = self._filling(setup, macs := self._short_macs(setup, seconds))
        place, depths = likeliest_place(Depths(setup), self._grids(macs)), Depths(setup)
        grids = tuple(grid for grid in self._grids(macs) if depths.first(grid))
        works = [group_at(setup, (grid, depth)).work for grid in grids for depth in depths.first(grid)]
        pace = (
            self.seconds_for_a_pass(setup, place, alone=False) * sum(works) / len(works) / group_at(setup, place).work
        )
        setup = self._short(TRAINING_SHARE * self._seconds_for_a_run(grids, seconds) / pace)
        training = (self._filling(setup, macs) if macs else setup).training
        return SearchPlan(request=self.request, grids=grids, training=training)

    def _on_all_images(self, short: Setup) -> Setup:
        """Returns the setup that trains on all the images but the test images, and is scored on those."""
        setup = replace(short, test_part="held_out" if self.has_own_test else None, set_aside=0, name="final")
        return setup.changed(n_train=self.usable, n_test=len(self.test), held_out_from=self.usable)

    def _widened(self, setup: Setup, place: Place, allowed: float) -> tuple[Setup, bool]:
        """Widens the model as far as a pass may take `allowed` seconds, and says whether only that limits it."""
        request, least, most = self.request, setup.training.macs_target, self._most_macs(place[:1])
        if not least:
            return setup, False
        while most > least and not is_measured(setup.training) and not Depths(self._filling(setup, most)).fits(*place):
            most = max(least, most // 2)  # a shallow network reaches the limit on channels first
        if request.max_macs:
            allowed = math.inf if request.epochs else allowed * FINAL_SLACK

        def seconds_with(macs: int) -> float:
            return self.seconds_for_a_pass(self._filling(setup, macs), place, alone=True)

        widened = self._filling(setup, macs := _affordable((least, most), seconds_with, allowed))
        return widened, macs < most and widened.network(*place).macs > macs / 2  # or else the values limit it

    def final_plan(self, short: Setup, place: Place, seconds: float) -> FinalPlan:
        """Plans a final run of so many seconds. `short` is the setup of the short runs at the chosen place."""
        request, usable, training = self.request, self.usable, short.training
        unmoved = within(GOOD_FINAL_PASSES / usable, MOST_UNMOVED_EPOCHS)
        most_epochs = request.epochs or (MOST_EPOCHS if training.flip or training.shift else unmoved)
        good_epochs = request.epochs or min(most_epochs, within(GOOD_FINAL_PASSES / usable, GOOD_FINAL_EPOCHS))
        setup = self._on_all_images(short).changed(batch=batch_for(usable, good_epochs))
        setup, could_be_larger = self._widened(setup, place, seconds / (good_epochs * usable))
        passes = seconds / self.seconds_for_a_pass(setup, place, alone=True) - len(self.test) / 3
        epochs = request.epochs or min(most_epochs, int(passes / usable - SCORING_EPOCHS))
        if not request.epochs and epochs < 2:
            images, epochs = within(passes / (2 + SCORING_EPOCHS), (LEAST_IMAGES, usable)), 2
            setup, could_be_larger = setup.changed(n_train=images, batch=batch_for(images, epochs)), True
        setup = with_its_rate(setup.changed(epochs=epochs))
        setup = with_its_shift(setup, setup.network(*place)) if request.shift is None else setup
        return FinalPlan(setup, place, most_epochs, could_be_larger)
