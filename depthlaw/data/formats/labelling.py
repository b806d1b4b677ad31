"""The ways to give image files their classes, how two are found to agree, and labels in forms that are not read."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise

from depthlaw.data.formats.columns import LABEL_NAMES
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import in_natural_order, spelling
from depthlaw.data.names import words
from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import flag_name
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.support.files import decoded
from depthlaw.support.terminal import counted, some_of

CLOSED_TABLES = (".xlsx", ".xls", ".ods", ".mat", ".parquet")
"""Files of these kinds may list the images, but they are binary, so they cannot be searched for names."""
MOST_SEARCHED_FILES = 50
SEARCHED_BYTES = 1 << 21
"""A file is searched for the images' names in this many bytes at each end."""
FEWEST_BESIDE = 4
BOXES = re.compile(
    r"""["<](bbox|bndbox|box|boxes|bounding_?box(es)?|x_?min|polygon|points)["> ](?!: ?\[\s*\])"""
    r"|^\S+( [\d.e-]+){4,}\s*$",
    re.IGNORECASE | re.MULTILINE,
)
"""Matches the keys of JSON and XML exports of boxes, and YOLO's lines."""
CELL_ENDS = re.compile(r"""["',;:=|<>\[\]{}\x00-\x1f]+""")


class Standing(IntEnum):
    """How surely a source of labels was meant as one."""

    POSSIBLE = 0
    """It could hold classes, as any column of a few values could. It is read only if another source agrees."""
    IMPLIED = 1
    """It is where classes usually are: in folders, or in a table's only column. It is read unless another disagrees."""
    STATED = 2
    """The user or the table calls it the labels."""


@dataclass(frozen=True, eq=False)
class Labelling:
    """A class for each of some image files, from one source: their folders, their names or a table's column."""

    chosen_by: Reading = AS_FOUND
    """The settings with which a user would ask for this labelling."""
    labels: dict[File, str] = field(default_factory=dict)
    standing: Standing = Standing.IMPLIED
    column: str = "first"
    """What `--label-column` would call it."""
    tables: list[File] = field(default_factory=list)
    is_weak: bool = False
    """The start of a name, a numbered folder and a column with no header may as well be a camera, a chunk or a corner.

    They are read only if nothing else could be the labels.
    """

    def flags(self) -> str:
        """The settings that choose this labelling, as a user would type them."""
        return " ".join(f"{flag_name(key)} {shlex.quote(value)}" for key, value in self.chosen_by.changed().items())

    def classes(self) -> set[str]:
        return set(self.labels.values())

    def describe(self) -> str:
        counts = Counter(self.labels.values())
        names = some_of([f"{name[:30]} {counts[name]:,}" for name in in_natural_order(counts)], 4)
        return f"{counted(counts.total(), 'image')} in {len(counts):,} class{'es' * (len(counts) != 1)} ({names})"

    def joined_with(self, other: "Labelling") -> "Labelling | None":
        """The labels of both under this one's names for the classes, or None if they group the images differently."""
        pairs = {(other.labels[photo], self.labels[photo]) for photo in self.labels.keys() & other.labels.keys()}
        names = dict(pairs)
        if not len(pairs) == len(names) == len(set(names.values())):
            return None
        own = {spelling(name): name for name in self.classes()}
        names = {name: own[spelling(name)] for name in other.classes() if spelling(name) in own} | names
        if not names:
            return None
        labels = {photo: names.get(label, label) for photo, label in other.labels.items()} | self.labels
        is_weak = self.is_weak and other.is_weak and not (self.tables or other.tables)
        standing, tables = max(self.standing, other.standing), self.tables + other.tables
        return replace(other, labels=labels, standing=standing, tables=tables, is_weak=is_weak)


@dataclass(frozen=True, eq=False)
class UnreadLabels:
    """One file that lists the photos, or a file beside each of them."""

    files: Sequence[File]
    text: str
    """Some of what they hold."""
    mentions: Sequence[tuple[File, Sequence[str]]] = ()
    """Each photo that the text names, with the cells that follow it."""

    @property
    def has_boxes(self) -> bool:
        return BOXES.search(self.text) is not None

    def describe(self) -> str:
        path = "/".join(self.files[0].route)
        if self.files[1:]:
            return f"its images each have a file such as {path}{', of boxes for detection' * self.has_boxes}"
        return (
            f"{path} {'lists' if self.text else 'may list'} its images{', with boxes for detection' * self.has_boxes}"
        )

    def agrees_with(self, labelling: Labelling) -> bool:
        """Whether the text gives nearly every photo that it names the same label, under a key such as `label`."""
        agreed = [
            any(spelling(key) in LABEL_NAMES and spelling(value) == spelling(label) for key, value in pairwise(cells))
            for photo, cells in self.mentions
            if (label := labelling.labels.get(photo))
        ]
        return not self.has_boxes and 10 * sum(agreed) > 9 * len(agreed)


def is_submission(file: File) -> bool:
    """Kaggle's sample submissions list the images with made-up labels."""
    return "submission" in words(file.name)


def files_beside(files: Sequence[File], photos: Sequence[File]) -> list[list[File]]:
    """Each kind of file that most photos have one of, with the photo's own name or stem."""
    names = {name for photo in photos for name in (photo.name, photo.stem)}
    kinds = defaultdict(list)
    for file in files:
        if file.stem in names:
            kinds[file.suffix].append(file)
    return [kind for kind in kinds.values() if len(kind) >= max(FEWEST_BESIDE, len(photos) / 4)]


def unread_labels(files: Sequence[File], photos: Sequence[File]) -> list[UnreadLabels]:
    """Those of `files` that go with the photos. None of the `files` is a photo or a table that is read."""
    found = [UnreadLabels(kind, "\n".join(map(_some_text, kind[:20]))) for kind in files_beside(files, photos)]
    beside = {file for each in found for file in each.files}
    others = sorted(
        (file for file in files if file not in beside and not is_submission(file)), key=lambda file: -file.size
    )
    by_name = {name: photo for photo in photos if others for name in (photo.name, photo.stem)}
    for file in others[:MOST_SEARCHED_FILES]:
        if file.suffix in CLOSED_TABLES:
            found.append(UnreadLabels([file], ""))
            continue
        mentions: list[tuple[File, list[str]]] = []
        for cell in filter(None, map(str.strip, CELL_ENDS.split(text := _some_text(file)))):
            names = (re.split(r"[/\\]", each)[-1] for each in (cell, *cell.split()))
            if photo := next((by_name[name] for name in names if name in by_name and not name.isdigit()), None):
                mentions += [] if mentions and mentions[-1][0] is photo else [(photo, [])]
            elif mentions:
                mentions[-1][1].append(cell)
        if len({photo for photo, _ in mentions}) >= max(2, min(50, len(photos) / 10)):
            found.append(UnreadLabels([file], text, mentions))
    return found


def _some_text(file: File) -> str:
    with suppress(OSError, DepthlawError), file.unpacked() as stream:
        head = stream.read(SEARCHED_BYTES)
        stream.seek(max(stream.tell(), file.size - SEARCHED_BYTES))
        return decoded(head + stream.read(SEARCHED_BYTES))
    return ""
