"""Lists the pairs of near-copies among some images, in a time that is proportional to their number.

`copies` says what near means. A small set is compared in all its pairs. A larger one is halved again and again by
content, so that like images stay together, and is compared within the cells that result. That is done several times
with other cuts, since any one cut parts a few pairs. Every sum is a whole number that float32 holds exactly, so each
machine finds the same pairs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from depthlaw.data.copies import NEAR, SEARCHING, SIDE, thumbnails
from depthlaw.support.deadlines import in_time

ALL_PAIRS_UP_TO = 4096
CELL = 1024
"""A cell has at most this many images."""
DIVISIONS = 4
MOST_LISTED = 16
"""No more of an image's near-copies are listed from one cell, so that many copies of one image cost little."""


@dataclass(frozen=True, eq=False)
class NearPairs:
    first: np.ndarray
    second: np.ndarray
    """Each pair is here in both orders, and may be repeated."""
    is_crowded: np.ndarray
    """For each image, whether it has more near-copies than are listed. Those in the test part are listed first."""

    @classmethod
    def among(
        cls, images: np.ndarray, groups: np.ndarray, is_test: np.ndarray, deadline: float = math.inf
    ) -> "NearPairs":
        """Finds the pairs whose images are in different groups."""
        small = thumbnails(images, deadline)
        found, is_crowded = [np.empty((2, 0), np.int32)], np.zeros(len(images), bool)
        for cell in in_time(SEARCHING, list(_cells(small)), deadline):
            cell = cell[np.argsort(~is_test[cell], stable=True)]
            near = _are_near(small[cell])
            some = np.flatnonzero(near.any(axis=1))
            cell, near = cell[some], near[some].take(some, axis=1)
            near &= groups[cell, None] != groups[cell]
            crowded = np.flatnonzero(np.count_nonzero(near, axis=1) > MOST_LISTED)
            near[crowded] &= near[crowded].cumsum(axis=1, dtype=np.int16) <= MOST_LISTED
            is_crowded[cell[crowded]] = True
            found.append(cell[np.stack(np.divmod(np.flatnonzero(near), len(cell) or 1))].astype(np.int32))
        first, second = np.hstack(found)
        return cls(np.concatenate([first, second]), np.concatenate([second, first]), is_crowded)

    def within(self, is_kept: np.ndarray) -> "NearPairs":
        kept = is_kept[self.first] & is_kept[self.second]
        return NearPairs(self.first[kept], self.second[kept], self.is_crowded)

    def near_any(self, is_marked: np.ndarray) -> np.ndarray:
        """For each image, whether it is near a marked one."""
        return np.bincount(self.first[is_marked[self.second]], minlength=len(is_marked)) > 0


def _halves(small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left half of each thumbnail plus its mirrored right half, and the same with a minus."""
    places, flat = np.arange(SIDE**2).reshape(SIDE, SIDE), small.reshape(len(small), SIDE**2)
    left, right = (
        flat.take(half.ravel(), axis=1) for half in (places[:, : SIDE // 2], places[:, : SIDE // 2 - 1 : -1])
    )
    return left + right, left - right


def _are_near(small: np.ndarray) -> np.ndarray:
    """[image, image]: whether two different thumbnails are near, with one of them mirrored or not."""
    same, negated = (half.astype(np.float32) for half in _halves(small))
    # Mirroring negates only the second product. The two add up to twice the product of the whole thumbnails.
    products = negated @ negated.T
    np.abs(products, out=products)
    products += same @ same.T
    squares = products.diagonal() / 2
    products -= squares
    near = products >= (squares - NEAR)[:, None]
    np.fill_diagonal(near, False)
    return near


def _cells(small: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the sets of images to compare. An image of one shade is in none."""
    textured = np.flatnonzero(small.any(axis=(1, 2)))
    if len(textured) <= ALL_PAIRS_UP_TO:
        yield textured
        return
    # Neither mirroring nor the fine noise of a copy changes these few numbers much.
    same = _halves(small)[0].reshape(len(small), SIDE, -1)
    rows = same[:, ::2] + same[:, 1::2]
    coarse = ((rows[..., ::2] + rows[..., 1::2]) // 4).reshape(len(small), -1).astype(np.float32)
    rng, waiting = np.random.default_rng(0), [textured] * DIVISIONS
    while waiting:
        if len(members := waiting.pop()) <= CELL:
            yield members
            continue
        points = coarse.take(members, axis=0)
        one, other = points[rng.integers(len(members), size=2)]
        # With its index in the low digits, every key is different, so that the halves are the same on any machine.
        keys = (points @ (one - other)).astype(np.int64) * len(small) + members
        is_low = keys < np.partition(keys, len(keys) // 2)[len(keys) // 2]
        waiting += [members[is_low], members[~is_low]]
