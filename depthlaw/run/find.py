"""`find`: from its flags to a search in a folder, and from that search's choice to a final run."""

import math
import time
from contextlib import closing
from typing import Any

from depthlaw.compute.lone_run import LoneRun
from depthlaw.compute.pacing import SCORING_EPOCHS, Pacer
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import LocalWorkers
from depthlaw.data.splits import pool_of, set_test_aside
from depthlaw.engines.choice import choose_engine, engine_name_for
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import describe_experiment
from depthlaw.run.inputs import Inputs
from depthlaw.run.runner import Runner
from depthlaw.search.base import Setup
from depthlaw.search.candidates import Depths
from depthlaw.search.find import FindSearch
from depthlaw.search.frozen_plan import NATURAL_GRID, FrozenPlanner
from depthlaw.search.plan import SEARCH_SHARE, FinalPlan, Planner, likeliest_place
from depthlaw.search.recipes import ADAM_RATES, common_recipe, is_tuned
from depthlaw.settings.find import FindConfig
from depthlaw.settings.options import validate
from depthlaw.settings.sweep import Goal, Training, is_pretrained
from depthlaw.store.experiment import FindRequest, SearchPlan, stored_identity, stored_split
from depthlaw.store.final import FOUND_MODELS, Final, final_in
from depthlaw.store.folders import check_same_settings, default_folder
from depthlaw.store.trials import Trials
from depthlaw.support import machine
from depthlaw.support.terminal import duration

LEAST_SECONDS = 2
"""At least this long must be left once the images are read."""
CLOSING_SHARE = 0.01
CLOSING_SECONDS = 1
"""These two are kept for writing the model, with a time for each of the images' bytes and one for tracing a module."""
CLOSING_SECONDS_FOR_A_GB = 3
TRACING_SECONDS = 1.5
HURRIED_SECONDS = 5
"""After an interrupt, `find` takes this long to leave a model."""
LONGER_SEARCH = 3
"""A stored search is continued, unless there is now time for runs with this many times the work."""
WORTH_REPLACING = 1.1
LEAST_SHARE_FOR_ANOTHER_ARM = 0.75
"""An earlier final run gives way to one with this much of its work: the first at its own arm, the second at another."""


