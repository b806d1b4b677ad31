"""Chooses the reader for a path, and accounts for every file under it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import combinations
from pathlib import Path

from depthlaw.data.formats import arrays, csv_cells
from depthlaw.data.formats.columns import column_key
from depthlaw.data.formats.image_sets import matching
from depthlaw.data.formats.image_tables import read_csv, read_parquet
from depthlaw.data.formats.labelling import files_beside
from depthlaw.data.formats.listing import File, list_folder, list_zip
from depthlaw.data.formats.photo_labels import LEVELS, label_photos, usable_photos
from depthlaw.data.formats.photo_tables import SUFFIXES as TABLE_SUFFIXES
from depthlaw.data.formats.photo_tables import PhotoTable, find_photo_tables, read_table
from depthlaw.data.formats.photos import is_photo
from depthlaw.data.names import set_name
from depthlaw.data.pieces import Ledger, Piece, UnusableError
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import BY_FOLDERS, BY_NAMES, Reading
from depthlaw.support.outputs import FIGURE
from depthlaw.support.terminal import some_of

SAVE = 'then save it with np.savez("data.npz", x=images, y=labels)'
PICKLE = (
    f"a pickle, which could run code when loaded. If you trust it, load it in Python, {SAVE}. "
    "For CIFAR, give --data cifar10 or cifar100"
)
FOREIGN = {
    **dict.fromkeys((".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib"), PICKLE),
    ".mat": f"a MATLAB file. Load it with scipy.io.loadmat, put the images along the first axis, {SAVE}",
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), f"an HDF5 file. Load it with h5py, {SAVE}"),
    ".arrow": "an Arrow file. Load it with datasets.load_from_disk, then save it with to_parquet",
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar", ".xz", ".bz2"), "an archive. Unpack it, and give the folder"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet. Save it as CSV"),
}
KNOWN = "Give IDX, .npz, .npy, CSV or Parquet files, or images in a subfolder for each class"
HEAD = 256
SMALLEST_FIGURE = 3000
"""Smaller PNG files are not opened, since a dataset may have very many."""
HEADERS = re.compile(r"\W*(name\W+class\W+probability|study\W+grid\W+depth\W+seed\W+status)\b")
"""Matches the header of depthlaw's tables of predictions and of runs, however a spreadsheet has saved them since."""


def _kind(file: File) -> str | None:
    if is_photo(file):
        return "images"
    if file.suffix in csv_cells.SUFFIXES:
        return "CSV"
    if file.suffix in arrays.SUFFIXES:
        return "NumPy"
    return "Parquet" if file.suffix in (".parquet", ".pq") else "IDX" if arrays.IDX_TAIL.search(file.name) else None


def _foreign(files: Sequence[File]) -> str:
    """A sentence on the largest file of a kind that depthlaw knows of and does not read, if there is one."""
    for file in sorted(files, key=lambda file: -file.size)[:20]:
        if file.suffix in FOREIGN:
            return f"{file} is {FOREIGN[file.suffix]}."
        if not file.suffix and file.size:
            with file.unpacked() as stream:
                if stream.read(1) == b"\x80":
                    return f"{file} is {PICKLE}."
    return ""


def read_path(path: Path, reading: Reading, ledger: Ledger, stack: ExitStack) -> list[Piece]:
    """Reads the images at a path. Photos in the pieces are not decoded yet, and can be opened until `stack` closes."""
    if path.is_dir():
        return _read_files(path, list_folder(path), reading, ledger, stack)
    file = File.at(path)
    kind = _kind(file)
    if kind in ("CSV", "Parquet") or file.suffix == ".zip" or (kind == "images" and ledger.keeps_unlabelled):
        return _read_files(path, [file], reading, ledger, stack)
    if (refusal := _foreign([file])) or kind == "images" or not (kind or file.suffix == ""):
        raise DepthlawError(refusal or f"{path} is not a dataset that depthlaw reads. {KNOWN}.")
    # A file that holds only images has its labels in a file beside it.
    beside = (File.at(each) for each in sorted(path.parent.iterdir()) if each.is_file() and each != path)
    labels = [each for each in beside if _kind(each) == kind and set_name(each.name) & {*arrays.LABEL_WORDS}]
    own = set_name(file.name) - arrays.KIND_WORDS
    pairs = [
        each
        for each in labels
        if kind != "NumPy" or reading.label_column or set_name(each.name) - arrays.KIND_WORDS == own
    ]
    return _one_set(path, arrays.read_arrays(path, [file, *pairs], reading, ledger, only=file), ledger)


