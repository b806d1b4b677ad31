"""A picture of a few images of each class, as a model will see them."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from depthlaw.data.averaging import area_sums, averaging_matrix
from depthlaw.data.dataset import Dataset
from depthlaw.errors import DepthlawError
from depthlaw.report.plotting import METADATA, STYLE
from depthlaw.support.outputs import FIGURE, write_output
from depthlaw.support.terminal import printable

EXAMPLES = 6
MOST_CLASSES = 100
MOST_GRIDS = 4
CELL_INCHES = 0.5


def write_preview(path: Path, dataset: Dataset, grids: Sequence[int], detail: int | None) -> None:
    """Writes a PNG with a row of a few images for each class, at the smallest grid and the few largest."""
    if path.suffix.lower() != ".png":
        raise DepthlawError(f"--preview must end in .png; got {path}.")
    order = np.random.default_rng(0).permutation(len(dataset))
    rows = [order[dataset.labels[order] == label][:EXAMPLES] for label in range(len(dataset.classes))[:MOST_CLASSES]]
    shown, counts = sorted({*grids[:1], *grids[1 - MOST_GRIDS :]}), np.bincount(dataset.labels)
    names = [f"{printable(name)[:30]} ({count:,})" for name, count in zip(dataset.classes, counts, strict=True)]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # a class may be in any script
        size = (2 + CELL_INCHES * EXAMPLES * len(shown), 0.5 + CELL_INCHES * len(rows))
        figure = Figure(figsize=size, layout="constrained")
        for grid, axes in zip(shown, figure.subplots(1, len(shown), sharey=True, squeeze=False)[0], strict=True):
            axes.imshow(
                _mosaic(dataset, rows, grid, detail), extent=(0, EXAMPLES, len(rows), 0), interpolation="nearest"
            )
            axes.set(title=f"{grid}x{grid}", xticks=[], frame_on=False)
            axes.set_yticks(np.arange(len(rows)) + 0.5, names[: len(rows)])
            axes.tick_params(length=0)
        figure.savefig(file := io.BytesIO(), format="png", dpi=150, metadata=METADATA["png"])
    write_output(path, FIGURE, file.getvalue())


def _mosaic(dataset: Dataset, rows: list[np.ndarray], grid: int, detail: int | None) -> np.ndarray:
    """The images tiled into one RGB picture from 0 to 1, with white lines between them."""
    weight = np.prod([averaging_matrix(size, grid, detail)[0].sum() for size in dataset.images.shape[1:3]])
    white = weight * max(1, int(dataset.images[np.concatenate(rows)].max()))
    cells = np.ones((len(rows), grid + 1, EXAMPLES, grid + 1, 3))
    for row, indices in enumerate(rows):
        for column, image in enumerate(
            each for sums in area_sums(dataset.images, indices, grid, detail) for each in sums
        ):
            cells[row, :grid, column, :grid] = image.transpose(1, 2, 0) / white
    return cells.reshape(len(rows) * (grid + 1), -1, 3)
