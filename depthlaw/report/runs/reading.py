"""The finished runs in a table, by size and depth."""

from collections import defaultdict
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from depthlaw.analysis.noise import Arm
from depthlaw.data.formats.listing import File
from depthlaw.errors import DepthlawError
from depthlaw.report.runs import rows
from depthlaw.report.runs.names import is_state, says_lowest
from depthlaw.report.runs.numbers import read_counts, read_scores
from depthlaw.report.runs.seeds import check_seeds, varies
from depthlaw.report.runs.sheet import Column, Sheet, read_sheet
from depthlaw.report.scale import listed
from depthlaw.settings.report import ReportConfig
from depthlaw.support.terminal import counted, some_of

COSTS = ("values", "macs", "channels")
MAX_SIZES = 100
MOST_UNEVEN = 0.1
OWN_COLUMNS = ["study", "grid", "depth", "seed"]
"""The CSV that depthlaw writes starts with these."""


@dataclass(frozen=True)
class RunTable:
    """What a table holds. Its arms' scores are negated if the lowest is the best."""

    studies: dict[str | None, list[Arm]]
    """The arms by the name of their study. The name is None except in depthlaw's own CSV."""
    size: Column
    score: Column
    lowest: bool
    assumptions: list[str]


@dataclass(frozen=True)
class Runs:
    """Rows of a sheet with their numbers. The score of a run that diverged is NaN."""

    sheet: Sheet
    studies: np.ndarray
    sizes: np.ndarray
    depths: np.ndarray
    scores: np.ndarray

    def only(self, kept: np.ndarray) -> "Runs":
        return Runs(self.sheet.only(kept), self.studies[kept], self.sizes[kept], self.depths[kept], self.scores[kept])

    def arms(self) -> np.ndarray:
        """For each row, a number that the rows of one study, size and depth share."""
        return rows.groups_of([self.studies, self.sizes, self.depths])


def read_table(file: File, config: ReportConfig) -> RunTable:
    sheet, short_lines = read_sheet(file)
    size, _, score = _main_columns(sheet, config)
    lowest = says_lowest(score.title) if config.lowest is None else config.lowest
    if lowest is None:
        raise DepthlawError(
            f"the name {score.name} does not say which way is better. Give --lowest if the lowest is the best, as "
            "with a loss, or --no-lowest if the highest is."
        )
    conditions = config.conditions()
    counters = [
        name
        for name, values in conditions.items()
        if values == [rows.LAST] and sheet.column("where", name).is_numeric()
    ]
    sheet = sheet.only(rows.chosen(sheet, {name: each for name, each in conditions.items() if name not in counters}))
    runs, notes = _finished_runs(sheet, config, short_lines)
    for name in counters:
        runs = runs.only(rows.last_of_each_run(runs.sheet, runs.sheet.column("where", name), runs.arms()))
    if not len(runs.sizes):
        raise DepthlawError(f"{file} has no finished run that has {config.size}, {config.depth} and {config.score}.")
    if len(set(runs.sizes)) > MAX_SIZES:
        raise DepthlawError(f"{file} has over {MAX_SIZES} values of {size.name}. Give --size a column that runs share.")
    if conditions:
        notes.insert(0, f"This is about the {counted(len(runs.sizes), 'run')} with {listed(config.where)}.")
    runs = _without_copies(runs, notes)
    notes += _check_settings(runs, config)
    costs = _costs(runs.sheet, config, notes)
    studies = _arms(replace(runs, scores=-runs.scores) if lowest else runs, costs)
    return RunTable(studies, size, score, lowest, notes)


def _main_columns(sheet: Sheet, config: ReportConfig) -> list[Column]:
    return [sheet.column(flag, getattr(config, flag)) for flag in ("size", "depth", "score")]


def _ignored(sheet: Sheet, config: ReportConfig) -> list[Column]:
    """The columns that `--ignore` names, in full or by a pattern."""
    found = []
    for pattern in config.ignore:
        matches = [column for column in sheet.columns if fnmatchcase(column.name, pattern.casefold())]
        found += matches or sheet.named(pattern) or [sheet.column("ignore", pattern)]
    return found


def _left_out(lines: list[int], what: str) -> list[str]:
    where = some_of(list(map(str, sorted(lines))))
    return [f"Left out {counted(len(lines), 'row')} {what} (line {where})."] if lines else []


def _finished_runs(sheet: Sheet, config: ReportConfig, short_lines: list[int]) -> tuple[Runs, list[str]]:
    """The rows that are finished runs, and sentences that count the others."""
    totals = rows.summaries(sheet, *_main_columns(sheet, config)[:2])
    notes = _left_out(sheet.lines[totals].tolist(), "of totals or averages")
    sheet = sheet.only(~totals)

    exempt = [*_ignored(sheet, config), *(sheet.column("where", name) for name in config.conditions())]
    cut, diverged = np.zeros((2, len(sheet.lines)), bool)
    for column in (each for each in sheet.columns if is_state(each.title)):
        diverged |= rows.rows_with(column, [rows.DIVERGED])
        if column not in exempt and (found := rows.unfinished(column) & ~cut).any():
            states = rows.listing(rows.shown_values(Column(column.title, column.cells[found])))
            notes += _left_out(sheet.lines[found].tolist(), f"whose {column.name} is {states}")
            cut |= found
    sheet, diverged = sheet.only(~cut), diverged[~cut]

    size, depth, score = _main_columns(sheet, config)
    own = [column.name for column in sheet.columns[:4]] == OWN_COLUMNS
    studies = sheet.columns[0].cells if own else np.full(len(diverged), None)
    scores = np.where(diverged, np.nan, read_scores(sheet, score))
    runs = Runs(sheet, studies, read_counts(sheet, size), read_counts(sheet, depth, may_be_zero=True), scores)
    usable = ~np.isnan(runs.sizes + runs.depths) & (diverged | ~np.isnan(scores))
    notes += _left_out([*sheet.lines[~usable].tolist(), *short_lines], "with no size, depth or score")
    notes += _left_out(sheet.lines[usable & (runs.depths == 0)].tolist(), "of depth 0, which no power law can hold")
    return runs.only(usable & (runs.depths != 0)), notes


