"""Finds images that are nearly the same, with the same answer on every machine.

Each image becomes a vector of whole numbers: its 16 x 16 grey thumbnail, centred and scaled to one length. Two images
are near if those vectors, or one and the other's mirror image, lie within a distance that means a correlation of 0.99.

`NearCopies` serves the stratified split. A k-d tree on a few principal components proposes pairs. It can lose none,
since projecting only shortens a distance, so its rounding decides nothing. Its time grows faster than the images do.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from depthlaw.data.averaging import area_sums
from depthlaw.support import machine
from depthlaw.support.deadlines import check_in_time, in_time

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
    left, right = thumbnails[..., : SIDE // 2], thumbnails[..., : SIDE // 2 - 1 : -1]
    for sign in (1, -1):
        half = (left + sign * right).reshape(len(left), -1) * np.float32(0.5**0.5)
        some = half[:: len(half) // 4000 + 1].astype(float)
        some -= some.mean(axis=0) * (sign > 0)
        points = half @ np.linalg.eigh(some.T @ some)[1][:, -COMPONENTS:].astype(np.float32)
        parts.append(points if sign > 0 else np.abs(points))
        variances.append(parts[-1].var(axis=0))
    return np.hstack(parts)[:, np.argsort(np.concatenate(variances))[-COMPONENTS:]].astype(float)
