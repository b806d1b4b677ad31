"""Writes a page that shows each query beside its neighbours."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photos import as_data_url, as_image, read_photo
from depthlaw.data.sources import load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.report.page import render_template
from depthlaw.resnet.retrieval import Index, Neighbour

THUMBNAIL = (256, 256)


def _thumbnail(pixels: np.ndarray) -> str:
    image = as_image(pixels)
    image.thumbnail(THUMBNAIL)
    return as_data_url(image)


def neighbours_page(index: Index, queries: Sequence[Path], results: list[list[Neighbour]]) -> str:
    """Returns the HTML. A neighbour whose image has moved or changed since it was embedded has no picture."""
    record, pictures = index.record, {}
    neighbours = {neighbour.row: neighbour.name for found in results for neighbour in found}
    if record.data_sha256:
        with suppress(DepthlawError):
            dataset = load_dataset(record.source, record.reading())
            if dataset.sha256 == record.data_sha256:
                pictures = {row: _thumbnail(dataset.images[row]) for row in neighbours}
    else:
        for row, name in neighbours.items():
            with suppress(DepthlawError):
                pictures[row] = _thumbnail(read_photo(File.at(Path(record.source, name))))
    rows = [(path, _thumbnail(read_photo(File.at(path))), found) for path, found in zip(queries, results, strict=True)]
    return render_template("neighbours.html", record=record, rows=rows, pictures=pictures)
