"""Turns `--data NAME|PATH` into a dataset."""

from depthlaw.data.dataset import Dataset
from depthlaw.data.fashion import load_fashion, load_sample
from depthlaw.errors import DepthlawError


def load_dataset(source: str, label_column: str | None = None) -> Dataset:
    if source == "sample":
        return load_sample()
    if source == "fashion-mnist":
        return load_fashion()
    raise DepthlawError(f"unknown data {source}. Use fashion-mnist or sample.")
