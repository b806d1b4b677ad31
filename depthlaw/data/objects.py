"""Reads data that is given as Python objects: arrays, or a dataset from PyTorch or Hugging Face. It imports neither."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from depthlaw.data.bounds import MAX_IMAGES, check_at_most
from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photos import DECODING_ERRORS, UnreadablePhotoError, fit_pixels, values_of
from depthlaw.data.labels import label_names
from depthlaw.data.names import Role, role_in, role_of
from depthlaw.data.pieces import Ledger, Piece, in_groups, same_role
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading

ARRAYS = "arrays"
"""The name of data that came from Python."""
LABEL_KEYS = ("label", "labels", "target", "class", "y")
QUIET_DRAWS = 20
"""A sampler is taken to have no more items once this many draws for each known one have found no new one."""


class Origin(NamedTuple):
    """Where an item lies, under any subsets and concatenations."""

    dataset: Any
    place: int
    """Its place among the items of all the datasets that were joined."""


def as_array(what: str, values: Any) -> np.ndarray:
    """A NumPy array from a list, a pandas column, a tensor or the like."""
    try:
        array = np.asarray(values)
        return array.astype(str) if array.dtype == object and array.ndim else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise DepthlawError(f"{what} do not make one array ({str(error)[:120]}). Give them the same shape.") from error


def is_dataset(data: Any) -> bool:
    """Whether this is a dataset from PyTorch or Hugging Face, or a like object whose items are labelled images."""
    has_items = hasattr(data, "__getitem__") or is_loader(data)
    return has_items and not isinstance(data, str | bytes | tuple | list | range) and not hasattr(data, "__array__")


def pieces_of(what: str, data: Any, reading: Reading, ledger: Ledger) -> list[Piece]:
    """Reads `(images, labels)`, a dataset, or a mapping of parts to those. `what` names it in errors."""
    for key in reading.changed().keys() & {"images", "labels"}:
        raise DepthlawError(f"{key} is for data in files, and {what} is in memory. Leave it out.")
    if isinstance(data, Mapping):
        for name in (name for name in data if role_in(str(name)) is None):
            raise DepthlawError(
                f"{what} has the part {name!r}. Give one part, or name them train, validation and test."
            )
        return [
            replace(piece, roles=same_role(role_of(str(name)), len(piece)))
            for name, part in data.items()
            for piece in pieces_of(f"{what}[{name!r}]", part, reading, ledger)
        ]
    if is_dataset(data):
        return [_piece_of_dataset(what, data, reading, ledger)]
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise DepthlawError(f"{what} must be a name, a path, (images, labels), or a PyTorch or Hugging Face dataset.")
    if reading.group_column:
        raise DepthlawError(
            "group_column is for data in files, and these are arrays. Leave it out, or save them as an .npz."
        )
    labels = label_names(what, as_array("the labels", data[1]))
    images = stacked(what, data[0], ledger) if are_photos(data[0]) else as_array("the images", data[0]).copy()
    return [Piece(what, images, labels, same_role(Role.TRAIN, len(labels)))]


def _piece_of_dataset(what: str, dataset: Any, reading: Reading, ledger: Ledger) -> Piece:
    labels: list[Any] = []
    origins: list[Origin] = []
    groups: list[str] = []
    keys: list[Any] = []

    def images() -> Iterator[Any]:
        for item, origin in items_of(what, dataset):
            keys[:] = keys or _keys(what, item, reading)
            label: Any = None if keys[1] is None else item[keys[1]]
            labels.append(label.tolist() if hasattr(label, "tolist") else label)
            origins.append(origin)
            groups.extend([str(item[reading.group_column])] if reading.group_column else [])
            yield item if keys[0] is None else item[keys[0]]

    found = stacked(what, images(), ledger)
    # Datasets that were joined may each number their classes in another way.
    names = {key: class_names(each, keys[1]) for key, each in {id(o.dataset): o.dataset for o in origins}.items()}
    named = [
        "" if label is None else names[id(origin.dataset)].get(label) if isinstance(label, int) else None
        for label, origin in zip(labels, origins, strict=True)
    ]
    written = ["" if label is None else label for label in labels] if None in named else named
    texts = label_names(what, as_array("the labels", written))
    grouped, places = in_groups(np.array(groups, object) if groups else None), np.array([o.place for o in origins])
    return Piece(what, found, texts, same_role(Role.TRAIN, len(texts)), groups=grouped, places=places)


def is_photo(value: Any) -> bool:
    """Whether this is a Pillow image, or an image file's content or path as Hugging Face gives it undecoded."""
    return isinstance(value, Image.Image) or (isinstance(value, Mapping) and set(value) == {"bytes", "path"})


