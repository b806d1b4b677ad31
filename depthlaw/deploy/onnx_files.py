"""Writes models as ONNX files, and runs such files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from depthlaw import __version__
from depthlaw.deploy.card import Card, Layers, Model, SweptRun
from depthlaw.deploy.examples import Function
from depthlaw.deploy.folded import folded
from depthlaw.deploy.onnx_nodes import NodeWriter
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.support import machine
from depthlaw.support.outputs import MODEL_MARK
from depthlaw.support.records import DamagedFileError, parse_record
from depthlaw.support.terminal import counted

OPSET = 18
IR_VERSION = 8
"""This is the earliest version of the format that has the opset, so that older runtimes open the file."""
FATAL_ONLY = 4
"""At this level of logging, ONNX Runtime does not print the errors that it also raises."""


def as_onnx(model: Model) -> bytes:
    """Returns the first form of the model that ONNX Runtime runs, and that gives the answers of all its examples."""
    problem = ""
    for graph in _graphs(model):
        content = serialised(graph, model.card)
        try:
            run = OnnxModel(content, Path("the model"), threads=1)
            wrong = next((each for each in model.examples if not each.agrees_with(run(each.images))), None)
        except DepthlawError as error:
            problem = problem or f"cannot run ({brief(error.__cause__ or error)})"
            continue
        if wrong is None:
            return content
        problem = f"disagrees with the trained model on {counted(len(wrong.images), 'image')}"
    raise DepthlawError(
        f"as ONNX, this model {problem}, so nothing was written. ONNX cannot hold a forward pass that branches on its "
        "input's values or draws random numbers in predicting. Export it to a .safetensors file."
    )


def _graphs(model: Model) -> Iterator[onnx.GraphProto]:
    """Yields the graphs that may hold the model, starting with the one that runs fastest."""
    if layers := model.layers():
        yield _graph_of_layers(model.card, layers)
        return
    require_torch("exporting this model")
    from depthlaw.deploy.torch_modules import traced_for_batches, traced_for_one_image

    card, writer, x = model.card, NodeWriter(), "images"
    if isinstance(card.origin, SweptRun):
        x = writer.resized(x, card.shape, card.averaged_shape()[0], card.origin.settings.detail)
    traced = _graph_in(traced_for_batches(model, OPSET, x))
    yield _whole_graph(traced.name, card, [*writer.nodes, *traced.node], [*writer.constants, *traced.initializer])
    # Tracing fixes the number of images wherever Python counts them, as `len(x)` does. A loop then feeds that number.
    for copies in (1, 2):
        with suppress(DepthlawError):
            body = _graph_in(traced_for_one_image(model, OPSET, copies))
            loop = helper.make_node("Scan", [x], ["logits"], body=body, num_scan_inputs=1)
            yield _whole_graph("each image", card, [*writer.nodes, loop], writer.constants)


def _graph_in(content: bytes) -> onnx.GraphProto:
    return onnx.load_model_from_string(content).graph


def with_opset(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def serialised(graph: onnx.GraphProto, card: Card) -> bytes:
    proto = with_opset(graph)
    proto.producer_name, proto.producer_version = MODEL_MARK, __version__
    card = card.model_copy(update={"weights_sha256": _sha256(graph)})
    helper.set_model_props(proto, {"classes": json.dumps(card.classes), MODEL_MARK: card.model_dump_json()})
    return bytes(proto.SerializeToString())


def _sha256(graph: onnx.GraphProto) -> str:
    return hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest()


def brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200]


def _graph_of_layers(card: Card, layers: Layers) -> onnx.GraphProto:
    """Returns a graph that averages images to the grid, standardises them and runs the network's layers."""
    network, writer = layers.network, NodeWriter()
    x = writer.resized("images", card.shape, network.grid, layers.detail)
    for operator, name, values in (("Sub", "mean", layers.mean), ("Div", "sd", layers.sd)):
        x = writer.node(operator, x, writer.constant(name, np.reshape(values, (-1, 1, 1) if values[1:] else ())))
    writer.operations(folded(network, layers.weights, card.temperature))
    writer.nodes[-1].output[0] = "logits"
    return _whole_graph(network.model, card, writer.nodes, writer.constants)


def _whole_graph(
    name: str, card: Card, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto]
) -> onnx.GraphProto:
    height, width, channels = card.shape
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["image", channels, height, width])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["image", len(card.classes)])
    return helper.make_graph(nodes, name, [images], [logits], constants)


def session_of(content: bytes, threads: int = 0) -> Any:
    """Opens a model in ONNX Runtime, which is given only its bytes, so that it can read no other file.

    Left to itself, ONNX Runtime would bind a thread to each of the machine's cores, whatever this process may use.
    """
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for Windows' own tracing, which no environment variable reaches
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, threads or machine.cores()
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """Runs an exported graph, on all the cores unless it is given a number of threads."""

    def __init__(self, content: bytes, path: Path, threads: int = 0) -> None:
        refusal = DepthlawError(f"{path} is not a whole model from depthlaw. Give a file that `depthlaw export` wrote.")
        try:
            proto = onnx.load_model_from_string(content)
        except DecodeError as error:
            raise refusal from error
        properties = {each.key: each.value for each in proto.metadata_props}
        if MODEL_MARK not in properties or any(each.external_data for each in proto.graph.initializer):
            raise refusal
        self.path, self.card = path, parse_record(Card, properties[MODEL_MARK], path)
        self.card.check_weights(_sha256(proto.graph), path)
        try:
            self.session = session_of(content, threads)
        except Exception as error:  # ONNX Runtime's errors have no common class but this
            raise refusal from error

    def __call__(self, images: np.ndarray) -> np.ndarray:
        try:
            logits = np.asarray(self.session.run(["logits"], {"images": images})[0])
        except Exception as error:
            shape = ", ".join(map(str, images.shape))
            raise DepthlawError(
                f"{self.path} cannot run on images of shape [{shape}] ({brief(error)}). Check that they have the "
                "model's size, or export the model again."
            ) from error
        if logits.shape != (len(images), len(self.card.classes)):
            raise DamagedFileError(self.path, "it does not give a logit for each image and class")
        return logits


def as_function(model: Model | OnnxModel, threads: int = 0) -> Function:
    """Returns any kind of model as a function from images to logits. With no `threads`, it uses all the cores."""
    if isinstance(model, OnnxModel):
        return model
    if model.layers():
        return OnnxModel(as_onnx(model), Path("the model"), threads)
    require_torch("this model")
    from depthlaw.deploy import torch_modules

    return torch_modules.as_function(torch_modules.Classifier(model), model.code)