def _read_files(source: Path, files: list[File], reading: Reading, ledger: Ledger, stack: ExitStack) -> list[Piece]:
    """Reads the IDX files if there are any, and otherwise the kind of file that has the most bytes."""
    for _ in range(2):  # a download is often a zip of zips
        if not any(_kind(file) in ("images", "IDX", "NumPy", "Parquet") for file in files):
            names = {file.route for file in files}
            packed = [f for f in files if f.suffix == ".zip" and (*f.route[:-1], f.name[:-4]) not in names]
            files = [each for file in files for each in (list_zip(file, stack) if file in packed else [file])]
    files = _chosen(source, files, reading, ledger)
    kinds: dict[str, list[File]] = defaultdict(list)
    photos = list(filter(is_photo, files))
    tables = find_photo_tables(files, usable_photos(photos, reading))
    listing = {table.file for table in tables}
    others = [file for file in files if file not in listing and not is_photo(file)]
    listing |= {file for kind in files_beside(others, photos) if kind[0].suffix in TABLE_SUFFIXES for file in kind}
    for file in files:
        if kind := "images" if file in listing else _kind(file):
            kinds[kind].append(file)

    refusals = []
    for kind in sorted(kinds, key=lambda kind: (kind != "IDX", -sum(file.size for file in kinds[kind]))):
        attempt = Ledger(ledger.model_classes)
        try:
            if kind == "images":
                _check_table_is_there(files, tables, reading)
                pieces = [label_photos(source, photos, tables, others, reading, attempt)]
            elif kind in ("IDX", "NumPy"):
                pieces = _one_set(source, arrays.read_arrays(source, kinds[kind], reading, attempt), attempt)
            else:
                pieces = _one_set(source, _read_tables(kinds[kind], reading, attempt), attempt)
        except UnusableError as error:
            refusals.append(str(error))
            continue
        used = set(kinds[kind]).difference(others if kind == "images" else ())
        unused = [file for file in files if file not in used]
        # A few stray pictures beside the real data, in a format that is not read, are no dataset.
        if sum(file.size for file in unused if file.suffix in FOREIGN) > 20 * sum(file.size for file in used):
            break
        ledger.notes += attempt.notes
        ledger.leave_out_files(unused, f"beside the {kind}{'' if kind == 'images' else ' data'}")
        return pieces
    found = some_of(sorted({file.suffix or file.name for file in files})) or "no files"
    raise DepthlawError(
        " ".join([*refusals[:1], _foreign(files)]).strip() or f"{source} holds no dataset, only {found}. {KNOWN}."
    )


def _chosen(source: Path, files: list[File], reading: Reading, ledger: Ledger) -> list[File]:
    """The files to read: not those that depthlaw wrote or `--images` rules out, but any table of labels elsewhere."""
    if reading.images and not (matched := matching(files, reading.images)):
        example = f" It has paths such as {'/'.join(files[0].route)}." if files else ""
        raise DepthlawError(f"--images {reading.images} matches no file in {source}.{example} Give another pattern.")
    if reading.images and not any(map(is_photo, matched)):
        ledger.leave_out_files(sorted(set(files) - set(matched), key=str), "that --images does not match")
        files = matched
    if reading.labels not in (None, BY_FOLDERS, BY_NAMES):
        assert reading.labels
        if not any(file.is_named(reading.labels) for file in files if file.suffix in TABLE_SUFFIXES):
            if not (table := Path(reading.labels).expanduser()).is_file():
                raise DepthlawError(f"--labels {table} is not a file. Give a CSV, or {BY_FOLDERS} or {BY_NAMES}.")
            files = [*files, File.at(table)]
    if reading.labels and not any(map(is_photo, files)):
        raise DepthlawError(f"--labels is for image files, and {source} has none. Leave it out.")
    own = set(filter(written_by_depthlaw, files))
    ledger.leave_out_files(sorted(own, key=str), "that depthlaw wrote")
    if reading.labels and any(file.is_named(reading.labels) for file in own):
        raise DepthlawError(f"{reading.labels} holds depthlaw's own predictions. Give a table of true labels.")
    return [file for file in files if file not in own]


