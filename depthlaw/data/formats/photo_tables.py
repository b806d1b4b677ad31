"""Tables that list image files, and the labels, parts and groups that they give them."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from depthlaw.data.formats import csv_cells
from depthlaw.data.formats.columns import (
    ONE_LABEL,
    ROW_NUMBER,
    choose_label,
    column_key,
    find_roles,
    named_label,
    row_labels,
)
from depthlaw.data.formats.image_sets import shared_start
from depthlaw.data.formats.labelling import Labelling, Standing, files_beside, is_submission
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import as_written, class_name, could_be_classes, means_no_label, value_of
from depthlaw.data.names import Role, role_in, role_of
from depthlaw.data.pieces import UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.support.files import decoded

SUFFIXES = (*csv_cells.SUFFIXES, ".jsonl")
MOST_COLUMNS = 1100
MOST_BYTES_A_PHOTO = 5000
GEOMETRY = re.compile(r"(.*[\W_])?(width|height|size|w|h|[xy]_?(min|max|\d))")
BOX = re.compile(r"(.*[\W_])?(x_?(min|1)|b?box(es)?)")
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio puts this before the name of each file that is uploaded to it."""

Cell = TypeVar("Cell")


@dataclass(frozen=True, eq=False)
class PhotoTable:
    """A table in which each row names an image file."""

    file: File
    names: list[str]
    """The columns' names. There are none if the table has no header."""
    rows: np.ndarray
    lines: np.ndarray
    photos: list[list[File]]
    """The files that each row names. A stem may name several."""
    others: list[int]
    """The columns that hold no file names, row numbers or parts."""
    roles: Sequence[Role | None]
    """The part that the table puts each row in, if it does."""
    header: Sequence[str] = ()
    """The columns' names as they are written."""

    @property
    def has_boxes(self) -> bool:
        """Whether four columns are named like the corners of a box, or with no header hold varying numbers."""
        if self.names:
            return any(map(BOX.fullmatch, self.names))
        columns = (set(self.rows[:200, at]) for at in self.others)
        return sum(len(cells) > 1 and all(map(csv_cells.is_number, cells)) for cells in columns) >= 4

    @property
    def has_several_labels(self) -> bool:
        """Whether it has a column of 0 and 1 for each class, and rows with more than one 1."""
        return (marks := self.marks(self.others)) is not None and marks.sum(axis=1).max() > 1

    def marks(self, columns: list[int]) -> np.ndarray | None:
        """[row, column]: where these named columns have a 1, if they are several and hold only 0 and 1."""
        cells = self.rows[:, columns]
        are_marks = self.names and columns[1:] and np.isin(cells, ("0", "1", "0.0", "1.0")).all()
        return cells.astype(float).astype(bool) if are_marks else None

    def by_photo(self, cells: Iterable[Cell]) -> Iterator[tuple[File, Cell]]:
        return ((photo, cell) for photos, cell in zip(self.photos, cells, strict=True) for photo in photos)


def find_photo_tables(files: Sequence[File], photos: Sequence[File]) -> list[PhotoTable]:
    """Those of `files` that list some of the photos."""
    largest = 10**6 + MOST_BYTES_A_PHOTO * len(photos)
    tables = [f for f in files if f.suffix in SUFFIXES and not is_submission(f) and f.size < largest]
    beside = {file for kind in files_beside(tables, photos) for file in kind}
    tables = [file for file in tables if file not in beside]
    finder = _PhotoFinder(photos if tables else (), {table.route[:-1] for table in tables})
    return [table for file in tables if photos and (table := _as_photo_table(file, finder))]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text.strip().casefold())


class _PhotoFinder:
    def __init__(self, photos: Sequence[File], table_folders: set[tuple[str, ...]]) -> None:
        self.table_folders, self.by_name = table_folders, defaultdict(list)
        for photo in photos:
            for name in {_folded(photo.name), _folded(value_of(photo.stem))}:
                self.by_name[name].append(photo)

    def named(self, cell: str, table: File) -> list[File]:
        """The photos that a cell names.

        Among files of one name, the cell's folders decide, then the nearest table's, and then the table's part.
        """
        *folders, name = _folded(cell).replace("\\", "/").split("/")
        found = next(filter(None, map(self.by_name.get, (name, value_of(name), UPLOAD_PREFIX.sub("", name)))), [])
        if len(found) < 2:
            return found

        def nearness(photo: File) -> tuple[int, bool, bool]:
            route = photo.route[:-1]
            shared = shared_start(list(map(_folded, route[::-1])), folders[::-1])
            home = next((route[:end] for end in range(len(route), 0, -1) if route[:end] in self.table_folders), ())
            return shared, table.route[: len(home)] == home, role_of(*route) == role_of(*table.route)

        scores = list(map(nearness, found))
        best = max(scores)
        return [photo for photo, score in zip(found, scores, strict=True) if score == best]


def read_table(file: File) -> tuple[np.ndarray, np.ndarray]:
    """The rows, a header included, and their lines. There are none in prose or in an empty file."""
    try:
        return _json_lines(file) if file.suffix == ".jsonl" else csv_cells.read_cells(file)[:2]
    except DepthlawError as error:
        if isinstance(error, UnusableError) or file.suffix == ".txt":
            return np.empty((0, 0), object), np.empty(0)
        raise