def _without_copies(runs: Runs, notes: list[str]) -> Runs:
    """The runs without repeated rows, if seeds or names tell runs apart. What is left out is added to `notes`."""
    arms, columns = runs.arms(), runs.sheet.columns
    if not pd.Series(rows.groups_of([arms, runs.scores])).duplicated().any():
        return runs
    if not any(varies(column, arms) for column in columns if column.role in ("seed", "label")):
        return runs
    copies = pd.Series(rows.groups_of([column.cells for column in columns])).duplicated().to_numpy()
    notes += _left_out(runs.sheet.lines[copies].tolist(), "that repeated an earlier row")
    return runs.only(~copies)


def _check_settings(runs: Runs, config: ReportConfig) -> list[str]:
    """Refuses rows that are not seeds, and returns what the reader should know of the others."""
    runs = runs.only(~np.isnan(runs.scores))  # a run that diverged may have stopped anywhere
    if not len(runs.scores):
        return []
    sheet = runs.sheet
    main, ignored, arms = _main_columns(sheet, config), _ignored(sheet, config), runs.arms()
    settled = [c for c in sheet.columns if is_state(c.title) and {*c.values} <= {*rows.FINISHED, ""}]
    others = [column for column in sheet.columns if column not in (*main, *settled)]
    notes = check_seeds(sheet, others, ignored, arms, runs.scores)
    sizes = rows.groups_of([runs.studies, runs.sizes])
    if uneven := [c.name for c in others if c.role == "progress" and c not in ignored and varies(c, sizes)]:
        notes.append(f"The depths of one size differ in {some_of(uneven)}, so they did not train for equally long.")
    return notes + [note for column in others if column not in ignored and (note := _uneven_sizes(runs, column, sizes))]


def _uneven_sizes(runs: Runs, column: Column, sizes: np.ndarray) -> str | None:
    """A caution if a column has the models' true sizes, and those differ much within one nominal size."""
    if column.role in ("seed", "label", "record") or not column.is_numeric():
        return None
    try:
        counts = pd.Series(read_counts(runs.sheet, column))
    except DepthlawError:
        return None
    ratios, by_size = counts / runs.sizes, counts.groupby(sizes)
    follows_the_size = ratios.max() < 2 * ratios.min() and runs.sizes.max() >= 4 * runs.sizes.min()
    if not follows_the_size or (spread := (by_size.max() / by_size.min()).max() - 1) <= MOST_UNEVEN:
        return None
    return (
        f"The models of one size differ by up to {spread:.0%} in {column.name}. A depth may then win for being the "
        "larger model, which can move the best depths and the law."
    )


def _costs(sheet: Sheet, config: ReportConfig, notes: list[str]) -> dict[str, np.ndarray]:
    """The columns of costs that hold whole numbers. One that a budget needs must be there. Adds to `notes`."""
    costs = {}
    for key in COSTS:
        column = next(iter(sheet.named(key)), None)
        problem = f"{sheet.file} has no column named {key}."
        if column and column.name != config.score.casefold():
            try:
                counts = read_counts(sheet, column)
                if not (counts % 1 > 0).any():
                    costs[key] = counts
                    continue
                problem = f"The column {column.name} has fractions, so it is no count. Write it in full, or like 1.5G."
            except DepthlawError as error:
                problem = str(error)
            notes += [f"The report does without {column.name}. {problem}"] * (key != "channels")
        if getattr(config, f"max_{key}", None):
            raise DepthlawError(f"a budget needs a column of {key}. {problem} Or leave the budget out.")
    return costs


def _plain(number: float) -> float:
    """A whole number as an int, unless NumPy could not hold it as one."""
    return int(number) if number % 1 == 0 and number < 2**63 else float(number)


def _arms(runs: Runs, costs: dict[str, np.ndarray]) -> dict[str | None, list[Arm]]:
    studies = defaultdict(list)
    for members in pd.Series(runs.scores).groupby(runs.arms()).indices.values():
        first, scores = members[0], runs.scores[members]
        found = scores[~np.isnan(scores)]
        mean, sd = (float(np.sort(found).mean()), float(np.sort(found).std())) if len(found) else (None, None)
        facts: dict[str, Any] = {
            key: int(most) for key, each in costs.items() if (most := np.fmax.reduce(each[members])) > 0
        }
        facts |= {"diverged": len(members) - len(found), "accuracies": tuple(found.tolist())}
        grid, depth = _plain(runs.sizes[first]), _plain(runs.depths[first])
        studies[runs.studies[first]].append(Arm(grid, depth, len(found), mean, sd, **facts))
    return {name: sorted(arms, key=lambda arm: (arm.grid, arm.depth)) for name, arms in studies.items()}
