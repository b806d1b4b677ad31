"""Finds related images from their order. Frames, bursts, crops and one day's photos lie next to each other.

No name is parsed. Neighbours within a class are compared by their looks, and so are images that lie far apart. Only
if the neighbours are clearly more alike are any of them called related, so unrelated images give the same result in
every order. Sums are whole numbers, and all else is single IEEE operations, so each machine decides alike.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from depthlaw.data.averaging import area_sums, cell_weight
from depthlaw.data.bounds import in_time

REACH = 3
"""An image is compared with this many that follow it."""
LEAST_STRETCHED = 0.25
"""A class is held out in stretches if this share of its neighbours are close, beyond those that are by chance."""
LEAST_SHARED = 0.1
"""A test part shares its sequences if this share of it is close to training images, beyond chance."""
PROBES = 1000
"""About this many test images, and as many training images, are searched for in the training part."""
THUMBNAIL, HISTOGRAM_SIDE, LOOKS_A_STEP = 4, 32, 4096


class Proof(NamedTuple):
    """The evidence that is needed before neighbouring images are taken to be related."""

    odds: float
    """A close distance is over this many times as common among neighbours as among any two images."""
    errors: float
    """Close neighbours outnumber those that chance would give by this many standard errors."""
    apart: tuple[float, ...]
    """Chance is measured on images that lie these shares of their class apart."""


FIRST_PROOF = Proof(odds=2.5, errors=4, apart=(1 / 16, 3 / 16, 5 / 16, 7 / 16))
"""For linking images. The odds exceed 2, which a class gives if it is only sorted into two kinds, as by camera."""
LATER_PROOF = Proof(odds=1.25, errors=2, apart=(1 / 3, 2 / 5, 1 / 2))
"""For joining neighbouring sequences. It asks for less, since a wrong join cannot raise a score by a leak."""


@dataclass(frozen=True, eq=False)
class Looks:
    """Two descriptions of each image that a shift hardly changes: a 4x4 thumbnail, and a square-rooted histogram."""

    parts: tuple[np.ndarray, ...]
    """Each is uint8 [image, value]."""

    @classmethod
    def of(cls, images: np.ndarray, deadline: float = math.inf) -> "Looks":
        _, height, width, channels = images.shape
        pixels = images[:, :: -(-height // HISTOGRAM_SIDE), :: -(-width // HISTOGRAM_SIDE)]
        some, levels = np.sort(pixels[:: len(images) // 256 + 1], axis=None), 6 if channels > 1 else 32
        # The levels are about equally common, and white is a usual bright value, whatever the images' scale.
        values, white = np.arange(np.iinfo(images.dtype).max + 1), max(1, int(some[-1 - len(some) // 1000]))
        level_of = np.searchsorted(some[len(some) * np.arange(1, levels) // levels], values).astype(np.uint8)
        cell = cell_weight(images, THUMBNAIL)
        thumbnails, histograms, bins = [], [], levels**channels
        for start in in_time("comparing neighbouring images", range(0, len(images), LOOKS_A_STEP), deadline):
            chosen = np.arange(start, min(start + LOOKS_A_STEP, len(images)))
            sums = np.concatenate(list(area_sums(images, chosen, THUMBNAIL))).reshape(len(chosen), -1)
            thumbnails.append(np.minimum(255, 255 * sums / (white * cell)).astype(np.uint8))
            found = level_of.take(pixels[start : start + LOOKS_A_STEP])
            colours = (
                sum(found[..., at] * levels**at for at in range(channels)) + bins * (chosen - start)[:, None, None]
            )
            counts = np.bincount(colours.ravel(), minlength=bins * len(chosen)).reshape(-1, bins)
            histograms.append((255 * np.sqrt(counts / colours[0].size)).astype(np.uint8))
        return cls((np.concatenate(thumbnails), np.concatenate(histograms)))

    def __len__(self) -> int:
        return len(self.parts[0])

    def only(self, indices: np.ndarray) -> "Looks":
        return Looks(tuple(part[indices] for part in self.parts))

    def means(self, starts: np.ndarray) -> "Looks":
        """The mean looks of each run of images, where the runs begin at `starts`."""
        sizes = np.diff([*starts, len(self)])[:, None]
        return Looks(
            tuple((np.add.reduceat(part, starts, dtype=np.int64) // sizes).astype(np.uint8) for part in self.parts)
        )

    def distances(self, lag: int) -> np.ndarray:
        """How unlike each image is to the one `lag` places on, going round at the end."""
        gaps = (np.subtract(part, np.roll(part, -lag, axis=0), dtype=np.float32) for part in self.parts)
        return _combined([np.einsum("ij,ij->i", gap, gap) for gap in gaps])

    def distances_to(self, others: "Looks") -> np.ndarray:
        """[image, other image]: how unlike they are."""
        pairs = ((a.astype(np.float32), b.astype(np.float32)) for a, b in zip(self.parts, others.parts, strict=True))
        return _combined([(a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T for a, b in pairs])


def _combined(squares: Sequence[np.ndarray]) -> np.ndarray:
    """One distance from the two squared ones. It is small if either of them is."""
    return (squares[0].astype(float) + 1) * (squares[1].astype(float) + 1)


def _median(values: np.ndarray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _closeness(found: np.ndarray, by_chance: np.ndarray, proof: Proof = FIRST_PROOF) -> float:
    """The distance below which neighbours count as related, or 0 if they are no closer than images are `by_chance`."""
    if not len(found) or not len(by_chance):
        return 0
    limits = np.sort(found)
    shares = [np.searchsorted(np.sort(each), limits, "right") / len(each) for each in (found, by_chance)]
    limit = float(limits[np.argmax(shares[0] - proof.odds * shares[1])])
    # One close pair sets the distance of several adjacent gaps, so repeated distances count once.
    samples = [each[np.diff(each, prepend=-1) != 0] <= limit for each in (found, by_chance)]
    own, chance, both = (float(each.mean()) for each in (*samples, np.concatenate(samples)))
    variance = both * (1 - both) * (1 / len(samples[0]) + 1 / len(samples[1]))
    return limit if own > proof.odds * chance and own - chance > proof.errors * math.sqrt(variance) else 0


def _usual_distance(looks: Looks) -> float:
    return _median(looks.distances(len(looks) // 2))


def _gaps(looks: Looks, usual: float, proof: Proof) -> tuple[np.ndarray, np.ndarray]:
    """For each gap between neighbours, the least distance between the `REACH` images on either side.

    The second array has the same for images that lie far apart, which shows what chance gives. Both are in units of the
    `usual` distance.
    """
    count = len(looks)
    reach = min(REACH, count // 4)
    if not reach:
        return np.full(count - 1, np.inf), np.empty(0)

    def least(offset: int) -> np.ndarray:
        found = np.full(count - 1, np.inf)
        for lag in range(1, reach + 1):
            distances = looks.distances(offset + lag)[: count - lag]
            for after in range(lag):
                found[after : after + count - lag] = np.minimum(found[after : after + count - lag], distances)
        return found

    offsets = {max(reach, int(share * count) - 1) for share in proof.apart}
    return least(0) / usual, np.concatenate([least(offset) for offset in sorted(offsets)]) / usual


def _links(classes: Sequence[Looks], usuals: Iterable[float], proof: Proof) -> list[tuple[np.ndarray, bool]]:
    """For each class, which neighbours are related, and whether so many are that it is held out in stretches."""
    gaps = [_gaps(looks, usual, proof) for looks, usual in zip(classes, usuals, strict=True)]
    found, by_chance = (np.concatenate(each) for each in zip(*gaps, strict=True))
    limit = _closeness(found[np.isfinite(found)], by_chance, proof)
    return [
        (own <= limit, bool(len(far) and np.mean(own <= limit) - np.mean(far <= limit) >= LEAST_STRETCHED))
        for own, far in gaps
    ]


def _join_further(classes: Sequence[Looks], starts: list[np.ndarray], chosen: Sequence[int]) -> None:
    """Merges alike neighbouring sequences in the `chosen` classes by editing `starts`, until none are left to merge.

    This joins the bursts of one day. A class keeps at least three sequences, so that it can be trained on, held out and
    tested.
    """
    while chosen:
        means, before, chosen = [classes[at].means(starts[at]) for at in chosen], chosen, []
        for at, (linked, _) in zip(before, _links(means, map(_usual_distance, means), LATER_PROOF), strict=True):
            fewer = starts[at][np.concatenate([[True], ~linked])]
            if 3 <= len(fewer) < len(starts[at]) and 2 * np.diff([*fewer, len(classes[at])]).max() <= len(classes[at]):
                starts[at], chosen = fewer, [*chosen, at]


def _in_order(keys: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """The images of each key, by their places."""
    order = np.lexsort((places, keys))
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


@dataclass(frozen=True, eq=False)
class Sequences:
    groups: np.ndarray
    """For each image, the index of the first image of its sequence."""
    places: np.ndarray
    """Each image's place within its class if that is to be held out in stretches, and otherwise -1."""

    @classmethod
    def find(cls, looks: Looks, labels: np.ndarray, is_test: np.ndarray, orders: np.ndarray) -> "Sequences | None":
        """Finds the sequences within each class, if there are any. The test part has its own.

        `orders` is [image, order]: its place in each order that the images could be put in. The one is taken in which
        neighbours are most alike.
        """

        def roughness(classes: list[np.ndarray]) -> float:
            return math.fsum(np.sqrt(np.sqrt(np.sqrt(looks.only(np.concatenate(classes)).distances(1)))))

        candidates = [_in_order(2 * labels + is_test, places) for places in orders.T]
        classes = min(candidates, key=roughness) if candidates[1:] else candidates[0]
        own = [looks.only(members) for members in classes]
        # A class's test part may be one clip, so it goes by the usual distance in the other part, if that is larger.
        usuals, of_each = np.zeros(labels.max() + 1), [labels[members[0]] for members in classes]
        np.maximum.at(usuals, of_each, list(map(_usual_distance, own)))
        links = _links(own, usuals[of_each], FIRST_PROOF)
        if not any(linked.any() for linked, _ in links):
            return None
        starts = [np.flatnonzero([True, *~linked]) for linked, _ in links]
        stretched = [at for at, (_, is_the_rule) in enumerate(links) if is_the_rule]
        _join_further(own, starts, stretched)
        groups, places = np.empty(len(labels), int), np.full(len(labels), -1)
        for members, its_starts in zip(classes, starts, strict=True):
            groups[members] = np.minimum.reduceat(members, its_starts).repeat(np.diff([*its_starts, len(members)]))
        for at in stretched:
            places[classes[at]] = np.arange(len(classes[at]))
        return cls(groups, places)


