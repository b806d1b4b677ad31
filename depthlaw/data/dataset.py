"""Labelled images in memory."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from depthlaw.data.copies import NearCopies, NearPairs
from depthlaw.data.groups import Pool, by_key, joined, separated_pool, stratified_pool
from depthlaw.data.sequences import Looks, Sequences, shares_sequences
from depthlaw.settings.reading import Fit
from depthlaw.settings.recipe import GROUPING_SPLITS

FEWEST_COMPARED_PIXELS = 16


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    images: np.ndarray
    """[image, row, column, channel], uint8 or uint16, with 1 or 3 channels. White is the type's largest value."""
    labels: np.ndarray
    """int32 indices into `classes`."""
    classes: tuple[str, ...]
    official_test: np.ndarray | None = None
    """True for each image of the official test set, if the data has one."""
    builtin: bool = False
    """Whether `--data NAME` finds it."""
    value_range: tuple[float, float] = (0, 255)
    """The values that black and white had in the files."""
    notes: tuple[str, ...] = ()
    """Sentences that say what was left out in reading it, and why."""
    groups: np.ndarray | None = None
    """For each image, the index of the first image of its group, or None if the files name no groups."""
    sure_groups: np.ndarray | None = None
    """Like `groups`, but files of one name in different folders stay apart, since each clip may count from 1."""
    enlarged_from: int | None = None
    """The photos' usual side, if they were read at a larger one for the sake of a grid."""
    fit: Fit | None = "squeeze"
    """How photos of another shape are brought to these images' shape: see `Framing`."""
    orders: np.ndarray | None = None
    """[image, order]: its rank when sorted by row, by path and by name. None if the source had no useful order."""
    origins: np.ndarray | None = None
    """[image, 2]: the path of its file within the data and None, or else the name of its array and its row there."""
    derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """A cache of what is slow to compute from the images, such as a pretrained network's features."""

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, indices: np.ndarray) -> "Dataset":
        test = None if self.official_test is None else self.official_test[indices]
        groups, sure = (None if each is None else by_key(each[indices]) for each in (self.groups, self.sure_groups))
        orders, origins = (None if each is None else each[indices] for each in (self.orders, self.origins))
        chosen = {"images": self.images[indices], "labels": self.labels[indices]}
        return replace(
            self, **chosen, official_test=test, groups=groups, sure_groups=sure, orders=orders, origins=origins
        )

    def name_of(self, image: int) -> str:
        """Says where a user finds an image."""
        source, row = (self.name, image) if self.origins is None else self.origins[image]
        return str(source) if row is None else f"{source} {row}"

    @property
    def is_test(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.official_test is None else self.official_test

    @property
    def _may_have_copies(self) -> bool:
        """Built-in sets are taken to have no near-copies, and images of a few pixels correlate by chance."""
        return not self.builtin and self.images[0, ..., 0].size >= FEWEST_COMPARED_PIXELS

    def _groups(self, sequences: Sequences | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The groups that the files name, and the same joined with any sequences.

        Where there are sequences, files of one name in different folders are taken for frame numbers, and not grouped.
        """
        named = self.sure_groups if sequences and self.sure_groups is not None else self.groups
        named = np.arange(len(self)) if named is None else named
        return named, joined(named, sequences.groups) if sequences else named

    def _sequences(self, deadline: float = math.inf) -> Sequences | None:
        """The sequences within each class of the test part and of the rest, or None if their order shows none."""
        if "sequences" not in self.derived and self.orders is not None and self._may_have_copies:
            self.derived["looks"] = looks = Looks.of(self.images, deadline)
            self.derived["sequences"] = Sequences.find(looks, self.labels, self.is_test, self.orders)
        return self.derived.get("sequences")

    def pool(self, split: str, deadline: float = math.inf) -> Pool:
        """The images in the order in which a split that keeps groups takes them.

        If finding that would take past the `deadline`, a `time.monotonic`, it is refused as soon as that is clear.
        """
        if ("pool", split) not in self.derived:
            self.derived["pool", split] = (self._separated if split == "separated" else self._stratified)(deadline)
        return self.derived["pool", split]

    def _stratified(self, deadline: float) -> Pool:
        copies = NearCopies(self.images, deadline) if self._may_have_copies else None
        return stratified_pool(self.labels, self.is_test, self._groups()[0], copies)

    def _separated(self, deadline: float) -> Pool:
        labels, is_test = self.labels, self.is_test

        def pool_with(sequences: Sequences | None) -> tuple[Pool, np.ndarray]:
            named, groups = self._groups(sequences)
            pairs = NearPairs.among(self.images, groups, is_test, deadline) if self._may_have_copies else None
            return separated_pool(labels, is_test, named, sequences, pairs), groups

        pool, groups = pool_with(sequences := self._sequences(deadline))
        # A set followed by a darkened copy of itself looks like two sequences, and most of it would be left out as
        # near-copies across them. So the sequences are dropped if that keeps far more images.
        if sequences and 4 * pool.bridging > len(pool) and 4 * (plain := pool_with(None))[0].bridging < pool.bridging:
            pool, groups = plain
        if "looks" not in self.derived or not is_test.any():
            return pool
        parts = np.sort(pool.order), np.flatnonzero(is_test)
        return replace(pool, shares_with_test=shares_sequences(self.derived["looks"], labels, groups, *parts))

    def groups_among(self, indices: np.ndarray, split: str) -> np.ndarray:
        """Numbers the groups of near-copies or related images that these images form, from 0."""
        if split == "separated" and not self.is_test[indices].any():
            groups = self.pool(split).groups_of(indices)
            return np.arange(len(indices)) if groups is None else groups
        groups = by_key(self._groups(self._sequences() if split == "separated" else None)[1][indices])
        if self._may_have_copies:
            # Each image joins only the first that it is near, since whole chains of near-copies would be too few.
            pairs = NearPairs.among(self.images[indices], groups, self.is_test[indices])
            np.minimum.at(firsts := np.arange(len(indices)), pairs.first, pairs.second)
            groups = joined(groups, firsts)
        return np.unique(groups, return_inverse=True)[1]

    @cached_property
    def sha256(self) -> str:
        """The hash of the images and labels, which is the same whatever format they came from."""
        digest = hashlib.sha256(repr(self.images.shape).encode())
        digest.update(np.ascontiguousarray(self.images, self.images.dtype.newbyteorder("<")).data)
        digest.update(np.ascontiguousarray(self.labels, "<i4").data)
        return digest.hexdigest()

    def identity(self, split: str) -> str:
        """The hash by which a study knows its data. It covers what the split uses: the test part, groups and order."""
        facts = [np.packbits(self.official_test)] if split != "pooled" and self.official_test is not None else []
        facts += [self.groups.astype("<i4")] if split in GROUPING_SPLITS and self.groups is not None else []
        if split == "separated" and (sequences := self._sequences()):
            facts += [sequences.groups.astype("<i4"), sequences.places.astype("<i4")]
        content = b"".join([self.sha256.encode(), *(each.tobytes() for each in facts)])
        return hashlib.sha256(content).hexdigest() if facts else self.sha256
