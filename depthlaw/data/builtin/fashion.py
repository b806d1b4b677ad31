"""Fashion-MNIST, and the sample of it that ships in the package."""

import logging
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthlaw.data.assemble import assemble
from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.arrays import IDX_TAIL, read_arrays
from depthlaw.data.formats.listing import list_folder
from depthlaw.data.pieces import Ledger
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import AS_FOUND
from depthlaw.support.machine import cache_folder

NAME = "fashion-mnist"
CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
SHA256 = "323a48fca4fcc4d645b4ff3773dde515e0dd3b3502f15b549a3ade0be6637443"
"""The hash of the decoded images and labels. Debian recompressed the files, and MNIST's have the same names."""
URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("labels-idx1", "images-idx3")]
DEBIAN = Path("/usr/share/datasets/fashion-mnist")
TIMEOUT = 30
"""Seconds to wait for a connection, or for the next bytes."""
RETRIES = 3


def as_fashion(dataset: Dataset) -> Dataset | None:
    """The dataset with Fashion-MNIST's class names and test part, or None unless it is that set in its usual order."""
    if dataset.sha256 != SHA256:
        return None
    test = np.arange(len(dataset)) >= len(dataset) * 6 // 7
    return replace(dataset, name=NAME, classes=CLASSES, official_test=test, builtin=True)


def _read(folder: Path) -> Dataset:
    files = [file for file in list_folder(folder) if IDX_TAIL.search(file.name)]
    pieces = list(read_arrays(folder, files, AS_FOUND, Ledger())) if files else []
    dataset = as_fashion(assemble(NAME, folder, pieces, Ledger())) if pieces else None
    if dataset is None:
        raise DepthlawError(f"{folder} does not hold all of Fashion-MNIST.")
    return dataset


def load_fashion() -> Dataset:
    """Reads Fashion-MNIST from depthlaw's cache, Keras's cache or Debian's package, or else downloads it."""
    keras = Path(os.environ.get("KERAS_HOME") or Path.home() / ".keras")
    own, passed_over = cache_folder() / NAME, []
    for folder in filter(Path.is_dir, (own, keras / "datasets" / NAME, DEBIAN)):
        try:
            return _read(folder)
        except DepthlawError as error:
            passed_over.append(f"\nPassed over: {error}")
    try:
        return _download(own)
    except DepthlawError as error:
        raise DepthlawError(
            f"Fashion-MNIST is not on this machine, and its download failed: {error} Try again online, or install "
            f"Debian's dataset-fashion-mnist, or put its four .gz files in {own}, or use --data sample."
            + "".join(passed_over)
        ) from error


def _download(folder: Path) -> Dataset:
    """Downloads Fashion-MNIST. The files reach `folder` only once their content has been checked."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as staging:
        source = pooch.Pooch(Path(staging), URL, dict.fromkeys(FILES), retry_if_failed=RETRIES)
        for name in FILES:
            try:
                source.fetch(name, downloader=pooch.HTTPDownloader(timeout=TIMEOUT))
            except OSError as error:
                raise DepthlawError(f"{name}: {error.strerror or type(error).__name__}.") from error
        dataset = _read(Path(staging))
        folder.mkdir(exist_ok=True)
        for name in FILES:
            Path(staging, name).replace(folder / name)
    return dataset


def load_sample() -> Dataset:
    """The first 500 training and 100 test images of each class, ordered by label and then by pixels."""
    with np.load(Path(__file__).with_name("sample.npz")) as file:
        return Dataset("sample", file["images"], file["labels"], CLASSES, file["official_test"], builtin=True)
