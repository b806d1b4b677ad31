"""A run is scored by its accuracy, or by its balanced accuracy, which is the mean of the classes' recalls."""

import base64
import math
import zlib

import numpy as np

from depthlaw.support.records import Record


class Scores(Record):
    """Holds one metric of a run on the held-out images, on the training images and on any official test set."""

    acc: float | None
    train_acc: float | None
    test_acc: float | None = None


def balanced_accuracy(correct: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean recall of the classes that occur among the labels, rounded alike on every machine."""
    counts = np.bincount(labels)
    recalls = np.bincount(labels, correct)[counts > 0] / counts[counts > 0]
    return math.fsum(recalls) / len(recalls)


def pack_labels(labels: np.ndarray) -> str:
    """Returns the labels as base64 of zlib of little-endian 32-bit integers."""
    return base64.b64encode(zlib.compress(labels.astype("<i4").tobytes(), 9)).decode()


def unpack_labels(packed: str) -> np.ndarray:
    """Reverses `pack_labels`, and raises ValueError for any other text."""
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<i4")
    except zlib.error:
        raise ValueError("its held-out labels are corrupt") from None
