"""Files that seem to label the photos, in a form that depthlaw does not read."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from depthlaw.data.formats.columns import LABEL_NAMES
from depthlaw.data.formats.labelling import Labelling
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import spelling
from depthlaw.data.names import words
from depthlaw.errors import DepthlawError
from depthlaw.support.files import decoded

CLOSED_TABLES = (".xlsx", ".xls", ".ods", ".mat", ".parquet")
"""These may list the images, but their text cannot be searched."""
MOST_SEARCHED_FILES = 50
SEARCHED_BYTES = 1 << 21
"""This much is searched at each end of a file."""
FEWEST_BESIDE = 4
BOXES = re.compile(
    r"""["<](bbox|bndbox|box|boxes|bounding_?box(es)?|x_?min|polygon|points)["> ](?!: ?\[\s*\])"""
    r"|^\S+( [\d.e-]+){4,}\s*$",
    re.IGNORECASE | re.MULTILINE,
)
"""Matches the keys of JSON and XML exports of boxes, and YOLO's lines."""
CELL_ENDS = re.compile(r"""["',;:=|<>\[\]{}\x00-\x1f]+""")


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
    names = {name for photo in photos for name in (photo.name, _stem(photo.name))}
    kinds = defaultdict(list)
    for file in files:
        if _stem(file.name) in names:
            kinds[file.suffix].append(file)
    return [kind for kind in kinds.values() if len(kind) >= max(FEWEST_BESIDE, len(photos) / 4)]


def unread_labels(files: Sequence[File], photos: Sequence[File]) -> list[UnreadLabels]:
    """Those of `files` that go with the photos. None of the `files` is a photo or a table that is read."""
    found = [UnreadLabels(kind, "\n".join(map(_some_text, kind[:20]))) for kind in files_beside(files, photos)]
    beside = {file for each in found for file in each.files}
    others = sorted(
        (file for file in files if file not in beside and not is_submission(file)), key=lambda file: -file.size
    )
    by_name = {name: photo for photo in photos if others for name in (photo.name, _stem(photo.name))}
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


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _some_text(file: File) -> str:
    with suppress(OSError, DepthlawError), file.unpacked() as stream:
        head = stream.read(SEARCHED_BYTES)
        stream.seek(max(stream.tell(), file.size - SEARCHED_BYTES))
        return decoded(head + stream.read(SEARCHED_BYTES))
    return ""