def _check_table_is_there(files: Sequence[File], tables: Sequence[PhotoTable], reading: Reading) -> None:
    """Refuses flags that speak of a table which lists none of the photos."""
    columns = {column_key(each or "") for each in (reading.label_column, reading.group_column)} - {*LEVELS}
    absent = [name for name in columns if not any(name in table.names or name.isdigit() for table in tables)]
    given = reading.labels if reading.labels not in (BY_FOLDERS, BY_NAMES) else None
    if not absent and (not given or any(table.file.is_named(given) for table in tables)):
        return
    listing, example = {table.file for table in tables}, "/".join(next(filter(is_photo, files)).route)
    for file in (each for each in files if each.suffix in TABLE_SUFFIXES and each not in listing):
        header = map(column_key, read_table(file)[0][:1].ravel())
        if (given and file.is_named(given)) or not set(absent).isdisjoint(header):
            raise DepthlawError(f"no column of {file} names the images, such as {example}. Make the names match.")
    known = some_of(list(dict.fromkeys(name for table in tables for name in table.names)), 12)
    raise DepthlawError(
        f"no table of the images has a column named {absent[0] if absent else given}. "
        + (f"Give one of: {known}." if known else "Add such a table, or leave the flag out.")
    )


def _read_tables(files: Sequence[File], reading: Reading, ledger: Ledger) -> dict[Piece, frozenset[str]]:
    """Each table of labelled images, with the name of its set. Faults in several files are named together."""
    pieces, faults, unusable = {}, [], {}
    for file in sorted(files, key=lambda file: -file.size):
        try:
            read = read_csv if _kind(file) == "CSV" else read_parquet
            pieces[read(file, reading, ledger)] = set_name(*file.route) - {"gz", file.suffix[1:]}
        except UnusableError as error:
            unusable[file] = error
        except DepthlawError as error:
            faults.append(str(error))
    if faults:
        raise DepthlawError("\n".join(faults[:20]))
    if not pieces:
        raise next(iter(unusable.values()))
    ledger.leave_out_files(list(unusable), "with no labelled images")
    return pieces


def _one_set(source: object, pieces: dict[Piece, frozenset[str]], ledger: Ledger) -> list[Piece]:
    """Refuses files that give the same labels to the same part under different names, such as EMNIST's sets."""
    facts = {piece: (set(piece.roles.tolist()), set(piece.labels) - {""}) for piece in pieces}
    for first, second in () if ledger.keeps_unlabelled else combinations(pieces, 2):
        if pieces[first] != pieces[second] and all(a & b for a, b in zip(facts[first], facts[second], strict=True)):
            raise DepthlawError(
                f"{source} holds more than one dataset: {first.source}, and {second.source}. Choose one with "
                "--images GLOB, or give one file. If they are one dataset, name them alike and number them."
            )
    return list(pieces)


def written_by_depthlaw(file: File) -> bool:
    is_table = file.suffix in csv_cells.SUFFIXES
    if not is_table and (file.suffix != ".png" or file.size < SMALLEST_FIGURE):
        return False
    with suppress(OSError, DepthlawError), file.unpacked() as stream:  # its reader will say what is wrong with it
        head = stream.read(HEAD)
        return bool(
            HEADERS.match(head.replace(b"\0", b"").decode("ascii", "ignore"))
            if is_table
            else re.search(FIGURE.mark, head)
        )
    return False
