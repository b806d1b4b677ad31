"""The classes that the folders above some photos could stand for, and those that the start of their names could."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from depthlaw.data.formats.image_sets import original_stem
from depthlaw.data.formats.labelling import Labelling
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import (
    as_written,
    could_be_classes,
    differ_only_in_numbers,
    is_whole,
    means_no_label,
    spelling,
)
from depthlaw.data.names import FILLERS, ROLES, Role, only_names_a_part, role_in, role_of, words
from depthlaw.settings.reading import BY_FOLDERS, BY_NAMES, Reading

Route = tuple[str, ...]
Trails = dict[Route, list[str]]
"""For each folder that holds photos, the names on the way to it that could be a class, from the outermost."""
OUTER_AND_INNER = [Reading(label_column="first"), Reading(label_column="last")]
"""The settings that choose the outer folders as the classes, and those that choose the inner ones."""
CAMERA_WORDS = {"im", "pic", "photo", "frame", "scan", "dsc", "dscn", "dscf", "pxl", "dji", "screenshot", "aug"}


def by_folders(photos: Sequence[File], level: str, asked_for: bool) -> list[Labelling]:
    """The labellings that the folders give: none, one, or two if the outer and the inner ones could be the classes.

    A `level` of "first" or "last" takes the outer or the inner ones.
    """
    counts = Counter(photo.route[:-1] for photo in photos)
    readings = _readings(_trails(counts, asked_for, literal=False), level)
    if asked_for and not readings:
        readings = _readings(_trails(counts, asked_for, literal=True), level)
    choices = OUTER_AND_INNER if readings[1:] else [Reading(labels=BY_FOLDERS)]
    return [
        Labelling(
            choice,
            {photo: classes[photo.route[:-1]] for photo in photos if photo.route[:-1] in classes},
            is_weak=differ_only_in_numbers(classes.values()),
        )
        for choice, classes in zip(choices, map(_spelled_alike, readings), strict=False)
    ]


def doubtful_folder(photos: Sequence[File], chosen: Labelling) -> str | None:
    """A folder such as `test` or `images` among the class folders, which may be a class or may have no labels."""
    beside = {photo.route[:-2] for photo, label in chosen.labels.items() if photo.route[-2:-1] == (label,)}
    routes = {photo.route[:-1] for photo in photos if photo not in chosen.labels}
    found = (route for route in routes if route and route[:-1] in beside and _is_one_word(route[-1]))
    return min(("/".join(route) for route in found if not any(map(means_no_label, route))), default=None)


def _is_one_word(name: str) -> bool:
    """Whether a name that suits a part could also name a class, as `test` could, and `test_set` or `test1` cannot."""
    return only_names_a_part(name) and len(words(name)) == 1


def _trails(counts: Counter[Route], asked_for: bool, literal: bool) -> Trails:
    """The names that could be a class on the way to each folder. With `literal`, even `set1` or `image` could."""
    inside = defaultdict(set)
    for route in counts:
        for at, name in enumerate(route):
            inside[route[:at]].add(name)
    roles_beside = {parent: set(map(role_in, names)) for parent, names in inside.items()}
    plain = {
        parent: {name for name in names if role_in(name) is None and not only_names_a_part(name)}
        for parent, names in inside.items()
    }

    def is_among_classes(route: Route, at: int) -> bool:
        """Whether a folder that is named like a part lies among class folders, and is built as they are."""
        name, others, own = route[at], plain[route[:at]], inside.get(route[: at + 1], set())
        if not others or 2 * sum(map(only_names_a_part, inside[route[:at]])) > len(inside[route[:at]]):
            return False
        if own:  # a part would hold the classes that lie beside it, or within its neighbours
            theirs = [inside.get((*route[:at], other), set()) for other in others]
            return role_in(name) is Role.VALIDATION and all(theirs) and own.isdisjoint(others.union(*theirs))
        is_within_a_part = any(
            len(roles_beside[route[:end]] - {None}) > 1 and role_in(route[end]) is not None for end in range(at)
        )
        if role_in(name) is None:  # as `images` is, beside `masks`
            return _is_one_word(name) and len(others) > 1 and (asked_for or is_within_a_part)
        is_usual_class = role_in(name) is not Role.TEST or len(others) == 1
        return _is_one_word(name) and (asked_for or is_within_a_part or is_usual_class)

    def as_class(route: Route, at: int) -> str:
        """The class that a folder names, or "" if it is a part of the data, such as `train` or `batch2`."""
        name, is_last, roles = route[at], at == len(route) - 1, roles_beside[route[:at]]
        if name in plain[route[:at]] or (literal and role_in(name) is None) or is_among_classes(route, at):
            return as_written(name)
        if only_names_a_part(name) or not is_last or name in route[:at]:
            return ""
        if len(roles) > 1 and None not in roles:
            rest = "_".join(word for word in words(name) if word not in ROLES.keys() | FILLERS)  # as in `cats_test`
            return "" if rest.isdigit() else rest
        return as_written(name)

    trails = {route: [name for at in range(len(route)) if (name := as_class(route, at))] for route in counts}
    trails = {route: trail for route, trail in trails.items() if trail and not any(map(means_no_label, route))}
    # Where folders named as parts hold most of the photos, a folder beside them is a class only if they have it too.
    parted = {
        route
        for route in trails
        if any(role_in(name) is not None and as_written(name) not in trails[route][:-1] for name in route[:-1])
    }
    if 2 * sum(counts[route] for route in parted) > sum(counts[route] for route in trails):
        known = {spelling(name) for route in parted for name in trails[route]}
        return {route: trail for route, trail in trails.items() if spelling(trail[-1]) in known}
    return trails


def _readings(trails: Trails, level: str) -> list[dict[Route, str]]:
    """Each way to give the folders their classes, skipping outer folders that are only wrappers or parts."""
    while True:
        outer = {route: trail[0] for route, trail in trails.items()}
        inside: dict[str, set[str]] = defaultdict(set)
        for trail in trails.values():
            first, *second = (name if is_whole(name) else spelling(name) for name in trail[:2])  # 0 is not 00
            inside[first].update(second)
        sets = [names for names in inside.values() if names]
        if not sets:
            return [outer] if len(set(_spelled_alike(outer).values())) > 1 else []
        largest, plain = max(sets, key=len), {name for name, names in inside.items() if not names}
        alike = sum(2 * len(names & largest) > len(largest) for names in sets)
        # The outer folders are parts, as `train` and `test` are, if a few of them each hold the same classes.
        are_parts = alike == len(sets) and (2 * len(plain & largest) > len(largest) or 1 < len(sets) < len(largest))
        # They are the classes if their subfolders mostly differ, and each has fewer than there are outer folders.
        are_classes = 2 * alike <= len(inside) and len(largest) < len(inside)
        further = {route: trail[1:] or trail for route, trail in trails.items()}
        if len(inside) == 1 or level == "last" or (are_parts and (level != "first" or plain & largest)):
            trails = further if len(inside) > 1 else {route: trail[1:] for route, trail in trails.items() if trail[1:]}
        elif level == "first" or are_classes or len(set().union(*sets)) == 1:
            return [outer]
        else:
            return [outer, *_readings(further, "last")]


def _spelled_alike(classes: dict[Route, str]) -> dict[Route, str]:
    """The classes in the spelling of the training part, unless that part itself tells two spellings apart."""
    homes: dict[str, Route] = {}
    spellings = defaultdict(set)
    for route, name in sorted(classes.items(), key=lambda item: (role_of(*item[0][:-1]), item[0])):
        home = route[: max((at for at, folder in enumerate(route) if folder == name), default=-1)]
        if homes.setdefault(spelling(name), home) == home:
            spellings[spelling(name)].add(name)
    return {
        route: min(same) if len(same := spellings[spelling(name)]) == 1 else name for route, name in classes.items()
    }


def by_names(photos: Sequence[File], asked_for: bool) -> list[Labelling]:
    """The labelling that the start of the file names gives, if any: `cat.12.jpg` and `cat (12).jpg` are "cat".

    Unless this is `asked_for`, a start that a camera gives, or that is only a number, is no class.
    """
    starts = {
        photo: found[1] or found[2] or found[3]
        for photo in photos
        if (found := re.fullmatch(r"([^.]+)\..+|(.+?)[ _(-]+\d+\)?|(\D+)\d+", original_stem(photo)))
    }
    common = FILLERS | CAMERA_WORDS | ROLES.keys()
    names = {
        start: as_written(start)
        for start in set(starts.values())
        if not means_no_label(start) and (asked_for or any(not w.isdigit() and w not in common for w in words(start)))
    }
    labels = {photo: names[start] for photo, start in starts.items() if start in names}
    roles = {route: role_of(*route) for route in {photo.route[:-1] for photo in photos}}
    most = 2 * len(labels) > sum(roles[photo.route[:-1]] is Role.TRAIN for photo in photos)
    usable = bool(labels) if asked_for else most and could_be_classes(list(labels.values()))
    return [Labelling(Reading(labels=BY_NAMES), labels, is_weak=True)] * usable
