"""Writes a list of layers as a full-int8 TFLite model, and runs such a model with LiteRT."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from depthlaw.data.averaging import averaging_shares
from depthlaw.deploy.calibration import Ranges
from depthlaw.deploy.card import Layers
from depthlaw.deploy.folded import Folded, folded, tensor_name
from depthlaw.deploy.tflite_schema import FileBuilder
from depthlaw.model.footprint import operator_of, padded_side
from depthlaw.model.layers import DepthwiseConvolution, LinearHead, PlainConvolution, Residual, Shape

SAME, VALID = 0, 1
LARGEST_WEIGHT, LARGEST_BIAS = 127, 1 << 28


class Activation(NamedTuple):
    """A tensor of the file, whose integers q stand for (q - zero_point) * scale."""

    number: int
    scale: float
    zero_point: int


def as_tflite(layers: Layers, temperature: float, ranges: Ranges) -> bytes:
    """The input is a pixel's byte less 128. Its scale and zero point standardise it, so that padding stays right."""
    operations, writer = folded(layers.network, layers.weights, temperature), _Writer()
    first, (mean, sd) = operations[0], (np.reshape(each, (-1, 1, 1)) for each in (layers.mean, layers.sd))
    level, spread = int(np.clip(np.round(255 * mean.mean()), 0, 255)), float(sd.mean())
    # What one scale and a whole zero point leave of each channel's standardising goes into the first convolution.
    offset = (first.weights * (level / 255 - mean) / sd).sum(axis=(1, 2, 3))
    operations[0] = first._replace(weights=first.weights * spread / sd, bias=first.bias + offset)
    tensors = [writer.activation(first.layer.input, 1 / (255 * spread), level - 128, "image")]
    for number, operation in enumerate(operations, 1):
        name = "logits" if number == len(operations) else tensor_name(number)
        tensors.append(writer.operation(operation, [tensors[each] for each in operation.sources], *ranges[name]))
    return writer.file.finish(tensors[0].number, tensors[-1].number)


class _Writer:
    def __init__(self) -> None:
        self.file = FileBuilder()

    def activation(self, shape: Shape, scale: float, zero_point: int, name: str | None = None) -> Activation:
        sizes = (1, shape.channels) if name == "logits" else (1, shape.rows, shape.columns, shape.channels)
        return Activation(self.file.activation(sizes, scale, zero_point, name), float(np.float32(scale)), zero_point)

    def operation(self, operation: Folded, sources: list[Activation], low: float, high: float) -> Activation:
        layer, x, options = operation.layer, sources[0], {"FusedActivationFunction": int(operation.relu)}
        scale = (max(high, 0) - min(low, 0)) / 255 or 1.0
        zero_point, inputs = round(-128 - min(low, 0) / scale), [each.number for each in sources]
        if isinstance(layer, PlainConvolution):
            options |= {"StrideW": layer.stride, "StrideH": layer.stride, "Padding": SAME}
            if side := padded_side(layer):
                x, options["Padding"] = self.activation(Shape(layer.input.channels, side, side), *x[1:]), VALID
                edges = self.file.constant(np.array([(0, 0), layer.padding, layer.padding, (0, 0)], np.int32))
                self.file.operator("PAD", [inputs[0], edges], x.number)
            axis = 3 if isinstance(layer, DepthwiseConvolution) else 0
            options |= {"DepthMultiplier": 1} if axis else {}
            filters = operation.weights.transpose(0, 2, 3, 1).swapaxes(0, axis)
            inputs = [x.number, *self._weights(filters, operation.bias, x.scale, axis)]
        elif isinstance(layer, LinearHead):
            by_class = operation.weights.reshape(*layer.input, -1).transpose(3, 1, 2, 0).reshape(layer.classes, -1)
            inputs += self._weights(by_class, operation.bias, x.scale, None)
        elif not isinstance(layer, Residual):  # a pool, which keeps its input's scale
            options |= dict.fromkeys(("StrideW", "StrideH", "FilterWidth", "FilterHeight"), layer.window)
            options["Padding"], (_, scale, zero_point) = VALID, x
        output = self.activation(layer.output, scale, zero_point, "logits" if isinstance(layer, LinearHead) else None)
        self.file.operator(operator_of(layer), inputs, output.number, **options)
        return output

    def _weights(self, weights: np.ndarray, bias: np.ndarray, input_scale: float, axis: int | None) -> list[int]:
        """Adds the weights and the bias, with a scale for each output along `axis`, or else with one for all."""
        others = tuple(each for each in range(weights.ndim) if each != axis)
        bias = bias if bias.size else np.zeros(weights.shape[axis or 0])
        # The weights of an almost dead channel would give its bias a scale at which 32 bits cannot hold it.
        least = np.abs(bias) / (input_scale * LARGEST_BIAS) + 1e-9
        scales = np.maximum(np.abs(weights).max(axis=others) / LARGEST_WEIGHT, least.max() if axis is None else least)
        scales = np.array(scales, np.float32)
        whole = np.round(weights / np.expand_dims(scales, others)).astype(np.int8)
        whole_bias = np.round(bias / (input_scale * scales)).astype(np.int32)
        return [self.file.constant(whole, scales, axis or 0), self.file.constant(whole_bias, input_scale * scales)]


class TfliteModel:
    """Runs a file on images as an ONNX model takes them, which it first prepares as a device is told to."""

    def __init__(self, content: bytes, detail: int | None = None) -> None:
        # The default delegate announces itself on the terminal.
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=plain)
        self._interpreter.allocate_tensors()
        (self._input,), (self._output,) = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.detail, (self.logit_scale, self.logit_zero_point) = detail, self._output["quantization"]

    def inputs(self, images: np.ndarray) -> np.ndarray:
        """Turns [image, channel, row, column] from 0 to 1 into int8 [image, row, column, channel] at the grid."""
        rows, columns = (averaging_shares(size, self._input["shape"][1], self.detail) for size in images.shape[2:])
        pixels = np.round(255 * (rows @ images @ columns.T)).clip(0, 255)
        return (pixels - 128).astype(np.int8).transpose(0, 2, 3, 1)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        logits = []
        for image in self.inputs(images):
            self._interpreter.set_tensor(self._input["index"], image[None])
            self._interpreter.invoke()
            logits.append(self._interpreter.get_tensor(self._output["index"])[0])
        return (np.array(logits, np.float32) - self.logit_zero_point) * self.logit_scale
