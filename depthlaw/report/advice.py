"""The one command that would narrow a report's answer, with its cost."""

import math
import shlex
from itertools import count, islice, product
from pathlib import Path
from typing import Any, NamedTuple

from depthlaw.analysis.next_step import NextStep, find_next_step
from depthlaw.analysis.series import Series
from depthlaw.data.splits import N_TEST, N_TRAIN, usual_split
from depthlaw.engines.choice import inexact_engine
from depthlaw.report.scale import depth_list, exact, listed
from depthlaw.report.sentences import NO_GOOD_SHORT_RUN
from depthlaw.report.subject import Report
from depthlaw.settings.declare import as_text, flag_name
from depthlaw.settings.find import FindConfig, Overrides
from depthlaw.settings.goal import Goal
from depthlaw.settings.recipe import HIDDEN_TARGET, NEUTRAL
from depthlaw.settings.sweep import RunRange, SweepConfig
from depthlaw.store.experiment import read_experiment_manifest
from depthlaw.store.folders import PUBLISHED, is_published
from depthlaw.store.study import EXPERIMENT, Source, Study
from depthlaw.support.terminal import counted, duration, spans

SCRIPT_MOST_IMAGES = 50_000
SCRIPT_SIDE = 28
LARGEST_ADVISED_GRID = 32
USUAL = dict(SweepConfig(hidden_target=HIDDEN_TARGET, n_train=N_TRAIN, n_test=N_TEST)) | {"split": None}


class Advice(NamedTuple):
    """What to do next and why, with a command if one would help."""

    why: str
    command: str | None = None
    seconds: float | None = None
    """The time that the command would take on one core or GPU like that of the stored runs."""


def advise(report: Report) -> Advice | None:
    if not report.images:
        return None  # a table says nothing of how to make more runs
    series = report.series
    if series and series.is_joined:
        return None  # no one command extends several folders
    flags: dict[str, Any] = {
        "grids": set(report.grids),
        "depths": {arm.depth for arm in report.arms},
        "seeds": {run.seed for run in series.all_runs()} if series else set(RunRange().seeds),
    }
    if series:
        flags |= flags_of_series(series)
        if series.experiment and series.experiment.found:
            return _find_again(report, series, flags)
        if series.missing:
            planned = series.experiment.planned if series.experiment else None
            ranges = [planned] if planned else series.manifest.planned
            ranges = [each for each in ranges if set(each.runs()) & set(series.missing)][-1:]
            flags |= {key: set(values) for each in ranges for key, values in each}
            return _with_time(series, "Finish the study, unless its last sweep was a slip", flags)
    seconds_a_seed = sum(series.seconds(*arm) for arm in series.runs) if series else 0
    step = find_next_step(report.findings, _most_images(series), seconds_a_seed, lambda d: _affordable(report, d))
    if step is None:
        return None
    if step.kind == "none":
        return _equally_good(report)
    if step.kind == "rate" and series and not series.settings.has("lr"):
        return Advice("No depth beats chance. Check the labels, or try larger grids.")
    why, changes = _change(report, step, flags)
    if series and step.kind in ("depths", "grids") and not _parent_has_tuned(flags | changes):
        chosen = dict.fromkeys(choice.value for choice in series.choices.values())
        values = sorted(chosen, key=lambda value: value if isinstance(value, int | float) else 0)
        changes |= {str(series.tuned): values, "tune": series.tuned if values[1:] else None, "tuned_from": None}
        why += f", in a new study, since {flags['tuned_from'].name} has no {series.tuned} for them"
    if not changes.keys() <= RunRange.model_fields.keys():
        flags["out"] = None  # other settings are another study
    return _with_time(series, why, flags | changes)


def _parent_has_tuned(flags: dict[str, Any]) -> bool:
    """False if the sweep has `tuned_from`, and that experiment has no value for one of its grids and depths."""
    parent = flags.get("tuned_from") and read_experiment_manifest(flags["tuned_from"])
    if not parent:
        return True
    tuned = {(choice.grid, choice.depth) for choice in parent.variants[0].choices}
    return tuned >= set(product(flags["grids"], flags["depths"]))


def _most_images(series: Series | None) -> int:
    if series is None:
        return SCRIPT_MOST_IMAGES
    data, settings = series.manifest.data, series.settings
    pool = data.pool or data.images - (data.official_test if settings.split != "pooled" else 0)
    return settings.n_test if series.experiment else pool - (settings.held_out_from or settings.n_train)


def _affordable(report: Report, depth: int) -> bool:
    """Whether the budget allows a depth at the smallest grid."""
    if not report.series:
        return not report.findings.goal.limited() or depth <= max(arm.depth for arm in report.arms)
    network = report.series.manifest.network(int(report.grids[0]), depth)
    return bool(network.channels) and report.findings.goal.allows(network.values, network.macs)


