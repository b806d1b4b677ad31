"""Makes one dataset, on one scale and with no copies, from what the readers found."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthlaw.data.bounds import MAX_IMAGES, check_at_most
from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.photo_sets import decode_photos
from depthlaw.data.groups import by_key, joined
from depthlaw.data.labels import in_natural_order, is_whole, number_classes, padded_numbers
from depthlaw.data.names import Role
from depthlaw.data.pieces import Ledger, Piece
from depthlaw.data.pixels import check_one_scale, standard_pixels
from depthlaw.errors import DepthlawError
from depthlaw.support.terminal import some_of

CHUNK_BYTES = 1 << 24
CACHE_LINE = 64


def assemble(name: str, source: object, pieces: Sequence[Piece], ledger: Ledger) -> Dataset:
    """The labelled images in the order given, with the training pieces first."""
    pieces = _labelled(source, _numbered_alike(sorted(pieces, key=lambda piece: piece.roles.min())), ledger)
    check_at_most(source, sum(map(len, pieces)), MAX_IMAGES, "images")
    labels, classes = number_classes(source, np.concatenate([piece.labels for piece in pieces]))
    if all(piece.images.dtype == object for piece in pieces):
        images = decode_photos(source, np.concatenate([piece.images for piece in pieces]).tolist(), ledger)
    else:
        for piece in pieces:
            if piece.images.shape[1:] != pieces[0].images.shape[1:]:
                raise DepthlawError(f"{piece.source} and {pieces[0].source} have different shapes. Give them the same.")
        check_one_scale({piece.source: piece.images for piece in pieces})
        images = np.concatenate([piece.images for piece in pieces]) if pieces[1:] else pieces[0].images
    roles = np.concatenate([piece.roles for piece in pieces])
    test = roles == roles.max() if roles.min() < roles.max() else None
    titles = tuple(pieces[0].titles.get(each, each) for each in classes)
    pixels, value_range = standard_pixels(source, images)
    return Dataset(
        name,
        np.require(pixels, requirements=["C", "W"]),
        labels,
        titles,
        test,
        value_range=value_range,
        groups=_named_groups(pieces, 3),
        sure_groups=_named_groups(pieces, 2),
        enlarged_from=ledger.enlarged_from,
        fit=ledger.framing.fit,
        orders=_orders(pieces),
        origins=np.concatenate(list(map(_origins, pieces))),
    )


def _origins(piece: Piece) -> np.ndarray:
    origins = np.full((len(piece), 2), None)
    if piece.images.dtype == object:
        origins[:, 0] = ["/".join(file.route) for file in piece.images]
    else:
        origins[:, 0] = Path(piece.images_source or piece.source).name
        origins[:, 1] = np.arange(len(piece)) if piece.places is None else piece.places
    return origins


def _orders(pieces: Sequence[Piece]) -> np.ndarray:
    """[image, order]: each image's place by its row, and for image files also by its path and by its name alone."""
    rows = [np.arange(len(piece)) if piece.places is None else piece.places for piece in pieces]
    orders = [np.lexsort((np.concatenate(rows), np.arange(len(rows)).repeat(list(map(len, rows)))))]
    if all(piece.images.dtype == object for piece in pieces):
        paths = [padded_numbers("/".join(file.route)) for piece in pieces for file in piece.images]
        for keys in (paths, [path.rpartition("/")[2] for path in paths]):
            orders.append(np.array(sorted(range(len(keys)), key=keys.__getitem__)))
    return np.stack([np.argsort(order) for order in orders], axis=1)


