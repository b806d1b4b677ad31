"""Shows what was understood of some data, before anything trains on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from depthlaw.support.terminal import say, some_of

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.data.dataset import Dataset

MOST_CLASSES = 100


def dataset_lines(dataset: "Dataset", split: str) -> list[str]:
    """The plan's lines on the images, each class's count, and all that was left out or grouped."""
    import numpy as np

    from depthlaw.data.splits import split_notes

    counts, shape = np.bincount(dataset.labels), "x".join(map(str, dataset.images.shape[1:]))
    order = np.argsort(counts, stable=True) if len(counts) > MOST_CLASSES else range(len(counts))
    classes = some_of([f"{dataset.classes[at]} ({counts[at]:,})" for at in order], MOST_CLASSES)
    return [
        f"Data    {dataset.name}: {len(dataset):,} images of {shape}, {len(counts):,} classes",
        f"Classes {'from the rarest: ' * (len(counts) > MOST_CLASSES)}{classes}",
        *[f"Note    Most photos have a side of about {dataset.enlarged_from}, so they were enlarged."]
        * bool(dataset.enlarged_from),
        *(f"Note    {note}" for note in (*dataset.notes, *split_notes(dataset, split))),
    ]


def show_preview(
    console: "Console", path: Path | None, dataset: "Dataset", grids: Sequence[int], detail: int | None = None
) -> None:
    if path:
        from depthlaw.report.figures import write_preview

        write_preview(path, dataset, grids, detail)
        say(console, f"Preview {path}")
