"""A sweep: from flags and YAML to a grid search in a folder."""

from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from depthlaw.data.splits import split_dataset, usual_split
from depthlaw.engines.choice import inexact_engine
from depthlaw.errors import DepthlawError
from depthlaw.run.experiment import borrowed_choices, describe_experiment, open_experiment, variants_of
from depthlaw.run.inputs import Inputs
from depthlaw.run.runner import Runner
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.search.tune import TUNING_SEED, Tuner
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.settings.request import Request, load_request
from depthlaw.settings.sweep import RunKey, RunRange
from depthlaw.store.experiment import (
    ExperimentManifest,
    Variant,
    read_experiment_manifest,
    stored_identity,
    stored_split,
)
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
        request, flags = load_request(config, **inputs.flags), inputs.flags
        if "split" not in request.first.model_fields_set:
            usual = usual_split(all(inputs.dataset(each).builtin for each in request.configs))
            flags = flags | {"split": stored_split(request.first.out) or usual}
        placed = _Placed.of(load_request(config, **flags), inputs)
        if any(each.family.new_study_defaults or each.family.later_settings for each in request.configs):
            with suppress(DepthlawError):  # a study from before those goes on as it began
                earlier = _Placed.of(load_request(config, False, **flags), inputs)
                stored = read_experiment_manifest(earlier.folder)
                if stored_identity(earlier.folder) == earlier.identity and not (stored and stored.format >= 4):
                    placed = earlier
        self.request, self.config = placed.request, placed.request.first
        first, search = self.config, GridSearch(placed.setups, self.config.run_range())
        if not any(search.arms.values()):
            raise DepthlawError("no grid and depth fits the target with even one channel. Raise the target.")
        if placed.experiment:
            trials = open_experiment(placed.folder, placed.experiment)
            search = GridSearch(variants_of(placed.setups, trials), first.run_range(), placed.tuner)
        else:
            check_same_settings(placed.folder, stored_identity(placed.folder), placed.identity)
            trials = Trials(placed.folder)
        super().__init__(search, trials, first, first.publish)


class _Placed(NamedTuple):
    """A request with its setups, and the folder in which its results belong."""

    request: Request
    setups: list[Setup]
    folder: Path
    identity: dict[str, Any]
    experiment: ExperimentManifest | None = None
    tuner: Tuner | None = None

    @classmethod
    def of(cls, request: Request, inputs: Inputs) -> Self:
        first = request.first
        setups = [inputs.setup(each, each.training(), first.tuned_from) for each in request.configs]
        changed, identity = _changed(request, setups[0]), dict(setups[0].settings)
        # With an --out, a setting that has one value now may be an axis of the experiment that is there.
        earlier = read_experiment_manifest(first.out) if first.out else None
        if earlier and earlier.found:
            raise DepthlawError(f"{first.out} holds the results of find. Choose another --out.")
        experiment = tuner = None
        if request.axes or first.tuned_from or earlier:
            tune, given = borrowed_choices(request) if first.tuned_from else (first.tune, {})
            if tune and TUNING_SEED in first.seeds:
                raise DepthlawError(f"seed {TUNING_SEED} is kept for tuning. Give other --seeds.")
            axes, tuner = [*request.axes, *(earlier.axes if earlier else ())], Tuner(tune, given) if tune else None
            experiment = describe_experiment(setups, axes, tune, first.tuned_from, first.run_range())
            identity = experiment.identity()
            changed = {key: value for key, value in changed.items() if key not in experiment.axes}
            if "n_train" in experiment.axes and not first.n_test:
                changed.pop("n_test", None)
            if set(request.axes) != set(request.stored_axes) or first.tune != request.stored.tune:
                changed |= {"by": "-".join(key for key in experiment.axes if key != tune) or None, "tuned": tune}
        folder = first.out or default_folder(request.name, changed, identity, stored_identity)
        return cls(request, setups, folder, identity, experiment, tuner)


def _changed(request: Request, setup: Setup) -> dict[str, Any]:
    """The settings that differ from the config's, for the folder's name."""
    config, base, settings = request.first, request.stored, setup.settings
    changed: dict[str, Any] = {"data": setup.dataset.name} if config.data != base.data else {}
    usual = base.as_stored() | dict(config.family.new_study_defaults)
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
