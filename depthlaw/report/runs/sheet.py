"""A table of runs as named columns of text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from depthlaw.data.formats.columns import column_key
from depthlaw.data.formats.csv_cells import read_cells
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import MISSING
from depthlaw.errors import DepthlawError
from depthlaw.report.runs.names import SETTINGS_PREFIX, ColumnRole, role_of
from depthlaw.support.terminal import some_of

CellValue = float | str
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?")
AS_JSON = {"'": '"', '": True': '": true', '": False': '": false', '": None': '": null', '": nan': '": NaN'}
"""These changes turn most of Python's dictionaries into JSON, which is read several times faster."""


def value_of(cell: str) -> CellValue:
    """What a cell means, so that 1e-3 equals 0.001 and Adam equals adam. A missing value is the empty text."""
    text = cell.strip().removeprefix("'").casefold()
    if NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    return "" if text in MISSING else text


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    """The column's header, as the file spells it."""
    cells: np.ndarray

    @property
    def name(self) -> str:
        return column_key(self.title)

    @cached_property
    def role(self) -> ColumnRole:
        return role_of(self.title.strip("# \t\ufeff"))

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        codes, texts = pd.factorize(self.cells)
        merged, values = pd.factorize(np.array(list(map(value_of, texts)), object))
        return merged[codes], values

    @property
    def codes(self) -> np.ndarray:
        """For each row, the place of its value in `values`."""
        return self._levels[0]

    @property
    def values(self) -> list[CellValue]:
        """The different values, in the order of their first rows."""
        return list(self._levels[1])

    def is_numeric(self) -> bool:
        """Whether most of the different cells are numbers, with or without a unit."""
        texts = [cell for cell in pd.unique(self.cells)[:100] if value_of(cell) != ""]
        return 2 * sum(
            bool(re.fullmatch(r"[-+\u2212\d.,' ]*\d(e[-+]?\d+)? ?[%a-zA-Z]{0,3}\s*", text)) for text in texts
        ) >= len(texts)


@dataclass(frozen=True, eq=False)
class Sheet:
    file: File
    columns: list[Column]
    lines: np.ndarray
    """The line of the file that each row is on."""
    separator: str

    def only(self, rows: np.ndarray) -> "Sheet":
        if rows.all():
            return self
        return replace(self, columns=[Column(c.title, c.cells[rows]) for c in self.columns], lines=self.lines[rows])

    def named(self, wanted: str) -> list[Column]:
        """The columns of that name, or else those whose name ends so, as `params.depth` does for `depth`."""
        key = column_key(wanted)
        return [column for column in self.columns if column.name == key] or [
            column
            for column in self.columns
            if column.name.endswith((f".{key}", f"/{key}"))
            or (column.name.endswith(key) and SETTINGS_PREFIX.fullmatch(column.name.removesuffix(key)))
        ]

    def column(self, flag: str, wanted: str) -> Column:
        """The one column that the user named with that flag."""
        found = self.named(wanted)
        if len(found) != 1:
            problem = "several columns" if found else "no column"
            choices = some_of([column.name for column in found or self.columns if column.name], 20)
            raise DepthlawError(f"{self.file} has {problem} named {wanted}. Give --{flag} one of: {choices}.")
        return found[0]


def read_sheet(file: File) -> tuple[Sheet, list[int]]:
    """The table, and the lines after its header that are too empty to be rows."""
    cells, lines, notes, separator = read_cells(file)
    body = (cells != cells[0]).any(axis=1)
    columns = [Column(title, cells[body, at]) for at, title in enumerate(cells[0])]
    sheet = Sheet(file, [each for column in columns for each in _unpacked(column)], lines[body], separator)
    return sheet, [line for line in notes if line > lines[0]]


def _unpacked(column: Column) -> list[Column]:
    """A column of dictionaries, as Weights & Biases exports them, becomes a column for each key."""
    if not next((cell for cell in column.cells if cell), "").startswith("{"):
        return [column]
    codes, texts = pd.factorize(column.cells)
    with warnings.catch_warnings(action="ignore"):  # the parser warns of odd escapes
        entries = list(map(_entries, texts))
    keys = dict.fromkeys(key for each in entries for key in each)
    return [
        Column(column.title + key, np.array([each.get(key, "") for each in entries], object)[codes]) for key in keys
    ]


def _entries(cell: str) -> dict[str, str]:
    """A dictionary's values by paths such as `.optimizer.lr`. Any other cell is one value, with an empty path."""
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        try:
            content = json.loads(cell if '"' in cell else _as_json(cell))
        except ValueError:
            content = _literal(ast.parse(cell, mode="eval").body)
        return _flattened(content, "")
    return {"": cell} if cell else {}


def _as_json(text: str) -> str:
    for python, replacement in AS_JSON.items():
        text = text.replace(python, replacement)
    return text


def _literal(node: ast.AST | None) -> object:
    """What Python's `repr` wrote, read from its syntax tree. Nothing is run."""
    match node:
        case ast.Dict(keys, values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Constant(value):
            return value
        case ast.Call(args=[only]):  # such as np.float64(0.9)
            return _literal(only)
    return ast.unparse(node) if node else None


def _flattened(content: object, path: str) -> dict[str, str]:
    if not isinstance(content, dict):
        return {path: "" if content is None else str(content)}
    if path and content.keys() - {"desc"} == {"value"}:  # the wrapper around each value of a raw config
        return _flattened(content["value"], path)
    found: dict[str, str] = {}
    for key, value in content.items():
        found |= _flattened(value, f"{path}.{key}")
    return found