def are_photos(values: Any) -> bool:
    return isinstance(values, list | tuple) and any(map(is_photo, values[:1]))


def _is_image(value: Any) -> bool:
    is_nested = isinstance(value, list) and bool(value) and isinstance(value[0], list)
    return is_photo(value) or getattr(value, "ndim", 0) >= 2 or is_nested


def _keys(what: str, item: Any, reading: Reading) -> list[Any]:
    """Says where an item has its image and its label. A bare image has None for both."""
    if is_photo(item) or not isinstance(item, Mapping | tuple | list):
        return [None, None]
    fields = dict(item) if isinstance(item, Mapping) else dict(enumerate(item))
    listed = ", ".join(map(str, fields))
    for flag, key in (
        ("--group-column", reading.group_column),
        ("--label-column", isinstance(item, Mapping) and reading.label_column),
    ):
        if key and key not in fields:
            raise DepthlawError(f"{what} has no column {key} for {flag}. It has: {listed}.")
    pictures = [key for key, value in fields.items() if _is_image(value)]
    if len(pictures) != 1:
        raise DepthlawError(
            f"each item of {what} must have one image, and the first has {len(pictures)} among: {listed}."
        )
    others = [key for key in fields if key not in (*pictures, reading.group_column)]
    named = [key for key in others if key == reading.label_column] or [key for key in others if key in LABEL_KEYS]
    if len(found := named or (others if isinstance(item, Mapping) else others[:1])) > 1:
        raise DepthlawError(
            f"the labels of {what} may be in {' or '.join(map(str, found))}. Name one with --label-column."
        )
    return [pictures[0], found[0] if found else None]


def stacked(what: str, images: Iterable[Any], ledger: Ledger) -> np.ndarray:
    """Makes one array of arrays or tensors. Photos become files in memory, to be read as any others are."""
    found = [
        _as_file(f"image {at} of {what}", at, each, ledger) if is_photo(each) else as_array("the pixels", each)
        for at, each in enumerate(images)
    ]
    if len({type(each) for each in found}) != 1:
        raise DepthlawError(f"{what} must hold some images, either all from Pillow or all as arrays or tensors.")
    return np.fromiter(found, object) if isinstance(found[0], File) else as_array("the images", found)


def _as_file(name: str, number: int, photo: Any, ledger: Ledger) -> File:
    if isinstance(photo, Mapping) and not photo["bytes"]:
        return replace(File.at(Path(photo["path"] or name)), route=(str(number),))
    try:
        content = photo["bytes"] if isinstance(photo, Mapping) else _as_tiff(photo, ledger)
    except DECODING_ERRORS as error:
        raise UnreadablePhotoError(name, error) from error
    return File(name, (str(number),), len(content), lambda: io.BytesIO(content))


def _as_tiff(image: Image.Image, ledger: Ledger) -> bytes:
    """The values that its file would give. A large photo is shrunk at once, so that many fit in memory."""
    framing = ledger.framing
    if not (framing.fit or framing.size) and (size := framing.size_to_hold(image.size)) != image.size:
        image = ImageOps.exif_transpose(image)  # results from before format 4 had it cropped by Pillow
        image = ImageOps.fit(image.convert("RGBA") if image.has_transparency_data or image.mode == "P" else image, size)
    values = values_of(image, framing.fit, ledger.note)
    if (size := framing.size_to_hold(values.shape[:2])) != values.shape[:2]:
        ledger.note(framing.note(size))
        values = fit_pixels(values, (*size, values.shape[2]), framing.fit)
    Image.fromarray(values[..., 0] if values.shape[2] == 1 else values).save(file := io.BytesIO(), "tiff")
    return file.getvalue()


