"""Turns labels of any kind into class numbers."""

import math
import re
import unicodedata

import numpy as np

from depthlaw.data.bounds import MAX_CLASSES, check_at_most
from depthlaw.errors import DepthlawError

MISSING = ("", "nan", "na", "n/a", "#n/a", "null")


def class_name(label: object) -> str:
    """3, 3.0, " 3" and "03" are all the class "3"."""
    text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    text = unicodedata.normalize("NFKC", text).strip()
    if re.fullmatch(r"[+-]?\d{1,99}", text, re.ASCII):
        return str(int(text))
    if re.fullmatch(r"[+-]?(\d*[.,]\d+([eE][+-]?\d+)?|\d[eE][+-]\d+)", text, re.ASCII):
        number = float(text.replace(",", "."))
        return str(int(number)) if math.isfinite(number) and number.is_integer() else text
    return text


def _natural(name: str) -> tuple[list[object], str]:
    """Sorts 2 before 10, and -1 before 1."""
    parts = re.split(r"((?:^-)?[0-9]{1,99})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def standard_labels(source: object, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Numbers from 0, and the classes' names in that order."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise DepthlawError(
                f"{source}: the labels have shape {labels.shape} and are not one-hot. Give one an image."
            )
        labels = labels.argmax(axis=1)
    if labels.size != len(labels):
        raise DepthlawError(f"{source}: the labels have shape {labels.shape}. Give one label an image.")
    found, firsts, which = np.unique(labels.ravel(), return_index=True, return_inverse=True)
    names = [class_name(label) for label in found]
    for name, first in zip(names, firsts, strict=True):
        if labels.dtype.kind == "f" and not re.fullmatch(r"-?\d+", name):
            raise DepthlawError(f"{source}: image {first} has the label {name}. Labels are whole numbers or text.")
    classes = sorted(set(names), key=_natural)
    if len(classes) < 2:
        raise DepthlawError(f"{source} has a single class, {classes[0][:40]}. Training needs at least two.")
    check_at_most(source, len(classes), MAX_CLASSES, "classes", "Check that these are the labels")
    return np.array([classes.index(name) for name in names], np.int32)[which], tuple(classes)
