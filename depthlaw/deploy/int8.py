"""Quantises an ONNX model to signed 8-bit integers, with ONNX Runtime's quantiser."""

import logging
from pathlib import Path

import numpy as np
import onnx

from depthlaw.deploy.calibration import Ranges, TrainingImages, calibrated
from depthlaw.deploy.card import Card
from depthlaw.deploy.onnx_files import OnnxModel, brief, serialised
from depthlaw.errors import DepthlawError

QUANTISED = ["Conv", "Gemm", "MatMul", "Add", "Relu", "MaxPool", "GlobalAveragePool", "Flatten"]
"""The resizing and the standardising of the input stay in floats, and so does any norm that cannot be folded."""


def as_int8(content: bytes, card: Card, images: TrainingImages) -> tuple[bytes, Card]:
    """Returns the ONNX model in `content` with 8-bit weights and activations, and its card with its own accuracy."""
    if any(node.op_type == "Scan" for node in onnx.load_model_from_string(content).graph.node):
        raise DepthlawError(
            "this module counts its images in Python, as len(x) does, so its ONNX form is a loop, which cannot be "
            "quantised. Use x.shape[0] in it, or leave out --int8."
        )
    card = card.model_copy(update={"format": max(3, card.format), "int8": True})

    def opened(quantised: bytes) -> OnnxModel:
        return OnnxModel(quantised, Path("the int8 model"))

    best = calibrated(content, images, lambda ranges: serialised(_quantised(content, ranges), card), opened)
    card = images.scored(card, opened(best))
    return serialised(onnx.load_model_from_string(best).graph, card), card


def _quantised(content: bytes, ranges: Ranges) -> onnx.GraphProto:
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    disabled, arrays = (
        logging.root.manager.disable,
        {name: tuple(np.array(each, np.float32)[:, None]) for name, each in ranges.items()},
    )
    try:
        logging.disable(logging.WARNING)  # the quantiser gives its advice to the root logger
        quantiser = QDQQuantizer(
            onnx.shape_inference.infer_shapes(content),
            per_channel=True,
            reduce_range=True,  # without VNNI, x86 overflows on products of full 8-bit weights
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QInt8,
            tensors_range=TensorsData(CalibrationMethod.MinMax, arrays),
            nodes_to_quantize=[],
            nodes_to_exclude=[],
            op_types_to_quantize=QUANTISED,
            extra_options={"QDQKeepRemovableActivations": True},  # converters lose a ReLU that a range only implies
        )
        quantiser.quantize_model()
        quantiser.model.topological_sort()
    except Exception as error:  # ONNX Runtime's errors have no common class but this
        raise DepthlawError(f"ONNX Runtime cannot quantise this model ({brief(error)}). Leave out --int8.") from error
    finally:
        logging.disable(disabled)
    graph: onnx.GraphProto = quantiser.model.model.graph
    del graph.value_info[:]
    _restore_head_biases(graph, onnx.load_model_from_string(content).graph)
    return graph


def _restore_head_biases(graph: onnx.GraphProto, original: onnx.GraphProto) -> None:
    """Gives each Gemm its float bias again, since OpenCV adds a quantised one to only the first image of a batch."""
    biases = {name for node in original.node if node.op_type == "Gemm" for name in node.input[2:]}
    floats = {each.name: each for each in original.initializer if each.name in biases}
    for node in [each for each in graph.node if each.output[0] in floats]:  # the quantiser's nodes keep the names
        for quantised in [each for each in graph.initializer if each.name in node.input]:
            graph.initializer.remove(quantised)
        graph.initializer.append(floats[node.output[0]])
        graph.node.remove(node)
