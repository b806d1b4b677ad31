"""A sweep's flags and YAML, in which any setting may have a list of values."""

import math
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import flag_name
from depthlaw.settings.options import find_config, read_yaml, valid_part, validate
from depthlaw.settings.recipe import MUON_LR, NEUTRAL, WIDTHS, family_named
from depthlaw.settings.sweep import MAX_RUNS, RunRange, SweepConfig
from depthlaw.settings.values import is_list

if TYPE_CHECKING:
    from depthlaw.model.family import Family

MAX_VARIANTS = 64
UNTUNABLE = ("data", "split", "n_train", "n_test", "model")
"""Tuning cannot compare runs that differ in these: they are scored on other images, or count depth otherwise."""


@dataclass(frozen=True)
class Request:
    """All that one sweep is asked to do, after its flags and its YAML file are merged."""

    name: str
    """The config's name, which the default folder is named after."""
    configs: list[SweepConfig]
    """A config for each combination of the listed values."""
    axes: dict[str, list[Any]]
    """The settings that have several values, in the order given."""
    stored: SweepConfig
    """What the YAML file sets without the flags. Where the file has a list, this has its first value."""
    stored_axes: list[str]
    """The settings for which the config has a list."""
    beside_tuned_from: frozenset[str] = frozenset()
    """The settings that `tuned_from` may not override: the flags if it is a flag, and otherwise all that were given."""

    @property
    def first(self) -> SweepConfig:
        return self.configs[0]


def load_request(config: str | Path | None = None, is_new: bool = True, /, **flags: Any) -> Request:
    """Merges flags over the YAML file (a path or a shipped config's name) over the defaults.

    The defaults include each family's `new_study_defaults`, if the study `is_new`.
    """
    path = find_config(config) if config is not None else None
    in_file = read_yaml(path) if path else {}
    flags = {key: value for key, value in flags.items() if value is not None}
    # The ways to set the width are one setting, so a flag for any replaces the file's.
    stored = {key: value for key, value in in_file.items() if key not in WIDTHS or flags.keys().isdisjoint(WIDTHS)}
    given = stored | flags
    if "lr" not in given and _names_only(given.get("optimizer"), "muon"):
        stored["lr"] = MUON_LR
    lists = {key: _listed(key, given[key]) for key in SweepConfig.model_fields if _is_axis(key, given.get(key))}
    if (count := math.prod(map(len, lists.values()))) > MAX_VARIANTS:
        names = " x ".join(key for key, values in lists.items() if len(values) > 1)
        raise DepthlawError(
            f"{names} makes {count:,} variants or more; the limit is {MAX_VARIANTS}. List fewer values."
        )

    def combination(values: tuple[Any, ...]) -> SweepConfig:
        chosen = dict(zip(lists, values, strict=True))
        if len(lists.get("residual", ())) > 1 and _is_false(chosen["residual"]):
            chosen["branch_gain"] = "one"  # it scales the shortcuts' branches, and this variant has none
        if "model" in lists:
            # A setting that only some of the listed models have is for those.
            lacked = [_lacked_by(model, is_new) for model in lists["model"]]
            for_others = _lacked_by(chosen["model"], is_new) - set.intersection(*lacked)
            chosen |= {key: NEUTRAL[key] for key in for_others}
        from_flags = {key: value for key, value in chosen.items() if key in flags}
        family = _family((given | chosen).get("model")) if is_new else None
        defaults = dict(family.new_study_defaults) if family else {}
        return validate(SweepConfig, defaults | stored | chosen, flags | from_flags, path)

    configs = list(dict.fromkeys(map(combination, product(*lists.values()))))
    axes = {key: list(dict.fromkeys(getattr(each, key) for each in configs)) for key in lists if len(lists[key]) > 1}
    axes = {key: values for key, values in axes.items() if len(values) > 1}
    _check_tuning(configs[0], axes)
    if (runs := len(configs) * len(configs[0].runs())) > MAX_RUNS:
        raise DepthlawError(f"the variants have {runs:,} runs; the limit is {MAX_RUNS:,}. Ask for fewer.")
    firsts = {key: value[0] if _is_axis(key, value) and value else value for key, value in in_file.items()}
    stored_axes = [key for key, value in in_file.items() if _is_axis(key, value)]
    name = Path(config).stem if config else "original"
    beside = frozenset(flags if "tuned_from" in flags else given)
    return Request(name, configs, axes, valid_part(SweepConfig, firsts), stored_axes, beside)


def _family(model: Any) -> "Family | None":
    try:
        return family_named(str(model))
    except ValueError:
        return None  # validating the whole config refuses it by name


def _lacked_by(model: Any, is_new: bool) -> set[str]:
    return {*family.lacking, *(() if is_new else family.later_settings)} if (family := _family(model)) else set()


def _names_only(value: Any, name: str) -> bool:
    return set(map(str, value if is_list(value) else [value])) == {name}


def _is_false(value: Any) -> bool:
    """Whether a boolean setting would read this value as false."""
    try:
        return not TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False  # validating the whole config refuses it by name


def _is_axis(key: str, value: Any) -> bool:
    return is_list(value) and key not in RunRange.model_fields


def _listed(key: str, value: Any) -> list[Any]:
    values = [each.item() if getattr(each, "ndim", None) == 0 else each for each in islice(value, MAX_VARIANTS + 1)]
    if not values:
        raise DepthlawError(f"{key} needs at least one value.")
    if len(values) > 1 and not SweepConfig.declared()[key].axis:
        raise DepthlawError(f"{key} ({flag_name(key)}) takes one value, not a list. Give one.")
    return values


def _check_tuning(config: SweepConfig, axes: dict[str, list[Any]]) -> None:
    if config.tune is None:
        return
    tunable = [key for key, setting in SweepConfig.declared().items() if setting.axis and key not in UNTUNABLE]
    if config.tune not in tunable:
        raise DepthlawError(f"--tune cannot take {config.tune[:40]}. Give one of: {', '.join(tunable)}.")
    if config.tuned_from:
        raise DepthlawError("tune and tuned_from both choose the values. Give one of them.")
    if config.tune not in axes:
        example = "--lr 4e-3 8e-3 1.6e-2" if config.tune == "lr" else f"{flag_name(config.tune)} A B C"
        raise DepthlawError(f"--tune {config.tune} needs a list of values to choose from, such as {example}.")
