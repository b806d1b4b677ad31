"""Reads image files as labelled data. It lists every way that it finds, and refuses to guess among several."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from depthlaw.data.formats.class_folders import OUTER_AND_INNER, by_folders, by_names
from depthlaw.data.formats.columns import column_key, group_keys
from depthlaw.data.formats.image_sets import (
    ROBOFLOW,
    find_sets,
    matching,
    namesakes,
    original_stem,
    without_annotations,
)
from depthlaw.data.formats.labelling import Labelling, Standing
from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photo_tables import PhotoTable, by_tables
from depthlaw.data.labels import class_name, in_natural_order, spelling
from depthlaw.data.names import ROLES, Role, role_of
from depthlaw.data.pieces import Ledger, Piece, UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import BY_FOLDERS, BY_NAMES, Reading
from depthlaw.support.terminal import some_of

MOST_READINGS = 12
LEVELS = ("", "first", "last")


class _UnclearError(DepthlawError):
    def __init__(self, message: str, readings: Sequence[Labelling]) -> None:
        super().__init__(message)
        self.readings = readings


def usable_photos(photos: Sequence[File], reading: Reading) -> list[File]:
    return matching(photos, reading.images) if reading.images else without_annotations(photos)


def label_photos(
    source: object, photos: Sequence[File], tables: Sequence[PhotoTable], reading: Reading, ledger: Ledger
) -> Piece:
    usable = usable_photos(photos, reading)
    if ledger.keeps_unlabelled:
        chosen = _for_a_model(source, usable, tables, reading, ledger)
    elif not (chosen := _choose(source, usable, tables, reading, ledger)).labels:
        raise UnusableError(
            f"{source} has images, but no classes to tell apart. Put them in a subfolder for each class, add a CSV "
            f"with a column of file names and a column named label, or give --labels {BY_FOLDERS} or {BY_NAMES}."
        )
    roles = _roles(chosen.labels, tables, ledger)
    twins = namesakes({photo: (label, roles[photo]) for photo, label in chosen.labels.items()})
    if not reading.images:
        _check_one_set(source, chosen, twins, tables)

    for table in tables:
        absent = [f"line {line}" for line, found in zip(table.lines, table.photos, strict=True) if not found]
        if table.file in chosen.tables:
            ledger.leave_out(len(absent), "row", f"of {table.file.name} whose image was not found", absent)
    unused = [table.file for table in tables if table.file not in chosen.tables and set(table.roles) == {None}]
    ledger.leave_out_files(unused, "with no labels")
    kept = list(usable if reading.images else photos) if ledger.keeps_unlabelled else sorted(chosen.labels, key=str)
    left_out = set(photos) - set(kept)
    why = "with no label, or that --images does not match" if reading.images else "with no label"
    ledger.leave_out_files([photo for photo in photos if photo in left_out], why, "image")
    return Piece(
        str(source),
        np.array(kept),
        np.array([chosen.labels.get(photo, "") for photo in kept], object),
        np.array([roles.get(photo, Role.TEST) for photo in kept], np.int8),
        chosen.column,
        groups=_groups(kept, chosen, twins, tables, reading, ledger),
    )


def _choose(
    source: object, photos: Sequence[File], tables: Sequence[PhotoTable], reading: Reading, ledger: Ledger
) -> Labelling:
    """The labelling that the flags or the data single out. It has no labels if there is none."""
    wanted, given = column_key(reading.label_column or ""), reading.labels
    if given == BY_NAMES:
        return next(iter(by_names(photos, asked_for=True)), Labelling.empty())
    folders = by_folders(photos, wanted, bool(given)) if given in (None, BY_FOLDERS) and wanted in LEVELS else []
    # Beside class folders, first and last speak of those.
    column = "" if folders else wanted
    listed = by_tables(tables, column, column_key(reading.group_column or "")) if given != BY_FOLDERS else []
    if given not in (None, BY_FOLDERS):
        listed = [each for each in listed if any(file.is_named(given) for file in each.tables)]
    names = [] if given or wanted not in LEVELS else by_names(photos, asked_for=False)

    if stated := [each for each in listed if each.standing == Standing.STATED]:
        listed, names = stated, []
    elif wanted and folders:
        listed = [each for each in listed if folders[0].joined_with(each)]
    agreed = [both for one, other in product(folders, listed) if (both := one.joined_with(other))]
    agreed = agreed or [one for one, other in product(folders + listed, names) if one.joined_with(other)]
    if agreed and not (stated[1:] and len(agreed) < len(stated)):
        return agreed[0]
    if stated and folders:
        ledger.note("The labels come from the table, which groups the images otherwise than their folders do.")
    # Names are often those of a camera or a patient, so they count against folders only if every folder has them all.
    crossing = [] if wanted else [each for each in names if all(_has_every_pair(each, other) for other in folders)]
    implied = any(each.standing == Standing.IMPLIED for each in listed)
    readings = stated or [*folders, *listed, *([] if implied else crossing)]
    if len(readings) == 1 and readings[0].standing > Standing.POSSIBLE:
        return readings[0]
    if not readings:
        return Labelling.empty()
    raise _UnclearError(_labels_refusal(source, readings, tables), readings)


def _has_every_pair(first: Labelling, second: Labelling) -> bool:
    pairs = {(first.labels[photo], second.labels[photo]) for photo in first.labels.keys() & second.labels.keys()}
    return len(pairs) == len(first.classes()) * len(second.classes())


def _labels_refusal(source: object, readings: Sequence[Labelling], tables: Sequence[PhotoTable]) -> str:
    if [each.chosen_by for each in readings] == OUTER_AND_INNER:
        ways = (
            f"For {len(each.labels):,} images in the classes {some_of(in_natural_order(each.classes()), 4)}, "
            f"give {each.flags()}."
            for each in readings
        )
        return f"{source} can be read in two ways. {' '.join(ways)}"
    lines = [f"{source} does not say which labels to use. Choose with the flags of one line:"]
    lines += [f"  {each.flags()}: {each.describe()}" for each in readings[:MOST_READINGS]]
    open_tables = {file for each in readings if each.standing == Standing.POSSIBLE for file in each.tables}
    for table in [each for each in tables if each.file in open_tables][:1]:
        columns = some_of([table.names[at] for at in table.others], MOST_READINGS)
        lines.append(f"{table.file.name} has no column named label. It takes --label-column one of: {columns}.")
    return "\n".join(lines)


def _for_a_model(
    source: object, photos: Sequence[File], tables: Sequence[PhotoTable], reading: Reading, ledger: Ledger
) -> Labelling:
    """The labelling to score a trained model by, which may be empty. Its class names settle which one is meant."""
    known = set(map(spelling, ledger.model_classes))

    def known_share(labelling: Labelling) -> float:
        return float(np.mean([spelling(name) in known for name in labelling.classes()] or [False]))

    try:
        chosen = _choose(source, photos, tables, reading, ledger)
    except _UnclearError as doubt:
        sure = [each for each in doubt.readings if each.standing > Standing.POSSIBLE and known_share(each) > 0.5]
        chosen = sure[0] if len(sure) == 1 else Labelling.empty()
        if not chosen.labels:
            ledger.note(f"For an accuracy, choose the labels: {some_of([each.flags() for each in doubt.readings])}.")
    if not reading.labels and chosen.chosen_by.labels == BY_NAMES and not known_share(chosen):
        return Labelling.empty()
    in_folders = {photo: class_name(name) for photo in photos for name in photo.route[:-1] if spelling(name) in known}
    return chosen if chosen.labels else Labelling(Reading(labels=BY_FOLDERS), in_folders)


def _roles(labels: dict[File, str], tables: Sequence[PhotoTable], ledger: Ledger) -> dict[File, Role]:
    """The part that a table puts each photo in, or else that its folders or the start of its name do."""
    listed = defaultdict(set)
    for photo, role in (each for table in tables for each in table.by_photo(table.roles)):
        if role is not None:
            listed[photo].add(role)
    if 2 * sum({Role.TRAIN, Role.TEST} <= roles for roles in listed.values()) > len(listed):
        ledger.note("The tables divide the images into parts in several ways, so none of those is used.")
        listed.clear()
    places = {(photo.route[:-1], label) for photo, label in labels.items()}
    by_place = {
        (route, label): role_of(*(name for name in route if spelling(class_name(name)) != spelling(label)))
        for route, label in places
    }
    if set(by_place.values()) == {Role.TRAIN} and not listed:
        by_name = {photo: ROLES.get(re.split(r"[^a-z]", photo.name.casefold())[0]) for photo in labels}
        if None not in by_name.values():
            return {photo: role or Role.TRAIN for photo, role in by_name.items()}
    return {
        photo: max(listed[photo]) if photo in listed else by_place[photo.route[:-1], label]
        for photo, label in labels.items()
    }


def _check_one_set(source: object, chosen: Labelling, twins: list[list[File]], tables: Sequence[PhotoTable]) -> None:
    """Refuses photos that are several sets, such as images and masks, unless each has its own row of labels."""
    meant = {row[0] for table in tables if table.file in chosen.tables for row in table.photos if len(row) == 1}
    globs, pair = ([], []) if meant >= chosen.labels.keys() else find_sets(list(chosen.labels), twins)
    if globs:
        example = " and ".join("/".join(photo.route) for photo in pair)
        lines = [f"{source} holds more than one set of images, such as {example}. Choose with the flag of one line:"]
        for glob in (*globs, "*"):
            lines.append(
                f"  --images {shlex.quote(glob)}: {chosen.only(set(matching(list(chosen.labels), glob))).describe()}"
            )
        raise DepthlawError("\n".join(lines))


def _groups(
    photos: Sequence[File],
    chosen: Labelling,
    twins: list[list[File]],
    tables: Sequence[PhotoTable],
    reading: Reading,
    ledger: Ledger,
) -> np.ndarray:
    """[photo, 2]: the photo that each is a version of, and its value in the group column."""
    originals = {photo: f"file {group[0]}" for group in twins for photo in group}
    for photo, label in chosen.labels.items():
        if ROBOFLOW.search(re.sub(r"\.\w+$", "", photo.name)):
            originals[photo] = f"{label}/{original_stem(photo)}"
    in_column: dict[File, object] = {}
    for table in tables:
        if (keys := group_keys(table.file, table.names, list(table.rows.T), reading, ledger)) is not None:
            in_column.update(table.by_photo(keys))
    return np.array([[originals.get(photo, ""), in_column.get(photo, "")] for photo in photos], object)
