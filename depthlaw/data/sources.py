"""Turns `--data NAME|PATH` into a dataset."""

import re
from pathlib import Path

from depthlaw.data import keras_sets
from depthlaw.data.assemble import Part, assemble, in_content_order
from depthlaw.data.csv_images import read_csv
from depthlaw.data.dataset import Dataset
from depthlaw.data.fashion import as_fashion, load_fashion, load_sample
from depthlaw.data.folder import read_folder
from depthlaw.data.idx import find_image_files, read_pair
from depthlaw.data.npz import read_npz
from depthlaw.errors import DepthlawError
from depthlaw.terminal import printable

BUILTIN = ("fashion-mnist", "sample", *keras_sets.NAMES)
CSV_NAME = re.compile(r"\.(csv|tsv|txt)(\.gz)?$", re.IGNORECASE)


def is_builtin(source: str) -> bool:
    """A name wins over a folder of that name, which `./mnist` reaches."""
    return source in BUILTIN


def load_dataset(source: str, label_column: str | None = None) -> Dataset:
    path = Path(source).expanduser()
    if label_column and not CSV_NAME.search(path.name):
        raise DepthlawError(f"label_column is for a CSV, and {source} is not one. Leave it out.")
    if source == "sample":
        return load_sample()
    if source == "fashion-mnist":
        return load_fashion()
    if is_builtin(source):
        return keras_sets.load_keras_set(source)
    dataset = assemble(printable(path.absolute().name), path, _read(path, label_column))
    return as_fashion(dataset) or in_content_order(dataset)


def _read(path: Path, label_column: str | None) -> list[Part]:
    suffix = path.suffix.lower()
    if path.is_dir():
        return [read_pair(images) for images in find_image_files(path)] or read_folder(path)
    if not path.is_file():
        raise DepthlawError(f"data {path} is not a file or folder. Give a path, or one of: {', '.join(BUILTIN)}.")
    if suffix == ".npz":
        return read_npz(path)
    if CSV_NAME.search(path.name):
        return read_csv(path, label_column)
    if ".tar" not in path.suffixes and (suffix in (".gz", "") or "idx" in path.name or "ubyte" in path.name):
        return [read_pair(path)]
    raise DepthlawError(f"{path} is not IDX, .npz or .csv. Unpack it, or save it as one of those.")


def load_recorded(
    name: str, builtin: bool, identity: str, split: str, source: str | None, label_column: str | None
) -> Dataset:
    """The data that some results were made from. They record its content and not its path, so `source` gives that."""
    if source is None and not (builtin and is_builtin(name)):
        raise DepthlawError(f"these results were made from {name}. Say where that is with --data PATH.")
    dataset = load_dataset(source or name, label_column)
    if dataset.identity(split) != identity:
        raise DepthlawError(
            f"different data: {source or name} has the hash {dataset.identity(split)[:12]}, and the results were made "
            f"from {name}, {identity[:12]}. Give that with --data."
        )
    return dataset
