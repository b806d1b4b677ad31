"""The classes that the folders above some photos could stand for, and those that the start of their names could."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from depthlaw.data.formats.image_sets import original_stem
from depthlaw.data.formats.labelling import Labelling
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import class_name, could_be_classes, means_no_label, spelling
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
    readings = _readings(_trails(counts, literal=False), level)
    if asked_for and not readings:
        readings = _readings(_trails(counts, literal=True), level)
    choices = OUTER_AND_INNER if readings[1:] else [Reading(labels=BY_FOLDERS)]
    return [
        Labelling(choice, {photo: classes[photo.route[:-1]] for photo in photos if photo.route[:-1] in classes})
        for choice, classes in zip(choices, map(_spelled_alike, readings), strict=False)
    ]


def _trails(counts: Counter[Route], literal: bool) -> Trails:
    """The names that could be a class on the way to each folder. With `literal`, even `set1` or `image` could."""
    siblings = defaultdict(set)
    for route in counts:
        for at, name in enumerate(route):
            siblings[route[:at]].add(name)
    roles_beside = {parent: set(map(role_in, names)) for parent, names in siblings.items()}

    def as_class(route: Route, at: int) -> str:
        """The class that a folder names, or "" if it is a part of the data, such as `train` or `batch2`."""
        name, is_last = route[at], at == len(route) - 1
        if is_last and len(roles := roles_beside[route[:at]]) > 1 and None not in roles:
            rest = "_".join(word for word in words(name) if word not in ROLES.keys() | FILLERS)  # as in `cats_test`
            return "" if rest.isdigit() or only_names_a_part(name) else rest
        if (
            is_last
            and spelling(name) == "train"
            and sum(map(only_names_a_part, beside := siblings[route[:at]])) == 1 < len(beside)
        ):
            return name  # the vehicle
        if literal and role_in(name) is None:
            return class_name(name)
        return "" if only_names_a_part(name) or (role_in(name) is not None and not is_last) else class_name(name)

    trails = {route: [name for at in range(len(route)) if (name := as_class(route, at))] for route in counts}
    trails = {route: trail for route, trail in trails.items() if trail and not any(map(means_no_label, route))}
    # Where folders named as parts hold most of the photos, a folder beside them is a class only if they have it too.
    parted = {route for route in trails if any(role_in(name) is not None for name in route[:-1])}
    if 2 * sum(counts[route] for route in parted) > sum(counts[route] for route in trails):
        known = {spelling(name) for route in parted for name in trails[route]}
        return {route: trail for route, trail in trails.items() if spelling(trail[-1]) in known}
    return trails


def _readings(trails: Trails, level: str) -> list[dict[Route, str]]:
    """Each way to give the folders their classes, skipping outer folders that are only wrappers or parts."""
    while True:
        outer = {route: trail[0] for route, trail in trails.items()}
        inside: dict[str, set[str]] = defaultdict(set)
        for first, *rest in trails.values():
            inside[spelling(first)].update(map(spelling, rest[:1]))
        sets = [names for names in inside.values() if names]
        if not sets:
            return [outer] if len(inside) > 1 else []
        largest, plain = max(sets, key=len), {name for name, names in inside.items() if not names}
        alike = sum(2 * len(names & largest) > len(largest) for names in sets)
        # Parts repeat the classes that lie beside them, or each other's, and are fewer than those classes.
        are_parts = alike == len(sets) and (2 * len(plain & largest) > len(largest) or 1 < len(sets) < len(largest))
        # The subfolders of classes are each their own, and are fewer than the classes.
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
        if homes.setdefault(spelling(name), route[:-1]) == route[:-1]:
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
        start: class_name(start)
        for start in set(starts.values())
        if not means_no_label(start) and (asked_for or any(not w.isdigit() and w not in common for w in words(start)))
    }
    labels = {photo: names[start] for photo, start in starts.items() if start in names}
    roles = {route: role_of(*route) for route in {photo.route[:-1] for photo in photos}}
    most = 2 * len(labels) > sum(roles[photo.route[:-1]] is Role.TRAIN for photo in photos)
    usable = bool(labels) if asked_for else most and could_be_classes(list(labels.values()))
    return [Labelling(Reading(labels=BY_NAMES), labels)] * usable
