"""Whether the rows of one size and depth are seeds, or differ in some setting."""

import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from depthlaw.errors import DepthlawError
from depthlaw.report.runs.rows import LAST, groups_of, listing, shown_values
from depthlaw.report.runs.sheet import Column, Sheet
from depthlaw.support.terminal import counted, some_of

FEW_VALUES = 8
CHANCE = 1e-4
"""A bookkeeping column counts as a setting only if its link to the scores has a p-value below this."""
MOST_NAMED = 4


def check_seeds(
    sheet: Sheet, columns: Sequence[Column], ignored: Sequence[Column], arms: np.ndarray, scores: np.ndarray
) -> list[str]:
    """Refuses a table in which one of `columns` is a setting that varies within an arm. Returns what it assumed.

    `arms` has a number for each row, from 0, that the rows of one size and depth share.
    """
    seeds = groups_of([np.zeros(len(arms)), *(column.codes for column in columns if column.role == "seed")])
    candidates = [column for column in columns if not _is_exempt(column) and varies(column, arms)]
    settings = [column for column in candidates if _is_setting(column, arms, seeds, scores)]
    if refused := [column for column in settings if column not in ignored]:
        raise DepthlawError(_refusal(sheet, refused))
    notes = []
    if settings:
        names = some_of([column.name for column in settings])
        notes.append(f"Runs that differ in {names} count as seeds, so each score is an average over those settings.")
    elif arms.max() + 1 < (runs := int(groups_of([arms, seeds]).max()) + 1) < len(arms):
        again = len(arms) - runs
        notes.append(f"A size, depth and seed come again in {counted(again, 'row')}, and each counts as another seed.")
    unknown = [c for c in candidates if c.role == "unknown" and c not in (*settings, *ignored)]
    if unknown:
        names = some_of([column.name for column in unknown])
        notes.append(f"Taken for outcomes or bookkeeping and not settings, since their values seldom repeat: {names}.")
    return notes


def _is_exempt(column: Column) -> bool:
    """Whether the column is surely no setting: a seed, a run's number, or an outcome with many values."""
    if column.role == "outcome":
        return column.is_numeric() and len(pd.unique(column.cells)) > FEW_VALUES
    return column.role == "seed" or (column.role == "label" and column.is_numeric())


def varies(column: Column, groups: np.ndarray) -> bool:
    """Whether the rows of some group differ in the column."""
    firsts = np.unique(groups, return_index=True)[1][groups]
    return bool((column.cells != column.cells[firsts]).any() and (column.codes != column.codes[firsts]).any())


def _is_setting(column: Column, arms: np.ndarray, seeds: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a column that varies within arms is a setting. Where its name does not say so, its values have to."""
    if column.role in ("setting", "progress"):
        return True
    if not _recurs(column, arms):
        return False
    if column.role in ("subject", "unknown") or (column.role == "outcome" and not column.is_numeric()):
        return True
    if 2 * seeds.max() < len(seeds) and not varies(column, seeds):
        return False  # it follows the seed, as the day or the host may
    if column.role == "outcome":  # a measurement does not take the very same values in most arms
        return bool(_values_in_each(column, arms).median() == len(column.values))
    return _sorts_scores(column, arms, scores)


def _values_in_each(column: Column, arms: np.ndarray) -> pd.Series:
    return pd.Series(column.codes).groupby(arms).nunique()


def _recurs(column: Column, arms: np.ndarray) -> bool:
    """Whether a few values come again and again, as those of a setting do and measurements do not."""
    filled = np.array([value != "" for value in column.values])
    if 2 * filled.sum() > filled[column.codes].sum():
        return False
    return not column.is_numeric() or filled.sum() <= max(FEW_VALUES, 2 * _values_in_each(column, arms).max())


def _sorts_scores(column: Column, arms: np.ndarray, scores: np.ndarray) -> bool:
    """Whether the column's values go with high or low scores within the arms, by Kruskal and Wallis's test."""
    series = pd.Series(scores)
    ranks = (series - series.groupby(arms).transform("mean")).rank()
    groups = (ranks - ranks.mean()).groupby(column.codes)
    statistic = (groups.sum() ** 2 / groups.count()).sum() / (ranks.var() or 1)
    return bool(chdtrc(len(column.values) - 1, statistic) < CHANCE)


def _refusal(sheet: Sheet, settings: Sequence[Column]) -> str:
    """Names each setting with its values, and gives flags that would settle them all."""
    values = {column: shown_values(column) for column in settings}
    named = "; ".join(f"{column.name} ({listing(values[column])})" for column in settings[:MOST_NAMED])
    named += f"; and {len(settings) - MOST_NAMED} more" * (len(settings) > MOST_NAMED)
    lines = [f"{sheet.file}: rows of one size and depth are not seeds, since they differ in {named}."]

    # Settings often move together, as the epoch and the step do, so each choice is made among the rows still left.
    rows, choices = np.ones(len(sheet.lines), bool), []
    for column in sorted(settings, key=lambda column: column.role == "progress"):
        left = Column(column.title, column.cells[rows])
        if len(left.values) > 1:
            commonest = left.cells[(left.codes == np.bincount(left.codes).argmax()).argmax()]
            text = max(shown_values(left)[::-1], key=bool) if column.role == "progress" else commonest
            choices.append(f"--where {shlex.quote(f'{column.name}={text}')}")
            rows &= column.cells == text
    counters = [column for column in settings if column.role == "progress"]
    if rows.sum() > 1:
        lines.append(f"Choose the rows to compare, as with {' '.join(choices)}")
    if counters:
        lines.append(f"If a run has many rows, keep its last with --where {shlex.quote(f'{counters[0].name}={LAST}')}")
    case = (
        "If each row is a whole run, as after early stopping"
        if counters
        else "To average instead, as over a random search"
    )
    flags = " ".join(f"--ignore {shlex.quote(column.name)}" for column in settings)
    return "\n".join([*lines, f"{case}, count the rows as seeds with {flags}"])
