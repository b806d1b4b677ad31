"""The separated split, which keeps sequences, named groups and near-copies each on one side."""

import math

import numpy as np

from depthlaw.data.groups import Pool, by_key, connected, cuts_between, interleaved, joined
from depthlaw.data.near_pairs import NearPairs
from depthlaw.data.sequences import Sequences

LARGEST_JOINED = 4
"""Near-copies join groups up to one part in this many of a class. Chains of them could otherwise join it all."""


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
    np.maximum.at(most, whole, np.bincount(labels)[labels] // LARGEST_JOINED)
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
