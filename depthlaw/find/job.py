"""Carries out one `find`: it reads the data, plans, searches, trains the final run and stores its model."""

import math
import time
from contextlib import closing, suppress
from typing import Any

from depthlaw.compute.card_trial import engine_for_work
from depthlaw.compute.lone_run import LoneRun
from depthlaw.compute.placement import find_workers
from depthlaw.compute.training import RunGroup, Trained
from depthlaw.compute.workers import LocalWorkers, Workers
from depthlaw.data.splits import pool_of, set_test_aside
from depthlaw.deploy.trained import trained_model
from depthlaw.engines.choice import engine_name_for
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.errors import DepthlawError
from depthlaw.find.budget import Macs
from depthlaw.find.candidates import Depths
from depthlaw.find.frozen_plan import FrozenPlanner
from depthlaw.find.handover import check_room, copy_models, score_final, store_models
from depthlaw.find.pacing import SCORING_EPOCHS, Pacer
from depthlaw.find.plan import FinalPlan, Planner
from depthlaw.find.recipe import common_recipe
from depthlaw.find.search import FindSearch
from depthlaw.run.experiment import describe_experiment
from depthlaw.run.inputs import Inputs
from depthlaw.run.runner import Runner
from depthlaw.search.base import Setup
from depthlaw.settings.find import FindConfig
from depthlaw.settings.goal import Goal
from depthlaw.settings.options import validate
from depthlaw.settings.recipe import Recipe, family_named, usual_models
from depthlaw.settings.sweep import Training
from depthlaw.store.experiment import Choice, FinalRun, FindRequest, SearchPlan, Variant, stored_identity, stored_split
from depthlaw.store.final import FOUND_MODELS, SCORES, Final, files_of, final_in
from depthlaw.store.folders import check_same_settings, default_folder
from depthlaw.store.trials import Trials
from depthlaw.support import machine
from depthlaw.support.files import write_atomically
from depthlaw.support.terminal import duration


class Reserves:
    """The seconds that are kept back from training."""

    after_reading = 2
    """At least this long must be left once the images are read."""
    closing, closing_share, closing_for_a_gb = 1, 0.01, 3
    """Writing the model gets a fixed time, a share of the whole time, and a time for each gigabyte of images."""
    tracing = 1.5
    """A PyTorch module takes this much longer to write, since it has to be traced."""
    hurried = 5
    """After an interrupt, `find` takes this long to leave a model."""


class Replacing:
    """How many times the work of what a folder holds a new search or run must have, to take its place."""

    search = 3
    final_run = 1.1
    final_run_elsewhere = 0.75
    """A final run at another grid or depth needs less, since the search has found that place to be better."""


class Watcher:
    """Is told how a `find` is going. This one shows nothing."""

    def begun(self, workers: Workers, unused_gpu: str | None) -> None: ...

    def searching(self) -> None:
        """Is called several times a second during the search."""

    def chosen(self, plan: FinalPlan) -> None: ...

    def training(self, run: LoneRun) -> None:
        """Is called several times a second during the final run."""

    def note(self, sentence: str) -> None: ...


