"""Models as ONNX. A stack's graph is written here node by node, so it needs no PyTorch."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from depthlaw import __version__
from depthlaw.deploy.card import Card, Model
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.model.weights import Weights
from depthlaw.store.records import DamagedFileError, parse_record
from depthlaw.support.outputs import MODEL_MARK
from depthlaw.support.terminal import counted

OPSET = 18
IR_VERSION = 8
"""The earliest that has this opset, so that older runtimes open the file."""
FATAL_ONLY = 4
"""ONNX Runtime's level of logging at which it does not print the errors that it also raises."""


def as_onnx(model: Model) -> bytes:
    """The first form of the model that ONNX Runtime runs, and that gives the answers of all its examples."""
    problem = ""
    for graph in _graphs(model):
        content = _serialised(graph, model.card)
        try:
            run = OnnxModel(content, Path("the model"))
            wrong = next((each for each in model.examples if not each.agrees_with(run(each.images))), None)
        except DepthlawError as error:
            problem = problem or f"cannot run ({_brief(error.__cause__ or error)})"
            continue
        if wrong is None:
            return content
        problem = f"disagrees with the trained model on {counted(len(wrong.images), 'image')}"
    raise DepthlawError(
        f"as ONNX, this model {problem}, so nothing was written. ONNX cannot hold a forward pass that branches on its "
        "input's values or draws random numbers in predicting. Export it to a .safetensors file."
    )


def _graphs(model: Model) -> Iterator[onnx.GraphProto]:
    """The ways to write a model, from the fastest."""
    if isinstance(model.state, Weights):
        yield _stack_graph(model.card, model.state)
        return
    require_torch("exporting this model")
    from depthlaw.deploy.torch_modules import traced_for_batches, traced_for_one_image

    yield _graph_in(traced_for_batches(model, OPSET))
    # Tracing fixes the number of images wherever Python counts them, as `len(x)` does. A loop then feeds that number.
    for copies in (1, 2):
        with suppress(DepthlawError):
            body = _graph_in(traced_for_one_image(model, OPSET, copies))
            loop = helper.make_node("Scan", ["images"], ["logits"], body=body, num_scan_inputs=1)
            yield _whole_graph("each image", model.card, [loop], [])


def _graph_in(content: bytes) -> onnx.GraphProto:
    return onnx.load_model_from_string(content).graph


def _serialised(graph: onnx.GraphProto, card: Card) -> bytes:
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    proto.producer_name, proto.producer_version = MODEL_MARK, __version__
    card = card.model_copy(update={"weights_sha256": _sha256(graph)})
    helper.set_model_props(proto, {"classes": json.dumps(card.classes), MODEL_MARK: card.model_dump_json()})
    return bytes(proto.SerializeToString())


def _sha256(graph: onnx.GraphProto) -> str:
    return hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest()


def _brief(error: BaseException) -> str:
    return " ".join(str(error).split())[:200]


def _stack_graph(card: Card, weights: Weights) -> onnx.GraphProto:
    run, stack, constants = card.run(), card.stack(), []
    nodes: list[onnx.NodeProto] = []
    shape = (stack.channels, stack.grid, stack.grid)

    def constant(name: str, values: Any, dtype: type = np.float32) -> str:
        constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def node(operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{operator}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    rows, columns = card.averaging()
    h = node("MatMul", constant("rows", rows), node("MatMul", "images", constant("columns", columns)))
    h = node("Div", node("Sub", h, constant("mean", run.mean)), constant("sd", run.sd))
    for at, layer in enumerate(weights.layers):
        taps = (layer.kernel[:-1] - layer.kernel[-1]).reshape(-1, stack.channels, stack.kernel, stack.kernel)
        geometry: dict[str, Any] = {"pads": [stack.radius] * 4, "dilations": [stack.dilation] * 2}
        z = node("Conv", h, constant(f"kernel{at}", taps.swapaxes(0, 1)), **geometry)
        gain, bias = constant(f"gain{at}", layer.gain.reshape(shape)), constant(f"bias{at}", layer.bias.reshape(shape))
        y = node("LayerNormalization", z, gain, bias, axis=1, epsilon=1e-5)
        h = node("Relu", node("Add", y, h) if stack.residual and at else y)
    features = node("Flatten", node("GlobalAveragePool", h) if stack.pooled else h)
    node("Gemm", features, constant("head", weights.head), constant("head_bias", weights.head_bias), output="logits")
    return _whole_graph("stack", card, nodes, constants)


def _whole_graph(
    name: str, card: Card, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto]
) -> onnx.GraphProto:
    height, width, channels = card.shape
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["image", channels, height, width])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["image", len(card.classes)])
    return helper.make_graph(nodes, name, [images], [logits], constants)


class OnnxModel:
    """A graph that ONNX Runtime runs. It is given the bytes, so a graph can read no other file."""

    def __init__(self, content: bytes, path: Path) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # for Windows' own tracing, which no environment variable reaches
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
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        try:
            self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common class but this
            raise refusal from error

    def __call__(self, images: np.ndarray) -> np.ndarray:
        try:
            logits = np.asarray(self.session.run(["logits"], {"images": images})[0])
        except Exception as error:
            shape = ", ".join(map(str, images.shape))
            raise DepthlawError(
                f"{self.path} cannot run on images of shape [{shape}] ({_brief(error)}). Check that they have the "
                "model's size, or export the model again."
            ) from error
        if logits.shape != (len(images), len(self.card.classes)):
            raise DamagedFileError(self.path, "it does not give a logit for each image and class")
        return logits
