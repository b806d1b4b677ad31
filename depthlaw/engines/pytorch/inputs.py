"""Turns a dataset's pixels into a model's inputs, on the model's device."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from depthlaw.data.averaging import averaging_shares
from depthlaw.data.dataset import Dataset
from depthlaw.engines.pytorch.devices import inference_batch
from depthlaw.settings.resnet import Preprocessing

MOST_MEASURED_PIXELS = 1 << 23


def measure_preprocessing(dataset: Dataset, train: np.ndarray) -> Preprocessing:
    """Measures each channel's mean and standard deviation over the first few million training pixels."""
    _, height, width, channels = dataset.images.shape
    pixels = dataset.images[train[: max(1, MOST_MEASURED_PIXELS // (height * width))]].reshape(-1, channels)
    white = np.iinfo(pixels.dtype).max
    mean, sd = pixels.mean(axis=0) / white, pixels.std(axis=0) / white
    return Preprocessing(shape=(height, width, channels), mean=mean.tolist(), sd=np.where(sd > 0, sd, 1).tolist())


class Scaler:
    """Uploads pixels of [image, row, column, channel], standardises them, and resizes them for the model."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.device, self.preprocessing = device, preprocessing
        self.mean = torch.tensor(preprocessing.mean, device=device)
        self.sd = torch.tensor(preprocessing.sd, device=device)

    def upload(self, images: np.ndarray) -> Tensor:
        """Eight-bit pixels stay bytes. PyTorch can do little with uint16, so those become floats from 0 to 255."""
        return torch.tensor(images if images.dtype == np.uint8 else images / np.float32(257), device=self.device)

    def __call__(self, uploaded: Tensor) -> Tensor:
        """Returns standardised [image, channel, row, column], with as many channels as the model takes."""
        return ((uploaded / 255 - self.mean) / self.sd).permute(0, 3, 1, 2)

    def for_model(self, standardised: Tensor) -> Tensor:
        return to_model_size(standardised, standardised.shape[2:], self.preprocessing)

    def batches(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Yields the model's inputs for predicting images of one size, each of which may have 8 or 16 bits."""
        remaining, size = iter(images), inference_batch(self.device, *self.preprocessing.shape[:2])
        while batch := list(islice(remaining, size)):
            if len({image.dtype for image in batch}) > 1:
                batch = [image * np.uint16(257) if image.dtype == np.uint8 else image for image in batch]
            yield self.for_model(self(self.upload(np.stack(batch))))


def to_model_size(images: Tensor, shape: Sequence[int], preprocessing: Preprocessing) -> Tensor:
    """Resizes [image, channel, row, column] to the model's size. `shape` begins with their height and width."""
    if tuple(shape[:2]) == preprocessing.shape[:2]:
        return images
    if preprocessing.resizing == "area":
        rows, columns = (torch.tensor(averaging_shares(size, preprocessing.shape[0])).to(images) for size in shape[:2])
        return rows @ images @ columns.T
    resized = torch.nn.functional.interpolate(images, preprocessing.shape[:2], mode=preprocessing.resizing)
    return resized.contiguous(memory_format=torch.channels_last)