class FindJob(Runner):
    """One `depthlaw find`. Making it reads the data and times a few steps, but writes nothing."""

    search: FindSearch
    is_hurried = False
    # These are kept, so that an interrupt does not lose the work on the final run.
    final_plan: FinalPlan | None = None
    pacer: Pacer | None = None
    _run: LoneRun | None = None

    def __init__(self, flags: dict[str, Any], started: float | None = None) -> None:
        """`started` is the `time.monotonic` from which the time counts, if that is not now."""
        self.started, inputs = started or time.monotonic(), Inputs(flags)
        self.config = config = validate(FindConfig, {}, inputs.flags, None)
        self.deadline, self.goal = self.started + config.time, Goal(**config.model_dump(include=set(Goal.model_fields)))
        bases = self._read(inputs)
        self._closing = Reserves.closing + Reserves.closing_share * config.time
        self._closing += Reserves.closing_for_a_gb * bases[0].dataset.images.nbytes / 1e9
        self._closing += Reserves.tracing * (bases[0].arithmetic == "torch")
        name = engine_name_for(bases[0].training, config.engine)
        request = FindRequest(**config.model_dump(include=set(FindRequest.model_fields)))
        with closing(self._this_machine(name, bases[-1], request)) as local:
            self.planner = self._planner(bases, request, local)
            trials = self._open(self.planner.search_plan(self.training_seconds()))
            assert trials.experiment and trials.experiment.search
            plan = trials.experiment.search
            if plan.training.model != self.planner.base.training.model:  # a stored search goes on with its family
                self.planner = self._planner(
                    [each for each in bases if each.training.model == plan.training.model], plan.request, local
                )
            setup = self.planner.searching(plan.training)
            setup.check_grid(plan.grids[-1])
            self._search_seconds = self._seconds_to_search(setup, plan, trials)
        self._search_started = time.monotonic()
        super().__init__(FindSearch(setup, plan, self.goal, self.search_time_left), trials, config)
        check_room(self.folder)

    def _read(self, inputs: Inputs) -> list[Setup]:
        """Reads the data. Returns the setup that all the runs would share, for each family that may be chosen."""
        config, deadline = self.config, self.deadline - Reserves.after_reading
        models = [config.model] if config.model else usual_models()
        dataset = inputs.dataset(config, deadline, family_named(models[0]).guide.photo_side)
        split = config.split or stored_split(config.out) or "separated"
        pool = pool_of(dataset, split, deadline)
        labels = dataset.labels[pool.order[: set_test_aside(dataset, split)[0]]]
        is_colour = dataset.images.shape[3] == 3
        recipes = (common_recipe(config, model, labels, is_colour) for model in models)
        bases = [inputs.setup(config, validate(Training, recipe, {"split": split}, None)) for recipe in recipes]
        for grid in config.grids or ():
            bases[0].check_grid(grid)
        if self.time_left() < Reserves.after_reading:
            raise DepthlawError(
                f"reading {dataset.name} took {duration(self.elapsed())}, which leaves no time to train. "
                "Give more --time."
            )
        return bases

    def _this_machine(self, name: str, base: Setup, request: FindRequest) -> LocalWorkers:
        """Returns the workers of the final run. With `auto`, a GPU first has to match the CPU and to beat it."""
        jobs, runs = self.config.jobs or machine.cores(), []
        if name == "auto" and gpu_count():
            with closing(LocalWorkers(CpuEngine(), jobs, {})) as cpu:
                runs.append(Planner(base, request, cpu).typical_run(Macs.first_timed))
        engine, self._unused_gpu = engine_for_work(name, runs, jobs)
        return LocalWorkers(engine, jobs, {}, name)

    def _planner(self, bases: list[Setup], request: FindRequest, local: LocalWorkers) -> Planner:
        """Returns the planner of the first family that should beat those after it, or else of the last."""
        for base in bases[:-1]:
            with suppress(DepthlawError):  # the last family says what is wrong, if it cannot do better
                if (planner := Planner(base, request, local)).would_lead(self.training_seconds()):
                    return planner
        return (FrozenPlanner if bases[-1].training.family.is_frozen else Planner)(bases[-1], request, local)

    def workers(self) -> tuple[Workers, str | None]:
        """The short runs take the engine that was timed for them, on any cluster or several GPUs that there are."""
        timed = self.planner.local.engine.name if self.where.engine == "auto" and gpu_count() else self.where.engine
        where = self.where if self.where.scheduler else self.where.model_copy(update={"engine": timed})
        workers, unused_gpu = find_workers(where, self.datasets, [setup.settings for setup in self.search.setups])
        return workers, self._unused_gpu or unused_gpu

    def _open(self, plan: SearchPlan) -> Trials:
        """Opens the folder. It goes on with a stored search of the same request, unless this plan is much larger."""
        config, goal, setup = self.config, self.goal, self.planner.searching(plan.training)
        rates = self.planner.guide.rates
        setups, tune = [setup.changed(lr=rate) for rate in rates] or [setup], "lr" if rates else None
        asked = {
            "format": 4,
            "named_grids": config.grids or (),
            "goal": goal,
            "stopped": "time",
            "search": plan,
        }
        wanted = describe_experiment(setups, [], tune, None, None, found=True).model_copy(update=asked)
        named = {"model": setup.settings.model if config.model else None}
        folder = config.out or default_folder(f"find-{setup.dataset.name}", named, wanted.identity(), stored_identity)
        check_same_settings(folder, stored_identity(folder), wanted.identity())
        trials = Trials(folder)
        if earlier := trials.experiment:
            stored = earlier.search
            is_same = stored and stored.request == plan.request and self._is_wanted(stored.training)
            if stored and is_same and _work(plan) < Replacing.search * _work(stored):
                wanted = earlier.model_copy(update={"goal": goal, "stopped": "time"})
            wanted = wanted.model_copy(update={"finals": earlier.finals})
        trials.experiment = wanted
        return trials

    def _is_wanted(self, stored: Recipe) -> bool:
        """Says whether a stored recipe has the family that was asked for. One that the user did not name may differ."""
        return not self.config.model or stored.family.name == self.planner.base.training.family.name

    def _seconds_to_search(self, setup: Setup, plan: SearchPlan, trials: Trials) -> float:
        """Returns the search's share of the time, less what its stored runs took. Stated epochs must fit the rest."""
        assert trials.experiment
        folders = [name for each in trials.experiment.variants for name in each.folders() if name in trials.studies]
        spent = sum(run.seconds for name in folders for run in trials.studies[name].runs.values())
        left = self.training_seconds()
        seconds = self.planner.search_share * left - spent / self.planner.local.slots()
        if epochs := self.config.epochs:
            final = self.planner.final_plan(setup, Depths(setup, self.goal).likeliest_place(plan.grids), left - seconds)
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
        self.is_hurried, self._search_seconds, self._closing = True, 0, min(self._closing, Reserves.hurried / 2)
        self.deadline = min(self.deadline, time.monotonic() + Reserves.hurried)

    def carry_out(self, watcher: Watcher) -> Final:
        """Searches, and trains and stores the final run. The first interrupt hurries it, and the second ends it."""
        with self.writing():
            try:
                try:
                    self._search(watcher)
                    return self._hand_over(watcher)
                except KeyboardInterrupt:
                    self.hurry()
                    watcher.note("Finishing a model as soon as it can. Interrupt again to stop without it.")
                    return self._hand_over(watcher)
            finally:
                if self._run:
                    self._run.close()

    def _search(self, watcher: Watcher) -> None:
        workers, unused_gpu = self.workers()
        with closing(workers):
            watcher.begun(workers, unused_gpu)
            with closing(self.train(workers)) as updates:
                for _ in updates:
                    watcher.searching()

    def _hand_over(self, watcher: Watcher) -> Final:
        """Leaves the best final run's model in the folder. A second call goes on where an interrupt ended the first."""
        plan = self.final_plan = self.final_plan or self._plan_final()
        group = plan.group()
        if not self._run and not self._better_earlier_final(group, group.settings.epochs):
            watcher.chosen(plan)
            self._run = self._start_final(plan)
        run, is_new = self._run, False
        if run:
            trained = run.wait(lambda: watcher.training(run))
            if is_new := not self._better_earlier_final(group, trained.run.settings.epochs):
                self._store(plan, run, trained, watcher)
        if not is_new:
            watcher.note("The model from before is kept, since there was no time or room for a better one.")
        final = final_in(self.trials)
        assert final
        copy_models(final, self.folder)
        return final

    def _plan_final(self) -> FinalPlan:
        """Plans the final run at the search's choice."""
        search, trials = self.search, self.trials
        trials.describe()
        has_runs, place = search.look(trials), search.choice()
        if not has_runs:  # a report needs a series, so the place is recorded with its untuned setup
            trials.begin(study := search.setup.study_in(trials), None, search.setup.source)
            if search.tuner and trials.experiment:
                choice = Choice(grid=place[0], depth=place[1], value=search.setup.training.lr, folder=study.folder.name)
                trials.experiment = trials.experiment.with_variant(Variant(values={}, choices=(choice,)))
        return self.planner.final_plan(search.setup_at(place, trials), place, self.training_seconds())

    def _start_final(self, plan: FinalPlan) -> LoneRun:
        group, local = plan.group(), self.planner.local

        def time_left() -> float:
            return math.inf if self.config.epochs and not self.is_hurried else self.training_seconds()

        self.pacer = Pacer(group.settings.epochs, plan.most_epochs, time_left) if group.settings.has("epochs") else None
        return LoneRun(local.engine_for(group), group, plan.setup.dataset, local.jobs, self.pacer)

    def _store(self, plan: FinalPlan, lone: LoneRun, trained: Trained, watcher: Watcher) -> None:
        """Writes the run, its model and its scores, and only then names it as the folder's final run."""
        trials, run, setup = self.trials, trained.run, plan.setup
        if run.status != "ok":
            raise DepthlawError(f"the final run, {run.key}, diverged. Give fewer --epochs, or another --model.")
        model = trained_model(lone.engine, lone.group, setup.dataset, lone.data, run, trained.state, self.goal)
        model, scores, files = score_final(model, trained, lone.group.network, setup.dataset, self.planner.local.jobs)
        manifest = setup.manifest.model_copy(update={"settings": run.settings})
        study = trials.study(manifest, setup.dataset, name=setup.name)
        trials.begin(study, None, setup.source)
        trials.add(run)
        folder = files_of(study, run)
        if lacking := store_models(model, folder):
            watcher.note(lacking)
        for name, content in files.items():
            write_atomically(folder / name, content)
        write_atomically(folder / SCORES, scores.model_dump_json() + "\n")
        request, could_go_on = self.planner.request, plan.could_be_larger or run.settings.epochs < plan.most_epochs
        record = FinalRun(
            request=request, folder=study.folder.name, key=run.key, time=self.config.time, could_go_on=could_go_on
        )
        assert trials.experiment
        others = [each for each in trials.experiment.finals if each.request != request]
        trials.experiment = trials.experiment.model_copy(update={"finals": (*others, record)})
        trials.describe()

    def _better_earlier_final(self, group: RunGroup, epochs: int) -> Final | None:
        """Returns the stored final run if this one, with so many epochs, would not improve on it.

        The test scores have no say, since they may choose nothing.
        """
        if not (earlier := final_in(self.trials)) or not (earlier.folder / FOUND_MODELS[0]).is_file():
            return None
        if tuple(earlier.scores.recall) != self.search.setup.dataset.classes:
            return None  # its model gives names that the classes no longer have
        if not self._is_wanted(earlier.run.settings):
            return None
        before = earlier.network
        is_same_arm = (before.grid, before.depth) == (group.network.grid, group.network.depth)
        share = Replacing.final_run if is_same_arm else Replacing.final_run_elsewhere
        done = earlier.run.settings.epochs * earlier.run.settings.n_train * before.macs
        return earlier if epochs * group.settings.n_train * group.network.macs < share * done else None


def _work(plan: SearchPlan) -> float:
    training = plan.training
    return (training.macs_target or 1) * training.epochs * (training.n_train or 1)
