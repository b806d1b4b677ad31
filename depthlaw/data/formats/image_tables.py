"""A CSV or Parquet table with an image in each row: which columns are the pixels, the label and the part."""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from depthlaw.data.bounds import MAX_CLASSES, MAX_IMAGES, check_at_most, check_unpacked
from depthlaw.data.formats.columns import ROW_NUMBER, choose_label, column_key, find_roles, group_keys, row_labels
from depthlaw.data.formats.csv_cells import is_number, read_cells
from depthlaw.data.formats.listing import DAMAGE, File
from depthlaw.data.labels import as_written, class_name, is_whole
from depthlaw.data.names import role_of
from depthlaw.data.pieces import Ledger, Piece, UnusableError, in_groups, same_role
from depthlaw.data.pixels import flat_shape
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading

ROWS_A_CHUNK = 1024


@dataclass(frozen=True)
class Rows:
    """A table's columns, and where its rows are in the file."""

    file: File
    names: list[str]
    """The columns' names, as `column_key` gives them. There are none if the table has no header."""
    columns: Sequence[np.ndarray]
    lines: np.ndarray
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"


def read_csv(file: File, reading: Reading, ledger: Ledger) -> Piece:
    cells, lines, notes, _ = read_cells(file)
    ledger.leave_out(len(notes), "line", f"of {file.name} outside its table", (f"line {line}" for line in notes))
    names = list(map(column_key, cells[0])) if _is_header(cells[0]) else []
    if names:
        body = (cells != cells[0]).any(axis=1)  # files that were joined repeat their header
        cells, lines = cells[body], lines[body]
    if not len(cells):
        raise UnusableError(f"{file} has a header and no images. Check the file.")
    return images_in_rows(Rows(file, names, list(cells.T), lines), reading, ledger)


def _is_header(cells: np.ndarray) -> bool:
    """Whether a row is a header: names, or the 0, 1, 2, ... that pandas gives unnamed columns."""
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    counting = any(numbers == [str(n) for n in range(start, start + len(numbers))] for start in (0, 1))
    return not any(map(_pixels_in_cell, cells)) and (counting or 2 * len(numbers) < len(cells))


def _pixels_in_cell(cell: object) -> list[str]:
    """The values in a cell that holds a whole image, such as "0 12 255 3" or "[0, 12, 255, 3]"."""
    values = re.findall(r"[^\s,\[\]]+", cell) if isinstance(cell, str) else []
    return values if flat_shape(len(values)) and all(map(is_number, values[:4])) else []


def images_in_rows(rows: Rows, reading: Reading, ledger: Ledger, found: tuple[int, np.ndarray] | None = None) -> Piece:
    """Reads a table's pixels, labels and parts. `found` is the column of whole images and its images, if known."""
    names, columns, wanted = rows.names, rows.columns, column_key(reading.label_column or "")
    split, roles = find_roles(names, columns)
    groups = in_groups(group_keys(rows.file, names, columns, reading, ledger))
    spoken_for = {split, None if groups is None else names.index(column_key(reading.group_column or ""))}
    usable = [
        at for at in range(len(columns)) if at not in spoken_for and not (names and ROW_NUMBER.fullmatch(names[at]))
    ]
    pixels = (
        [found[0]]
        if found
        else [at for at in usable if _pixels_in_cell(columns[at][0])][:1] or _numbered_pixel_columns(names, usable)
    )
    others = sorted(set(usable) - set(pixels))
    if ledger.keeps_unlabelled and not pixels and flat_shape(len(usable)):
        pixels, others = usable, []
    label = choose_label(rows.file, names, others, wanted, needed=bool(pixels) and not ledger.keeps_unlabelled)
    if not pixels:
        if not flat_shape(len(usable) - 1):
            raise UnusableError(
                f"{rows.file} has {len(usable):,} columns, which is not a label and a square image (785 for 28x28). "
                "Keep only the label and the pixels. If it labels image files, give the folder that holds both."
            )
        label = _likely_end(rows, usable[0], usable[-1]) if label is None else label
        pixels = [at for at in usable if at != label]
    unused = [names[at] or "(unnamed)" for at in sorted(set(range(len(names))) - {*pixels, label, *spoken_for})]
    ledger.leave_out(len(unused), "column", f"of {rows.file.name}", unused)
    images = found[1] if found else _numbers(rows, pixels)
    roles = same_role(role_of(*rows.file.route), len(images)) if roles is None else roles
    if label is None:
        return Piece(str(rows.file), images, np.full(len(images), "", object), roles)
    name = names[label] if names else "first" if label == 0 else "last"
    labels = row_labels(columns[label], rows.place, bool(wanted))
    return Piece(str(rows.file), images, labels, roles, name, groups=groups)


def _numbered_pixel_columns(names: list[str], columns: list[int]) -> list[int]:
    """The pixels in their order, if names such as pixel0, pixel1, ... say which they are."""
    families = defaultdict(list)
    for at in columns if names else ():
        families[re.sub(r"\d+", "0", names[at])].append(at)
    pixels = max(families.values(), key=len, default=[])
    if not flat_shape(len(pixels)) or 2 * len(pixels) <= len(columns):
        return []
    return sorted(pixels, key=lambda at: [int(digits) for digits in re.findall(r"\d{1,18}", names[at])])


