"""The columns of a table that say what each image is: its label, and the part that it belongs to."""

import ast
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from depthlaw.data.formats.csv_cells import is_number
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import MISSING, is_whole, label_names, several_labels, spelling, value_of
from depthlaw.data.names import Role, only_names_a_part, role_in, role_of, words
from depthlaw.data.pieces import Ledger, UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.support.terminal import some_of

LABEL_NAMES = ("label", "labels", "class", "target", "y", "classid", "classname", "category", "finelabel")
SPLIT_NAMES = ("split", "usage", "set", "subset", "part", "partition", "dataset", "fold", "phase")
YES_OR_NO = {"1": True, "true": True, "0": False, "false": False}
SUBJECT_NAMES = re.compile(r"(patient|subject|lesion|person|participant|writer|video|group)(id)?")
ONE_LABEL = "depthlaw gives each image one class, so keep one label in each row."
ROW_NUMBER = re.compile(r"|id|index|image_?id|unnamed: \d+|__index_level_\d+__")


def column_key(name: str) -> str:
    return name.strip("# \t\ufeff").casefold()


def named_label(names: list[str], columns: list[int]) -> int | None:
    """Of `columns`, the one whose name says that it holds the labels."""
    spelled = {spelling(names[at]): at for at in reversed(columns)} if names else {}
    return next((spelled[name] for name in LABEL_NAMES if name in spelled), None)


def choose_label(source: object, names: list[str], columns: list[int], wanted: str, needed: bool) -> int | None:
    """Of `columns`, the one that the user named, that has a label's name, or that stands alone.

    If there is none, that is an error only if one is `needed`.
    """
    if wanted in names and wanted:
        return names.index(wanted)
    # A position may count from 0 or from 1, since only the ends can hold a label that has no name.
    if columns and wanted in ("first", "0", "1", "last", "-1", str(len(columns) - 1), str(len(columns))):
        return columns[0 if wanted in ("first", "0", "1") else -1]
    if wanted:
        raise UnusableError(
            f"{source} has no column named {wanted}. Give --label-column a name in its header, first or last."
        )
    if (named := named_label(names, columns)) is not None:
        return named
    if len(columns) == 1 or not needed:
        return columns[0] if len(columns) == 1 else None
    if not columns:
        raise UnusableError(f"{source} has no label column beside its {len(names):,} columns. Add one named label.")
    choices = some_of([names[at] for at in columns]) if names else "first, last"
    raise DepthlawError(f"{source} has no column named label. Give --label-column one of: {choices}.")


def find_roles(names: list[str], columns: Sequence[np.ndarray]) -> tuple[int | None, np.ndarray | None]:
    """The column that says which part each row is in, and those roles, if there is one."""
    for at, name in enumerate(names):
        if name in SPLIT_NAMES and all(map(only_names_a_part, parts := set(map(str, columns[at])))):
            roles = {part: role_of(part) for part in parts}
            return at, np.array([roles[str(cell)] for cell in columns[at]], np.int8)
        if words(name)[:1] == ["is"] and (role := role_in(name)) is not None:  # such as is_test or is_valid
            marked = np.array([YES_OR_NO.get(str(cell).casefold()) for cell in columns[at]])
            if None not in marked:
                return at, np.where(marked, role, Role.TEST if role is Role.TRAIN else Role.TRAIN).astype(np.int8)
    return None, None


def group_keys(
    file: File, names: list[str], columns: Sequence[np.ndarray], reading: Reading, ledger: Ledger
) -> np.ndarray | None:
    """Each row's value in the group column, if the table has that. Without one, a likely column is pointed out."""
    if reading.group_column:
        wanted = column_key(reading.group_column)
        return as_keys(columns[names.index(wanted)]) if wanted in names else None
    for name, cells in zip(names, () if ledger.keeps_unlabelled else columns, strict=False):
        if SUBJECT_NAMES.fullmatch(spelling(name)) and 1 < len(set(map(str, cells))) < len(cells):
            ledger.note(
                f"Images in {file.name} share a {name}. If one {name} must not be on both sides of the split, give "
                f"--group-column {shlex.quote(name)}."
            )
    return None


def as_keys(cells: np.ndarray) -> np.ndarray:
    """Text that is equal for equal values, and empty for a missing one."""
    keys = ("" if cell is None else value_of(cell) for cell in cells)
    return np.array([key * (key.casefold() not in MISSING) for key in keys], object)


def _only_label(cell: object, place: str) -> str:
    """The label in a cell, which may be a list of one label or of none, as JSON or Python writes it."""
    text = "" if cell is None else str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.startswith("[") and isinstance(listed := ast.literal_eval(text), list):
            if listed[1:]:
                raise DepthlawError(f"{place}: {text[:40]} is several labels for one image. {ONE_LABEL}")
            return str(listed[0]) if listed else ""
    return text


def row_labels(cells: np.ndarray, place: Callable[[int], str], is_confirmed: bool = False) -> np.ndarray:
    """Class names from a column that people may have typed. A slip is refused by its `place`.

    So are names that look like several tags, unless the user has confirmed the column by naming it.
    """
    written = [
        cell if isinstance(cell, str) and cell[:1] != "[" else _only_label(cell, place(row))
        for row, cell in enumerate(cells)
    ]
    names = label_names(place(0), np.array(written, object))
    if (tags := several_labels(set(names))) and (tags[1] or not is_confirmed):
        cure = ONE_LABEL + " If each such name is one class, name the column with --label-column." * (not tags[1])
        row = names.tolist().index(tags[0])
        raise DepthlawError(f"{place(row)}: {tags[0][:40]} looks like several labels for one image. {cure}")
    counts = Counter(names[names != ""])
    texts = [name for name in counts if not is_number(name)]
    usual = {spelling(name): name for name in sorted(texts, key=counts.__getitem__)}
    slips = {name: "not a whole number" for name in counts if is_number(name) and not is_whole(name)}
    numbers = {int(name): name for name in sorted(filter(is_whole, counts), key=counts.__getitem__)}
    for name in filter(is_whole, counts):
        if numbers[int(name)] != name:
            slips[name] = f"and other rows have {numbers[int(name)]}, which may be the same class or another"
    for name in texts:
        common = usual[spelling(name)]
        if counts[common] >= 4 * counts[name] and len(common) > 1:  # single letters may differ by case alone
            slips[name] = f"but most rows spell it {common[:20]}"
        elif counts[name] == 1 and len(texts) <= 2 and len(counts) > len(texts) + 1:
            slips[name] = "and the others are numbers"
    for row, name in enumerate(names if slips else ()):
        if name in slips:
            raise DepthlawError(f"{place(row)}: the label is {name[:20]}, {slips[name]}. Mend that row.")
    return names
