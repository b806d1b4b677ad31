"""Scores one model on some images: its confusion matrix, each class's recall, and intervals for its accuracy."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

Z = float(ndtri(0.975))


class Interval(NamedTuple):
    """A share with its 95% interval."""

    share: float
    low: float
    high: float


def confusion_matrix(labels: np.ndarray, guesses: np.ndarray, classes: int) -> np.ndarray:
    """Returns [true class, predicted class]: the number of images."""
    return np.bincount(labels.astype(np.int64) * classes + guesses, minlength=classes**2).reshape(classes, classes)


def recalls(confusion: np.ndarray) -> list[float | None]:
    """Returns the share of each class's images that were right, or None for a class that has no images."""
    totals = confusion.sum(axis=1).tolist()
    return [
        right / total if total else None for right, total in zip(confusion.diagonal().tolist(), totals, strict=True)
    ]


def _wilson(share: float, images: float) -> Interval:
    centre = (share + Z**2 / (2 * images)) / (1 + Z**2 / images)
    half = Z * math.sqrt(share * (1 - share) / images + (Z / (2 * images)) ** 2) / (1 + Z**2 / images)
    return Interval(share, max(0, min(share, centre - half)), min(1, max(share, centre + half)))


def _worth(correct: np.ndarray, groups: np.ndarray) -> float:
    """Returns the effective sample size, which is smaller the more the images of each group share their outcome."""
    share, sizes = float(correct.mean()), np.bincount(groups)
    least = len(correct) ** 2 / float(sizes @ sizes)  # if the images of a group always agreed
    if share in (0, 1):
        return least
    units, variance = np.count_nonzero(sizes), (np.bincount(groups, correct - share) ** 2).sum() / len(correct) ** 2
    # The variance between a few groups is itself a guess, so it is drawn towards the worst case.
    variance = (units * variance + Z**2 * share * (1 - share) / least) / (units + Z**2)
    return min(len(correct), share * (1 - share) / variance)


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> Interval:
    return _wilson(float(correct.mean()), _worth(correct, groups))


def balanced_interval(correct: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Interval:
    """Returns the mean of the classes' recalls, and at each end the wider of two intervals.

    One adds the classes' own distances to that end in squares, which suits a few classes with unlike recalls. The other
    takes all the classes to have the mean recall, which suits many classes with few images each.
    """
    classes = [(correct[labels == label], groups[labels == label]) for label in np.unique(labels)]
    shares, lows, highs = np.transpose([accuracy_interval(*each) for each in classes])
    count, mean = len(classes), math.fsum(shares) / len(classes)
    pooled = _wilson(mean, count**2 / sum(1 / _worth(*each) for each in classes))
    low, high = mean - math.dist(shares, lows) / count, mean + math.dist(shares, highs) / count
    return Interval(mean, min(low, pooled.low), max(high, pooled.high))
