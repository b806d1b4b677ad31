"""Decides which images train, which are held out and which test."""

import math
from dataclasses import dataclass, replace

import numpy as np

from depthlaw.data.dataset import Dataset
from depthlaw.data.groups import Pool
from depthlaw.errors import DepthlawError
from depthlaw.settings.recipe import GROUPING_SPLITS, SplitName
from depthlaw.settings.study import Settings, TestPart
from depthlaw.support.terminal import counted, some_of

N_TRAIN = 20_000
N_TEST = 10_000
MOST_VALIDATION = 5000
MOST_UNDIVIDED = 0.1
"""Data is refused if more than this share of it is in classes that are each one group."""
LEAST_KEPT = 0.1
"""Data is refused if less than this share of its training images is unlike the test images."""
SHARED_TEST = (
    "The data's own test part has images of the same sequences as its training part, so scores on it are too high."
)


@dataclass(frozen=True, eq=False)
class Split:
    """The indices of the dataset's images in each part."""

    train: np.ndarray
    held_out: np.ndarray
    test: np.ndarray
    """These images are never trained on and choose nothing. A sweep has some only if the data has a test part."""

    def __len__(self) -> int:
        return len(self.train) + len(self.held_out) + len(self.test)


def usual_split(builtin: bool) -> SplitName:
    """The built-in sets keep the split of the published studies."""
    return "pooled" if builtin else "separated"


def pool_of(dataset: Dataset, split: str, deadline: float = math.inf) -> Pool:
    if split in GROUPING_SPLITS:
        if ("checked", split) not in dataset.derived:
            dataset.derived["checked", split] = _checked(dataset, split, dataset.pool(split, deadline))
        return dataset.pool(split)
    if split == "official" and dataset.official_test is None:
        raise DepthlawError(f"{dataset.name} has no official training and test parts. Use --split separated.")
    members = np.arange(len(dataset)) if split == "pooled" else np.flatnonzero(~dataset.is_test)
    return Pool(members[np.random.default_rng(0).permutation(len(members))])


def _checked(dataset: Dataset, split: str, pool: Pool) -> Pool:
    """Refuses data whose groups leave no fair split."""
    outside = int((~dataset.is_test).sum())
    cure = (
        f"If they are different images all the same, give --split {'official' if outside < len(dataset) else 'pooled'}."
    )
    if outside - pool.like_test < max(2, outside * LEAST_KEPT):
        raise DepthlawError(
            f"{pool.like_test:,} of the {outside:,} training images of {dataset.name} are near-copies of its test "
            f"images or in their groups, so too few are left. Give its training part alone as --data. {cure}"
        )
    if pool.cuts is None and not pool.bridging:
        return pool
    sizes, labels = np.diff(pool.cuts) if pool.cuts is not None else np.ones(len(pool), int), dataset.labels[pool.order]
    if 2 * sizes.max(initial=0) > len(pool):
        raise DepthlawError(
            f"{sizes.max():,} of the {len(pool):,} training images of {dataset.name} are near-copies of each other or "
            f"in one group, so they cannot be divided fairly. {cure}"
        )
    pairs = np.unique(np.repeat(np.arange(len(sizes)), sizes) * len(dataset.classes) + labels)
    counts = np.bincount(pairs % len(dataset.classes), minlength=len(dataset.classes))
    # The separated split may leave out all of a class of near-copies, so it counts the images from before that.
    counted_in = dataset.labels[~dataset.is_test] if split == "separated" else labels
    whole = np.intersect1d(np.flatnonzero(counts <= 1), counted_in)
    if np.isin(counted_in, whole).mean() > MOST_UNDIVIDED:
        raise DepthlawError(
            f"in {dataset.name}, all the images of the class {some_of([dataset.classes[at] for at in whole])} are "
            "near-copies of each other, or of one sequence or group, so they cannot be both trained on and held out. "
            f"Add images from other scenes. {cure}"
        )
    return pool


def split_for(dataset: Dataset, settings: Settings) -> Split:
    sizes = settings.n_train, settings.n_test, settings.held_out_from
    return split_dataset(dataset, settings.split, *sizes, settings.test_part)


