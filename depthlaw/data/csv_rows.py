"""The table in a CSV file, without what spreadsheets and people put around it."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from depthlaw.data.bounds import MAX_CSV_BYTES
from depthlaw.errors import DepthlawError

LOOK_AHEAD = 50
FEWEST_CELLS = 5
"""A label and a 2x2 image."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _content(path: Path) -> bytes:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        try:
            # Seeking unpacks without keeping, so a file past the limit takes no memory.
            file.seek(MAX_CSV_BYTES)
            if file.read(1):
                raise DepthlawError(
                    f"{path} is too large for a CSV; the limit is {MAX_CSV_BYTES:,} bytes. Use an .npz."
                )
            file.seek(0)
            return file.read()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DepthlawError(f"{path} is cut short, or not a gzip file. Download it again.") from error


def read_rows(path: Path) -> Iterator[Row]:
    """Rows of equal length, the header first if there is one. Titles, notes and empty rows and columns are dropped."""
    decoded = charset_normalizer.from_bytes(_content(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", str(decoded.best() or "")))
    start = list(islice(lines, LOOK_AHEAD))
    # A decimal comma needs another separator, so any other wins over the comma.
    separator = next((mark for mark in ";\t|," if any(line.count(mark) >= FEWEST_CELLS - 1 for line in start)), " ")
    reader = csv.reader(chain(start, lines), delimiter=separator, skipinitialspace=True)
    try:
        rows = (Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
        first = list(islice(rows, LOOK_AHEAD))
        yield from _table(path, first, rows)
    except csv.Error as error:
        raise DepthlawError(f"{path}, line {reader.line_num}: not CSV ({error}). Check its quotes.") from error


def _filled(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell.strip()]


def _table(path: Path, first: list[Row], rest: Iterator[Row]) -> Iterator[Row]:
    wide = sorted((_filled(row.cells) for row in first if len(_filled(row.cells)) >= FEWEST_CELLS), key=len)
    if not wide:
        raise DepthlawError(f"{path} has no rows of a label and pixels. Save it as CSV, with an image in each row.")
    columns = wide[len(wide) // 2]
    left, right = columns[0], columns[-1] + 1
    gaps = set(range(left, right)).difference(*wide)
    for line, cells in chain(first, rest):
        if len(cells) < right or "" in cells[left:right] or any(map(str.strip, cells[:left] + cells[right:])):
            filled = _filled(cells)
            if len(filled) <= max(2, len(columns) // 4) and not all(is_number(cells[at]) for at in filled[-1:]):
                continue  # a title or a note
            if len(cells) < right or filled[0] < left or filled[-1] >= right:
                raise DepthlawError(
                    f"{path}, line {line}: {len(filled):,} values where other rows have {len(columns):,}. "
                    "Mend or remove that row."
                )
        yield Row(line, [cells[at] for at in range(left, right) if at not in gaps] if gaps else cells[left:right])
