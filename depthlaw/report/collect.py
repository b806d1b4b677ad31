"""Finds what there is to report under some paths: studies, a lone `depth_law.json`, or a table of runs."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from depthlaw.analysis.findings import STACK_SIGHT, analyse
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.series import joined
from depthlaw.data.formats.csv_cells import SUFFIXES
from depthlaw.data.formats.listing import File
from depthlaw.errors import DepthlawError
from depthlaw.report.forms import predicting
from depthlaw.report.runs.names import is_share
from depthlaw.report.scale import Scale, listed
from depthlaw.report.subject import Report, ReportSet, of_results, of_study
from depthlaw.settings.goal import Goal
from depthlaw.settings.report import ReportConfig
from depthlaw.store.folders import find_folders, is_published
from depthlaw.store.study import EXPERIMENT, MANIFEST, RESNET, SUMMARY, Study, open_study
from depthlaw.store.trials import open_results

USUAL_MARGIN = ReportConfig().margin
MOST_OF_RANGE = 0.05
"""A default margin for scores of unknown scale is at most this share of the range of their means."""
ASSUMED_SEEDS = 2
ASSUMED_IMAGES = 10_000
ASSUMED_CLASSES = 10
MAX_BYTES = 50_000_000

Accuracy = Annotated[
    Annotated[float, Field(ge=0, le=1, strict=True)] | None,
    BeforeValidator(lambda value: None if isinstance(value, float) and math.isnan(value) else value),
]
Size = Annotated[int, Field(ge=1, lt=2**63)]


def collect(paths: Sequence[Path], config: ReportConfig | None = None) -> ReportSet:
    """The reports on all the results under some paths. Given several, each is compared with the first."""
    config = config or ReportConfig()
    names = [path.resolve().name for path in paths]
    if config.join:
        report = of_study(joined(_alike_studies(paths, config)), " + ".join(names), config)
        return ReportSet([predicting(report, config.predict)])
    found = [
        _collect_one(path, name if names.count(name) == 1 else str(path), config)
        for path, name in zip(paths, names, strict=True)
    ]
    found = [replace(each, reports=[predicting(one, config.predict) for one in each.reports]) for each in found]
    if len(found) == 1:
        return found[0]
    reports = [report for each in found for report in each.reports]
    resnets, unreadable = [r for each in found for r in each.resnets], [u for each in found for u in each.unreadable]
    return ReportSet(reports, len(reports) > 1, resnets, unreadable)


def _alike_studies(paths: Sequence[Path], config: ReportConfig) -> list[Study]:
    """The study in each folder. They are refused unless they differ only in their grids, depths and seeds."""
    for path in paths:
        if not (path / MANIFEST).is_file():
            raise DepthlawError(f"--join needs the folders of single studies, and {path} has no {MANIFEST}.")
        _refuse_table_flags(path, config)
    studies = list(map(open_study, paths))
    for study in studies:
        if differing := study.settings.differences(studies[0].settings):
            raise DepthlawError(
                f"{paths[0]} and {study.folder} differ in {listed(differing)}, so their runs do not make one curve. "
                "Leave out --join to compare them."
            )
    return studies


def _refuse_table_flags(path: Path, config: ReportConfig) -> None:
    if config.for_a_table():
        raise DepthlawError(
            f"--size, --depth, --score, --lowest, --where and --ignore are for a CSV of runs, and {path} is not one."
        )


def _collect_one(path: Path, name: str, config: ReportConfig) -> ReportSet:
    """The reports on one path: a study, an experiment, a folder of them, a `depth_law.json` or a table of runs."""
    if not path.exists():
        raise DepthlawError(f"{path} does not exist. Give a study's folder, or make one with `depthlaw sweep`.")
    if path.is_file() and File.at(path).suffix in SUFFIXES:
        reports = read_run_table(File.at(path), name, config)
        return ReportSet(reports, len(reports) > 1)
    _refuse_table_flags(path, config)
    if path.is_file():
        beside = any(path.with_name(each).exists() for each in (MANIFEST, EXPERIMENT))
        if path.name not in (SUMMARY, MANIFEST, EXPERIMENT) or not beside:
            return ReportSet([of_script_json(path, config)])
        path, name = path.parent, path.resolve().parent.name

    experiments = find_folders(path, EXPERIMENT)
    folders = experiments + [each for each in find_folders(path, MANIFEST) if not set(each.parents) & set(experiments)]
    resnets = find_folders(path, RESNET)
    if not folders and not resnets:
        if (path / SUMMARY).is_file():
            return ReportSet([of_script_json(path / SUMMARY, config)])
        raise DepthlawError(f"{path} holds no study. Give a folder that `depthlaw sweep` wrote, or a {SUMMARY}.")
    reports, unreadable = [], []
    for folder in sorted(folders, key=_recency, reverse=True):
        try:
            found = of_results(open_results(folder), "/".join(folder.relative_to(path).parts) or name, config).reports
        except DepthlawError as error:
            unreadable.append(str(error))
            continue
        reports += found
        if not found:
            unreadable.append(f"{folder} has no results yet, since tuning is unfinished. Run its sweep again.")
    if not reports and not resnets:
        raise DepthlawError("\n".join(unreadable))
    return ReportSet(reports, folders == [path] and len(reports) > 1, resnets, unreadable)


def _recency(folder: Path) -> tuple[bool, float]:
    """A sort key that puts the user's own results above the published ones, and the latest sweep highest."""
    if is_published(folder):
        return False, len(list(folder.rglob("runs/*")))  # a clone's file times mean nothing, so the largest is first
    return True, max(path.stat().st_mtime for path in folder.rglob("*.json") if path.name in (MANIFEST, EXPERIMENT))


