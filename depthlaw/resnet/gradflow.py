"""Measures how large the gradient is at each depth of an untrained network, with and without shortcuts."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import split_with_test_set
from depthlaw.engines.pytorch.inputs import Scaler, measure_preprocessing
from depthlaw.engines.pytorch.resnet import ResNet, seeded_model
from depthlaw.resnet.block import chain_gradient
from depthlaw.settings.resnet import Architecture, FlowConfig


class Flow(NamedTuple):
    """The gradient's norm at the input of one block, in each of the two networks and the two scalar chains."""

    layer: int
    plain: float
    residual: float
    chain_plain: float
    chain_residual: float


def block_gradients(model: ResNet, images: Tensor, labels: Tensor) -> list[float]:
    """Returns the norm of the loss's gradient at each block's input, in training mode."""
    inputs: list[Tensor] = []
    hooks = [block.register_forward_pre_hook(lambda _, given: inputs.append(given[0])) for block in model.blocks()]
    loss = nn.functional.cross_entropy(model.train()(images), labels)
    for hook in hooks:
        hook.remove()
    return [float(gradient.double().norm()) for gradient in torch.autograd.grad(loss, inputs)]


def measure_flow(config: FlowConfig, dataset: Dataset) -> list[Flow]:
    """Returns a `Flow` for each block. No branch starts at zero, which would leave the ResNet only its shortcuts."""
    train = split_with_test_set(dataset, "official").train
    scaler, batch = Scaler(measure_preprocessing(dataset, train), torch.device("cpu")), train[: config.batch]
    images, labels = scaler(scaler.upload(dataset.images[batch])), torch.tensor(dataset.labels[batch]).long()
    _, channels, height, width = images.shape
    shape = {"classes": len(dataset.classes), "inputs": channels, "side": min(height, width), "zero_init": False}
    plain = seeded_model(Architecture.named(config.model, plain=True, **shape), config.seed)
    residual = seeded_model(Architecture.named(config.model, **shape), config.seed)
    norms = zip(block_gradients(plain, images, labels), block_gradients(residual, images, labels), strict=True)
    blocks, flows = plain.blocks(), []
    for index, of_networks in enumerate(norms):
        of_chains = (chain_gradient(config.weight, len(blocks) - index, shortcut) for shortcut in (False, True))
        flows.append(Flow(2 + index * blocks[0].steps, *of_networks, *of_chains))
    return flows
