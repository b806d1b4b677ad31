"""Fashion-MNIST, and the sample of it that ships in the package."""

import gzip
from pathlib import Path

import numpy as np

from depthlaw.data.dataset import Dataset

CLASSES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def load_fashion() -> Dataset:
    def read(kind: str, header: int) -> np.ndarray:
        files = (DEBIAN / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.concatenate([np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files])

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28, 1), read("labels-idx1", 8).astype(np.int32)
    return Dataset("fashion-mnist", images, labels, CLASSES, np.arange(len(labels)) >= 60_000, builtin=True)


def load_sample() -> Dataset:
    """The first 500 training and 100 test images of each class, ordered by label and then by pixels."""
    with np.load(Path(__file__).with_name("sample.npz")) as file:
        return Dataset("sample", file["images"], file["labels"], CLASSES, file["official_test"], builtin=True)
