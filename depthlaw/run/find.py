"""`find`: from its flags to a recipe and grids that suit the images and the time."""

import math
import time
from typing import Any

from depthlaw.analysis.series import Series, series_of
from depthlaw.compute.workers import Workers
from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import pool_of, split_dataset
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import describe_experiment, open_experiment
from depthlaw.run.inputs import Inputs
from depthlaw.run.runner import Runner
from depthlaw.search.find import FIRST_SHARE, Choices, FindSearch, usual_grids
from depthlaw.settings.find import FindConfig
from depthlaw.settings.options import validate
from depthlaw.settings.sweep import Goal, Training
from depthlaw.store.experiment import read_experiment_manifest, stored_identity, stored_split
from depthlaw.store.folders import default_folder

RATES = (4e-3, 8e-3, 1.6e-2)
WIDTHS = (16, 8, 4, 2, 1)
"""The channels are the first of these that leaves three depths within the budget at the smallest grid."""
STEPS = 600
"""Small datasets get smaller batches and then more epochs, to make about this many steps."""
MOST_HELD_OUT = 25_000


def _training_for(config: FindConfig, dataset: Dataset) -> Training:
    split = config.split or stored_split(config.out) or "stratified"
    n_train, pool = len(split_dataset(dataset, split).train), pool_of(dataset, split)
    batch = min(128, max(16, 2 ** round(math.log2(n_train * 8 / STEPS))))
    recipe = {"schedule": "linear", "warmup": 0.2, "head_lr": "scaled", "split": split, "batch": batch}
    recipe["epochs"] = min(60, max(8, round(STEPS / math.ceil(n_train / batch))))
    sizes = {"n_train": n_train, "n_test": min(MOST_HELD_OUT, len(pool) - pool.cut_from(n_train))}
    return validate(Training, recipe | sizes, config.model_dump(include=set(Training.model_fields)), None)


class Find(Runner):
    """One `depthlaw find`. Making it reads the data and starts the clock, but writes nothing."""

    search: FindSearch

    def __init__(self, **flags: Any) -> None:
        self.started, inputs = time.monotonic(), Inputs(flags)
        self.config = config = validate(FindConfig, {}, inputs.flags, None)
        dataset, goal = inputs.dataset(config), Goal(**config.model_dump(include=set(Goal.model_fields)))
        grids = config.grids or usual_grids(*dataset.images.shape[1:3])
        base = inputs.setup(config, _training_for(config, dataset))
        base.check_grid(grids[-1])
        earlier = read_experiment_manifest(config.out) if config.out else None
        for channels in [earlier.shared.get("channels")] if earlier and earlier.found else WIDTHS:
            setup = base.changed(channels=channels)
            choices = Choices(setup.network, grids, goal)
            if len(choices.depths.get(grids[0], ())) >= 3:
                break
        if not choices.depths:
            raise DepthlawError("no model is within the budget. Raise --max-macs or --max-values, or lower --grids.")

        wanted = describe_experiment([setup.changed(lr=rate) for rate in RATES], [], "lr", None, None)
        asked = {"found": True, "named_grids": config.grids or (), "goal": goal, "stopped": "time"}
        folder = config.out or default_folder(f"find-{dataset.name}", {}, wanted.identity(), stored_identity)
        trials = open_experiment(folder, wanted.model_copy(update=asked))
        assert trials.experiment
        super().__init__(FindSearch(setup, choices, goal, trials.experiment, self.time_left), trials, config)

    def time_left(self) -> float:
        return self.config.time - (time.monotonic() - self.started)

    def choose_grids(self, workers: Workers) -> list[int]:
        """Takes the grids from the smallest while their first runs fit the time, and returns those that do not."""
        choices = self.search.choices
        for series in series_of(self.trials):
            choices.take_stored(series)
        for number, grid in enumerate(choices.depths):
            before = choices.seeds
            choices.seeds = before | choices.first_runs(grid)
            if number and workers.estimate(self.groups(workers, self.proposal())) > FIRST_SHARE * self.time_left():
                choices.seeds = before
                return list(choices.depths)[number:]
        return []

    def answer(self) -> Series:
        """The series of the scoring runs so far. It is an error if there are none."""
        if not (found := [series for series in series_of(self.trials) if series.runs]):
            raise DepthlawError("no depth has a result yet. Run it again to go on, or give more --time.")
        return found[0]
