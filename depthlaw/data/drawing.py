"""Which items a dataset or a loader from Python gives, and where each of them comes from. It imports no PyTorch."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from depthlaw.data.bounds import MAX_IMAGES, check_at_most

QUIET_DRAWS = 20
"""A sampler has shown all its items once it has drawn this many for each of them, and found no new one."""


class Origin(NamedTuple):
    """Where an item lies, under any subsets and concatenations."""

    dataset: Any
    place: int
    """Its place among the items of all the datasets that were joined."""


def is_loader(data: Any) -> bool:
    return hasattr(data, "dataset") and hasattr(data, "sampler")


def items_of(what: str, data: Any) -> Iterator[tuple[Any, Origin]]:
    """Yields each item once. A dataset with a length need not raise IndexError past its end, so it is read by index."""
    dataset, indices = (data.dataset, _sampled(what, data)) if is_loader(data) else (data, None)
    if indices is None and hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__"):
        indices = range(len(dataset))
    for count, item in enumerate(dataset if indices is None else (dataset[at] for at in indices)):
        check_at_most(what, count + 1, MAX_IMAGES, "images")
        at = count if indices is None else indices[count]
        yield item, _origin(dataset, at) if isinstance(at, int) else Origin(dataset, count)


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
