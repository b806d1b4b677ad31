"""Turns pictures into embeddings, with a model from a checkpoint or from the Hugging Face Hub."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from depthlaw.data.formats.photos import fit_pixels
from depthlaw.engines.pytorch.devices import choose_device
from depthlaw.engines.pytorch.hub import from_hub
from depthlaw.engines.pytorch.inputs import Scaler
from depthlaw.engines.pytorch.resnet import ResNet, folded, model_with
from depthlaw.engines.pytorch.trainer import predict
from depthlaw.errors import DepthlawError
from depthlaw.resnet.checkpoint import load_checkpoint, weights_sha256
from depthlaw.settings.reading import Fit
from depthlaw.settings.resnet import Preprocessing


@dataclass(frozen=True)
class Encoder:
    source: str
    """The model's name on the Hub, or its absolute path."""
    model: ResNet
    preprocessing: Preprocessing
    epochs_left: int = 0
    fit: Fit | None = None

    def fingerprint(self) -> str:
        """Returns a hash that two encoders share exactly when their embeddings can be compared."""
        content = weights_sha256(self.model.state_dict()) + self.preprocessing.model_dump_json()
        return hashlib.sha256(content.encode()).hexdigest()


def load_encoder(source: str) -> Encoder:
    path = Path(source)
    # A folder under results/ looks like a Hub name, but is never one.
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not path.exists() and path.parts[0] != "results":
        try:
            return Encoder(source, *from_hub(source)[:2])
        except DepthlawError as error:
            raise DepthlawError(f"{source} is not a folder here, and {error}") from error
    record, weights, _ = load_checkpoint(path)
    model = model_with(record.architecture, weights)
    return Encoder(str(path.resolve()), model, record.intake, record.epochs_left, record.data.fit)


def embed(encoder: Encoder, pictures: Iterable[np.ndarray], device: str = "auto") -> np.ndarray:
    """Returns a row of unit length for each picture, which is [row, column, channel] pixels of any size."""
    wanted, target = encoder.preprocessing, choose_device(device)
    fitted = (fit_pixels(picture, wanted.shape, encoder.fit, wanted.crop, wanted.resampling) for picture in pictures)
    return torch.nn.functional.normalize(features_of(encoder.model, Scaler(wanted, target), fitted), dim=1).numpy()


def features_of(model: ResNet, scaler: Scaler, images: Iterable[np.ndarray]) -> torch.Tensor:
    """Returns what the model's head reads for each of some images of one size, on the CPU."""
    headless = folded(model, scaler.device)
    headless.fc = torch.nn.Identity()
    return torch.cat([batch.cpu() for batch in predict(headless, scaler.batches(images))] or [torch.empty(0, 0)])
