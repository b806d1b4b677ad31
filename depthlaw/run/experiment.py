"""The plan of an experiment: a study for each combination of values, or for each value that tuning picks."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from depthlaw.data.groups import Pool
from depthlaw.data.splits import pool_of
from depthlaw.errors import DepthlawError
from depthlaw.run.plans import Wanted, changed_by_flags, run_range
from depthlaw.run.tuning import TUNING_SEED, Decision, decide, share_images
from depthlaw.run.workspace import Workspace, arithmetic_of, recipe_of
from depthlaw.settings.request import Request
from depthlaw.settings.sweep import NEUTRAL, TORCH_ONLY, RunKey, SweepConfig
from depthlaw.store.experiment import (
    TUNING,
    Choice,
    Experiment,
    ExperimentManifest,
    Variant,
    open_experiment,
    read_experiment_manifest,
    stored_identity,
)
from depthlaw.store.folders import check_same_settings, default_folder, folder_name, short_hash
from depthlaw.store.records import read_record
from depthlaw.store.study import MANIFEST, Manifest

Arm = tuple[int, int]


def _changed(config: SweepConfig, **changes: Any) -> SweepConfig:
    return SweepConfig.model_validate(dict(config) | changes)


class ExperimentPlan:
    def __init__(self, request: Request, workspace: Workspace) -> None:
        self.workspace, first = workspace, request.first
        self._places: dict[tuple[int, Any, bool], Wanted] = {}
        self._decided: dict[tuple[int, Arm], tuple[Decision, list[Wanted]]] = {}
        self.borrowed: dict[Arm, Choice] = {}
        self.tune = self._borrow(first) if first.tuned_from else first.tune
        if self.tune and TUNING_SEED in first.seeds:
            raise DepthlawError(f"seed {TUNING_SEED} is kept for tuning. Give other --seeds.")
        if first.tuned_from and self.tune in {*request.axes, *request.beside_tuned_from}:
            raise DepthlawError(f"tuned_from chooses {self.tune}, so {self.tune} cannot be given too. Leave one out.")

        # With an --out, a setting that has one value now may be an axis of the experiment that is there.
        known = first.out and read_experiment_manifest(first.out)
        names = {*request.axes, *(known.axes if known else ()), self.tune}
        self.axes = [key for key in SweepConfig.model_fields if key in names]
        # A variant with no shortcuts, or of another model, lacks settings that the others share.
        fullest = max(request.configs, key=lambda each: (each.model == "stack", each.residual))
        self.manifest = ExperimentManifest(
            format=max(2, *(workspace.manifest(each).format for each in request.configs)),
            axes={key: self._listed(request.configs, key) for key in self.axes},
            tune=self.tune,
            tuned_from=first.tuned_from and first.tuned_from.resolve().name,
            shared=self._shared(fullest),
            planned=run_range(first),
        )
        changed = {key: value for key, value in changed_by_flags(request, workspace).items() if key not in self.axes}
        changed.pop("n_test" if "n_train" in self.axes and not first.n_test else "", None)
        if set(request.axes) != set(request.stored_axes) or first.tune != request.stored.tune:
            changed |= {"by": "-".join(key for key in self.axes if key != self.tune) or None, "tuned": self.tune}
        self.folder = first.out or default_folder(request.name, changed, self.manifest.identity(), stored_identity)
        if (self.folder / MANIFEST).exists():
            raise DepthlawError(f"{self.folder} holds one study, and a list makes several. Choose another --out.")
        self._keep_earlier()
        studies = (*self.folder.glob(f"*/{MANIFEST}"), *self.folder.glob(f"{TUNING}/*/{MANIFEST}"))
        self._folders = {read_record(Manifest, path).settings: path.parent for path in sorted(studies)}
        """The folder of each study that has begun or been given one. Its settings identify it, and not its name."""
        self.configs = self._variants(request.configs)

    def _borrow(self, config: SweepConfig) -> str:
        assert config.tuned_from
        parent = read_experiment_manifest(config.tuned_from)
        if not parent or not parent.tune or len(parent.variants) != 1:
            raise DepthlawError(f"{config.tuned_from} is not a tuned experiment of one variant. Give such a folder.")
        self.borrowed = {(choice.grid, choice.depth): choice for choice in parent.variants[0].choices}
        for grid, depth, _ in config.runs():
            if (grid, depth) not in self.borrowed:
                raise DepthlawError(
                    f"{config.tuned_from} has chosen no {parent.tune} for {grid}x{grid} depth {depth}. "
                    "Run its sweep with that grid and depth first."
                )
        return parent.tune

    def _value(self, config: SweepConfig, key: str) -> Any:
        """Data and a user's model go by their names, without their paths."""
        manifest = self.workspace.manifest(config)
        return {"data": manifest.data.name, "model": manifest.settings.model}.get(key, getattr(config, key))

    def _listed(self, configs: list[SweepConfig], key: str) -> tuple[Any, ...]:
        if self.borrowed and key == self.tune:
            return ()
        values = tuple(dict.fromkeys(self._value(config, key) for config in configs))
        if len(values) < len({getattr(config, key) for config in configs}):
            raise DepthlawError(f"two values of {key} have the same name, which tells variants apart. Rename one.")
        return values

    def _shared(self, config: SweepConfig) -> dict[str, Any]:
        """Sizes that were left to their defaults are left out, since those follow from the data and the axes."""
        shared = {key: value for key, value in recipe_of(config).items() if value != NEUTRAL[key]}
        settings = self.workspace.manifest(config).settings
        plain = config.model_copy(update={key: NEUTRAL[key] for key in TORCH_ONLY if key in self.axes})
        shared |= {"data": settings.data, "arithmetic": arithmetic_of(plain)}
        if settings.model_sha256 and "model" not in self.axes:
            shared |= {"model": settings.model, "model_sha256": settings.model_sha256}
        if "split" in self.axes:
            shared["data"] = self.workspace.dataset(config).sha256
        shared |= {key: size for key, size in (("n_train", config.n_train), ("n_test", config.n_test)) if size}
        return {key: value for key, value in shared.items() if key not in self.axes}

    def _keep_earlier(self) -> None:
        """Takes over the values and variants that the folder has runs of. The rest were slips, or never began."""
        check_same_settings(self.folder, stored_identity(self.folder), self.manifest.identity())
        if not (earlier := read_experiment_manifest(self.folder)):
            return

        def has_runs(pattern: str) -> bool:
            return any(self.folder.glob(f"{pattern}/runs/g*.json"))

        variants = tuple(each for each in earlier.variants if any(map(has_runs, each.folders())))
        axes = {key: [each.values[key] for each in variants] for key in self.axes if key != self.tune}
        if self.tune:
            stems = {value: folder_name({self.tune: value}) for value in earlier.axes[self.tune]}
            axes[self.tune] = [value for value, stem in stems.items() if has_runs(f"{TUNING}/*{stem}")]
        kept = {
            key: [v for v in earlier.axes[key] if v in axes[key] or v in self.manifest.axes[key]] for key in self.axes
        }
        merged = {key: tuple(dict.fromkeys([*kept[key], *self.manifest.axes[key]])) for key in self.axes}
        self.manifest = self.manifest.model_copy(update={"axes": merged, "variants": variants})

    def _variants(self, asked: list[SweepConfig]) -> list[SweepConfig]:
        """With sizes that leave the same images held out at every `n_train`, and some for tuning."""
        if self.tune:
            asked = list({_changed(each, **{self.tune: getattr(asked[0], self.tune)}): None for each in asked})
        sizes = self.manifest.axes.get("n_train", ())
        if sizes and max(sizes) not in {each.values["n_train"] for each in self.manifest.variants}:  # type: ignore[type-var]
            # A new largest size moves the held-out images, so the earlier sizes are scored again on those.
            asked = list({_changed(each, n_train=size): None for size in sizes for each in asked})
        variants = []
        for config in asked:
            if "n_train" in self.axes and not config.held_out_from:
                largest = max(filter(None, self.manifest.axes["n_train"]))
                config = _changed(config, held_out_from=largest)
            settings = self.workspace.manifest(config).settings
            config = _changed(config, n_train=settings.n_train, n_test=settings.n_test)
            if self.tune:
                scoring, _ = share_images(settings.n_test, self._spare(config))
                if scoring < settings.n_test:
                    start = self._end_of_held_out(config) - settings.n_test
                    scoring = self._pool(config).cut_before(start + scoring) - start
                if scoring < 1:
                    raise DepthlawError("tuning needs images of its own, and too few are held out. Lower --n-train.")
                config = _changed(config, n_test=scoring)
            variants.append(config)
        self._values = {
            variant: {key: self._value(config, key) for key in self.axes if key != self.tune}
            for variant, config in zip(variants, asked, strict=True)
        }
        return variants

    def _end_of_held_out(self, config: SweepConfig) -> int:
        assert config.n_train and config.n_test
        return self._pool(config).cut_from(config.held_out_from or config.n_train) + config.n_test

    def _pool(self, config: SweepConfig) -> Pool:
        return pool_of(self.workspace.dataset(config), config.split)

    def _spare(self, config: SweepConfig) -> int:
        pool = self._pool(config)
        return len(pool) - pool.cut_from(self._end_of_held_out(config))

    def _study(self, variant: SweepConfig, keys: list[RunKey], value: Any = None, tuning: bool = False) -> Wanted:
        """Some runs of a variant, at a value of the tuned setting if there is one."""
        if (place := (id(variant), value, tuning)) not in self._places:
            self._places[place] = self._place(variant, value, tuning)
        return self._places[place]._replace(keys=keys)

    def _place(self, variant: SweepConfig, value: Any, tuning: bool) -> Wanted:
        tuned = {self.tune: value} if self.tune else {}
        config, values = variant.model_copy(update=tuned), self._values[variant]
        start = self.workspace.manifest(variant).settings.held_out_from
        name = folder_name(
            {key: "none" if v is None else v for key, v in values.items()} | {"held_out_from": start} | tuned
        )
        label = Variant(values=values | tuned).label()
        if not tuning:
            return Wanted(
                self._folder_of(config, self.folder / name), config, [], label, None if self.tune else run_range(config)
            )
        sizes = {"held_out_from": self._end_of_held_out(config), "n_test": min(self._spare(config), config.n_test or 0)}
        config = config.model_copy(update=sizes)
        return Wanted(self._folder_of(config, self.folder / TUNING / name), config, [], f"tuning {label}", tuning=True)

    def _folder_of(self, config: SweepConfig, usual: Path) -> Path:
        """Variants with the same settings share a folder, and those with the same name do not."""
        settings = self.workspace.manifest(config).settings
        if settings not in self._folders:
            taken = str(usual).casefold() in {str(each).casefold() for each in self._folders.values()}
            self._folders[settings] = usual.with_name(f"{short_hash(dict(settings))}_{usual.name}") if taken else usual
        return self._folders[settings]

    def _fits(self, variant: SweepConfig, arm: Arm, value: Any) -> bool:
        assert self.tune
        try:
            config = _changed(variant, **{self.tune: value})
            self.workspace.check(config)
        except (ValidationError, DepthlawError):
            return False
        return self.workspace.manifest(config).stack(*arm).channels > 0

    def decision(self, variant: SweepConfig, arm: Arm) -> tuple[Decision, list[Wanted]]:
        """How far tuning has come for one grid and depth, and every tuning run that it has asked for."""
        assert self.tune
        if known := self._decided.get((id(variant), arm)):
            return known
        key, asked = RunKey(*arm, TUNING_SEED), {}

        def score(value: Any) -> float | None:
            wanted = self._study(variant, [key], value, tuning=True)
            if not self.workspace.manifest(wanted.config).stack(*arm).channels:
                return -math.inf
            asked[value] = wanted
            run = self.workspace.study(wanted.folder, wanted.config).runs.get(key)
            return None if run is None else -math.inf if run.acc is None else run.acc

        found = decide(self.manifest.axes[self.tune], score, lambda value: self._fits(variant, arm, value))
        if not found.needed:
            self._decided[id(variant), arm] = found, list(asked.values())
        return found, list(asked.values())

    def choose(self, variant: SweepConfig, arm: Arm) -> tuple[Decision, bool, list[Wanted]]:
        """The decision for an arm, whether that is borrowed, and the tuning runs behind it."""
        if choice := self.borrowed.get(arm):
            return Decision([], choice.value, choice.at_end), True, []
        found, tuning = self.decision(variant, arm)
        return found, False, tuning

    def asked(self, variant: SweepConfig) -> list[RunKey]:
        return self.workspace.manifest(variant).runs_in(run_range(variant))

    def wanted(self) -> list[Wanted]:
        wanted, variants = [], {tuple(each.values.items()): each for each in self.manifest.variants}
        for config in self.configs:
            values, keys = self._values[config], self.asked(config)
            if self.tune:
                more, variant = self._tuned(config, keys, variants.get(tuple(values.items())))
            else:
                more = [self._study(config, keys)]
                variant = Variant(values=values, folder=more[0].folder.name)
            wanted += more
            variants[tuple(values.items())] = variant
        axes = self.manifest.axes
        ordered = sorted(
            variants.values(), key=lambda each: [axes[key].index(value) for key, value in each.values.items()]
        )
        self.manifest = self.manifest.model_copy(update={"variants": tuple(ordered)})
        return wanted

    def _tuned(self, config: SweepConfig, keys: list[RunKey], earlier: Variant | None) -> tuple[list[Wanted], Variant]:
        by_arm = defaultdict(list)
        for key in keys:
            by_arm[key.grid, key.depth].append(key)
        wanted, unfinished = [], []
        choices = {(each.grid, each.depth): each for each in earlier.choices} if earlier else {}
        # An earlier choice holds only while its study has the images that this variant has now.
        choices = {a: c for a, c in choices.items() if c.folder == self._study(config, [], c.value).folder.name}
        for (grid, depth), arm_keys in by_arm.items():
            found, borrowed, tuning = self.choose(config, (grid, depth))
            scoring = self._study(config, arm_keys, found.needed[0] if found.needed else found.winner)
            wanted += [*tuning, scoring._replace(provisional=bool(found.needed))]
            if found.needed:
                unfinished.append((grid, depth))
            else:
                facts = {"value": found.winner, "folder": scoring.folder.name, "at_end": found.at_end}
                choices[grid, depth] = Choice(grid=grid, depth=depth, borrowed=borrowed, **facts)
        ordered = tuple(choices[arm] for arm in sorted(choices))
        return wanted, Variant(values=self._values[config], choices=ordered, unfinished=tuple(unfinished))

    def record(self) -> None:
        if self.manifest != read_experiment_manifest(self.folder):
            self.manifest.write(self.folder)

    def results(self) -> Experiment:
        return open_experiment(Path(self.folder))
