"""Folds a trained network's norms into its convolutions. Every export of a list of layers starts from this form."""

from typing import NamedTuple

import numpy as np

from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import NORM_EPSILON, Convolution, Layer, LayerNorm, LinearHead
from depthlaw.model.operations import Operation, operations_of
from depthlaw.model.weights import Weights


class Folded(NamedTuple):
    """This is an `Operation` with its numbers."""

    layer: Layer
    sources: tuple[int, ...]
    relu: bool
    weights: np.ndarray
    """A convolution's are [out, in, row, column], the head's [feature, class], and a layer norm's are its gains."""
    bias: np.ndarray
    """Either array is empty if the operation has none."""


def tensor_name(number: int) -> str:
    """Names a tensor in an ONNX graph, where the ranges of all int8 files are measured."""
    return f"tensor_{number}"


def folded(network: LayeredNetwork, weights: Weights, temperature: float = 1) -> list[Folded]:
    """Returns the operations whose last output is the network's logits divided by the temperature."""

    def numbers(operation: Operation) -> tuple[np.ndarray, np.ndarray]:
        match operation.layer, operation.norm:
            case Convolution() as layer, None:
                return layer.filters(weights[layer.kernel]), np.empty(0)
            case Convolution() as layer, norm if norm:
                *gain, bias, mean, variance = (weights[tensor].astype(np.float64) for tensor in norm.tensors)
                scale = np.prod(gain, axis=0) / np.sqrt(variance + NORM_EPSILON)
                return layer.filters(weights[layer.kernel]) * scale[:, None, None, None], bias - mean * scale
            case LinearHead() as head, _:
                return weights[head.weight] / temperature, weights[head.bias] / temperature
            case LayerNorm() as each, _:
                return weights[each.gain].reshape(each.input), weights[each.bias].reshape(each.input)
        return np.empty(0), np.empty(0)

    return [Folded(each.layer, each.sources, each.relu, *numbers(each)) for each in operations_of(network.layers)]