def split_dataset(
    dataset: Dataset,
    split: str,
    n_train: int | None = None,
    n_test: int | None = None,
    held_out_from: int | None = None,
    test_part: TestPart | None = None,
) -> Split:
    """Takes `n_train` images from the start of the pool, and `n_test` from `held_out_from` or straight after them.

    The held-out images start between two groups. A size that is left out is `N_TRAIN` or `N_TEST`, scaled down only for
    the sample and users' own data.
    """
    pool, given = pool_of(dataset, split), held_out_from or n_train
    test = np.flatnonzero(dataset.is_test & (split != "pooled" and test_part != "unused"))
    if test_part == "held_out":
        return Split(pool.order[:n_train], test, test[:0])
    if dataset.builtin and dataset.name != "sample":
        n_train, n_test = n_train or N_TRAIN, n_test or N_TEST
    elif not given:
        last = n_test or max(1, min(N_TEST, len(pool) // 3))
        n_train = max(1, min(N_TRAIN, pool.start_of_last(last)))
    n_train = n_train or min(N_TRAIN, held_out_from or 0)
    if (held_out_from or n_train) < n_train:
        raise DepthlawError(f"held_out_from {held_out_from:,} lies within the {n_train:,} training images. Raise it.")
    start = pool.cut_from(held_out_from or n_train)
    n_test = n_test or max(1, min(N_TEST, len(pool) - start))
    if start + n_test > len(pool):
        first = f"held_out_from {held_out_from:,}" if held_out_from else f"n_train {n_train:,}"
        whole = "" if pool.cuts is None else ", in groups that stay whole"
        raise DepthlawError(
            f"{first} and n_test {n_test:,} do not fit: {dataset.name} has {len(pool):,} images"
            f"{'' if len(pool) == len(dataset) else ' to train on or hold out'}{whole}. Lower --n-train or --n-test."
        )
    return Split(pool.order[:n_train], pool.order[start : start + n_test], test)


def set_test_aside(dataset: Dataset, split: str) -> tuple[int, np.ndarray]:
    """Returns how many of the pool's first images may be used, and the test images.

    Those are the data's own test part, unless it has none or that shares its sequences with the pool. Then they are the
    last sixth of the pool.
    """
    pool = pool_of(dataset, split)
    test = np.flatnonzero(dataset.is_test & (split != "pooled" and not pool.shares_with_test))
    end = len(pool) if len(test) else pool.start_of_last(len(pool) // 6)
    return end, test if len(test) else pool.order[end:]


def split_with_test_set(dataset: Dataset, split: str, n_train: int | None = None) -> Split:
    """Sets aside the data's own test part, or else a seeded sixth, and holds out up to a twelfth of the rest."""
    if len(dataset) < 6:
        raise DepthlawError(f"{dataset.name} has {len(dataset)} images, and a ResNet needs at least 6. Add images.")
    if split == "official" and dataset.official_test is None:
        aside = np.random.default_rng(0).permutation(len(dataset)) < len(dataset) // 6
        dataset = replace(dataset, official_test=aside)
    pool, (end, test) = pool_of(dataset, split), set_test_aside(dataset, split)
    validation = min(MOST_VALIDATION, end // 12)
    n_train = n_train or pool.cut_before(end - validation) or end
    if n_train > end:
        raise DepthlawError(
            f"n_train {n_train:,} does not fit: {dataset.name} has {end:,} images outside its test set. "
            "Lower --n-train."
        )
    held_out = pool.order[pool.cut_from(n_train) : end][:validation]
    return Split(pool.order[:n_train], held_out, test)


def split_notes(dataset: Dataset, split: str) -> list[str]:
    """Returns sentences on what the split did to keep its scores fair, or on why they may not be."""
    if split not in GROUPING_SPLITS:
        mixed = "trains on the test part, and " if split == "pooled" and dataset.official_test is not None else ""
        warning = f"The {split} split {mixed}lets near-copies lie on both sides, which can raise the scores."
        return [warning] * (not dataset.builtin)
    pool, notes = dataset.pool(split), []
    if pool.like_test:
        notes.append(f"Left out {counted(pool.like_test, 'training image')} near a test image or in its group.")
    if pool.bridging:
        notes.append(f"Left out {counted(pool.bridging, 'image')} near an image of another group.")
    if pool.cuts is not None:
        sizes = np.diff(pool.cuts)
        notes.append(
            f"{sizes[sizes > 1].sum():,} images are in {counted(int((sizes > 1).sum()), 'group')} of near-copies or "
            f"related images, the largest of {sizes.max():,}. Each group stays on one side."
        )
    if pool.stretched:
        notes.append(
            f"Among {pool.stretched:,} images, neighbours by name or row look alike, as the frames of a clip do. So "
            "whole stretches of them are held out, and the scores are those on new sequences."
        )
    if pool.shares_with_test:
        notes.append(SHARED_TEST)
    return notes
