"""Measures the ranges of a model's activations, from which every int8 file is made, and scores such a file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Split
from depthlaw.deploy.card import Card
from depthlaw.deploy.examples import Function
from depthlaw.deploy.onnx_files import OnnxModel, session_of, with_opset
from depthlaw.deploy.trained import as_input
from depthlaw.model.scores import balanced_accuracy

CALIBRATION_IMAGES = 512
BATCH_VALUES = 1 << 18
MEASURED_VALUES = 1 << 18
"""A range is measured on at most about this many of a batch's activations."""
GOOD_AGREEMENT = 0.98
MOST_LOST = 0.01

Ranges = dict[str, tuple[float, float]]
"""The lowest and the highest value that 8 bits are to hold, for tensors of an ONNX graph by name."""


class Clipping(NamedTuple):
    """The shares of the pixels and of the activations that a range leaves out, at each end."""

    pixels: float
    activations: float


CLIPPINGS = (Clipping(0, 1e-5), Clipping(0, 1e-4), Clipping(0, 1e-3), Clipping(1e-3, 1e-5), Clipping(1e-2, 1e-5))
"""A few hot pixels or large activations would stretch every range. So these are tried in turn, until the int8 model
gives `GOOD_AGREEMENT` of some training images the float model's class."""


class TrainingImages(NamedTuple):
    """The data that a model was trained on. It is calibrated on `parts.train`, and scored on `parts.held_out`."""

    dataset: Dataset
    parts: Split

    def batches(self, card: Card, indices: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, BATCH_VALUES // int(np.prod(card.shape)))
        return (as_input(card, self.dataset, indices[at : at + step]) for at in range(0, len(indices), step))

    def for_calibration(self, card: Card) -> list[np.ndarray]:
        """Returns batches of training images from all along their order, whose start may be a few sequences."""
        train = self.parts.train
        return list(self.batches(card, train[:: max(1, len(train) // CALIBRATION_IMAGES)][:CALIBRATION_IMAGES]))

    def scored(self, card: Card, logits_of: Function) -> Card:
        """Returns the card of an int8 file, with the scores that this very file has on the held-out images."""
        labels = self.dataset.labels[self.parts.held_out]
        correct = _classes(logits_of, self.batches(card, self.parts.held_out)) == labels
        balanced = None if card.balanced_acc is None else balanced_accuracy(correct, labels)
        return card.model_copy(update={"acc": float(correct.mean()), "balanced_acc": balanced})


def _classes(logits_of: Function, batches: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([logits_of(batch).argmax(axis=1) for batch in batches])


def calibrated(
    content: bytes, images: TrainingImages, write: Callable[[Ranges], bytes], opened: Callable[[bytes], Function]
) -> bytes:
    """Returns the int8 file that agrees best with the float ONNX model in `content`."""
    exact = OnnxModel(content, Path("the model"))
    batches, tried = images.for_calibration(exact.card), list[tuple[float, bytes]]()
    wanted, pixels = _classes(exact, batches), np.concatenate([batch.ravel()[::7] for batch in batches])
    for clipping in CLIPPINGS:
        low, high = np.quantile(pixels, [clipping.pixels, 1 - clipping.pixels]).tolist()
        clipped = [batch.clip(low, high) for batch in batches] if clipping.pixels else batches
        written = write(_ranges(content, clipped, clipping.activations))
        tried.append((float(np.mean(_classes(opened(written), batches) == wanted)), written))
        if tried[-1][0] >= GOOD_AGREEMENT:
            break
    return max(tried, key=lambda each: each[0])[1]


def _ranges(content: bytes, batches: Sequence[np.ndarray], left_out: float) -> Ranges:
    """Gives each activation the mean of its ranges in the batches. The logits keep all of theirs."""
    graph = onnx.shape_inference.infer_shapes(content).graph
    floats = [each for each in graph.value_info if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
    graph.output.extend(floats)
    session, names = session_of(with_opset(graph).SerializeToString()), [each.name for each in graph.output]

    def ends(values: np.ndarray) -> np.ndarray:
        return np.quantile(values.ravel()[:: values.size // MEASURED_VALUES | 1], [left_out, 1 - left_out])

    found, logits = [], []
    for batch in batches:
        outputs = session.run(names, {"images": batch})
        found.append(list(map(ends, (batch, *outputs))))
        logits.append(outputs[0])
    ranges = dict(zip(("images", *names), map(tuple, np.mean(found, axis=0).tolist()), strict=True))
    readers = Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        if node.op_type == "Relu" and readers[node.input[0]] == 1:  # nothing needs the values below zero
            ranges[node.input[0]] = ranges[node.output[0]]
    return ranges | {"logits": (float(min(map(np.min, logits))), float(max(map(np.max, logits))))}


def loss_caution(before: Card, after: Card) -> str | None:
    """Returns a sentence if quantising cost more than a little."""
    pairs = ((before.acc, after.acc), (before.balanced_acc, after.balanced_acc))
    lost = max((old - new for old, new in pairs if old is not None and new is not None), default=0)
    return (
        f"int8 loses {100 * lost:.1f} points here, so prefer the float model if it fits."
        if round(lost, 9) > MOST_LOST
        else None
    )
