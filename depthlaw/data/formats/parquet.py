"""Parquet, as Hugging Face and pandas write it: a column of encoded images or of arrays, or a column a pixel."""

import io
import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from depthlaw.data.bounds import MAX_IMAGES, check_at_most, check_unpacked
from depthlaw.data.formats.columns import column_key
from depthlaw.data.formats.image_tables import Rows, images_in_rows
from depthlaw.data.formats.listing import DAMAGE, File
from depthlaw.data.labels import as_written
from depthlaw.data.pieces import Ledger, Piece, UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading


def read_parquet(file: File, reading: Reading, ledger: Ledger) -> Piece:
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
