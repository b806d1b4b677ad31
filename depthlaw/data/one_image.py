"""Tells one image from a batch, for arrays that come from Python."""

import numpy as np

from depthlaw.data.pixels import flat_shape


def as_batch(array: np.ndarray, shape: tuple[int, int, int], labels: int | None = None) -> np.ndarray:
    """The array with a first axis that counts images. `shape` is the model's, and `labels` how many were given."""
    if array.ndim not in (1, 2, 3) or array.dtype.kind not in "buif" or not array.size:
        return array
    one = _is_one_image(array, shape) if labels is None else labels == 1 and len(array) > 1
    return array[None] if one else array


def _is_one_image(array: np.ndarray, shape: tuple[int, int, int]) -> bool:
    if array.ndim == 1 or array.shape in (shape, shape[:2]):
        return True
    if array.ndim == 2:
        return not _has_flat_images(array, shape)
    if array.shape[2] in (1, 3, 4) and array.shape[1:] != shape[:2]:
        return True
    # Three planes are the colours of one image, or three grey images.
    return len(array) == 3 and (shape[2] == 3 or (array.shape[1:] != shape[:2] and _planes_share_edges(array)))


def _has_flat_images(array: np.ndarray, shape: tuple[int, int, int]) -> bool:
    """Whether each row is an image. A picture is rougher when it is read the wrong way."""
    if not (flat := flat_shape(array.shape[1])):
        return False
    side, channels = flat
    if len(array) == 1 or ((side, side) == shape[:2] and len(array) != array.shape[1]):
        return True
    rows = array[:1000].astype(np.float32)
    as_rows = min(np.abs(rows[:, step:] - rows[:, :-step]).mean() for step in (side, side * channels))
    return bool(as_rows < np.abs(np.diff(rows, axis=0)).mean())


def _planes_share_edges(planes: np.ndarray) -> bool:
    edges = np.diff(planes.astype(np.float32), axis=2).reshape(3, -1)
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(edges).min() > 0.7)
