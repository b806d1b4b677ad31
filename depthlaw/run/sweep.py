"""A sweep: from flags and YAML to a grid search in a folder."""

from itertools import product
from pathlib import Path
from typing import Any

from depthlaw.data.splits import split_dataset, usual_split
from depthlaw.engines.choice import inexact_engine
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import borrowed_choices, describe_experiment, open_experiment, variants_of
from depthlaw.run.inputs import Inputs
from depthlaw.run.runner import Runner
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.search.tune import TUNING_SEED, Tuner
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.settings.request import load_request
from depthlaw.settings.sweep import RunKey, RunRange
from depthlaw.store.experiment import Variant, read_experiment_manifest, stored_identity, stored_split
from depthlaw.store.folders import check_same_settings, default_folder
from depthlaw.store.trials import Trials


class GridSearch(Search):
    """Proposes every grid, depth and seed, for each variant."""

    def __init__(self, setups: list[Setup], wanted: RunRange, tuner: Tuner | None = None) -> None:
        self.setups, self.wanted, self.tuner = setups, wanted, tuner
        self.arms = {}
        """For each variant, the grids and depths at which a network fits its target."""
        for setup in setups:
            setup.check_grid(wanted.grids[-1])
            self.arms[setup] = [arm for arm in product(wanted.grids, wanted.depths) if setup.network(*arm).channels]

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        wanted, later = [], []
        for setup, arms in self.arms.items():
            if self.tuner:
                proposal = self.tuner.propose(setup, dict.fromkeys(arms, self.wanted.seeds), trials)
                wanted += proposal.trials
                later += proposal.later
                continue
            wanted += [Trial(setup, RunKey(*arm, seed)) for arm in arms for seed in self.wanted.seeds]
            if trials.experiment:
                variant = Variant(values=setup.values, folder=setup.study_in(trials).folder.name)
                trials.experiment = trials.experiment.with_variant(variant)
        return Proposal(wanted, later, None if self.tuner else self.wanted)


class Sweep(Runner):
    """A checked request. Making one reads the data, and writes nothing."""

    def __init__(self, config: str | Path | None = None, **flags: Any) -> None:
        """`config` is a YAML file or a shipped config's name. The keywords are its keys, and override it."""
        inputs = Inputs(flags)
        self.request = request = load_request(config, **inputs.flags)
        if "split" not in request.first.model_fields_set:
            usual = usual_split(all(inputs.dataset(each).builtin for each in request.configs))
            split = stored_split(request.first.out) or usual
            self.request = request = load_request(config, **inputs.flags | {"split": split})
        self.config = first = request.first
        setups = [inputs.setup(each, each.training(), first.tuned_from) for each in request.configs]
        search = GridSearch(setups, first.run_range())
        if not any(search.arms.values()):
            raise DepthlawError("no grid and depth fits the target with even one channel. Raise the target.")

        # With an --out, a setting that has one value now may be an axis of the experiment that is there.
        earlier = read_experiment_manifest(first.out) if first.out else None
        if earlier and earlier.found:
            raise DepthlawError(f"{first.out} holds the results of find. Choose another --out.")
        if request.axes or first.tuned_from or earlier:
            search, trials = self._experiment(setups, [*request.axes, *(earlier.axes if earlier else ())])
        else:
            settings = dict(setups[0].settings)
            folder = first.out or default_folder(request.name, self._changed(setups[0]), settings, stored_identity)
            check_same_settings(folder, stored_identity(folder), settings)
            trials = Trials(folder)
        super().__init__(search, trials, first, first.publish)

    def _experiment(self, setups: list[Setup], axes: list[str]) -> tuple[GridSearch, Trials]:
        request, first = self.request, self.config
        tune, given = borrowed_choices(request) if first.tuned_from else (first.tune, {})
        if tune and TUNING_SEED in first.seeds:
            raise DepthlawError(f"seed {TUNING_SEED} is kept for tuning. Give other --seeds.")
        experiment = describe_experiment(setups, axes, tune, first.tuned_from, first.run_range())
        changed = {key: value for key, value in self._changed(setups[0]).items() if key not in experiment.axes}
        if "n_train" in experiment.axes and not first.n_test:
            changed.pop("n_test", None)
        if set(request.axes) != set(request.stored_axes) or first.tune != request.stored.tune:
            changed |= {"by": "-".join(key for key in experiment.axes if key != tune) or None, "tuned": tune}
        folder = first.out or default_folder(request.name, changed, experiment.identity(), stored_identity)
        trials = open_experiment(folder, experiment)
        return GridSearch(variants_of(setups, trials), first.run_range(), Tuner(tune, given) if tune else None), trials

    def _changed(self, setup: Setup) -> dict[str, Any]:
        """The settings that differ from the config's, for the folder's name."""
        config, base, settings = self.config, self.request.stored, setup.settings
        changed: dict[str, Any] = {"data": setup.dataset.name} if config.data != base.data else {}
        usual = base.as_stored()
        changed |= {key: value for key, value in config.as_stored().items() if value != usual[key]}
        if "model" in changed:
            changed["model"] = settings.model  # without its path
        if config.split in GROUPING_SPLITS and not setup.dataset.builtin:
            changed.pop("split", None)
        try:
            parts = split_dataset(setup.dataset, config.split, base.n_train, base.n_test)
            usual = {"n_train": len(parts.train), "n_test": len(parts.held_out)}
        except DepthlawError:
            usual = {}
        changed |= {key: size for key in ("n_train", "n_test") if (size := getattr(settings, key)) != usual.get(key)}
        if (engine := inexact_engine(config, config.engine)) != inexact_engine(config, base.engine):
            changed["engine"] = engine if engine == config.engine else "fast"
        return changed
