"""The table in a CSV file as cells of text, without what spreadsheets and people put around it."""

import csv
import io
from functools import partial
from itertools import islice
from statistics import mode
from typing import NamedTuple

import numpy as np

from depthlaw.data.bounds import MAX_CSV_BYTES, MAX_CSV_CELLS, MAX_CSV_LINE, check_at_most, check_memory
from depthlaw.data.formats.listing import File
from depthlaw.data.pieces import UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.support.files import decoded

SUFFIXES = (".csv", ".tsv", ".txt")
HEAD_LINES = 50
SEPARATORS = ";\t|,"
"""The separators to try. In a tie the comma loses, since a decimal comma needs another separator."""


class Cells(NamedTuple):
    rows: np.ndarray
    """[row, column] of str. A header is the first row."""
    lines: np.ndarray
    """The line of the file that each row is on."""
    notes: list[int]
    """The lines that were left out as titles or notes."""
    separator: str


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def read_cells(file: File) -> Cells:
    import pandas as pd

    check_at_most(file, file.size, MAX_CSV_BYTES, "bytes", "Save it as .npz or Parquet")
    check_memory(file, 3 * file.size)
    with file.unpacked() as stream:
        content = stream.read(MAX_CSV_BYTES + 1)
    check_at_most(file, len(content), MAX_CSV_BYTES, "bytes or more unpacked", "Save it as .npz or Parquet")
    content = decoded(content).encode()
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8")  # a StringIO would take four bytes for each character
    separator, width = _measure(file, text)
    text.seek(0)
    try:
        options = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        rows = pd.read_csv(text, sep=separator, names=range(width), index_col=False, **options).to_numpy()
    except pd.errors.ParserError as error:
        raise DepthlawError(
            f"{file} is not CSV ({str(error).rpartition('error: ')[2].strip()}). Check its quotes."
        ) from error

    filled = rows != ""
    counts = filled.sum(axis=1)
    if not counts.any():
        raise UnusableError(f"{file} has no rows. Check the file.")
    # Titles and notes have few cells, and stand before the table, after it, or behind a #.
    least = min(3, np.median(counts[counts > 0]))
    full = np.flatnonzero(counts + ((counts > 1) & ~filled[:, 0]) >= least)  # pandas gives its index no title
    comments = [at for at in np.flatnonzero(counts < counts.max()) if rows[at, 0].startswith("#")]
    body = np.setdiff1d(np.flatnonzero(counts[full[0] : full[-1] + 1]) + full[0], comments)
    notes = np.setdiff1d(np.flatnonzero(counts), body) + 1
    return Cells(rows[np.ix_(body, np.flatnonzero(filled[body].any(axis=0)))], body + 1, notes.tolist(), separator)


def _separator_score(head: str, separator: str) -> float:
    """How well a separator splits the first lines: into rows of one width, and into plain cells. 0 if it splits few."""
    records = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = sorted(islice(filter(any, records), HEAD_LINES), key=lambda row: sum(map(len, row)) + len(row))
    widths = [len(row) for row in rows[len(rows) // 2 :]]  # the shorter lines may be titles
    if 2 * sum(width > 1 for width in widths) <= len(widths):
        return 0
    usual = mode(width for width in widths if width > 1)
    return sum((len(row) == usual) + sum(map(_plainness, row)) / len(row) for row in rows)


def _plainness(cell: str) -> int:
    """Scores a cell as a sign of the right separator: 2 for a number, 0 for text that holds a separator, and else 1."""
    return 2 if is_number(cell) else int(set(cell).isdisjoint(SEPARATORS))


def _measure(file: File, text: io.TextIOWrapper) -> tuple[str, int]:
    """The separator and the most cells in a line. A file past a limit is refused here, a line at a time."""
    head = text.read(csv.field_size_limit())
    fits = {mark: _separator_score(head, mark) for mark in SEPARATORS}
    separator = max(fits, key=fits.__getitem__) if any(fits.values()) else " "
    text.seek(0)
    number = width = 0
    for number, line in enumerate(iter(partial(text.readline, MAX_CSV_LINE + 1), ""), 1):
        if len(line) > MAX_CSV_LINE:
            raise DepthlawError(f"{file}, line {number}: the limit is {MAX_CSV_LINE:,} characters a line. Use an .npz.")
        width = max(width, line.count(separator) + 1)
        if number * width > MAX_CSV_CELLS:
            raise DepthlawError(
                f"{file} is too large for a CSV; the limit is {MAX_CSV_CELLS:,} cells. Save it as .npz or Parquet."
            )
    if not number:
        raise UnusableError(f"{file} has no rows. Check the file.")
    check_memory(file, 24 * number * width)
    return separator, width
