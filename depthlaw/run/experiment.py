"""Describes an experiment, and joins it with the earlier one in its folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from depthlaw.errors import DepthlawError
from depthlaw.search.base import Place, Setup
from depthlaw.settings.recipe import ENGINE_SETTINGS, NEUTRAL
from depthlaw.settings.request import Request
from depthlaw.settings.sweep import RunRange, SweepConfig
from depthlaw.store.experiment import (
    TUNING,
    Choice,
    ExperimentManifest,
    Value,
    read_experiment_manifest,
    stored_identity,
)
from depthlaw.store.folders import check_same_settings
from depthlaw.store.study import MANIFEST
from depthlaw.store.trials import Trials


def borrowed_choices(request: Request) -> tuple[str, dict[Place, Choice]]:
    """The setting that the experiment in `tuned_from` tuned, and what it chose."""
    folder = request.first.tuned_from
    parent = read_experiment_manifest(folder) if folder else None
    if not parent or not parent.tune or len(parent.variants) != 1:
        raise DepthlawError(f"{folder} is not a tuned experiment of one variant. Give such a folder.")
    if parent.tune in {*request.axes, *request.beside_tuned_from}:
        raise DepthlawError(f"tuned_from chooses {parent.tune}, so {parent.tune} cannot be given too. Leave one out.")
    choices = {
        (each.grid, each.depth): each.model_copy(update={"borrowed": True}) for each in parent.variants[0].choices
    }
    for grid, depth, _ in request.first.runs():
        if (grid, depth) not in choices:
            raise DepthlawError(
                f"{folder} has chosen no {parent.tune} for {grid}x{grid} depth {depth}. "
                "Run its sweep with that grid and depth first."
            )
    return parent.tune, choices


def _value(setup: Setup, key: str) -> Value:
    """Data and a user's model go by their names, without their paths."""
    names = {"data": setup.dataset.name, "model": setup.settings.model}
    return names[key] if key in names else getattr(setup.training, key)


def describe_experiment(
    setups: Sequence[Setup],
    axes: Sequence[str],
    tune: str | None,
    tuned_from: Path | None,
    planned: RunRange | None,
    found: bool = False,
) -> ExperimentManifest:
    keys = [key for key in SweepConfig.model_fields if key in (*axes, tune)]
    listed = {key: tuple(dict.fromkeys(_value(setup, key) for setup in setups)) for key in keys}
    if len({tuple(_value(setup, key) for key in keys) for setup in setups}) < len(setups):
        raise DepthlawError("two datasets or models have the same name, which tells variants apart. Rename one.")

    # A variant with no shortcuts, or of another model, lacks settings that the others share.
    fullest = max(setups, key=lambda setup: (-len(setup.training.family.lacking), setup.training.residual))
    training, settings = fullest.training, fullest.settings
    shared = {key: value for key, value in training.as_stored().items() if value != NEUTRAL[key]}
    shared |= {
        key: value
        for setup in setups
        for key, value in setup.training.changed().items()
        if key in training.family.lacking
    }
    shared["data"] = fullest.dataset.sha256 if "split" in keys else settings.data
    unlisted = training.model_copy(update={key: NEUTRAL[key] for key in ENGINE_SETTINGS if key in keys})
    shared["arithmetic"] = replace(fullest, training=unlisted).arithmetic
    if settings.model_sha256 and "model" not in keys:
        shared |= {"model": settings.model, "model_sha256": settings.model_sha256}
    shared |= training.model_dump(include={"n_train", "n_test"}, exclude_none=True)
    return ExperimentManifest(
        format=max(2, *(setup.settings.format() for setup in setups)),
        axes=listed | ({tune: ()} if tune and tuned_from else {}),
        tune=tune,
        tuned_from=tuned_from.resolve().name if tuned_from else None,
        shared={key: value for key, value in shared.items() if key not in keys},
        planned=planned,
        found=found,
    )


def open_experiment(folder: Path, wanted: ExperimentManifest) -> Trials:
    """The trials in a folder, described by `wanted` and by the earlier values and variants that have runs.

    Values that have no stored run are dropped, so a mistyped one leaves no trace.
    """
    if (folder / MANIFEST).exists():
        raise DepthlawError(f"{folder} holds one study, and a list makes several. Choose another --out.")
    check_same_settings(folder, stored_identity(folder), wanted.identity())
    trials = Trials(folder)
    earlier, trials.experiment = trials.experiment or wanted, wanted
    begun = {place: study for place, study in trials.studies.items() if study.runs}
    variants = tuple(each for each in earlier.variants if not begun.keys().isdisjoint(each.folders()))
    axes = {}
    for key, values in wanted.axes.items():
        if key == wanted.tune:
            used = [getattr(study.settings, key) for place, study in begun.items() if place.startswith(f"{TUNING}/")]
        else:
            used = [variant.values[key] for variant in variants]
        axes[key] = tuple(dict.fromkeys([*(each for each in earlier.axes[key] if each in (*used, *values)), *values]))
    trials.experiment = wanted.model_copy(update={"axes": axes, "variants": variants})
    return trials


def variants_of(setups: Sequence[Setup], trials: Trials) -> list[Setup]:
    """One setup for each combination of the values that are not tuned. Every `n_train` holds out the same images."""
    experiment = trials.experiment
    assert experiment
    sizes = [size for size in experiment.axes.get("n_train", ()) if isinstance(size, int)]
    if sizes and max(sizes) not in {variant.values["n_train"] for variant in experiment.variants}:
        # A new largest size moves the held-out images, so the earlier sizes are scored again on those.
        setups = [setup.changed(n_train=size) for size in sizes for setup in setups]
    variants: dict[object, Setup] = {}
    for setup in setups:
        values = {key: _value(setup, key) for key in experiment.axes if key != experiment.tune}
        if sizes and not setup.training.held_out_from:
            setup = setup.changed(held_out_from=max(sizes))
        sized = setup.changed(n_train=setup.settings.n_train, n_test=setup.settings.n_test)
        variants.setdefault(tuple(values.values()), replace(sized, values=values))
    return list(variants.values())
