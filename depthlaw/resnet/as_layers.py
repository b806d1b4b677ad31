"""A checkpoint's tensors have PyTorch's names and shapes. This reads them as the layered ResNet's, and back."""

from collections.abc import Iterator, Mapping

import numpy as np

from depthlaw.model.layers import LinearHead, Residual, flattened, named
from depthlaw.model.resnet import ResNet
from depthlaw.model.tensors import Tensor
from depthlaw.model.weights import Weights
from depthlaw.settings.resnet import LARGEST_SMALL_IMAGE, Architecture, Preprocessing

OF_A_NORM = ("weight", "bias", "running_mean", "running_var")


def layered(architecture: Architecture, intake: Preprocessing) -> ResNet | None:
    """Returns the network as layers, or None unless it has the 3x3 stem and takes square images."""
    (height, width, _), blocks = intake.shape, architecture.layers
    if architecture.side > LARGEST_SMALL_IMAGE or height != width:
        return None
    sizes = (height, sum(blocks), architecture.base_width, architecture.inputs, architecture.classes)
    kind = {"is_plain": architecture.plain, "zero_init": architecture.zero_init}
    return ResNet(*sizes, blocks=blocks, has_bottlenecks=architecture.block == "bottleneck", **kind)


def _names(network: ResNet) -> Iterator[tuple[Tensor, str]]:
    """Yields each tensor with its name in PyTorch."""
    blocks = [stage.block for stage in network.stages() for _ in range(stage.repeats)]
    places = [f"layer{stage}.{index}." for stage, count in enumerate(network.blocks, 1) for index in range(count)]
    for number, (block, place) in enumerate(zip(blocks, ["", *places], strict=True)):
        modules = ["downsample.0", "downsample.1"] if isinstance(block[0], Residual) and block[0].shortcut else []
        modules += [f"{kind}{step}" for step in (1, 2, 3) for kind in ("conv", "bn")]
        layers = (layer for layer in flattened(named(block, f"layers.{number}.")) if layer.tensors)
        for layer, module in zip(layers, modules, strict=False):
            yield from zip(layer.tensors, (f"{place}{module}.{name}" for name in OF_A_NORM), strict=False)
    head = network.head()[-1]
    assert isinstance(head, LinearHead)
    yield from ((head.weight, "fc.weight"), (head.bias, "fc.bias"))


def from_pytorch(network: ResNet, tensors: Mapping[str, np.ndarray]) -> Weights:
    """Raises KeyError or ValueError if the tensors are not the network's."""
    arrays = {
        tensor.name: tensors[name].T if name == "fc.weight" else tensors[name] for tensor, name in _names(network)
    }
    return Weights.checked(arrays, network)


def to_pytorch(network: ResNet, weights: Weights, steps: int | None = None) -> dict[str, np.ndarray]:
    """If it is given the `steps` that were taken, the result is a whole `state_dict`."""
    tensors = {name: weights[tensor].T if name == "fc.weight" else weights[tensor] for tensor, name in _names(network)}
    norms = [name.removesuffix("running_mean") for name in tensors if name.endswith("running_mean")]
    return tensors | {f"{norm}num_batches_tracked": np.array(steps, np.int64) for norm in norms if steps is not None}
