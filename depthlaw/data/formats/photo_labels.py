"""Reads image files as labelled data. It lists every way that it finds, and refuses to guess among several."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from glob import escape
from itertools import product

import numpy as np

from depthlaw.data.formats.class_folders import OUTER_AND_INNER, by_folders, by_names, doubtful_folder
from depthlaw.data.formats.columns import ONE_LABEL, column_key, group_keys, named_label
from depthlaw.data.formats.image_sets import (
    ROBOFLOW,
    find_sets,
    matching,
    namesakes,
    original_stem,
    without_annotations,
)
from depthlaw.data.formats.labelling import Labelling, Standing, unread_labels
from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photo_tables import PhotoTable, by_tables
from depthlaw.data.labels import as_written, in_natural_order, spelling
from depthlaw.data.names import ROLES, Role, role_of
from depthlaw.data.pieces import Ledger, Piece, UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import BY_FOLDERS, BY_NAMES, Reading
from depthlaw.support.terminal import some_of

MOST_READINGS = 12
LEVELS = ("", "first", "last")
SAVE_AS_CSV = "Save them as a CSV with a column of file names and a column named label."
NO_BOXES = "depthlaw gives each whole image one class, so cut the boxes out into a folder for each class."


class _UnclearError(DepthlawError):
    def __init__(self, message: str, readings: Sequence[Labelling]) -> None:
        super().__init__(message)
        self.readings = readings


def usable_photos(photos: Sequence[File], reading: Reading) -> list[File]:
    return matching(photos, reading.images) if reading.images else without_annotations(photos)


def label_photos(
    source: object,
    photos: Sequence[File],
    tables: Sequence[PhotoTable],
    others: Sequence[File],
    reading: Reading,
    ledger: Ledger,
) -> Piece:
    """`others` are the files that are neither photos nor `tables` of them."""
    usable = usable_photos(photos, reading)

    def choose() -> Labelling:
        chosen = _choose(source, usable, tables, reading, ledger)
        if not (reading.labels or reading.label_column):
            _check_nothing_else_labels(source, chosen, usable, tables, others)
        return chosen

    if ledger.keeps_unlabelled:
        chosen = _for_a_model(choose, usable, reading, ledger)
    elif not (chosen := choose()).labels:
        for table in tables:
            if (at := named_label(table.names, table.others)) is not None:
                raise DepthlawError(f"{table.file} has no label in its column {table.header[at]}. Fill that in.")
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
    kept = list(usable if reading.images else photos) if ledger.keeps_unlabelled else list(chosen.labels)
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
        return next(iter(by_names(photos, asked_for=True)), Labelling())
    folders = by_folders(photos, wanted, bool(given)) if given in (None, BY_FOLDERS) and wanted in LEVELS else []
    # Where there are class folders, `--label-column first` and `last` choose their level, and not a table's column.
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
    agreed = agreed or [
        replace(one, is_weak=both.is_weak)
        for one, other in product(folders + listed, names)
        if (both := one.joined_with(other))
    ]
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
        return Labelling()
    raise _UnclearError(_labels_refusal(source, readings, tables), readings)


def _check_nothing_else_labels(
    source: object, chosen: Labelling, photos: Sequence[File], tables: Sequence[PhotoTable], others: Sequence[File]
) -> None:
    """Refuses a labelling that the user did not ask for, or the lack of one, if the real labels may be going unread."""
    anyway = f" For {chosen.describe()}, give {chosen.flags()}." if chosen.labels else ""
    if not chosen.tables and (folder := doubtful_folder(photos, chosen)):
        raise _UnclearError(
            f"in {source}, the folder {folder} may be a class, or may hold images with no label. If it is a class, "
            f"give --labels {BY_FOLDERS}. If not, give --images {shlex.quote(f'!{escape(folder)}/*')}.",
            [chosen],
        )
    if chosen.labels and not chosen.is_weak:
        return
    for table in tables:
        if table.has_boxes and (table.file not in chosen.tables or not table.names):
            raise _UnclearError(f"{table.file} has boxes for detection. {NO_BOXES}{anyway}", [chosen])
    for unread in unread_labels(others, photos):
        if not unread.agrees_with(chosen):
            cure = NO_BOXES if unread.has_boxes else f"depthlaw does not read labels in that form. {SAVE_AS_CSV}"
            # With no labels and no sign of any in the file, the images may only be strays beside other data.
            if chosen.labels or unread.text:
                raise _UnclearError(f"in {source}, {unread.describe()}. {cure}{anyway}", [chosen])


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
        if table.names:
            columns = some_of([table.names[at] for at in table.others], MOST_READINGS)
            lines.append(f"{table.file.name} has no column named label. It takes --label-column one of: {columns}.")
        if table.has_boxes:
            lines.append(f"{table.file.name} seems to have boxes for detection. {NO_BOXES}")
        if table.has_several_labels:
            lines.append(f"{table.file.name} gives some images several labels. {ONE_LABEL}")
    return "\n".join(lines)


def _for_a_model(
    choose: Callable[[], Labelling], photos: Sequence[File], reading: Reading, ledger: Ledger
) -> Labelling:
    """The labelling to score a trained model by, which may be empty. Of several, the one with its classes is taken."""
    known = set(map(spelling, ledger.model_classes))

    def known_share(labelling: Labelling) -> float:
        return float(np.mean([spelling(name) in known for name in labelling.classes()] or [False]))

    try:
        chosen = choose()
    except _UnclearError as doubt:
        sure = [each for each in doubt.readings if each.standing > Standing.POSSIBLE and known_share(each) > 0.5]
        chosen = sure[0] if len(sure) == 1 else Labelling()
        if not chosen.labels and (ways := [each.flags() for each in doubt.readings if each.labels]):
            ledger.note(f"For an accuracy, choose the labels: {some_of(ways)}.")
    if not reading.labels and chosen.chosen_by.labels == BY_NAMES and not known_share(chosen):
        return Labelling()
    in_folders = {photo: as_written(name) for photo in photos for name in photo.route[:-1] if spelling(name) in known}
    if chosen.labels and chosen.chosen_by.labels != BY_FOLDERS:
        return chosen
    # A folder that has the name of one of the model's classes is that class, even if it is named like a part.
    return replace(chosen, chosen_by=Reading(labels=BY_FOLDERS), labels=in_folders | chosen.labels)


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
    by_place = {(route, label): role_of(*_without_its_class(route, label)) for route, label in places}
    if set(by_place.values()) == {Role.TRAIN} and not listed:
        by_name = {photo: ROLES.get(re.split(r"[^a-z]", photo.name.casefold())[0]) for photo in labels}
        if None not in by_name.values():
            return {photo: role or Role.TRAIN for photo, role in by_name.items()}
    return {
        photo: max(listed[photo]) if photo in listed else by_place[photo.route[:-1], label]
        for photo, label in labels.items()
    }


def _without_its_class(route: tuple[str, ...], label: str) -> tuple[str, ...]:
    """The folders on the way to a photo, without the innermost one that names its class, as in `valid/valid`."""
    own = max((at for at, name in enumerate(route) if spelling(name) == spelling(label)), default=len(route))
    return route[:own] + route[own + 1 :]


def _check_one_set(source: object, chosen: Labelling, twins: list[list[File]], tables: Sequence[PhotoTable]) -> None:
    """Refuses photos that are several sets, such as images and masks, unless each has its own row of labels."""
    meant = {row[0] for table in tables if table.file in chosen.tables for row in table.photos if len(row) == 1}
    globs, pair = ([], []) if meant >= chosen.labels.keys() else find_sets(chosen.labels, twins)
    if globs:
        example = " and ".join("/".join(photo.route) for photo in pair)
        lines = [f"{source} holds more than one set of images, such as {example}. Choose with the flag of one line:"]
        for glob in (*globs, "*"):
            labels = {photo: chosen.labels[photo] for photo in matching(list(chosen.labels), glob)}
            lines.append(f"  --images {shlex.quote(glob)}: {Labelling(labels=labels).describe()}")
        raise DepthlawError("\n".join(lines))


def _groups(
    photos: Sequence[File],
    chosen: Labelling,
    twins: list[list[File]],
    tables: Sequence[PhotoTable],
    reading: Reading,
    ledger: Ledger,
) -> np.ndarray:
    """The keys by which these photos are grouped, as `Piece.groups` describes them."""
    originals, in_other_folders = dict[File, str](), dict[File, str]()
    for group in twins:
        originals |= {photo: f"file {group[0]} in {photo.route[:-1]}" for photo in group}
        in_other_folders |= dict.fromkeys(group, f"file {group[0]}")
    for photo, label in chosen.labels.items():
        if ROBOFLOW.search(photo.stem):
            originals[photo], in_other_folders[photo] = f"{label}/{original_stem(photo)}", ""
    in_column: dict[File, object] = {}
    for table in tables:
        if (keys := group_keys(table.file, table.names, list(table.rows.T), reading, ledger)) is not None:
            in_column.update(table.by_photo(keys))
    return np.array(
        [[keys.get(photo, "") for keys in (originals, in_column, in_other_folders)] for photo in photos], object
    )