class Find(Runner):
    """One `depthlaw find`. Making it reads the data and times a few steps, but writes nothing."""

    search: FindSearch
    is_hurried = False

    def __init__(self, flags: dict[str, Any], started: float | None = None) -> None:
        """`started` is the `time.monotonic` from which the time counts, if that is not now."""
        self.started, inputs = started or time.monotonic(), Inputs(flags)
        self.config = config = validate(FindConfig, {}, inputs.flags, None)
        self.deadline, self.goal = self.started + config.time, Goal(**config.model_dump(include=set(Goal.model_fields)))
        base = self._read(inputs)
        self._closing = CLOSING_SHARE * config.time + CLOSING_SECONDS + TRACING_SECONDS * (base.arithmetic == "torch")
        self._closing += CLOSING_SECONDS_FOR_A_GB * base.dataset.images.nbytes / 1e9
        engine, _ = choose_engine(name := engine_name_for(base.training, config.engine))
        with closing(LocalWorkers(engine, config.jobs or machine.cores(), {}, name)) as local:
            kind = FrozenPlanner if base.training.is_pretrained() else Planner
            self.planner = kind(base, FindRequest(**config.model_dump(include=set(FindRequest.model_fields))), local)
            trials = self._open(self.planner.search_plan(self.training_seconds()))
            assert trials.experiment and trials.experiment.search
            plan = trials.experiment.search
            setup = self.planner.searching(plan.training)
            setup.check_grid(plan.grids[-1])
            self._search_seconds = self._seconds_to_search(setup, plan, trials)
        self._search_started = time.monotonic()
        super().__init__(FindSearch(setup, plan, self.goal, self.search_time_left), trials, config)

    def _read(self, inputs: Inputs) -> Setup:
        """Reads the data, and returns the setup that all the runs share."""
        config = self.config
        dataset = inputs.dataset(
            config, self.deadline - LEAST_SECONDS, NATURAL_GRID if is_pretrained(config.model) else None
        )
        split = config.split or stored_split(config.out) or "separated"
        pool = pool_of(dataset, split, self.deadline - LEAST_SECONDS)
        labels = dataset.labels[pool.order[: set_test_aside(dataset, split)[0]]]
        base = inputs.setup(config, validate(Training, common_recipe(config, labels), {"split": split}, None))
        for grid in config.grids or ():
            base.check_grid(grid)
        if self.time_left() < LEAST_SECONDS:
            raise DepthlawError(
                f"reading {dataset.name} took {duration(self.elapsed())}, which leaves no time to train. "
                "Give more --time."
            )
        return base

    def _open(self, plan: SearchPlan) -> Trials:
        """Opens the folder, with this plan or with the stored one if that is nearly as good."""
        config, goal, setup = self.config, self.goal, self.planner.searching(plan.training)
        tune = "lr" if is_tuned(config.model) else None
        setups = [setup.changed(lr=rate) for rate in ADAM_RATES] if tune else [setup]
        asked = {
            "format": max(3, setup.settings.format()),
            "named_grids": config.grids or (),
            "goal": goal,
            "stopped": "time",
            "search": plan,
        }
        wanted = describe_experiment(setups, [], tune, None, None, found=True).model_copy(update=asked)
        named = {"model": None if self.planner.is_convnet else setup.settings.model}
        folder = config.out or default_folder(f"find-{setup.dataset.name}", named, wanted.identity(), stored_identity)
        check_same_settings(folder, stored_identity(folder), wanted.identity())
        trials = Trials(folder)
        if earlier := trials.experiment:
            stored = earlier.search
            if stored and stored.request == plan.request and _work(plan) < LONGER_SEARCH * _work(stored):
                wanted = earlier.model_copy(update={"goal": goal, "stopped": "time"})
            wanted = wanted.model_copy(update={"finals": earlier.finals})
        trials.experiment = wanted
        return trials

    def _seconds_to_search(self, setup: Setup, plan: SearchPlan, trials: Trials) -> float:
        """Returns the search's share of the time, less what its stored runs took. Stated epochs must fit the rest."""
        assert trials.experiment
        folders = [
            name for variant in trials.experiment.variants for name in variant.folders() if name in trials.studies
        ]
        spent = sum(run.seconds for name in folders for run in trials.studies[name].runs.values())
        left = self.training_seconds()
        seconds = SEARCH_SHARE * left - spent / self.planner.local.slots()
        if epochs := self.config.epochs:
            final = self.planner.final_plan(setup, likeliest_place(Depths(setup), plan.grids), left - seconds)
            pace = self.planner.seconds_for_a_pass(final.setup, final.place, alone=True)
            if (needed := pace * (epochs + SCORING_EPOCHS) * self.planner.usable) > 0.9 * left:
                raise DepthlawError(
                    f"{epochs:,} epochs would take about {duration(needed)}, and {duration(left)} are left for them. "
                    "Give more --time, or fewer --epochs."
                )
            seconds = min(seconds, left - 1.1 * needed)
        return seconds

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def training_seconds(self) -> float:
        """Returns the time that is left to train in, which keeps back enough for writing the model."""
        return max(0, self.time_left() - min(self._closing, (self.deadline - self.started) / 4))

    def search_time_left(self) -> float:
        return self._search_seconds - (time.monotonic() - self._search_started)

    def hurry(self) -> None:
        """Ends the search, and brings the deadline to a few seconds from now."""
        self.is_hurried, self._search_seconds, self._closing = True, 0, min(self._closing, HURRIED_SECONDS / 2)
        self.deadline = min(self.deadline, time.monotonic() + HURRIED_SECONDS)

    def plan_final(self) -> FinalPlan:
        """Plans the final run at the search's choice. Use it within `writing`."""
        self.trials.describe()
        if not self.search.look(self.trials):
            self.search.begin_without_runs(self.trials)
        place = self.search.choice()
        return self.planner.final_plan(self.search.setup_at(place, self.trials), place, self.training_seconds())

    def start_final(self, plan: FinalPlan) -> LoneRun:
        group, local = plan.group(), self.planner.local

        def time_left() -> float:
            return math.inf if self.config.epochs and not self.is_hurried else self.training_seconds()

        pacer = None if group.settings.is_pretrained() else Pacer(group.settings.epochs, plan.most_epochs, time_left)
        return LoneRun(local.engine_for(group), group, plan.setup.dataset, local.jobs, pacer)

    def better_earlier_final(self, group: RunGroup, epochs: int) -> Final | None:
        """Returns the stored final run if this one, with so many epochs, would not improve on it.

        The test scores have no say, since they may choose nothing.
        """
        if not (earlier := final_in(self.trials)) or not (earlier.folder / FOUND_MODELS[0]).is_file():
            return None
        if tuple(earlier.scores.recall) != self.search.setup.dataset.classes:
            return None  # its model gives names that the classes no longer have
        before = earlier.study.manifest.network(*earlier.run.key[:2])
        is_same_arm = (before.grid, before.depth) == (group.network.grid, group.network.depth)
        share = WORTH_REPLACING if is_same_arm else LEAST_SHARE_FOR_ANOTHER_ARM
        done = earlier.run.settings.epochs * earlier.run.settings.n_train * before.macs
        return earlier if epochs * group.settings.n_train * group.network.macs < share * done else None


def _work(plan: SearchPlan) -> float:
    training = plan.training
    return (training.macs_target or 1) * training.epochs * (training.n_train or 1)