def shares_sequences(looks: Looks, labels: np.ndarray, groups: np.ndarray, train: np.ndarray, test: np.ndarray) -> bool:
    """Whether test images are closer to the training images than those are to training images of other groups."""
    found, by_chance = [np.empty(0)], [np.empty(0)]
    firsts = (part[np.unique(groups[part], return_index=True)[1]] for part in (train, test))  # one for each group
    train_probes, test_probes = (each[:: len(each) // PROBES + 1] for each in firsts)
    for label in np.intersect1d(labels[train_probes], labels[test_probes]):
        members, own, tested = (each[labels[each] == label] for each in (train, train_probes, test_probes))
        probes, least = np.concatenate([own, tested]), np.full(len(own) + len(tested), np.inf)
        for some in np.array_split(members, len(members) // LOOKS_A_STEP + 1):
            distances = looks.only(probes).distances_to(looks.only(some))
            distances[: len(own)][groups[own, None] == groups[some]] = np.inf
            least = np.minimum(least, distances.min(axis=1))
        if math.isfinite(usual := _median(least[: len(own)])):
            by_chance.append(least[: len(own)] / usual)
            found.append(least[len(own) :] / usual)
    near, far = np.concatenate(found), np.concatenate(by_chance)
    limit = _closeness(near, far)
    return bool(limit and np.mean(near <= limit) - np.mean(far <= limit) >= LEAST_SHARED)
