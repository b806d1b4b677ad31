"""A dataset's parts, and pixels as a model takes them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Split, pool_of
from depthlaw.errors import DepthlawError
from depthlaw.resnet.record import Preprocessing

MOST_VALIDATION = 5000
MOST_MEASURED_PIXELS = 1 << 23


def split_for_resnet(dataset: Dataset, split: str, n_train: int | None = None) -> Split:
    """The test set is the data's own, or else a seeded sixth. Up to a twelfth of the rest validates."""
    if len(dataset) < 6:
        raise DepthlawError(f"{dataset.name} has {len(dataset)} images, and a ResNet needs at least 6. Add images.")
    if split == "official" and dataset.official_test is None:
        aside = np.random.default_rng(0).permutation(len(dataset)) < len(dataset) // 6
        dataset = replace(dataset, official_test=aside)
    pool, test = pool_of(dataset, split), np.flatnonzero(dataset.is_test)
    end = len(pool) if len(test) else pool.cut_before(len(pool) - len(pool) // 6)
    validation = min(MOST_VALIDATION, end // 12)
    n_train = n_train or pool.cut_before(end - validation) or end
    if n_train > end:
        raise DepthlawError(
            f"n_train {n_train:,} does not fit: {dataset.name} has {end:,} images outside its test set. "
            "Lower --n-train."
        )
    held_out = pool.order[pool.cut_from(n_train) : end][:validation]
    return Split(pool.order[:n_train], held_out, test if len(test) else pool.order[end:])


def measure_preprocessing(dataset: Dataset, train: np.ndarray) -> Preprocessing:
    """Each channel's mean and deviation, over the first few million training pixels."""
    _, height, width, channels = dataset.images.shape
    pixels = dataset.images[train[: max(1, MOST_MEASURED_PIXELS // (height * width))]].reshape(-1, channels)
    white = np.iinfo(pixels.dtype).max
    mean, sd = pixels.mean(axis=0) / white, pixels.std(axis=0) / white
    return Preprocessing(shape=(height, width, channels), mean=mean.tolist(), sd=np.where(sd > 0, sd, 1).tolist())


class Scaler:
    """Whole-number pixels, [image, row, column, channel], to standardised floats on a device."""

    def __init__(self, intake: Preprocessing, device: torch.device) -> None:
        self.device, self.preprocessing = device, intake
        self.mean, self.sd = torch.tensor(intake.mean, device=device), torch.tensor(intake.sd, device=device)

    def upload(self, images: np.ndarray) -> Tensor:
        """Eight-bit pixels stay bytes. Torch can do little with uint16, so those become floats from 0 to 255."""
        return torch.tensor(images if images.dtype == np.uint8 else images / np.float32(257), device=self.device)

    def __call__(self, uploaded: Tensor) -> Tensor:
        """Grey images become colour for a model of three channels."""
        return (uploaded / 255 - self.mean) / self.sd

    def for_model(self, scaled: Tensor) -> Tensor:
        return to_model_size(channels_first(scaled), scaled.shape[1:], self.preprocessing)


def channels_first(images: Tensor) -> Tensor:
    """The shape that a model takes. The memory stays channels-last."""
    return images.permute(0, 3, 1, 2)


def to_model_size(images: Tensor, shape: Sequence[int], preprocessing: Preprocessing) -> Tensor:
    """Enlarges [image, channel, row, column], whose height and width `shape` begins with, for a pretrained model."""
    if tuple(shape[:2]) == preprocessing.shape[:2]:
        return images
    resized = torch.nn.functional.interpolate(images, preprocessing.shape[:2], mode="bilinear")
    return resized.contiguous(memory_format=torch.channels_last)
