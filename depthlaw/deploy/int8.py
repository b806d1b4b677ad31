"""Quantises an ONNX model to 8-bit integers with ONNX Runtime, and measures the accuracy that is left."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Split
from depthlaw.deploy.card import Card
from depthlaw.deploy.onnx_files import OnnxModel, brief, serialised, session_of, with_opset
from depthlaw.deploy.trained import as_input
from depthlaw.errors import DepthlawError
from depthlaw.model.scores import balanced_accuracy

CALIBRATION_IMAGES = 512
CLIPPED_SHARES = (0, 1e-3, 1e-2)
"""A few hot pixels stretch every range. So the ranges are measured again with this share of the pixels cut off at each
end, until the int8 model gives `GOOD_AGREEMENT` of those images the float model's class."""
GOOD_AGREEMENT = 0.98
MOST_LOST = 0.01
FLOAT = onnx.TensorProto.FLOAT
BATCH_VALUES = 1 << 18
QUANTISED = ["Conv", "Gemm", "MatMul", "Add", "Relu", "MaxPool", "GlobalAveragePool", "Flatten"]
"""The resizing and the standardising of the input stay in floats, and so does any norm that cannot be folded."""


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

    def scored(self, model: OnnxModel) -> Card:
        """Returns the model's card, with the scores that this very file has on the held-out images."""
        card, labels = model.card, self.dataset.labels[self.parts.held_out]
        correct = (
            np.concatenate([model(each).argmax(axis=1) for each in self.batches(card, self.parts.held_out)]) == labels
        )
        balanced = None if card.balanced_acc is None else balanced_accuracy(correct, labels)
        return card.model_copy(update={"acc": float(correct.mean()), "balanced_acc": balanced})


def as_int8(content: bytes, card: Card, images: TrainingImages) -> bytes:
    """Returns the ONNX model in `content` with 8-bit weights and activations. Its card has its own accuracy."""
    graph = onnx.load_model_from_string(content).graph
    if any(node.op_type == "Scan" for node in graph.node):
        raise DepthlawError(
            "this module counts its images in Python, as len(x) does, so its ONNX form is a loop, which cannot be "
            "quantised. Use x.shape[0] in it, or leave out --int8."
        )
    card, batches = card.model_copy(update={"format": max(3, card.format), "int8": True}), images.for_calibration(card)

    def classes(model: bytes) -> np.ndarray:
        logits_of = OnnxModel(model, Path("the model"))
        return np.concatenate([logits_of(batch).argmax(axis=1) for batch in batches])

    wanted, pixels, tried = classes(content), np.concatenate([batch.ravel()[::7] for batch in batches]), []
    for share in CLIPPED_SHARES:
        ends = np.quantile(pixels, [share, 1 - share]).astype(np.float32) if share else (-np.inf, np.inf)
        quantised = _quantised(content, [batch.clip(*ends) for batch in batches])
        tried.append((float(np.mean(classes(serialised(quantised, card)) == wanted)), quantised))
        if tried[-1][0] >= GOOD_AGREEMENT:
            break
    best = max(tried, key=lambda each: each[0])[1]
    return serialised(best, images.scored(OnnxModel(serialised(best, card), Path("the int8 model"))))


def _ranges(model: onnx.ModelProto, batches: Sequence[np.ndarray]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The lowest and the highest value of each activation that is quantised, on these images."""
    graph = onnx.GraphProto()
    graph.CopyFrom(model.graph)
    known = {each.name: each for each in (*graph.input, *graph.value_info, *graph.output)}
    used = {name for node in graph.node if node.op_type in QUANTISED for name in (*node.input, *node.output)}
    names = sorted(name for name in used & known.keys() if known[name].type.tensor_type.elem_type == FLOAT)
    graph.output.extend(known[name] for name in sorted(set(names) - {each.name for each in graph.output}))
    # The quantiser's own calibration starts a thread on every core of the machine, whatever this process may use.
    session = session_of(with_opset(graph).SerializeToString())
    ends = np.array([[(x.min(), x.max()) for x in session.run(names, {"images": batch})] for batch in batches])
    lows, highs = ends[..., :1].min(axis=0), ends[..., 1:].max(axis=0)
    return dict(zip(names, zip(lows, highs, strict=True), strict=True))


def _quantised(content: bytes, batches: Sequence[np.ndarray]) -> onnx.GraphProto:
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    disabled, model = logging.root.manager.disable, onnx.load_model_from_string(content)
    try:
        logging.disable(logging.WARNING)  # the quantiser gives its advice to the root logger
        model = onnx.shape_inference.infer_shapes(model)
        quantiser = QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=True,  # without VNNI, x86 overflows on products of full 8-bit weights
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QUInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, _ranges(model, batches)),
            nodes_to_quantize=[],
            nodes_to_exclude=[],
            op_types_to_quantize=QUANTISED,
            extra_options={},
        )
        quantiser.quantize_model()
        quantiser.model.topological_sort()
    except Exception as error:  # ONNX Runtime's errors have no common class but this
        raise DepthlawError(f"ONNX Runtime cannot quantise this model ({brief(error)}). Leave out --int8.") from error
    finally:
        logging.disable(disabled)
    graph: onnx.GraphProto = quantiser.model.model.graph
    del graph.value_info[:]
    return graph


def loss_caution(before: Card, after: Card) -> str | None:
    """Returns a sentence if quantising cost more than a little."""
    pairs = ((before.acc, after.acc), (before.balanced_acc, after.balanced_acc))
    lost = max((old - new for old, new in pairs if old is not None and new is not None), default=0)
    return (
        f"int8 loses {100 * lost:.1f} points here, so prefer the float model if it fits." if lost > MOST_LOST else None
    )
