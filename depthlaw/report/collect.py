"""Finds what there is to report under the paths that a user gave."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from depthlaw.analysis.findings import analyse
from depthlaw.analysis.series import joined
from depthlaw.data.formats.csv_cells import SUFFIXES
from depthlaw.data.formats.listing import File
from depthlaw.errors import DepthlawError
from depthlaw.report.forms import predicting
from depthlaw.report.run_table import read_run_table
from depthlaw.report.scale import listed
from depthlaw.report.script_json import ASSUMED_IMAGES, read_script_json
from depthlaw.report.subject import Report, ReportSet, of_results, of_study
from depthlaw.settings.goal import Goal
from depthlaw.settings.report import ReportConfig
from depthlaw.store.folders import find_folders, is_published
from depthlaw.store.study import EXPERIMENT, MANIFEST, RESNET, SUMMARY, Study, open_study
from depthlaw.store.trials import open_results


def of_script_json(path: Path, goal: Goal | None = None) -> Report:
    arms, assumption = read_script_json(path)
    return Report(path.name, path, arms, ASSUMED_IMAGES, analyse(arms, ASSUMED_IMAGES, goal), None, (assumption,))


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
        if differing := [key for key, value in study.settings if value != getattr(studies[0].settings, key)]:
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
        unreadable += (
            [] if found else [f"{folder} has no results yet, since tuning is unfinished. Run its sweep again."]
        )
    if not reports and not resnets:
        raise DepthlawError("\n".join(unreadable))
    return ReportSet(reports, folders == [path] and len(reports) > 1, resnets, unreadable)


def _recency(folder: Path) -> tuple[bool, float]:
    """A sort key that puts the user's own results above the published ones, and the latest sweep highest."""
    if is_published(folder):
        return False, len(list(folder.rglob("runs/*")))  # a clone's file times mean nothing, so the largest is first
    return True, max(path.stat().st_mtime for path in folder.rglob("*.json") if path.name in (MANIFEST, EXPERIMENT))
