"""Makes one dataset from what a reader found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from depthlaw.data.bounds import MAX_IMAGES, check_at_most
from depthlaw.data.dataset import Dataset
from depthlaw.data.labels import standard_labels
from depthlaw.data.pixels import standard_pixels
from depthlaw.errors import DepthlawError


class Part(NamedTuple):
    """Images and labels as a file has them."""

    source: object
    images: np.ndarray
    labels: np.ndarray
    test: bool = False


def assemble(name: str, source: object, parts: Sequence[Part]) -> Dataset:
    """In the order given."""
    for part in parts:
        if not part.images.ndim or not part.labels.ndim or not part.images.size:
            raise DepthlawError(f"{part.source} holds no images. Check the file.")
        if len(part.images) != len(part.labels):
            raise DepthlawError(
                f"{part.source} has {len(part.images):,} images and {len(part.labels):,} labels. Make them match."
            )
        if (part.images.shape[1:], part.labels.shape[1:]) != (parts[0].images.shape[1:], parts[0].labels.shape[1:]):
            raise DepthlawError(f"{part.source} and {parts[0].source} have different shapes. Give them the same.")
    check_at_most(source, sum(len(part.labels) for part in parts), MAX_IMAGES, "images")
    labels, classes = standard_labels(source, np.concatenate([part.labels for part in parts]))
    images = standard_pixels(source, np.concatenate([part.images for part in parts]) if parts[1:] else parts[0].images)
    test = np.concatenate([np.full(len(part.labels), part.test) for part in parts])
    return Dataset(name, images, labels, classes, test if 0 < test.sum() < len(test) else None)


def in_content_order(dataset: Dataset) -> Dataset:
    """Sorted by label and then by pixels, so that neither the order of rows nor file names change a study."""
    rows = np.ascontiguousarray(dataset.images).ravel().view(f"V{dataset.images[0].nbytes}")
    order = np.arange(len(dataset)) if dataset.official_test is None else np.argsort(dataset.official_test, stable=True)
    for key in (rows, dataset.labels):
        order = order[np.argsort(key[order], stable=True)]
    test = None if dataset.official_test is None else dataset.official_test[order]
    return replace(dataset, images=dataset.images[order], labels=dataset.labels[order], official_test=test)
