"""Finds images that are nearly the same, with the same answer on every machine.

Each image becomes a vector of whole numbers: its 16 x 16 grey thumbnail, centred and scaled to one length. Two images
are near if those vectors, or one and the other's mirror image, lie within a distance that means a correlation of 0.99.
Every sum that decides this is a whole number that float32 holds exactly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from depthlaw.data.averaging import area_sums
from depthlaw.data.bounds import check_in_time, in_time
from depthlaw.support import machine

SIDE = 16
LENGTH = 2048
"""The length of each vector. The squared distance between two is then a whole number that float32 holds exactly."""
NEAR = 2 * LENGTH**2 // 100
"""The squared distance at a correlation of 0.99."""
COMPONENTS = 16
MOST_PAIRS = 1 << 15
"""The number of pairs of images that are compared at a time."""
IMAGES_A_STEP = 512
SEARCHING = "the search for near-copies"
ALL_PAIRS_UP_TO = 4096
CELL = 1024
"""A cell has at most this many images."""
DIVISIONS = 4
MOST_LISTED = 16
"""No more of an image's near-copies are listed from one cell, so that many copies of one image cost little."""


def thumbnails(images: np.ndarray, deadline: float = math.inf) -> np.ndarray:
    """Each image's normalised grey thumbnail, as int16 [image, row, column]. An image of one shade gets zeros."""
    found = np.empty((len(images), SIDE**2), np.int16)
    for some in in_time(SEARCHING, np.array_split(np.arange(len(images)), len(images) // IMAGES_A_STEP + 1), deadline):
        grey = np.concatenate([sums.sum(axis=1) for sums in area_sums(images, some, SIDE)]).reshape(len(some), -1)
        grey -= grey.min(axis=1, keepdims=True)
        levels = np.rint(grey * 4095 / np.maximum(grey.max(axis=1, keepdims=True), 1))
        centred = SIDE**2 * levels - levels.sum(axis=1, keepdims=True)
        lengths = np.sqrt(np.maximum(np.einsum("ij,ij->i", centred, centred), 1))
        found[some] = np.rint(centred * LENGTH / lengths[:, None])
    return found.reshape(-1, SIDE, SIDE)


class NearCopies:
    """Finds every near-copy, for the stratified split. Its time grows faster than the number of images.

    A k-d tree on a few principal components proposes pairs, and loses none, since projecting only shortens a distance.
    """

    def __init__(self, images: np.ndarray, deadline: float = math.inf) -> None:
        self.thumbnails, self.deadline = thumbnails(images, deadline), deadline
        self.textured: np.ndarray = np.asarray(self.thumbnails.any(axis=(1, 2)))
        self.points = _projected(self.thumbnails)

    def near_any(self, candidates: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each of the images `candidates`, whether it is near one of the images `others`."""
        found = np.zeros(len(self.points), bool)
        for _, near in self._neighbours(others, candidates, found):
            found[near] = True
        return found[candidates]

    def first_members(self, members: np.ndarray) -> np.ndarray:
        """For each of some images, the first member of its group.

        In order, each image that has no group yet starts one, with all the others that are near it and have none.
        """
        firsts, taken = np.arange(len(self.points)), np.zeros(len(self.points), bool)
        for image, near in self._neighbours(members, members, taken):
            firsts[near], taken[near], taken[image] = image, True, True
        return firsts[members]

    def _neighbours(
        self, asking: np.ndarray, among: np.ndarray, settled: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """In order, each image of `asking` that has neighbours `among` others, with those.

        Images that the caller has marked as `settled` meanwhile are passed over on both sides, so that many copies of
        one image cost no more than a few.
        """
        from scipy.spatial import KDTree

        asking, among = asking[self.textured[asking]], among[self.textured[among]]
        tree, step = None, 1
        while len(asking := asking[~settled[asking]]):
            check_in_time(SEARCHING, 0, self.deadline)
            if tree is None or 2 * settled[among].sum() > len(among):
                among = among[~settled[among]]
                tree = KDTree(self.points[among], leafsize=64)
            batch, asking = asking[:step], asking[step:]
            proposed = tree.query_ball_point(self.points[batch], 1.001 * NEAR**0.5, workers=machine.cores())
            first = np.repeat(batch, list(map(len, proposed)))
            second = among[np.fromiter(chain.from_iterable(proposed), int, len(first))]
            step = max(1, min(4 * step, 8 * MOST_PAIRS * step // (len(first) + 1)))
            first, second = np.stack([first, second])[:, (first != second) & ~settled[second]]
            near = self._are_near(first, second)
            images, starts = np.unique(first[near], return_index=True)
            for image, others in zip(images.tolist(), np.split(second[near], starts[1:]), strict=False):
                if not settled[image]:
                    yield image, others[~settled[others]]

    def _are_near(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        near = np.zeros(len(first), bool)
        for part in (slice(start, start + MOST_PAIRS // 16) for start in range(0, len(first), MOST_PAIRS // 16)):
            one, other = self.thumbnails[first[part]], self.thumbnails[second[part]]
            for gaps in ((one - other).astype(np.float32), (one - other[..., ::-1]).astype(np.float32)):
                near[part] |= np.einsum("nij,nij->n", gaps, gaps) <= NEAR
        return near


def _projected(thumbnails: np.ndarray) -> np.ndarray:
    """A few numbers for each image, which its mirror image shares, and which bring no two images further apart.

    They are principal components of the part that mirroring keeps, and the sizes of those of the part that it negates.
    """
    parts, variances = [], []
    for sign, sums in zip((1, -1), _halves(thumbnails), strict=True):
        half = sums * np.float32(0.5**0.5)
        some = half[:: len(half) // 4000 + 1].astype(float)
        some -= some.mean(axis=0) * (sign > 0)
        points = half @ np.linalg.eigh(some.T @ some)[1][:, -COMPONENTS:].astype(np.float32)
        parts.append(points if sign > 0 else np.abs(points))
        variances.append(parts[-1].var(axis=0))
    return np.hstack(parts)[:, np.argsort(np.concatenate(variances))[-COMPONENTS:]].astype(float)


@dataclass(frozen=True, eq=False)
class NearPairs:
    """Pairs of near-copies for the separated split, found in a time that is proportional to the number of images.

    A small set is compared in all its pairs. A larger one is halved again and again by content, and is compared within
    the cells that result. That is done `DIVISIONS` times with other cuts, since any one cut parts a few pairs.
    """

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
