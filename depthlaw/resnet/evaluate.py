"""Measures a trained ResNet's accuracy on its test set, overall and by class."""

from pathlib import Path
from typing import NamedTuple

from depthlaw.data.splits import split_with_test_set
from depthlaw.errors import require_torch
from depthlaw.resnet.checkpoint import load_checkpoint
from depthlaw.resnet.on_engine import EngineLearner
from depthlaw.resnet.record import ResNetRecord
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.settings.resnet import ENGINE_DEVICES


class ClassScore(NamedTuple):
    name: str
    images: int
    accuracy: float | None


class Evaluation(NamedTuple):
    record: ResNetRecord
    accuracy: float
    images: int
    classes: list[ClassScore]


def evaluate(folder: Path, data: str | None = None, reading: Reading = AS_FOUND, device: str = "auto") -> Evaluation:
    """`data` says where the data that the model was trained on is, and is not needed for built-in data."""
    record = (checkpoint := load_checkpoint(folder)).record
    dataset = record.find_data(data, reading)
    parts = split_with_test_set(dataset, record.split, record.n_train)
    if record.recipe.optimizer == "muon" and device in ENGINE_DEVICES:
        (learner := EngineLearner(record, dataset, parts, device, None)).start(record, checkpoint)
        guesses = learner.guesses("test")
    else:
        require_torch("this ResNet")
        from depthlaw.resnet.on_pytorch import classes_by

        guesses = classes_by(checkpoint, dataset.images[parts.test], device)
    labels = dataset.labels[parts.test]
    right = guesses == labels
    by_class = {name: right[labels == label] for label, name in enumerate(dataset.classes)}
    scores = [ClassScore(name, len(hits), float(hits.mean()) if len(hits) else None) for name, hits in by_class.items()]
    return Evaluation(record, float(right.mean()), len(labels), scores)
