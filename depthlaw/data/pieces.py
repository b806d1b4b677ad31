"""What the readers hand on: labelled images as a file holds them, and an account of what was left out."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from depthlaw.data.formats.listing import File
from depthlaw.data.framing import Framing
from depthlaw.data.names import Role
from depthlaw.errors import DepthlawError
from depthlaw.support.terminal import counted, some_of


@dataclass(frozen=True, eq=False)
class Piece:
    """Some images of a dataset, each with a label and a role."""

    source: str
    images: np.ndarray
    """Pixels in any layout and type, or a flat array of `File`s that are still to be decoded."""
    labels: np.ndarray
    """Each image's class, as `labels.label_names` gives it. It is empty where there is none."""
    roles: np.ndarray
    label_column: str = "first"
    """What `--label-column` would call these labels."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """Names to show for classes that are numbers."""
    groups: np.ndarray | None = None
    """[image, 3] of text: the original that it is a version of, its value in the group column, and its namesakes.

    Images that share any of these stay on one side of a split. The text is empty where there is none.
    """
    images_source: str | None = None
    """Where the images alone came from, if `source` also names a separate array of labels."""
    places: np.ndarray | None = None
    """Where each image lies in the dataset that it was drawn from, unless that is simply its row here."""

    def __post_init__(self) -> None:
        if not self.images.ndim or not self.images.size:
            raise DepthlawError(f"{self.source} holds no images. Check the file.")
        if len(self.images) != len(self.labels):
            raise DepthlawError(
                f"{self.source} has {len(self.images):,} images and {len(self.labels):,} labels. Make them match."
            )

    def __len__(self) -> int:
        return len(self.labels)

    def only(self, kept: np.ndarray) -> "Piece":
        if kept.all():
            return self
        arrays = {key: each[kept] for key, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(replace(self, places=np.flatnonzero(kept)), **dict[str, Any](arrays))


def same_role(role: Role, count: int) -> np.ndarray:
    return np.full(count, role, np.int8)


def in_groups(values: np.ndarray | None) -> np.ndarray | None:
    """A piece's `groups`, for images that have only the values of a group column."""
    return None if values is None else np.array([("", value, "") for value in values], object)


class UnusableError(DepthlawError):
    """A file is whole, but holds no labelled images. Beside files that do, it is left out and not refused."""


class Ledger:
    """Collects the notes that tell the user what was left out of their data or changed in it, and why."""

    def __init__(
        self, model_classes: Sequence[str] = (), deadline: float = math.inf, framing: Framing | None = None
    ) -> None:
        self.framing = framing or Framing()
        self.deadline = deadline
        """The `time.monotonic` by which the reading must be done."""
        self.model_classes = model_classes
        """The classes of the trained model that the images are for, if they are for one."""
        self.keeps_unlabelled = bool(model_classes)
        self.notes: list[str] = []
        self.enlarged_from: int | None = None
        """The photos' usual side, if they were read at a larger one."""

    def note(self, sentence: str) -> None:
        self.notes += [sentence] * (sentence not in self.notes)

    def leave_out(self, count: int, noun: str, why: str, examples: Iterable[str] = ()) -> None:
        if count:
            named = some_of(list(dict.fromkeys(examples)), 4)
            self.note(f"Left out {counted(count, noun)} {why}{f': {named}' if named else ''}.")

    def leave_out_files(self, files: Sequence[File], why: str, noun: str = "file") -> None:
        """Notes that some files were left out. Several of one kind in one folder are named as `folder/*.ext`."""
        groups = defaultdict(list)
        for file in files:
            groups["/".join([*file.route[:-1], "*" + file.suffix])].append("/".join(file.route))
        names = (pattern if len(group) > 3 else ", ".join(group) for pattern, group in groups.items())
        self.leave_out(len(files), noun, why, names)