def _json_lines(file: File) -> tuple[np.ndarray, np.ndarray]:
    """Hugging Face's `metadata.jsonl` as a header and rows."""
    with file.unpacked() as stream:
        try:
            records = [dict(json.loads(line)) for line in decoded(stream.read()).split("\n") if line.strip()]
        except (ValueError, TypeError, RecursionError) as error:
            raise DepthlawError(f"{file} does not have a JSON object on each line. Mend it.") from error
    names = list(dict.fromkeys(key for record in records for key in record))
    rows = [names, *(["" if record.get(key) is None else str(record[key]) for key in names] for record in records)]
    return np.array(rows, object), np.arange(len(rows))


def _as_photo_table(file: File, finder: _PhotoFinder) -> PhotoTable | None:
    rows, lines = read_table(file)
    if not (1 if role_in(file.name) is not None else 2) <= rows.shape[1] <= MOST_COLUMNS:
        return None
    # A column of row numbers or of class numbers may match files named 0.png, 1.png, ..., so real names come first.
    sample = rows[:: max(1, len(rows) // 200)]
    scores = [len({found[0] for cell in column if (found := finder.named(cell, file))}) for column in sample.T]
    fitting = [at for at, score in enumerate(scores) if score > 1 and 2 * score >= max(scores)]
    if not fitting or 10 * max(scores) < len(sample):
        return None
    at = min(fitting, key=lambda at: (csv_cells.is_number(rows[-1, at]), rows[0, at] == "", -scores[at]))
    photos = [_in_its_folder(finder.named(row[at], file), row) for row in rows]
    start = int(not photos[0] and not any(map(csv_cells.is_number, rows[0])))
    header, rows = list(map(as_written, rows[0])) if start else [], rows[start:]
    names = list(map(column_key, header))
    split, parts = find_roles(names, list(rows.T))
    roles = [role_in(file.name)] * len(rows) if parts is None else list(map(Role, parts))
    others = [
        n for n in range(rows.shape[1]) if n not in (at, split) and not (names and ROW_NUMBER.fullmatch(names[n]))
    ]
    return PhotoTable(file, names, rows, lines[start:], photos[start:], others, roles, header)


def _in_its_folder(found: list[File], row: Sequence[str]) -> list[File]:
    """Of several photos with one name, those whose folder is named in the row, if any are."""
    return [photo for photo in found if found[1:] and not set(photo.route[-2:-1]).isdisjoint(row)] or found


def by_tables(tables: Sequence[PhotoTable], wanted: str, group_column: str) -> list[Labelling]:
    """A labelling for each column that could hold the classes. Tables that go together, as parts do, make one."""
    found: list[Labelling] = []
    for table in tables:
        others = [at for at in table.others if not table.names or table.names[at] != group_column]
        for column, cells, standing in _label_columns(table, others, wanted):
            own = _labelling(table, column, cells, standing, len(tables) > 1, bool(wanted))
            for at, earlier in enumerate(found if own.labels else ()):
                fits = earlier.standing == standing and (standing > Standing.POSSIBLE or earlier.column == column)
                if fits and all(earlier.labels.get(photo, label) == label for photo, label in own.labels.items()):
                    found[at] = replace(earlier, labels=earlier.labels | own.labels, tables=earlier.tables + own.tables)
                    break
            else:
                found += [own] if own.labels else []
    return found


def _label_columns(table: PhotoTable, others: list[int], wanted: str) -> list[tuple[str, np.ndarray, Standing]]:
    """Each column that could hold the labels: what `--label-column` calls it, its cells, and how sure that is."""
    names, rows = table.names, table.rows
    if wanted in ("", "first") and (marks := table.marks(others)) is not None and marks.sum(axis=1).max() == 1:
        cells = np.where(marks.any(axis=1), np.array(table.header)[others][marks.argmax(axis=1)], "")
        return [("first", cells, Standing.STATED)]
    # With no header, a column goes by its place among those that name no image.
    called = {at: str(place) for place, at in enumerate(others, 1)} | dict.fromkeys(others[-1:], "last")
    called = dict(enumerate(names)) or called | dict.fromkeys(others[:1], "first")
    try:
        at = next((at for at in others if wanted and called[at] == wanted), None)
        if at is None:
            at = choose_label(table.file, names, others, wanted, needed=False) if wanted else named_label(names, others)
    except UnusableError:
        return []
    if at is not None:
        return [(called[at], rows[:, at], Standing.STATED)]
    columns = [at for at in others if not GEOMETRY.fullmatch(called[at]) and could_be_classes(rows[:, at].tolist())]
    standing = Standing.POSSIBLE if (others if names else columns)[1:] else Standing.IMPLIED
    return [(called[at], rows[:, at], standing) for at in columns]


def _labelling(
    table: PhotoTable, column: str, cells: np.ndarray, standing: Standing, name_the_table: bool, is_confirmed: bool
) -> Labelling:
    if standing == Standing.POSSIBLE:  # a slip in a column that may never be used is no reason to refuse
        names = [class_name(cell) * (not means_no_label(cell)) for cell in cells]
    else:
        names = row_labels(cells, lambda row: f"{table.file}, line {table.lines[row]}", is_confirmed).tolist()
    labels: dict[File, str] = {}
    for photos, label, line in zip(table.photos, names, table.lines, strict=True):
        for photo in photos if label else ():
            if labels.setdefault(photo, label) != label:
                if standing < Standing.STATED:
                    return Labelling()
                what = "boxes of several classes, as for detection" if table.has_boxes else "a second label"
                raise DepthlawError(f"{table.file}, line {line}: {photo.name} has {what}. {ONE_LABEL}")
    chosen_by = Reading(
        labels="/".join(table.file.route) if name_the_table or standing > Standing.POSSIBLE else None,
        label_column=column if standing == Standing.POSSIBLE else None,
    )
    return Labelling(chosen_by, labels, standing, column, [table.file], not table.names and standing < Standing.STATED)
