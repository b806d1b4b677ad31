"""MNIST, CIFAR-10 and CIFAR-100 through `keras.datasets`, cached as arrays.

TensorFlow runs once, in a process of its own that sees no GPU, so it never takes GPU memory.
"""

import io
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthlaw.data.assemble import assemble, in_content_order
from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.arrays import read_arrays
from depthlaw.data.formats.listing import File
from depthlaw.data.pieces import Ledger
from depthlaw.errors import DepthlawError, require_extra
from depthlaw.settings.reading import AS_FOUND
from depthlaw.support.files import write_atomically
from depthlaw.support.machine import cache_folder

NAMES = ("mnist", "cifar10", "cifar100")
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def load_keras_set(name: str) -> Dataset:
    path = cache_folder() / f"{name}.npz"
    try:
        pieces = read_arrays(path, [File.at(path)], AS_FOUND, Ledger())
    except (FileNotFoundError, DepthlawError):  # not cached yet, or the cache is damaged
        fetch(name, path)
        pieces = read_arrays(path, [File.at(path)], AS_FOUND, Ledger())
    dataset = in_content_order(assemble(name, path, list(pieces), Ledger()))
    return replace(dataset, builtin=True, classes=CIFAR10 if name == "cifar10" else dataset.classes)


def fetch(name: str, path: Path) -> None:
    require_extra("tensorflow", f"--data {name}", "tensorflow")
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "-1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "KERAS_BACKEND": "tensorflow",
    }
    command = [sys.executable, "-P", "-m", __name__, name, str(path)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if child.returncode:
        reason = (child.stderr.strip().splitlines() or ["it was killed"])[-1]
        raise DepthlawError(
            f"Keras could not load {name}: {reason[:300]}. Try again online, or give a copy of the data as --data PATH."
        )


def _export(name: str, path: Path) -> None:
    import keras

    (x_train, y_train), (x_test, y_test) = getattr(keras.datasets, name).load_data()
    file = io.BytesIO()
    np.savez(file, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    write_atomically(path, file.getvalue())


if __name__ == "__main__":
    _export(sys.argv[1], Path(sys.argv[2]))