def _numbered_alike(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Gives a class that is 03 in one file or part and 3 in another its first name, unless one part has both."""
    parts = [set(piece.labels[piece.roles == role]) for piece in pieces for role in np.unique(piece.roles)]
    numbers = [[name for name in part if is_whole(name)] for part in parts]
    if any(len(set(map(int, names))) < len(names) for names in numbers):
        return pieces
    first = {int(name): name for names in reversed(numbers) for name in names}
    other = {name: first[int(name)] for names in numbers for name in names if name != first[int(name)]}
    return [
        replace(piece, labels=np.array([other.get(name, name) for name in piece.labels], object)) if other else piece
        for piece in pieces
    ]


def _labelled(source: object, pieces: Sequence[Piece], ledger: Ledger) -> list[Piece]:
    """Leaves out the images with no label, and those of a class that the training part lacks."""
    every = {label for piece in pieces for label in piece.labels} - {""}
    known = {label for piece in pieces for label in piece.labels[piece.roles == Role.TRAIN]} - {""}
    # Classes numbered from 0 with no gap are one numbering, even if a sorted set was cut so that a part lacks some.
    if not known or (all(map(is_whole, every)) and set(map(int, every)) == set(range(len(every)))):
        known = every
    if len(known) == 1 < len(every):
        raise DepthlawError(
            f"the training part of {source} has only the class {min(known)}. The others "
            f"({some_of(in_natural_order(every - known))}) are only in its test part. Move some of those images to the "
            "training part, or give the test part alone as --data."
        )
    kept = []
    for piece in pieces:
        usable, blank = np.array([label in known for label in piece.labels]), piece.labels == ""
        foreign = piece.labels[~usable & ~blank]
        ledger.leave_out(int(blank.sum()), "image", f"with no label in {piece.source}")
        ledger.leave_out(len(foreign), "image", "of a class that the training part lacks", in_natural_order(foreign))
        kept += [piece.only(usable)] if usable.any() else []
    if not kept:
        raise DepthlawError(f"no image in {source} has a label. Give data with labels.")
    return kept


def _named_groups(pieces: Sequence[Piece], kinds: int) -> np.ndarray | None:
    """The grouping by the first few of the kinds of key in `Piece.groups`, or None if no image has any key."""
    if all(piece.groups is None for piece in pieces):
        return None
    keys = np.concatenate([np.full((len(p), 3), "", object) if p.groups is None else p.groups for p in pieces])
    return joined(*map(by_key, keys.T[:kinds])) if (keys != "").any() else None


def _rearranged(dataset: Dataset, indices: np.ndarray) -> Dataset:
    """`dataset.only(indices)`, but in the memory of `dataset`, which is spoiled. Its images must be contiguous."""
    flat = dataset.images.reshape(len(dataset), -1)
    step = max(CACHE_LINE, CHUNK_BYTES // len(dataset))
    for start in range(0, flat.shape[1], step):
        flat[: len(indices), start : start + step] = flat[indices, start : start + step]
    rest = replace(dataset, images=dataset.images[:, :0]).only(indices)
    return replace(rest, images=dataset.images[: len(indices)])


def in_content_order(dataset: Dataset) -> Dataset:
    """The dataset sorted by label and then by pixels, so that neither row order nor file names change a study.

    This takes over the memory of `dataset`.
    """
    order = np.lexsort((dataset.is_test, _ranks(dataset.images), dataset.labels))
    return _rearranged(dataset, order)


def _ranks(images: np.ndarray) -> np.ndarray:
    """For each image, how many different ones sort before it."""
    rows = images.ravel().view(f"V{images[0].nbytes}")  # each image as one value, which sorts by its bytes
    order, step = np.argsort(rows, stable=True), max(1, CHUNK_BYTES // rows.itemsize)
    blocks = (order[start : start + step + 1] for start in range(0, len(order), step))  # each overlaps the next by one
    ranks = np.empty(len(order), int)
    ranks[order] = np.cumsum(np.concatenate([[False], *(rows[block[1:]] != rows[block[:-1]] for block in blocks)]))
    return ranks


def without_copies(source: object, dataset: Dataset, ledger: Ledger) -> Dataset:
    """The dataset with one copy of each image, in the test part if any copy was. Disputed images are left out.

    This takes over the memory of `dataset`.
    """
    firsts = by_key(_ranks(dataset.images))
    is_first = firsts == np.arange(len(dataset))
    if is_first.all():
        return dataset
    disputed = np.isin(firsts, firsts[dataset.labels != dataset.labels[firsts]])
    names = [dataset.classes[label] for label in np.unique(dataset.labels[disputed])]
    ledger.leave_out(int((~is_first & ~disputed).sum()), "duplicate image", "whose identical copy is kept")
    ledger.leave_out(int(disputed.sum()), "image", "whose identical copies are in different classes", names)

    kept = np.flatnonzero(is_first & ~disputed)
    present = np.unique(dataset.labels[kept])
    if len(present) < 2 or 2 * disputed.sum() > len(dataset):
        raise DepthlawError(
            f"most of {source} is the same images under different labels ({some_of(names)}). Check the labels."
        )
    test = np.isin(firsts, firsts[dataset.is_test])
    merged = replace(
        dataset,
        labels=np.searchsorted(present, dataset.labels).astype(np.int32),
        classes=tuple(dataset.classes[label] for label in present),
        official_test=test if 0 < test[kept].sum() < len(kept) else None,
        groups=None if dataset.groups is None else joined(dataset.groups, firsts),
        sure_groups=None if dataset.sure_groups is None else joined(dataset.sure_groups, firsts),
    )
    return _rearranged(merged, kept)


def check_classes(source: object, dataset: Dataset, label_column: str | None) -> None:
    """Refuses classes that look like a misreading of the data.

    A class of one image is refused too, with the advice to confirm `label_column`, unless that is None.
    """
    counts, classes = np.bincount(dataset.labels), dataset.classes
    if 2 * len(classes) > len(dataset):
        raise DepthlawError(
            f"{source} has {len(classes):,} classes ({some_of(classes, 3)}) for {len(dataset):,} different images, "
            "so those look like names and not labels. Give data with a label that several images share."
        )
    if label_column and (lone := [classes[label] for label in np.flatnonzero(counts == 1)]):
        raise DepthlawError(
            f"{source} has only one image in the class {some_of(lone)}, which looks like a slip. Mend the label or "
            f"move the image away. If it is right, confirm the labels with --label-column {label_column}."
        )
