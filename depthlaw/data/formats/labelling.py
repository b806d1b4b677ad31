"""One way to give image files their classes, and how two such ways are found to agree."""

import shlex
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum

from depthlaw.data.formats.listing import File
from depthlaw.data.labels import in_natural_order, spelling
from depthlaw.settings.declare import flag_name
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.support.terminal import counted, some_of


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

    chosen_by: Reading
    """The settings with which a user would ask for this labelling."""
    labels: dict[File, str]
    standing: Standing = Standing.IMPLIED
    column: str = "first"
    """What `--label-column` would call it."""
    tables: list[File] = field(default_factory=list)
    is_weak: bool = False
    """The start of a name, a numbered folder and a column with no header may as well be a camera, a chunk or a corner.

    They are read only if nothing else could be the labels.
    """

    @classmethod
    def empty(cls) -> "Labelling":
        return cls(AS_FOUND, {})

    def flags(self) -> str:
        """The settings that choose this labelling, as a user would type them."""
        return " ".join(f"{flag_name(key)} {shlex.quote(value)}" for key, value in self.chosen_by.changed().items())

    def classes(self) -> set[str]:
        return set(self.labels.values())

    def describe(self) -> str:
        counts = Counter(self.labels.values())
        names = some_of([f"{name[:30]} {counts[name]:,}" for name in in_natural_order(counts)], 4)
        return f"{counted(counts.total(), 'image')} in {len(counts):,} class{'es' * (len(counts) != 1)} ({names})"

    def only(self, photos: set[File]) -> "Labelling":
        return replace(self, labels={photo: label for photo, label in self.labels.items() if photo in photos})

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
