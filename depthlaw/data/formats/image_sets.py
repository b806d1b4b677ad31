"""Tells the photos in a folder from other pictures of the same things, such as their masks."""

import fnmatch
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from glob import escape
from itertools import takewhile

import numpy as np

from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photos import read_values
from depthlaw.data.labels import spelling
from depthlaw.data.names import FILLERS

ANNOTATION = re.compile(
    r"[_ .-]?(?<![a-zA-Z])(?i:(mask|annotation|label|ground.?truth|gt|segmentation|seg|trimap|thumbnail)s?)(?![a-z])"
)
ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]+$")
MASK_SHADES = 8
MOST_SETS = 6
"""If names repeat in more folders or forms than this, they are frame numbers, and not parallel sets of images."""
LEAST_SHARE = 0.5
"""Repeated names mean parallel sets only if this share of the photos has one. Two cameras may both count from 1."""


def original_stem(photo: File) -> str:
    """A photo's name without its suffix, and without what Roboflow adds to each version that it makes."""
    return ROBOFLOW.sub("", photo.stem)


def shared_start(*sequences: Sequence[str]) -> int:
    """How many items these all begin with alike."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def matching(files: Sequence[File], glob: str) -> list[File]:
    """The files that match a pattern. `*` crosses folders, `|` separates patterns, and a leading `!` negates."""
    patterns = (each.removeprefix("./").rstrip("/") for each in glob.removeprefix("!").split("|"))
    test = re.compile("|".join(fnmatch.translate(f"*/{each}{end}") for each in patterns for end in ("", "/*")))
    return [file for file in files if bool(test.match("/" + "/".join(file.route))) != glob.startswith("!")]


def without_annotations(photos: Sequence[File]) -> list[File]:
    """Leaves out a folder such as `masks` or `annotations` that lies beside one named `images`."""
    routes = {photo.route[:-1] for photo in photos}
    steps = {(route[:at], spelling(name)) for route in routes for at, name in enumerate(route)}
    with_images = {parent for parent, name in steps if name in FILLERS}
    aside = {
        route
        for route in routes
        if any(route[:at] in with_images and ANNOTATION.fullmatch(name) for at, name in enumerate(route))
    }
    return [photo for photo in photos if photo.route[:-1] not in aside]


def namesakes(places: Mapping[File, Hashable]) -> list[list[File]]:
    """The groups of photos that have the same place, such as a class, and the same name but for an ending."""
    stems = {photo: ANNOTATION.sub("", photo.stem).strip("_ .-") for photo in places}
    known, groups = {(places[photo], stem) for photo, stem in stems.items()}, defaultdict(list)
    for photo, stem in stems.items():
        starts = (stem[: ending.start()] for ending in re.finditer(r"[_ .-][^\W\d]", stem))
        stem = next((start for start in starts if (places[photo], start) in known), stem)
        groups[places[photo], re.sub(r"(?<=\d)[_ .-]\D+$", "", stem)].append(photo)
    return [group for group in groups.values() if group[1:]]


def find_sets(labels: Mapping[File, str], twins: Sequence[list[File]]) -> tuple[list[str], list[File]]:
    """An `--images` pattern for each set of images and an example of namesakes, or nothing if the photos are one set.

    `twins` are the namesakes within a class. Those in different classes are usually a numbering, and count only if
    their suffixes differ or one is named as an annotation.
    """
    photos = list(labels)
    everywhere = namesakes(dict.fromkeys(photos))
    marked = defaultdict(set)
    for photo in photos:
        for name in photo.route:
            if found := ANNOTATION.search(name):
                pattern = f"*{found[0]}*" if name == photo.name else f"*{escape(name[found.start() :])}/*"
                marked[pattern].add(photo)
    for pattern, own in marked.items():
        mixed = [group for group in everywhere if not own.isdisjoint(group) and not own.issuperset(group)]
        paired = sum(len(own.intersection(group)) for group in mixed)
        # Faces in a class named `mask` have namesakes too, if each class counts from 0. Annotations differ in that all
        # the classes have one for each photo, or in that they look like masks.
        inside, rest = ({labels[photo] for photo in photos if (photo in own) == side} for side in (True, False))
        is_one_each = len(rest) > 1 and 2 * paired >= sum(map(len, mixed)) and inside & rest in (set(), rest)
        are_masks = is_one_each or (mixed and _are_flat(own, photos))
        if paired >= LEAST_SHARE * len(own) and are_masks:
            return [f"!{pattern}", pattern], sorted(mixed[0], key=own.__contains__)[:: len(mixed[0]) - 1]
    for groups in (twins, [group for group in everywhere if len({photo.suffix for photo in group}) == len(group)]):
        groups = [group for group in groups if not _are_copies(group)]
        counts = Counter(glob for group in groups for glob in _globs(group))
        if len(counts) <= MOST_SETS and counts.total() >= max(1, LEAST_SHARE * len(photos)):
            return list(counts), groups[0][:2]
    return [], []


def _are_flat(own: set[File], photos: Sequence[File]) -> bool:
    """Whether some of the photos have far fewer shades than the others, as masks do. A few of each are opened."""

    def rare_share(files: list[File]) -> float:
        counts = (
            np.sort(np.unique(read_values(file), return_counts=True)[1]) for file in files[:: len(files) // 8 + 1]
        )
        return float(np.mean([each[:-MASK_SHADES].sum() / each.sum() for each in counts]))

    marked, others = ([photo for photo in photos if (photo in own) == side] for side in (True, False))
    return 4 * rare_share(marked) < rare_share(others)


def _are_copies(group: list[File]) -> bool:
    def content(file: File) -> bytes:
        with file.open() as stream:
            return stream.read()

    return len({file.size for file in group}) == 1 and len(set(map(content, group))) == 1


def _globs(group: list[File]) -> list[str]:
    """For each photo of a group, a pattern made from what sets it apart: a folder, a part of its stem or its suffix."""
    shared = set.intersection(*(set(photo.route[:-1]) for photo in group))
    stems = [photo.stem for photo in group]
    start = shared_start(*stems)
    end = shared_start(*(stem[start:][::-1] for stem in stems))
    globs = []
    for photo, stem in zip(group, stems, strict=True):
        folders, tag = [name for name in photo.route[:-1] if name not in shared], stem[start : len(stem) - end]
        globs.append(f"{escape(folders[-1])}/*" if folders else f"*{escape(tag)}*" if tag else "")
    if not any(globs):
        return ["*" + os.path.splitext(photo.name)[1] for photo in group]
    return [glob or "!" + "|".join(filter(None, globs)) for glob in globs]
