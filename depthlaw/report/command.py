"""The settings that stored results were made with, as the command that would make or extend them."""

import shlex
from pathlib import Path
from typing import Any

from depthlaw.analysis.series import Series
from depthlaw.data.splits import N_TEST, N_TRAIN, usual_split
from depthlaw.engines.choice import inexact_engine
from depthlaw.settings.declare import as_text, flag_name
from depthlaw.settings.recipe import HIDDEN_TARGET
from depthlaw.settings.sweep import SweepConfig
from depthlaw.store.folders import PUBLISHED, is_published
from depthlaw.store.study import EXPERIMENT, Source, Study
from depthlaw.support.terminal import spans

USUAL = dict(SweepConfig(hidden_target=HIDDEN_TARGET, n_train=N_TRAIN, n_test=N_TEST)) | {"split": None}


def _source_flags(study: Study) -> dict[str, Any]:
    """The flags that say where a study's data and model file were, and where its runs trained.

    A path that is not known is left for the user to fill in.
    """
    data, source, settings = study.manifest.data, study.source() or Source(), study.settings
    flags = {"data": data.name if data.builtin else f"PATH/TO/{data.name}"}
    flags |= {"model": f"PATH/TO/{settings.model}"} if settings.family.needs_code else {}
    return flags | source.model_dump(exclude={"tuned_from", "test"}, exclude_none=True)


def _parent_folder(series: Series, name: str) -> Path:
    """The folder of the experiment named by `tuned_from`: where the sweep read it, beside this, or published."""
    sources = (study.source() for study in series.studies)
    read = [Path(source.tuned_from) for source in sources if source and source.tuned_from]
    places = (*read, Path(series.folder).parent / name, PUBLISHED / name)
    return next((place for place in places if (place / EXPERIMENT).exists()), Path("PATH/TO", name))


def flags_of_series(series: Series) -> dict[str, Any]:
    """The flags that made a series, except its grids, depths and seeds. `out` is never a published folder."""
    experiment, studies = series.experiment, [study for each in series.siblings or [series] for study in each.studies]
    flags = (experiment.shared if experiment else series.settings.model_dump()) | _source_flags(series.studies[0])
    if experiment:
        sources = {
            "data": {study.manifest.data.name: _source_flags(study)["data"] for study in studies},
            "model": {study.settings.model: _source_flags(study).get("model") for study in studies},
        }
        for key, values in experiment.axes.items():
            flags[key] = [sources.get(key, {}).get(str(value)) or value for value in values]
        parent = experiment.tuned_from
        flags |= {"tuned_from": _parent_folder(series, parent)} if parent else {"tune": experiment.tune}
    flags.pop("model_sha256", None)
    if experiment and flags.get("optimizer") == "muon":
        flags.setdefault("lr", series.settings.lr)  # an experiment does not store Adam's default, which is not Muon's
    del flags["arithmetic"]
    for settings in (study.settings for study in studies):
        # Naming an engine that `auto` takes for some variants would move the others to it too.
        if settings.arithmetic in ("dense", "torch") and settings.arithmetic != inexact_engine(settings, "auto"):
            flags["engine"] = settings.arithmetic
    usual = usual_split(all(study.manifest.data.builtin for study in studies))
    flags["split"] = None if (split := flags.get("split", "pooled")) == usual else split
    return flags | {"out": None if is_published(series.folder) else series.folder}


def as_command(name: str, flags: dict[str, Any], usual: dict[str, Any] = USUAL) -> str:
    """A shell command with these flags, leaving out those that are at their defaults."""
    words = [f"depthlaw {name}"]
    # Only the full built-in sets have fixed default sizes, and an experiment remembers which sizes it was given.
    several = flags.get("tuned_from") or any(isinstance(value, list) for value in flags.values())
    spelled = {"n_train", "n_test"} if flags.get("data", USUAL["data"]) != USUAL["data"] or several else set()
    spelled |= {"lr"} if flags.get("optimizer") == "muon" else set()  # which has another default
    for key, value in sorted(flags.items(), key=lambda item: item[0] == "out"):
        if value is None or value == [] or (value == usual.get(key) and key not in spelled):
            continue
        if isinstance(value, set):
            words.append(f"{flag_name(key)} {spans(value, ' ')}")
        elif isinstance(value, bool) and (value or name == "find"):
            words.append(flag_name(key if value else f"no_{key}"))
        else:
            values = value if isinstance(value, list) else [value]
            words.append(" ".join([flag_name(key), *(shlex.quote(as_text(each)) for each in values)]))
    return " ".join(words)
