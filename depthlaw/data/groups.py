"""Groups of images that must stay on one side of a split. A grouping gives each image the index of its first member."""

import math
from dataclasses import dataclass

import numpy as np

from depthlaw.data.copies import NearCopies, NearPairs
from depthlaw.data.sequences import Sequences

LARGEST_JOINED = 0.05
"""The stratified split joins named groups up to this share of the images, since chains of near-copies can join all."""
CLASS_PARTS = 4
"""The separated split joins groups up to one part in this many of a class, for the same reason."""


def by_key(keys: np.ndarray) -> np.ndarray:
    """The grouping in which images with the same key are together. An empty text joins nothing."""
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(keys == "", np.arange(len(keys)), firsts[which]) if keys.dtype == object else firsts[which]


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smallest groups of `count` images in which each image of `first` is with its partner in `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return by_key(connected_components(links, directed=False)[1])


def joined(*groupings: np.ndarray) -> np.ndarray:
    """The smallest groups that hold each group of all these groupings."""
    count, members = len(groupings[0]), np.concatenate(groupings)
    return connected(count, np.arange(len(members)) % count, members)


@dataclass(frozen=True, eq=False)
class Pool:
    """The images that may be trained on or held out, in the order in which a split takes them."""

    order: np.ndarray
    cuts: np.ndarray | None = None
    """The places in the order that lie between groups, with both ends. None if every image is a group by itself."""
    like_test: int = 0
    """How many images were left out for being near a test image, or in its group."""
    bridging: int = 0
    """How many images were left out for being near-copies that would have joined too many groups."""
    last_cut: int | None = None
    """The part that is set aside starts here at the latest, so that it has a group of every class that has several."""
    stretched: int = 0
    """How many images are in classes that keep their own order, so that whole stretches of it are held out."""
    shares_with_test: bool = False
    """Whether the data's own test part has images of the same sequences as these."""

    def __len__(self) -> int:
        return len(self.order)

    def groups_of(self, images: np.ndarray) -> np.ndarray | None:
        """The number of each one's group, for some consecutive images of the order, or None if no two share one."""
        if self.cuts is None:
            return None
        groups = np.searchsorted(self.cuts, np.flatnonzero(np.isin(self.order, images)), "right")
        return groups - groups[0] if groups[-1] - groups[0] + 1 < len(groups) else None

    def sure_size(self) -> int:
        """How many images a split can always use. Moving a cut to the end of a group skips the rest of that group."""
        return len(self) if self.cuts is None else len(self) + 1 - int(np.diff(self.cuts).max())

    def cut_from(self, place: int) -> int:
        """The first place from this one on that divides no group."""
        return place if self.cuts is None or place >= len(self) else int(self.cuts[np.searchsorted(self.cuts, place)])

    def cut_before(self, place: int) -> int:
        """The last place up to this one that divides no group."""
        return place if self.cuts is None or place < 0 else int(self.cuts[self.cuts <= place][-1])

    def start_of_last(self, count: int) -> int:
        """The place at which to cut the order, so as to set aside at least `count` images at its end."""
        return self.cut_before(min(len(self) - count, self.last_cut or len(self)))


def cuts_between(sizes: np.ndarray) -> np.ndarray | None:
    """The `cuts` of a pool whose groups have these sizes."""
    return np.cumsum([0, *sizes.tolist()]) if (sizes > 1).any() else None


def stratified_pool(labels: np.ndarray, is_test: np.ndarray, named: np.ndarray, copies: NearCopies | None) -> Pool:
    """Orders the images so that every stretch has each class in its share, as far as whole groups allow.

    `named` is the grouping that the files give, to which any near-`copies` add.
    """
    members = np.flatnonzero(~np.isin(named, named[is_test]))
    firsts, bridges = named[members], np.zeros(0, bool)
    if copies:
        members = members[~copies.near_any(members, np.flatnonzero(is_test))]
        groups, near = by_key(named[members]), by_key(copies.first_members(members))
        firsts = joined(groups, near)
        sizes = np.bincount(firsts)
        bridges = (groups != groups[near]) & (sizes[firsts] > LARGEST_JOINED * len(members))
        bridges &= np.isin(firsts, firsts[groups != np.arange(len(groups))])
        firsts = joined(groups, np.where(bridges, groups, near))[~bridges]
        members = members[~bridges]
    order, sizes, _ = interleaved(by_key(firsts), labels[members])
    like_test = int((~is_test).sum() - len(members) - bridges.sum())
    return Pool(members[order], cuts_between(sizes), like_test, int(bridges.sum()))


def interleaved(
    firsts: np.ndarray, labels: np.ndarray, places: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, int]:
    """An order of the images, the sizes of its groups, and the number of images that were moved to its end.

    Each class's groups are shuffled and spread evenly along it. A group of several classes counts under its rarest.

    The separated split gives `places`, by which groups are sorted where they are not -1. A group with over a third of
    its class then comes first, so that it trains, and each class's last group is moved to the end.
    """
    groups, which, sizes = np.unique(firsts, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(np.bincount(labels), stable=True))[labels]
    strata = rarity[groups]
    np.minimum.at(strata, which, rarity)
    shuffled, shares = np.random.default_rng(0).permutation(len(groups)), np.empty(len(groups))
    keys, is_last = [strata], np.zeros(len(groups), bool)
    if places is not None:
        keys = [places[groups], np.where(3 * sizes > np.bincount(strata, sizes)[strata], -sizes, 0), strata]
    by_stratum = shuffled[np.lexsort([key[shuffled] for key in keys])]
    for own in np.split(by_stratum, np.flatnonzero(np.diff(strata[by_stratum])) + 1):
        shares[own] = (np.cumsum(sizes[own]) - sizes[own] / 2) / sizes[own].sum()
        is_last[own[1:][-1:]] = places is not None
    ranked = shuffled[np.argsort((shares + is_last)[shuffled], stable=True)]
    return np.argsort(np.argsort(ranked)[which], stable=True), sizes[ranked], int(sizes[is_last].sum())


def separated_pool(
    labels: np.ndarray, is_test: np.ndarray, named: np.ndarray, sequences: Sequences | None, pairs: NearPairs | None
) -> Pool:
    """Orders the images outside the test part so that no group, and no pair of near-copies, lies across a cut.

    `named` is the grouping that the files give. `pairs` need only hold the near-copies that no group does.
    """
    is_kept = ~np.isin(named, named[is_test])
    groups = joined(named, sequences.groups) if sequences else named
    unlike_test = int(is_kept.sum())
    if pairs:
        is_kept &= ~pairs.near_any(is_test)
        unlike_test = int(is_kept.sum())
        groups, is_kept = _with_near_copies(groups, labels, is_kept, pairs.within(is_kept))
    members = np.flatnonzero(is_kept)
    places = sequences.places[members] if sequences else np.full(len(members), -1)
    order, sizes, lasts = interleaved(by_key(groups[members]), labels[members], places)
    return Pool(
        members[order],
        cuts_between(sizes),
        like_test=int((~is_test).sum()) - unlike_test,
        bridging=unlike_test - len(members),
        last_cut=len(members) - lasts,
        stretched=int((places >= 0).sum()),
    )


def _with_near_copies(
    groups: np.ndarray, labels: np.ndarray, is_kept: np.ndarray, pairs: NearPairs
) -> tuple[np.ndarray, np.ndarray]:
    """Joins the groups that near-copies link. Where that would join too much, it leaves images out instead.

    Returns the new groups, and which images are still kept.
    """
    each = np.arange(len(groups))
    whole = connected(len(groups), np.concatenate([each, pairs.first]), np.concatenate([groups, pairs.second]))
    most = np.full(len(groups), math.isqrt(len(groups)))
    np.maximum.at(most, whole, np.bincount(labels)[labels] // CLASS_PARTS)
    is_too_large = (np.bincount(whole, is_kept, len(groups)) > most)[whole]
    # Of two near-copies in different groups, the one stays whose group comes first in a shuffled order.
    rank, is_kept = (
        np.random.default_rng(0).permutation(len(groups))[groups],
        is_kept & ~(is_too_large & pairs.is_crowded),
    )
    is_open = is_too_large & is_kept
    while len((pairs := pairs.within(is_open)).first):
        waits = np.bincount(pairs.first[rank[pairs.second] < rank[pairs.first]], minlength=len(groups)) > 0
        is_beaten = pairs.near_any(~waits)
        is_kept &= ~is_beaten
        is_open &= waits & ~is_beaten
    return np.where(is_too_large, groups, whole), is_kept
