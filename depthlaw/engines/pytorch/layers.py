"""Runs a list of layers as a PyTorch module."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from depthlaw.engines.base import cannot_train
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import (
    NORM_EPSILON,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    ReLU,
    Residual,
)
from depthlaw.model.tensors import Tensor
from depthlaw.model.weights import Weights


class LayeredModule(nn.Module):
    """Has a parameter for each of the network's tensors. `learned` says whether the outside weights are trained."""

    def __init__(self, network: LayeredNetwork, weights: Weights, learned: bool = True) -> None:
        super().__init__()
        self.layers, self.tensors, self.learned = network.layers, network.tensors, learned
        for tensor in self.tensors:
            self.register_parameter(_attribute(tensor), nn.Parameter(torch.tensor(weights[tensor])))

    def parameter(self, tensor: Tensor) -> nn.Parameter:
        return getattr(self, _attribute(tensor))

    def weights(self) -> Weights:
        """Copies the parameters to the host, under their tensors' names."""
        return Weights({tensor.name: self.parameter(tensor).detach().cpu().numpy().copy() for tensor in self.tensors})

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._through(self.layers, images)

    def _through(self, layers: Iterable[Layer], x: torch.Tensor) -> torch.Tensor:
        for layer in layers:
            x = self._output(layer, x)
        return x

    def _output(self, layer: Layer, x: torch.Tensor) -> torch.Tensor:
        match layer:
            case Convolution():
                kernel = self.parameter(layer.kernel)
                filters = layer.filters(kernel[:-1], kernel[-1] if self.learned else kernel[-1].detach())
                return functional.conv2d(x, filters, padding=layer.padding, dilation=layer.dilation)
            case LayerNorm():
                shape = tuple(layer.input)
                gain, bias = self.parameter(layer.gain).view(shape), self.parameter(layer.bias).view(shape)
                return functional.layer_norm(x, shape, gain, bias, NORM_EPSILON)
            case ReLU():
                return x.relu()
            case Residual():
                return self._through(layer.branch, x) + x
            case GlobalAveragePool():
                return x.mean(dim=(2, 3), keepdim=True)
            case LinearHead():
                return x.flatten(1) @ self.parameter(layer.weight) + self.parameter(layer.bias)
        raise cannot_train("the torch engine", f"the layer {type(layer).__name__}")


def _attribute(tensor: Tensor) -> str:
    """Returns the name of a tensor's parameter, in which PyTorch allows no dots."""
    return tensor.name.replace(".", "_")
