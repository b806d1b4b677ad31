"""Groups of images that must stay on one side of a split. A grouping gives each image the index of its first member."""

from dataclasses import dataclass

import numpy as np

from depthlaw.data.copies import NearCopies

LARGEST_JOINED = 0.05
"""Near-copies join named groups only up to this share of the images, since chains of them can join everything."""


def by_key(keys: np.ndarray) -> np.ndarray:
    """The grouping in which images with the same key are together. An empty text joins nothing."""
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.where(keys == "", np.arange(len(keys)), firsts[which]) if keys.dtype == object else firsts[which]


def joined(*groupings: np.ndarray) -> np.ndarray:
    """The smallest groups that hold each group of all these groupings."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, members = len(groupings[0]), np.concatenate(groupings)
    links = coo_array((np.ones(len(members)), (np.arange(len(members)) % count, members)), (count, count))
    return by_key(connected_components(links, directed=False)[1])


@dataclass(frozen=True, eq=False)
class Pool:
    """The images that may be trained on or held out, in the order in which a split takes them."""

    order: np.ndarray
    cuts: np.ndarray | None = None
    """The places in the order that lie between groups, with both ends. None if every image is a group by itself."""
    like_test: int = 0
    """How many images were left out for being near a test image, or in its group."""
    bridging: int = 0
    """How many images were left out for being near-copies that would have joined too many named groups."""

    def __len__(self) -> int:
        return len(self.order)

    def groups_of(self, images: np.ndarray) -> np.ndarray | None:
        """The number of each one's group, for some consecutive images of the order, or None if no two share one."""
        if self.cuts is None:
            return None
        groups = np.searchsorted(self.cuts, np.flatnonzero(np.isin(self.order, images)), "right")
        return groups - groups[0] if groups[-1] - groups[0] + 1 < len(groups) else None

    def sure_size(self) -> int:
        """The number of images that a split can use wherever it cuts, given that it may skip most of one group."""
        return len(self) if self.cuts is None else len(self) + 1 - int(np.diff(self.cuts).max())

    def cut_from(self, place: int) -> int:
        """The first place from this one on that divides no group."""
        return place if self.cuts is None or place >= len(self) else int(self.cuts[np.searchsorted(self.cuts, place)])

    def cut_before(self, place: int) -> int:
        """The last place up to this one that divides no group."""
        return place if self.cuts is None or place < 0 else int(self.cuts[self.cuts <= place][-1])


def stratified_pool(
    images: np.ndarray | None, labels: np.ndarray, is_test: np.ndarray, named: np.ndarray | None
) -> Pool:
    """Orders the images so that every stretch has each class in its share, as far as whole groups allow.

    `named` is the grouping that the files give. Near-copies among `images` add to it, unless those are None.
    """
    named = np.arange(len(labels)) if named is None else named
    members = np.flatnonzero(~np.isin(named, named[is_test]))
    firsts, bridges = named[members], np.zeros(0, bool)
    if images is not None:
        copies = NearCopies(images)
        members = members[~copies.near_any(members, np.flatnonzero(is_test))]
        groups, near = by_key(named[members]), by_key(copies.first_members(members))
        firsts = joined(groups, near)
        sizes = np.bincount(firsts)
        bridges = (groups != groups[near]) & (sizes[firsts] > LARGEST_JOINED * len(members))
        bridges &= np.isin(firsts, firsts[groups != np.arange(len(groups))])
        firsts = joined(groups, np.where(bridges, groups, near))[~bridges]
        members = members[~bridges]
    order, sizes = _interleaved(by_key(firsts), labels[members])
    cuts = np.cumsum([0, *sizes.tolist()]) if len(sizes) < len(order) else None
    return Pool(members[order], cuts, int((~is_test).sum() - len(members) - bridges.sum()), int(bridges.sum()))


def _interleaved(firsts: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the images, and the sizes of its groups.

    Each class's groups are shuffled and spread evenly along it. A group of several classes counts under its rarest.
    """
    groups, which, sizes = np.unique(firsts, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(np.bincount(labels), stable=True))[labels]
    strata = rarity[groups]
    np.minimum.at(strata, which, rarity)
    places = np.empty(len(groups))
    shuffled = np.random.default_rng(0).permutation(len(groups))
    by_stratum = shuffled[np.argsort(strata[shuffled], stable=True)]
    for own in np.split(by_stratum, np.flatnonzero(np.diff(strata[by_stratum])) + 1):
        places[own] = (np.cumsum(sizes[own]) - sizes[own] / 2) / sizes[own].sum()
    ranked = shuffled[np.argsort(places[shuffled], stable=True)]
    return np.argsort(np.argsort(ranked)[which], stable=True), sizes[ranked]
