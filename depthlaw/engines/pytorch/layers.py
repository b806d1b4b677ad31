"""Runs a list of layers as a PyTorch module."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from depthlaw.engines.base import cannot_train
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import (
    NORM_EPSILON,
    NORM_IMAGES,
    AveragePool,
    BatchNorm,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    MaxPool,
    PlainConvolution,
    ReLU,
    Residual,
    flattened,
    running_share,
)
from depthlaw.model.tensors import Tensor
from depthlaw.model.weights import Weights

OUTSIDE = "_outside"
"""This ends the name of the parameter that is the weight outside a kernel's window."""


class LayeredModule(nn.Module):
    """Holds each of the network's tensors. `learned` says whether the outside weights are trained.

    A kernel is held as [out, in, row, column], and any weight outside its window as a parameter of its own.
    """

    def __init__(self, network: LayeredNetwork, weights: Weights, learned: bool = True) -> None:
        super().__init__()
        self.layers, self.tensors, self.steps = network.layers, network.tensors, 0
        self.convolutions = {each.kernel: each for each in flattened(self.layers) if isinstance(each, Convolution)}
        for tensor in self.tensors:
            for name, values in self._parts(tensor, torch.tensor(weights[tensor])).items():
                if tensor.rate_group is None:
                    self.register_buffer(name, values)
                else:
                    self.register_parameter(name, nn.Parameter(values.clone(), learned or values.dim() > 0))

    def _parts(self, tensor: Tensor, values: torch.Tensor) -> dict[str, torch.Tensor]:
        """Returns views of a tensor's values, under the names of the parameters or buffers that hold them."""
        if (layer := self.convolutions.get(tensor)) and not isinstance(layer, PlainConvolution):
            return {_attribute(tensor): layer.window_weights(values), _attribute(tensor) + OUTSIDE: values[-1]}
        return {_attribute(tensor): values}

    def parameter(self, tensor: Tensor) -> torch.Tensor:
        return getattr(self, _attribute(tensor))

    def parameters_of(self, rate_group: int) -> list[nn.Parameter]:
        names = {_attribute(tensor) for tensor in self.tensors if tensor.rate_group == rate_group}
        return [each for name, each in self.named_parameters() if name.removesuffix(OUTSIDE) in names]

    def weights(self) -> Weights:
        """Copies the parameters and running moments to the host, under their tensors' names."""
        weights = Weights({})
        for tensor in self.tensors:
            values = torch.empty(tensor.shape, dtype=self.parameter(tensor).dtype)
            for name, part in self._parts(tensor, values).items():
                part.copy_(getattr(self, name).detach())
            weights[tensor] = values.numpy()
        return weights

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        self.steps += self.training
        return self._through(self.layers, images)

    def _through(self, layers: Iterable[Layer], x: torch.Tensor) -> torch.Tensor:
        for layer in layers:
            x = self._output(layer, x)
        return x

    def _output(self, layer: Layer, x: torch.Tensor) -> torch.Tensor:
        match layer:
            case PlainConvolution():
                return _convolved(layer, self.parameter(layer.kernel), x)
            case Convolution():
                filters = self.parameter(layer.kernel) - getattr(self, _attribute(layer.kernel) + OUTSIDE)
                return functional.conv2d(x, filters, padding=layer.padding[0], dilation=layer.dilation)
            case MaxPool():
                return functional.max_pool2d(x, layer.size)
            case AveragePool():
                return functional.adaptive_avg_pool2d(x, layer.side)
            case BatchNorm():
                return self._batch_norm(layer, x)
            case LayerNorm():
                shape = tuple(layer.input)
                gain, bias = self.parameter(layer.gain).view(shape), self.parameter(layer.bias).view(shape)
                return functional.layer_norm(x, shape, gain, bias, NORM_EPSILON)
            case ReLU():
                return x.relu()
            case Residual():
                return self._through(layer.branch, x) + self._through(layer.shortcut, x)
            case GlobalAveragePool():
                return x.mean(dim=(2, 3), keepdim=True)
            case LinearHead():
                return x.flatten(1) @ self.parameter(layer.weight) + self.parameter(layer.bias)
        raise cannot_train("the torch engine", f"the layer {type(layer).__name__}")

    def _batch_norm(self, layer: BatchNorm, x: torch.Tensor) -> torch.Tensor:
        """In training, this also moves the running moments."""
        bias, mean, variance = map(self.parameter, (layer.bias, layer.mean, layer.variance))
        gain = self.parameter(layer.gain) if layer.gain else torch.ones_like(bias)
        if not self.training:
            return functional.batch_norm(x, mean, variance, gain, bias, eps=NORM_EPSILON)
        whole = len(x) // NORM_IMAGES * NORM_IMAGES
        parts = [_chunk_norm(part, gain, bias) for part in x.split([whole, len(x) - whole]) if len(part)]
        outputs, sums = zip(*parts, strict=True)
        for running, moment in zip((mean, variance), torch.stack(sums).sum(dim=0) / len(x), strict=True):
            running.lerp_(moment, running_share(self.steps))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _convolved(layer: PlainConvolution, kernel: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    (above, below), stride = layer.padding, layer.stride
    if layer.size == 1:  # oneDNN's strided 1x1 kernel overruns its buffer with few channels: see `ThinProjection`
        x, stride = x[:, :, ::stride, ::stride], 1
    if below > above or (layer.input.rows + 2 * above - layer.window) // layer.stride >= layer.output.rows:
        x, above = functional.pad(x, (above, below, above, below)), 0
    x = x.contiguous(memory_format=torch.channels_last)
    return functional.conv2d(x, kernel, None, stride, above, layer.dilation, layer.groups)


def _chunk_norm(x: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Standardises chunks of one size in one call, by giving each chunk channels of its own.

    It also returns [2, channel]: the mean and the biased variance of each image's chunk, summed over the images.
    """
    chunks = -(-len(x) // NORM_IMAGES)
    images, (_, channels, rows, columns) = len(x) // chunks, x.shape
    apart = x.unflatten(0, (chunks, images)).permute(1, 3, 4, 0, 2).flatten(3).permute(0, 3, 1, 2)
    mean, variance = (x.new_ones(chunks * channels) for _ in range(2))
    y = functional.batch_norm(apart, mean, variance, gain.repeat(chunks), bias.repeat(chunks), True, 1.0, NORM_EPSILON)
    moments = torch.stack([mean, variance * (1 - 1 / (images * rows * columns))]).unflatten(1, (chunks, channels))
    together = y.unflatten(1, (chunks, channels)).permute(1, 0, 3, 4, 2).flatten(0, 1).permute(0, 3, 1, 2)
    return together, images * moments.sum(dim=1)


def _attribute(tensor: Tensor) -> str:
    """Returns the name of a tensor's parameter, in which PyTorch allows no dots."""
    return tensor.name.replace(".", "_")
