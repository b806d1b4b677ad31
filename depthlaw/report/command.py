"""The settings that stored results were made with, as the command that would make or extend them."""

import shlex
from pathlib import Path
from typing import Any

from depthlaw.data.splits import N_TEST, N_TRAIN, usual_split
from depthlaw.run.series import Series
from depthlaw.settings.declare import as_text, flag_name
from depthlaw.settings.sweep import HIDDEN_TARGET, SweepConfig
from depthlaw.store.folders import PUBLISHED, is_published
from depthlaw.store.study import EXPERIMENT, Source, Study
from depthlaw.support.terminal import spans

USUAL = dict(SweepConfig(hidden_target=HIDDEN_TARGET, n_train=N_TRAIN, n_test=N_TEST)) | {"split": None}


def _data_flags(study: Study) -> dict[str, Any]:
    """Where the data and a user's model were, or else a path for the user to fill in."""
    data, source, settings = study.manifest.data, study.source() or Source(), study.settings
    flags = {"data": data.name if data.builtin else f"PATH/TO/{data.name}"}
    flags |= {"model": f"PATH/TO/{settings.model}"} if settings.model_sha256 else {}
    return flags | source.model_dump(exclude={"tuned_from"}, exclude_none=True)


def _parent_folder(series: Series, name: str) -> Path:
    """The experiment that a control borrowed from: where its sweep read it, beside it, or among the published."""
    sources = (study.source() for study in series.studies)
    read = [Path(source.tuned_from) for source in sources if source and source.tuned_from]
    places = (*read, Path(series.folder).parent / name, PUBLISHED / name)
    return next((place for place in places if (place / EXPERIMENT).exists()), Path("PATH/TO", name))


def flags_of_series(series: Series) -> dict[str, Any]:
    """Every setting but the grids, depths and seeds. A published folder is never the `out`."""
    flags = series.settings.model_dump() | _data_flags(series.studies[0])
    if experiment := series.experiment:
        manifest = experiment.manifest
        flags = (
            manifest.shared | _data_flags(series.studies[0]) | {key: list(each) for key, each in manifest.axes.items()}
        )
        for key in {"data", "model"} & manifest.axes.keys():
            studies = experiment.studies.values()
            names = [each.manifest.data.name if key == "data" else each.settings.model for each in studies]
            found = {name: _data_flags(each).get(key, name) for name, each in zip(names, studies, strict=True)}
            flags[key] = [found.get(str(name), name) for name in manifest.axes[key]]
        parent = manifest.tuned_from
        flags |= {"tuned_from": _parent_folder(series, parent)} if parent else {"tune": manifest.tune}
    flags.pop("model_sha256", None)
    every = experiment.studies.values() if experiment else series.studies
    usual = usual_split(all(study.manifest.data.builtin for study in every))
    flags["split"] = None if (split := flags.get("split", "pooled")) == usual else split
    flags["engine"] = engine if (engine := flags.pop("arithmetic")) in ("dense", "torch") else None
    return flags | {"out": None if is_published(series.folder) else series.folder}


def as_command(name: str, flags: dict[str, Any]) -> str:
    words = [f"depthlaw {name}"]
    # Only the full built-in sets have fixed default sizes, and an experiment remembers which sizes it was given.
    several = flags.get("tuned_from") or any(isinstance(value, list) for value in flags.values())
    spelled = {"n_train", "n_test"} if flags.get("data", USUAL["data"]) != USUAL["data"] or several else set()
    for key, value in sorted(flags.items(), key=lambda item: item[0] == "out"):
        if value is None or value == [] or (value == USUAL.get(key) and key not in spelled):
            continue
        if isinstance(value, set):
            words.append(f"{flag_name(key)} {spans(value, ' ')}")
        elif value is True:
            words.append(flag_name(key))
        else:
            values = value if isinstance(value, list) else [value]
            words.append(" ".join([flag_name(key), *(shlex.quote(as_text(each)) for each in values)]))
    return " ".join(words)
