"""Tells the photos in a folder from other pictures of the same things, such as their masks."""

import fnmatch
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from glob import escape
from itertools import takewhile

from depthlaw.data.formats.listing import File
from depthlaw.data.labels import spelling
from depthlaw.data.names import FILLERS

ABOUT_IMAGES = re.compile(
    r"(?<![a-z])(mask|annotation|label|groundtruth|gt|segmentation|seg|trimap|thumbnail)s?(?![a-z])"
)
ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]+$")
MOST_SETS = 6
"""Names that repeat in more ways than this are a numbering, as of each video's frames."""
LEAST_SHARE = 0.5
"""Names that repeat in a smaller share of the photos make no set, as when two cameras both count from 1."""


def original_stem(photo: File) -> str:
    """Without what Roboflow adds to the name of each version that it makes of a photo."""
    return ROBOFLOW.sub("", os.path.splitext(photo.name)[0])


def shared_start(*sequences: Sequence[str]) -> int:
    """How many items these all begin with alike."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def matching(files: Sequence[File], glob: str) -> list[File]:
    """`*` matches across folders, `|` separates patterns, and a leading `!` gives the files that match none."""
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
        if any(route[:at] in with_images and ABOUT_IMAGES.fullmatch(spelling(name)) for at, name in enumerate(route))
    }
    return [photo for photo in photos if photo.route[:-1] not in aside]


def namesakes(places: Mapping[File, Hashable]) -> list[list[File]]:
    """The groups of photos that have the same place, such as a class, and the same name but for an ending."""
    groups = defaultdict(list)
    for photo, place in places.items():
        stem = ABOUT_IMAGES.sub("", os.path.splitext(photo.name)[0].casefold()).strip("_-. ")
        groups[place, re.sub(r"(?<=\d)\)?[_ .-]\D*$|\)$", "", stem)].append(photo)
    return [group for group in groups.values() if group[1:]]


def globs_of_sets(groups: Sequence[list[File]], photos: int) -> list[str]:
    """An `--images` pattern for each set that some `namesakes` belong to, or none if the photos are one set."""
    groups = [group for group in groups if not _are_copies(group)]
    counts = Counter(glob for group in groups for glob in _globs(group))
    annotated = any(ABOUT_IMAGES.search(glob.casefold()) for glob in counts)
    if not annotated and (len(counts) > MOST_SETS or counts.total() < LEAST_SHARE * photos):
        return []
    return [glob for glob, _ in counts.most_common(MOST_SETS)]


def _are_copies(group: list[File]) -> bool:
    def content(file: File) -> bytes:
        with file.open() as stream:
            return stream.read()

    return len({file.size for file in group}) == 1 and len(set(map(content, group))) == 1


def _globs(group: list[File]) -> list[str]:
    """For each photo of a group, a pattern made from what sets it apart: a folder, a part of its stem or its suffix."""
    shared = set.intersection(*(set(photo.route[:-1]) for photo in group))
    stems = [os.path.splitext(photo.name)[0] for photo in group]
    start = shared_start(*stems)
    end = shared_start(*(stem[start:][::-1] for stem in stems))
    globs = []
    for photo, stem in zip(group, stems, strict=True):
        folders, tag = [name for name in photo.route[:-1] if name not in shared], stem[start : len(stem) - end]
        globs.append(f"{escape(folders[-1])}/*" if folders else f"*{escape(tag)}*" if tag else "")
    if not any(globs):
        return ["*" + os.path.splitext(photo.name)[1] for photo in group]
    return [glob or "!" + "|".join(filter(None, globs)) for glob in globs]
