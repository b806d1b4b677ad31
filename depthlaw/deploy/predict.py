"""Opens a model, and gives each of some images a class."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from depthlaw.analysis.confusion import confusion_matrix
from depthlaw.data.labels import is_whole, spelling
from depthlaw.data.pixel_scale import SCALE_FLAG, Range
from depthlaw.data.unlabelled import Intake, open_images
from depthlaw.deploy.card import Card, Model
from depthlaw.deploy.checkpoints import of_checkpoint
from depthlaw.deploy.found import model_in
from depthlaw.deploy.mixups import mixup_notes, sample_size
from depthlaw.deploy.onnx_files import OnnxModel, as_function
from depthlaw.deploy.safetensors_files import read_safetensors
from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.scores import balanced_accuracy
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.store.study import RESNET
from depthlaw.support.terminal import counted, some_of


def open_model(path: Path, code: ModelCode | None = None) -> Model | OnnxModel:
    """Opens an exported file, a ResNet's folder or checkpoint, or a folder that `find` left."""
    if path.is_dir() and not (path / RESNET).exists():
        path = model_in(path)
    if not path.exists():
        raise DepthlawError(f"{path} does not exist. Give a file that `depthlaw export` wrote, or a ResNet's folder.")
    if path.suffix in (".tflite", ".h"):
        raise DepthlawError(f"{path} is for a microcontroller. Give the folder that it came from, or an .onnx file.")
    if path.is_file() and path.suffix != ".safetensors":
        return OnnxModel(path.read_bytes(), path)
    if path.is_file() and (model := read_safetensors(path, code)):
        return model
    return of_checkpoint(path)


@dataclass(frozen=True)
class Predictions:
    names: list[str]
    classes: list[str]
    probabilities: np.ndarray
    """The probability of each image's predicted class."""
    labels: list[str]
    """Each image's true class as the model spells it, or "" if it has no label among the model's classes."""
    notes: list[str]
    model_classes: tuple[str, ...]
    all_probabilities: np.ndarray | None = None
    """[image, class], if every class's probability was asked for."""

    def confusion(self) -> np.ndarray | None:
        """[true class, predicted class] of the images that have a label, or None if none has."""
        numbers = {name: at for at, name in enumerate(self.model_classes)}
        pairs = [
            (numbers[label], numbers[found]) for label, found in zip(self.labels, self.classes, strict=True) if label
        ]
        labels, guesses = np.array(pairs, int).reshape(-1, 2).T
        return confusion_matrix(labels, guesses, len(numbers)) if pairs else None

    def accuracy(self) -> tuple[float, int] | None:
        """The accuracy on the images that have a label, and their count."""
        right = [label == found for label, found in zip(self.labels, self.classes, strict=True) if label]
        return (float(np.mean(right)), len(right)) if right else None

    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that occur among the labels."""
        labels, found = np.array(self.labels), np.array(self.classes)
        if not (known := labels != "").any():
            return None
        return balanced_accuracy((labels == found)[known], np.unique(labels[known], return_inverse=True)[1])

    def columns(self) -> dict[str, list[str] | list[float]]:
        found = {"name": self.names, "class": self.classes, "probability": self.probabilities.round(6).tolist()}
        return found | ({"label": self.labels} if any(self.labels) else {})

    def class_probabilities(self) -> dict[str, list[float]]:
        """Each class's probability for every image, by the class's name. It is empty unless they were asked for."""
        if self.all_probabilities is None:
            return {}
        return dict(zip(self.model_classes, self.all_probabilities.T.round(6).tolist(), strict=True))

    def all_columns(self) -> dict[str, list[str] | list[float]]:
        return self.columns() | {f"probability_{name}": each for name, each in self.class_probabilities().items()}


def predict(
    model: Model | OnnxModel, data: Any, reading: Reading = AS_FOUND, scale: Any = None, all_classes: bool = False
) -> Predictions:
    """Classifies each image. `scale` is the pixel values of black and white, if the user has given them."""
    card, logits_of = model.card, as_function(model)
    intake = Intake(card.shape, card.pixel_scale(), None if scale is None else _as_range(scale))
    with open_images(data, reading, card.shape, card.classes, card.fit) as images:
        names, best, probabilities = images.names(), np.empty(len(images), int), np.empty(len(images))
        every = np.empty((len(images), len(card.classes))) if all_classes else None
        brightness, every_nth = np.empty(len(images)), -(-len(images) // sample_size(card.shape))
        sample, its_logits = list[np.ndarray](), list[np.ndarray]()
        for numbers, batch in images.batches(intake):
            brightness[numbers] = batch.mean(axis=(1, 2, 3))
            logits = logits_of(batch).astype(float)
            if len(broken := numbers[~np.isfinite(logits).all(axis=1)]):
                raise DepthlawError(
                    f"the model's logits are NaN or infinite for image {names[broken[0]]}, so it has no class. Check "
                    "that image, or export the model again if its file was altered."
                )
            if (is_sampled := numbers % every_nth == 0).any():
                sample.append(batch[is_sampled])
                its_logits.append(logits[is_sampled])
            chances = softmax(logits, axis=1)
            best[numbers], probabilities[numbers] = logits.argmax(axis=1), chances.max(axis=1)
            if every is not None:
                every[numbers] = chances
    labels, notes = _in_the_models_names(images.labels(), card)
    notes += intake.pixels.unlike(brightness) or mixup_notes(logits_of, sample, its_logits)
    return Predictions(
        names, [card.classes[at] for at in best], probabilities, labels, [*images.notes(), *notes], card.classes, every
    )


def _as_range(scale: Any) -> Range:
    with suppress(TypeError, ValueError):
        if 0 < (given := Range(*map(float, scale))).span < np.inf:
            return given
    raise DepthlawError(f"{SCALE_FLAG} takes two numbers, of which the second is the larger; got {scale}.")


def _in_the_models_names(labels: list[str], card: Card) -> tuple[list[str], list[str]]:
    given, notes = set(labels) - {""}, []
    names = {spelling(name): name for name in card.classes} | {name: name for name in card.classes}
    found = {label: names.get(label) or names.get(spelling(label), "") for label in given}
    if (
        given
        and not any(map(is_whole, card.classes))
        and all(is_whole(x) and 0 <= int(x) < len(card.classes) for x in given)
    ):
        found = {label: card.classes[int(label)] for label in given}
        notes.append(
            f"The labels are numbers, and are taken to count the model's classes from 0: {some_of(card.classes, 3)}."
        )
    if unknown := sorted(label for label in given if not found[label]):
        count = counted(sum(label in found and not found[label] for label in labels), "image")
        notes.append(f"The accuracy leaves out {count} of a class that the model lacks: {some_of(unknown)}.")
    return [found.get(label, "") for label in labels], notes