def _likely_end(rows: Rows, first: int, last: int) -> int:
    """Of the first and the last column, the only one that is text or looks like balanced classes."""

    def balanced(counts: Counter[str]) -> bool:
        even = counts.total() / len(counts)
        level = even >= 2 and all(even / 4 <= count <= 4 * even for count in counts.values())
        return level and 2 <= len(counts) <= MAX_CLASSES and all(map(is_whole, counts))

    ends = [Counter(map(class_name, rows.columns[at])) for at in (first, last)]
    fits = [2 * sum(count for name, count in end.items() if not is_number(name)) > end.total() for end in ends]
    if not any(fits):
        # A photo's corner can pass for a few hundred balanced classes, beside a real label that is lopsided.
        fits = [balanced(end) and not len(end) > 100 > len(other) > 1 for end, other in (ends, ends[::-1])]
    if fits.count(True) != 1:
        raise DepthlawError(
            f"{rows.file} has no column named label, and it is unclear whether the first or the last holds the classes "
            f"(they have {len(ends[0]):,} and {len(ends[1]):,} different values). Give --label-column first or last."
        )
    return first if fits[0] else last


def _numbers(rows: Rows, pixels: list[int]) -> np.ndarray:
    """[row, pixel] as float32. The first row that is not all finite numbers is refused by its line."""
    count = len(pixels) if pixels[1:] else len(_pixels_in_cell(rows.columns[pixels[0]][0]))
    images = np.empty((len(rows.lines), count), np.float32)
    for start in range(0, len(images), ROWS_A_CHUNK):
        chunk = np.stack([rows.columns[at][start : start + ROWS_A_CHUNK] for at in pixels], axis=1)
        for row, cells in enumerate(chunk, start):
            cells = cells if pixels[1:] else _pixels_in_cell(cells[0])
            try:
                values = np.array(cells, np.float64)
            except ValueError:
                values = np.array([cell.replace(",", ".") if is_number(cell) else "nan" for cell in cells], np.float64)
            if len(values) != count or not (finite := np.abs(values) < 1e38).all():
                given = sum(cell != "" for cell in cells)
                problem = (
                    f"{given:,} pixels, not {count:,}" if given != count else f"a pixel is {cells[finite.argmin()]}"
                )
                raise DepthlawError(f"{rows.place(row)}: {problem[:40]}. Mend that row, or take it out.")
            images[row] = values
    if len(images) > 3 and images[-1].any() and np.allclose(images[-1], images[:-1].sum(axis=0, dtype=float), 1e-3):
        raise DepthlawError(f"{rows.place(-1)}: this is a row of totals, not an image. Take that row out.")
    return images


def read_parquet(file: File, reading: Reading, ledger: Ledger) -> Piece:
    """Reads what Hugging Face and pandas write: a column of encoded images or of arrays, or a column for each pixel."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with file.open() as stream:
            stored = parquet.ParquetFile(stream)
            groups = map(stored.metadata.row_group, range(stored.num_row_groups))
            check_at_most(file, stored.metadata.num_rows, MAX_IMAGES, "rows")
            check_unpacked(file, sum(group.total_byte_size for group in groups))
            table = stored.read()
    except (pa.ArrowException, OSError, *DAMAGE) as error:
        raise DepthlawError(f"{file} is cut short, or not Parquet. Download it again.") from error
    if not table.num_rows:
        raise UnusableError(f"{file} has no rows. Check the file.")

    names = list(map(column_key, table.column_names))
    columns = [column.to_numpy() for column in table.columns]
    whole = [at for at, column in enumerate(columns) if _holds_an_image(column[0])]
    whole.sort(key=lambda at: names[at] not in ("image", "img", "pixels", "x"))
    found = (whole[0], _images(file, table.column(whole[0]).to_pylist())) if whole else None
    piece = images_in_rows(Rows(file, names, columns, np.arange(table.num_rows), "row"), reading, ledger, found)
    titles = _class_titles(table.schema.metadata or {}, piece.label_column)
    # Where Hugging Face names the classes, -1 marks an image whose label is withheld.
    return replace(piece, titles=titles, labels=np.where(piece.labels == "-1", "", piece.labels)) if titles else piece


def _holds_an_image(cell: object) -> bool:
    return isinstance(cell, bytes | np.ndarray) or (isinstance(cell, dict) and "bytes" in cell)


def _images(file: File, cells: list[Any]) -> np.ndarray:
    if isinstance(cells[0], list):
        try:
            return np.array(cells, np.float32)
        except (ValueError, TypeError) as error:
            raise DepthlawError(f"{file}: the images are not arrays of one shape. Give them the same.") from error
    contents = [(cell.get("bytes") if isinstance(cell, dict) else cell) or b"" for cell in cells]
    if not any(contents):
        raise DepthlawError(f"{file} holds the images' paths and not the images. Give the folder of images.")
    return np.array(
        [
            File(f"{file}, row {at}", (f"{file.name} {at}",), len(each), partial(io.BytesIO, each))
            for at, each in enumerate(contents)
        ]
    )


def _class_titles(metadata: dict[bytes, bytes], column: str) -> dict[str, str]:
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        names = {column_key(key): feature for key, feature in features.items()}[column]["names"]
        return {str(number): as_written(name) for number, name in enumerate(names)}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
