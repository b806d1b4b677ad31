"""Turns labels of any kind into class names, and class names into numbers."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from depthlaw.data.bounds import MAX_CLASSES, check_at_most
from depthlaw.errors import DepthlawError

MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "?")
NO_LABEL = {"nolabel", "nolabels", "unlabeled", "unlabelled", "untagged"}
"""What labelling tools call the images that nobody has labelled yet, as `spelling` gives it."""


def as_written(label: object) -> str:
    """A name as a class name, without the spaces around it. Bytes that are not UTF-8 are escaped."""
    raw = label if isinstance(label, bytes) else str(label).encode(errors="surrogateescape")
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", raw.decode(errors="backslashreplace")).strip())[:200]


def class_name(label: object) -> str:
    """A label in a table or an array as a class name. The numbers 3, 3.0 and +3 all give "3", but 03 stays "03"."""
    text = as_written(label)
    if re.fullmatch(r"[+-]\d{1,99}", text, re.ASCII):
        return str(int(text))
    if re.fullmatch(r"[+-]?(\d*[.,]\d+([eE][+-]?\d+)?|\d[eE][+-]\d+)", text, re.ASCII):
        number = float(text.replace(",", "."))
        return str(int(number)) if math.isfinite(number) and number.is_integer() else text
    return text


def value_of(cell: object) -> str:
    """A key that is equal for all the ways to write one value, such as 3, 03 and 3.0."""
    name = class_name(unicodedata.normalize("NFKC", as_written(cell)))
    return str(int(name)) if is_whole(name) else name


def is_whole(name: str) -> bool:
    return re.fullmatch(r"-?\d+", name, re.ASCII) is not None


@lru_cache(1 << 14)
def spelling(name: str) -> str:
    """A key that ignores case and punctuation: it is equal for "Ankle boot" and "ankle_boot.", not "AB+" and "AB-"."""
    return re.sub(r"""[\s_,;'"]|\.(?!\d)|(?<=\w)-(?=[^\W\d])""", "", value_of(name).casefold())


def means_no_label(name: str) -> bool:
    return spelling(name) in NO_LABEL


def could_be_classes(cells: Sequence[str]) -> bool:
    """Whether there are a few values that several images share, and none of them is a fraction."""
    given = [cell for cell in cells if cell.strip()]
    names = set(given)
    few = 2 <= len(names) <= min(MAX_CLASSES, len(given) // 2)
    return few and not any(re.fullmatch(r"-?\d*[.,]\d+", class_name(name)) for name in names)


def label_names(source: object, labels: np.ndarray) -> np.ndarray:
    """Each image's class name, or "" if it has none. `labels` may be numbers, text or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) <= 1).all()):
            raise DepthlawError(
                f"{source}: the labels have shape {labels.shape} and are not one-hot. Give one label an image."
            )
        labels = np.where(labels.any(axis=1), labels.argmax(axis=1), np.nan)
    if not labels.ndim or labels.size != len(labels):
        raise DepthlawError(f"{source}: the labels have shape {labels.shape}. Give one label an image.")
    found, firsts, which = np.unique(labels.ravel(), return_index=True, return_inverse=True)
    names = ["" if name.casefold() in MISSING or means_no_label(name) else name for name in map(class_name, found)]
    for name, first in zip(names, firsts, strict=True):
        if labels.dtype.kind == "f" and name and not is_whole(name):
            raise DepthlawError(f"{source}: image {first} has the label {name}. Labels are whole numbers or text.")
    return np.array(names, object)[which]


def _natural(name: str) -> tuple[list[object], str]:
    """A sort key that puts 2 before 10, and -1 before 1."""
    parts = re.split(r"((?:^-)?[0-9]{1,99})", value_of(name).casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def padded_numbers(name: str) -> str:
    """A quick sort key that puts frame2 before frame10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def differ_only_in_numbers(names: Iterable[str]) -> bool:
    return len({re.sub(r"\d+", "0", name) for name in names}) == 1


def several_labels(names: Iterable[str]) -> tuple[str, bool] | None:
    """One of the names that looks like several tags, as "rust scab" does beside "rust" and "scab", if any does.

    With it comes whether that is certain, since the same tags also occur in another order.
    """
    tags = {name: frozenset(filter(None, re.split(r"[\s,;|+]+", name))) for name in sorted(names)}
    sets, words = set(tags.values()), set().union(*tags.values())
    if not (joined := [name for name, own in tags.items() if len(own) > 1]) or len(sets) > 10 * MAX_CLASSES:
        return None
    made_of_classes = [name for name in joined if all(frozenset([tag]) in sets for tag in tags[name])]
    # Tags that seldom stand alone show in how many of the names are another with one tag more.
    extending = [name for name in joined if any(tags[name] - {tag} in sets for tag in tags[name])]
    are_combined = len(sets) >= 2 * len(words) and 2 * len(extending) >= len(tags)
    found = made_of_classes or extending * are_combined
    return (found[0], len(sets) < len(tags)) if found else None


def in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=_natural)


def number_classes(source: object, names: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each image's class as a number from 0, and the classes' names in that order."""
    classes = set(names)
    if len(classes) < 2:
        raise DepthlawError(f"{source} has a single class, {names[0][:40]}. Training needs at least two.")
    check_at_most(source, len(classes), MAX_CLASSES, "classes", "Check that these are the labels")
    numbers = {name: number for number, name in enumerate(in_natural_order(classes))}
    return np.array([numbers[name] for name in names], np.int32), tuple(numbers)