def read_run_table(path: File, name: str, config: ReportConfig) -> list[Report]:
    """One report, or for depthlaw's own CSV one for each study in it."""
    from depthlaw.report.runs.reading import read_table  # it imports pandas, which a study's report does without

    table = read_table(path, config)
    size, score, sign = table.size.name, table.score.name, -1 if table.lowest else 1
    means = [sign * arm.mean for arms in table.studies.values() for arm in arms if arm.mean is not None]
    notes, shares = list(table.assumptions), is_share(table.score.title) and not table.lowest
    if means and "margin" not in config.model_fields_set:
        own = None not in table.studies
        margin, why = (USUAL_MARGIN, "") if own and shares else _default_margin(means, shares, table.lowest)
        config = config.model_copy(update={"margin": margin})
        notes += [f"{why}, so the margin is {margin:g}. Give --margin for another."] * bool(why)
    accuracies = shares and score == "acc" and all(0 <= mean <= 1 for mean in means)
    scale = Scale(None if size == "grid" else size, None if accuracies else score, sign)
    sight = None if scale.size_name else STACK_SIGHT
    reports = [
        Report(title or name, Path(path.path), arms, 0, analyse(arms, 0, config, sight), None, tuple(notes), scale)
        for title, arms in table.studies.items()
    ]
    return [predicting(report, config.predict) for report in reports]


def _default_margin(means: Sequence[float], shares: bool, lowest: bool) -> tuple[float, str]:
    """A margin that suits the scores, and the reason for it, which is empty for the usual margin.

    It is half a point of an accuracy, or about that share of any other best score.
    """
    least, most = min(means), max(means)
    if shares and least >= 0 and 0.1 <= most <= 1:
        return USUAL_MARGIN, ""
    if shares and least >= 0 and 10 <= most <= 100:
        return 100 * USUAL_MARGIN, "The scores look like percentages"
    best = least if lowest else most
    margin = min(USUAL_MARGIN * (abs(best) or most - least), MOST_OF_RANGE * (most - least))
    return float(f"{margin:.2g}"), f"The mean scores run from {least:.4g} to {most:.4g}"


class _Run(BaseModel):
    acc: Accuracy


class _Entry(BaseModel):
    acc: Accuracy
    sd: Accuracy
    K: Size
    macs: Size
    chan: Size
    head: Size | None = None
    values: Size | None = None
    runs: list[_Run] | None = None


def of_script_json(path: Path, goal: Goal | None = None) -> Report:
    """The report on a lone `depth_law.json`, with a sentence that says what was assumed."""
    entries = _entries(path)
    seeds = ASSUMED_SEEDS if any(entry.sd for entry in entries.values()) else 1
    arms = []
    for (grid, depth), entry in sorted(entries.items()):
        accuracies = tuple(run.acc for run in entry.runs or [] if run.acc is not None)
        total = len(entry.runs) if entry.runs else seeds
        alive = 0 if entry.acc is None or entry.sd is None else len(accuracies) or seeds
        mean, sd = (entry.acc, entry.sd) if alive else (None, None)
        hidden = entry.chan * grid**2
        costs = (entry.values or entry.K + 2 * depth * hidden, entry.K, entry.macs, entry.chan)
        sizes = (divmod(entry.head or 0, features + 1) for features in (hidden, entry.chan))  # a dense or pooled head
        classes = next((count for count, rest in sizes if count > 1 and not rest), ASSUMED_CLASSES)
        arms.append(Arm(grid, depth, alive, mean, sd, *costs, total - alive, accuracies, baseline=1 / classes))

    noise = f"{ASSUMED_IMAGES:,} held-out images, with unpaired binomial noise and Satterthwaite's degrees of freedom"
    assumption = f"This file records no images, so the report assumes {noise}."
    if not all(entry.runs for entry in entries.values()):
        count = f"{seeds} seeds" if seeds > 1 else "one seed (every sd is zero)"
        assumption = f"This file records no seed count and no images, so the report assumes {count} and {noise}."
    return Report(path.name, path, arms, ASSUMED_IMAGES, analyse(arms, ASSUMED_IMAGES, goal), None, (assumption,))


def _entries(path: Path) -> dict[tuple[int, int], _Entry]:
    def refuse(reason: str) -> DepthlawError:
        return DepthlawError(f"{path} is not a depth_law.json: {reason}. Give that file or a study's folder.")

    if path.stat().st_size > MAX_BYTES:
        raise refuse(f"it is over {MAX_BYTES // 10**6} MB")
    try:
        entries = TypeAdapter(dict[str, _Entry]).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise refuse(" ".join([*map(str, problem["loc"][:2]), problem["msg"].lower()])) from error
    except (ValueError, RecursionError) as error:
        raise refuse(f"it is not whole JSON ({error})") from error
    if not entries:
        raise refuse("it has no arms")
    arms = {}
    for key, entry in entries.items():
        match = re.fullmatch(r"([1-9]\d{0,3})/([1-9]\d{0,3})", key, re.ASCII)
        if not match:
            raise refuse(f'the key "{key[:40]}" is not grid/depth')
        arms[int(match[1]), int(match[2])] = entry
    return arms