def _change(report: Report, step: NextStep, flags: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The reason for a step in words, and the settings that it changes."""
    if step.kind == "rate":
        series, untuned = report.series, {"tune": None, "tuned_from": None}
        if any(arm.diverged for arm in report.arms) or not series:
            lower = min(series.settings.lr / 10 if series else 1, NEUTRAL["lr"])
            return "A lower learning rate may train", {"lr": lower} | untuned
        longer = {"epochs": 4 * series.settings.epochs} | (untuned if series.tuned == "epochs" else {})
        return "Check the labels. If they are right, longer training may beat chance", longer
    if step.kind == "grids":
        largest = min(LARGEST_ADVISED_GRID, *report.series.manifest.data.shape[:2]) if report.series else SCRIPT_SIDE
        grids = flags["grids"] | {max(2, largest // part) for part in (1, 2, 4)}
        return "More grids would show whether the best depth moves", {"grids": grids}
    if step.kind == "depths":
        return f"Depth {listed(list(map(str, step.depths)))} would show where the peak lies", {
            "depths": flags["depths"] | set(step.depths)
        }
    unused = (seed for seed in count() if seed not in flags["seeds"])
    changes = {"seeds": flags["seeds"] | set(islice(unused, max(0, step.seeds - len(flags["seeds"]))))}
    if not step.widths:
        return f"{step.seeds} seeds would measure the noise", changes
    if step.kind == "images":
        more = f"A new study with {step.images:,} held-out images and {step.seeds} seeds"
        return f"{more} would narrow {_narrowing(report, step)}", changes | {"n_test": step.images}
    return f"{step.seeds} seeds in all would narrow {_narrowing(report, step)}", changes


def _narrowing(report: Report, step: NextStep) -> str:
    """Words for what a step would narrow: the exponent if it has an interval, and otherwise one of the peaks."""
    assert step.widths
    before, after = step.widths
    if not step.narrows_peaks:
        now, then = (report.scale.gap(each.difference) for each in step.widths)
        return f"the uncertainty between depths from {now} to about {then}"
    if after.exponent < before.exponent < math.inf:
        return f"the interval of b from {before.exponent:.2f} to about {after.exponent:.2f} wide"
    grid = max(after.peaks, key=lambda n: before.peaks[n] - after.peaks[n])
    now, then = (f"{math.exp(each.peaks[grid]):.1f}" for each in step.widths)
    return f"the best depth at {report.scale.size(grid)} from a factor of {now} to about {then}"


def _equally_good(report: Report) -> Advice:
    findings = report.findings
    grid = findings.recommendation.grid if findings.recommendation else next(iter(findings.best_sets))
    best, size = findings.best_sets[grid], report.scale.size(grid)
    depths, opening = best.survivors, "No affordable run would narrow this much."
    if best.untested:
        opening += f" At {size}, depth {depth_list(best.untested)} has too few seeds to be tested."
    if not depths:
        return Advice(opening)
    if len(depths) == 1:
        return Advice(f"{opening} Depth {exact(depths[0])} is the best of those tried at {size}.")
    cheapest = min((arm for arm in report.at(grid) if arm.depth in depths), key=lambda arm: (arm.macs, arm.depth))
    return Advice(
        f"{opening} At {size}, depths {depth_list(depths)} are equally good as far as these images can tell, and the "
        f"cheapest is {exact(cheapest.depth)}."
    )


def _with_time(series: Series | None, why: str, flags: dict[str, Any]) -> Advice:
    """Advice to run a sweep with these flags, with the time of the runs that it would train in all variants."""
    seconds = 0.0
    for each in series.siblings or [series] if series else ():
        sizes = {key: flags[key] for key in ("epochs", "n_test") if isinstance(flags.get(key), int)}
        manifest = each.manifest.model_copy(update={"settings": each.settings.model_copy(update=sizes)})
        stored = {run.key for run in each.all_runs()} if flags["out"] else set()
        candidates = len(flags[flags["tune"]]) if flags.get("tune") else 0
        for grid, depth in product(flags["grids"], flags["depths"]):
            runs = sum((grid, depth, seed) not in stored for seed in flags["seeds"])
            runs += 0 if flags["out"] and (grid, depth) in each.choices else candidates
            seconds += runs * each.seconds(grid, depth, manifest)
    if not series or not seconds:
        return Advice(f"{why}:", as_command("sweep", flags))
    on_gpu = series.all_runs()[0].engine == "cuda"
    device, seconds = ("its GPU", seconds / series.overlap()) if on_gpu else ("one core", seconds)
    time = duration(seconds) if seconds < 1 else f"about {duration(seconds)}"
    return Advice(f"{why}. That takes {time} on {device}:", as_command("sweep", flags), round(seconds, 1))


def _find_again(report: Report, series: Series, flags: dict[str, Any]) -> Advice:
    """Advice to run `find` for longer, but only if that would train something more."""
    experiment = series.experiment
    assert experiment
    if series.runs and not report.findings.best_sets:
        return Advice(NO_GOOD_SHORT_RUN)
    final = series.final
    if final and not final.record.could_go_on and experiment.stopped != "time":
        return Advice("More time would not help. A better model takes more images, or a larger budget if one is set.")
    seconds = 3 * final.record.time if final else sum(run.seconds for run in series.all_runs())
    minutes = max(1 if final else 10, math.ceil(seconds / 60))
    kept = {key: flags.get(key) for key in FindConfig.model_fields if key not in ("time", *Overrides.model_fields)}
    kept |= {"model": flags.get("model", NEUTRAL["model"]), "grids": set(experiment.named_grids) or None}
    kept["split"] = None if series.settings.split == "separated" else series.settings.split
    kept |= report.findings.goal.model_dump(include=set(Goal.model_fields), exclude_defaults=True)
    kept |= experiment.search.request.model_dump(include=set(Overrides.model_fields)) if experiment.search else {}
    ending = "make a longer final run" if final else "end with a final run"
    why = f"Given {counted(minutes, 'minute')}, find would search on and {ending}:"
    return Advice(why, as_command("find", kept | {"time": f"{minutes}m"}, dict(FindConfig())), 60.0 * minutes)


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