def is_loader(data: Any) -> bool:
    return hasattr(data, "dataset") and hasattr(data, "sampler")


def items_of(what: str, data: Any) -> Iterator[tuple[Any, Origin]]:
    """Yields each item once. One that the dataset fails to give is named by its number.

    A dataset with a length need not raise IndexError past its end, so it is read by index.
    """
    number = 0
    try:
        dataset, indices = (data.dataset, _sampled(what, data)) if is_loader(data) else (data, None)
        if indices is None and hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__"):
            indices = range(len(dataset))
        for item in dataset if indices is None else (dataset[at] for at in indices):
            check_at_most(what, number + 1, MAX_IMAGES, "images")
            at = number if indices is None else indices[number]
            yield item, _origin(dataset, at) if isinstance(at, int) else Origin(dataset, number)
            number += 1
    except (DepthlawError, MemoryError):
        raise
    except Exception as error:  # the dataset runs other people's code, which may raise anything
        raise DepthlawError(
            f"item {number} of {what} cannot be read ({type(error).__name__}: {str(error)[:120]}). Mend it, or "
            "leave it out."
        ) from error


def _sampled(what: str, loader: Any) -> Sequence[Any] | None:
    """Every index that a loader's sampler may draw, or None if its dataset is a stream.

    A sampler may be random, repeat itself or never end, so it is drawn from until it shows nothing new.
    """
    batches = getattr(loader, "batch_sampler", None)
    sampler = loader.sampler if batches is None or getattr(batches, "sampler", None) is loader.sampler else batches
    if next(iter(sampler), None) is None:
        return None if next(iter(sampler), 0) is None else []
    draws = chain.from_iterable(map(_indices_in, chain.from_iterable(repeat(sampler, MAX_IMAGES))))
    found, before = set[Any](), -1
    while len(found) > before:
        check_at_most(what, before := len(found), MAX_IMAGES, "images")
        found.update(islice(draws, QUIET_DRAWS * max(100, len(found))))
    listed = [at for at in dict.fromkeys(_indices_in(getattr(sampler, "indices", []))) if at in found]
    return listed if len(listed) == len(found) else sorted(found)


def _indices_in(drawn: Any) -> list[Any]:
    """An index or a batch of them, as a list of plain Python values."""
    if type(drawn) is int:
        return [drawn]
    plain = drawn.tolist() if hasattr(drawn, "tolist") else drawn
    return [at for each in plain for at in _indices_in(each)] if isinstance(plain, list | range) else [plain]


def _origin(dataset: Any, at: int) -> Origin:
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        inner = _origin(dataset.dataset, int(dataset.indices[at]))
        return inner._replace(dataset=dataset) if hasattr(dataset, "classes") else inner
    if hasattr(dataset, "datasets") and hasattr(dataset, "cumulative_sizes"):
        part = bisect_right(dataset.cumulative_sizes, at)
        start = dataset.cumulative_sizes[part - 1] if part else 0
        inner = _origin(dataset.datasets[part], at - start)
        return Origin(dataset if hasattr(dataset, "classes") else inner.dataset, start + inner.place)
    return Origin(dataset, at)


def class_names(dataset: Any, key: Any) -> dict[int, str]:
    """The names that a dataset has for its numbered classes. Hugging Face's -1 is no label, and has an empty name."""
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(features.get(key), "names", None)
        return {-1: ""} | dict(enumerate(names)) if names else {}
    if getattr(dataset, "target_transform", None):
        return {}  # its numbers may no longer count its classes
    names = getattr(dataset, "classes", None)
    return dict(enumerate(map(str, names))) if isinstance(names, list | tuple | np.ndarray) else {}
