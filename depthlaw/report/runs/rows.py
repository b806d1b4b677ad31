"""Which rows of a table are finished runs that the user asked for."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from depthlaw.errors import DepthlawError
from depthlaw.report.runs.sheet import CellValue, Column, Sheet, value_of
from depthlaw.support.terminal import some_of

FINISHED = {"finished", "complete", "completed", "success", "succeeded", "successful", "done", "ok", "terminated"}
UNFINISHED = {
    *("failed", "fail", "crashed", "killed", "error", "errored", "oom", "timeout", "aborted", "interrupted"),
    *("pruned", "preempted", "stopped", "cancelled", "canceled"),
    *("running", "pending", "scheduled", "waiting", "queued", "paused"),
}
DIVERGED = "diverged"
LAST = "last"
"""In `--where epoch=last`, it stands for the greatest value that each run has."""
SUMMARY = re.compile(
    r"((.+ )?(sub)?totals?|total .+|sum|summe|gesamt|mean|average|avg|median|min|max|count|std|stdev|sd):?",
    re.IGNORECASE,
)
FOOT_ROWS = 5


def rows_with(column: Column, values: Sequence[CellValue] | set[str]) -> np.ndarray:
    return np.array([value in values for value in column.values], bool)[column.codes]


def groups_of(keys: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, a number that it shares with the rows that are equal to it in every key."""
    groups = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes = pd.factorize(key, use_na_sentinel=False)[0]
        groups = pd.factorize(groups * len(key) + codes)[0]
    return groups


def shown_values(column: Column) -> list[str]:
    """The column's different values as the file spells them, with numbers in ascending order."""
    firsts, values = np.unique(column.codes, return_index=True)[1], column.values
    order = sorted(range(len(values)), key=lambda at: (isinstance(values[at], str), values[at]))
    return [column.cells[firsts[at]].strip() if values[at] != "" else "" for at in order]


def listing(values: Sequence[str]) -> str:
    return some_of([value[:40] or "empty" for value in values])


def unfinished(states: Column) -> np.ndarray:
    """The rows whose run did not finish. If some state means finished, every other state means unfinished."""
    words = {value for value in states.values if isinstance(value, str)} - {"", DIVERGED}
    return rows_with(states, words - FINISHED if words & FINISHED else words & UNFINISHED)


def summaries(sheet: Sheet, size: Column, depth: Column) -> np.ndarray:
    """The rows that hold totals or averages of other rows."""
    found = np.zeros(len(sheet.lines), bool)
    for column in sheet.columns:
        # Elsewhere such a word may be a setting, as a pooling is, so it counts only once and at the table's foot.
        names_rows = column in (size, depth) or column.role in ("label", "seed")
        for text in filter(SUMMARY.fullmatch, pd.unique(column.cells if names_rows else column.cells[-FOOT_ROWS:])):
            rows = column.cells == text
            found |= rows & (names_rows or rows.sum() == 1)
    if len(found) > FOOT_ROWS:
        found[-1] |= _ends_in_its_sum(size) and _ends_in_its_sum(depth)
    return found


def _ends_in_its_sum(column: Column) -> bool:
    numbers = _plain_numbers(column)
    return bool(np.isclose(numbers[-1], np.nansum(numbers[:-1]), atol=0))


def _plain_numbers(column: Column) -> np.ndarray:
    return np.array([np.nan if isinstance(value, str) else value for value in column.values])[column.codes]


def chosen(sheet: Sheet, where: Mapping[str, Sequence[str]]) -> np.ndarray:
    """The rows that have, in each of the named columns, one of the values given for it."""
    rows = np.ones(len(sheet.lines), bool)
    for name, texts in where.items():
        column = sheet.column("where", name)
        for text in texts:
            if not (rows & rows_with(column, [value_of(text)])).any():
                others = "" if rows.all() else " among those that the other conditions leave"
                values = listing(shown_values(Column(name, column.cells[rows])))
                raise DepthlawError(
                    f"{sheet.file} has no row with {name}={text}{others}. Give --where one of: {values}."
                )
        rows &= rows_with(column, list(map(value_of, texts)))
    return rows


def last_of_each_run(sheet: Sheet, counter: Column, arms: np.ndarray) -> np.ndarray:
    """The rows in which a counter such as the epoch is at its greatest, among rows of one arm, seed and name."""
    keys = [
        column.codes
        for column in sheet.columns
        if column.role in ("seed", "label") and len(column.values) < len(arms)  # a row's number names no run
    ]
    counts = pd.Series(_plain_numbers(counter))
    return (counts == counts.groupby(groups_of([arms, *keys])).transform("max")).to_numpy()
