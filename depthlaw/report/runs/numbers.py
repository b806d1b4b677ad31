"""The numbers in a column, however a spreadsheet or a tracker wrote them."""

import math
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from depthlaw.data.labels import MISSING
from depthlaw.errors import DepthlawError
from depthlaw.report.runs.names import is_share
from depthlaw.report.runs.rows import UNFINISHED
from depthlaw.report.runs.sheet import Column, Sheet

ABSENT = {*MISSING, *UNFINISHED, "none", "-", "\u2013", "\u2014", "inf", "-inf", "infinity", "-infinity", "diverged"}
UNITS = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
LARGEST_COUNT = 1e100
LARGEST_SCORE = 1e30
SAMPLED_ROWS = 200
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '_\u2019])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d*)?")
"""A number with a mark between its thousands."""


class Readings(NamedTuple):
    """What a cell is if decimals follow a point, and if they follow a comma. An impossible reading is infinite."""

    point: float
    comma: float


def _readings(text: str) -> Readings:
    def read(digits: str, foreign: str) -> float:
        try:
            return math.inf if foreign in digits else float(digits.replace(",", "."))
        except ValueError:
            return math.inf

    grouped = GROUPED.fullmatch(text)
    mark, bare = (grouped[1], text.replace(grouped[1], "")) if grouped else ("", text)
    return Readings(read(text if mark == "." else bare, ","), read(text if mark == "," else bare, "."))


def _read_cell(cell: str, is_count: bool) -> Readings:
    text = unicodedata.normalize("NFKC", cell).strip().removeprefix("'").casefold().replace("\u2212", "-")
    if text in ABSENT:
        return Readings(math.nan, math.nan)
    if not is_count:
        return _readings(text.removesuffix("%").rstrip())
    text = re.sub(r"^(\d+) ?[x\u00d7] ?\1$", r"\1", text)
    digits, unit = (text[:-1], UNITS[text[-1]]) if text[-1] in UNITS else (text.removesuffix("%"), 1)
    return Readings(*(float(f"{number * unit:.15g}") for number in _readings(digits.rstrip())))


def _read_cells(cells: np.ndarray, is_count: bool) -> np.ndarray:
    """[row, 2]: the readings of each cell."""
    codes, texts = pd.factorize(cells)
    return np.array([_read_cell(text, is_count) for text in texts], float).reshape(-1, 2)[codes]


def _decimal_mark_vote(readings: np.ndarray) -> int:
    """1 if some cells need a decimal point and none a decimal comma, -1 for the reverse, and otherwise 0."""
    point, comma = np.isfinite(readings).T
    return int((point & ~comma).any()) - int((comma & ~point).any())


def _has_decimal_point(sheet: Sheet, column: Column, readings: np.ndarray, is_count: bool) -> bool | None:
    """Whether a column with cells like 1,234 marks decimals with a point, or None if that cannot be told.

    Its other cells decide, then the other columns, then the file's separator.
    """
    if vote := _decimal_mark_vote(readings):
        return vote > 0
    if np.isinf(readings).any():
        return None  # the column has both forms
    vote = sum(_decimal_mark_vote(_read_cells(each.cells[:SAMPLED_ROWS], False)) for each in sheet.columns)
    if vote or sheet.separator == ",":
        return vote >= 0
    # Beside 987, the cell 1,234 is the larger of its readings, and beside 2 it is the smaller.
    logs = np.log(np.abs(readings[np.abs(readings[:, 0]) > 0]))
    if abs(narrower := np.ptp(logs[:, 1]) - np.ptp(logs[:, 0])) > 1:
        return bool(narrower > 0)
    commas = any("," in cell for cell in column.cells)
    if is_count:
        return commas or sheet.separator != ";"
    return not commas or (False if sheet.separator == ";" else None)


def _refuse(sheet: Sheet, column: Column, wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        raise DepthlawError(
            f"{sheet.file}, line {sheet.lines[row]}: {column.name} is {column.cells[row][:30]}, {problem}."
        )


def _numbers(sheet: Sheet, column: Column, is_count: bool, may_be_zero: bool = False) -> np.ndarray:
    readings = _read_cells(column.cells, is_count)
    numbers = readings.min(axis=1)
    kind, largest = ("a positive number", LARGEST_COUNT) if is_count else ("a number", LARGEST_SCORE)
    wrong = (np.abs(numbers) >= largest) | (is_count & (numbers < 1 / largest) & ~(may_be_zero & (numbers == 0)))
    _refuse(sheet, column, wrong, f"not {kind}. Mend that row")
    unsure = np.isfinite(readings).all(axis=1) & (readings[:, 0] != readings[:, 1])
    if unsure.any():
        point = _has_decimal_point(sheet, column, readings, is_count)
        if point is None:
            _refuse(sheet, column, unsure, "whose mark may be for thousands or decimals. Save it with a decimal point")
        numbers[unsure] = readings[unsure, 0 if point else 1]
    return numbers


def read_counts(sheet: Sheet, column: Column, may_be_zero: bool = False) -> np.ndarray:
    """Sizes, depths or costs, which are positive and may be like 1,024, 125M or 14x14. An empty cell is NaN."""
    return _numbers(sheet, column, is_count=True, may_be_zero=may_be_zero)


def read_scores(sheet: Sheet, column: Column) -> np.ndarray:
    """The scores on one scale, even if only some of them are percentages. An empty cell is NaN."""
    scores = _numbers(sheet, column, is_count=False)
    marked = np.array(["%" in cell for cell in column.cells], bool) & (scores != 0)
    bare = ~marked & (np.abs(scores) > 0)
    if marked.any() and bare.any():
        # The percentages are either a hundred times the other scores, or of their size.
        tens = math.log10(np.median(np.abs(scores[marked])) / np.median(np.abs(scores[bare])))
        if abs(tens - 2) < 0.5:
            scores[marked] /= 100
        elif abs(tens) > 0.5:
            _refuse(sheet, column, marked, "but other rows have no %. Write them all in one way")
    elif is_share(column.title) and not marked.any() and (large := scores[scores > 1]).size:
        shares = (scores < 1) & (100 * scores > 0.8 * large.min()) & (100 * scores < 1.2 * large.max())
        if large.min() > 10:
            _refuse(sheet, column, shares, f"but it is {large[0]:g} in another row. Write % after each percentage")
    return scores
