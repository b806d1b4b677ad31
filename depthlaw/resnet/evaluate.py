"""Accuracy, overall and by class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from depthlaw.data.sources import DataFinder
from depthlaw.engines.pytorch.precision import true_fp32
from depthlaw.engines.pytorch.resnet import ResNet
from depthlaw.resnet.checkpoint import load_checkpoint, model_with
from depthlaw.resnet.devices import batch_for, choose_device
from depthlaw.resnet.fold import folded
from depthlaw.resnet.inputs import Scaler, split_for_resnet
from depthlaw.resnet.record import ResNetRecord
from depthlaw.settings.reading import AS_FOUND, Reading


@dataclass(frozen=True)
class ClassScore:
    name: str
    images: int
    accuracy: float | None


@dataclass(frozen=True)
class Evaluation:
    record: ResNetRecord
    accuracy: float
    images: int
    classes: list[ClassScore]


@torch.inference_mode()
@true_fp32()
def classify(model: ResNet, scaler: Scaler, images: np.ndarray) -> np.ndarray:
    """In float32, on a folded copy."""
    model, step = folded(model, scaler.device), batch_for(scaler.device, *scaler.preprocessing.shape[:2])
    batches = (scaler.for_model(scaler(scaler.upload(images[at : at + step]))) for at in range(0, len(images), step))
    return torch.cat([model(batch).argmax(dim=1) for batch in batches]).cpu().numpy()


def evaluate(
    folder: str | Path, data: str | None = None, reading: Reading = AS_FOUND, device: str | torch.device = "auto"
) -> Evaluation:
    """On the test set of the data that it was trained on. `data` says where that is, unless it is built in."""
    checkpoint = load_checkpoint(Path(folder))
    record = checkpoint.record
    finder = DataFinder([data] if data else [], reading, record.photo_side())
    dataset = finder.find(record.data.name, record.data.builtin, record.data_sha256, record.split)
    test = split_for_resnet(dataset, record.split).test
    model, labels = model_with(record.architecture, checkpoint.weights), dataset.labels[test]
    right = classify(model, Scaler(record.intake, choose_device(device)), dataset.images[test]) == labels
    classes = [
        ClassScore(name, len(hits), float(hits.mean()) if len(hits) else None)
        for name, hits in ((name, right[labels == label]) for label, name in enumerate(dataset.classes))
    ]
    return Evaluation(record, float(right.mean()), len(test), classes)
