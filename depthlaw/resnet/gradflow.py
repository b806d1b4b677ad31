"""How large the gradient is at each depth of an untrained network, with and without shortcuts."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthlaw.data.dataset import Dataset
from depthlaw.engines.pytorch.resnet import ResNet, seeded_model
from depthlaw.resnet.block import chain_gradient
from depthlaw.resnet.inputs import Scaler, channels_first, measure_preprocessing, split_for_resnet
from depthlaw.settings.resnet import Architecture, FlowConfig


class Flow(NamedTuple):
    """The gradient's norm where a block begins."""

    layer: int
    plain: float
    residual: float
    chain_plain: float
    chain_residual: float


def block_gradients(model: ResNet, images: Tensor, labels: Tensor) -> list[float]:
    """The norm of the loss's gradient at each block's input, in training mode."""
    inputs: list[Tensor] = []
    hooks = [block.register_forward_pre_hook(lambda _, given: inputs.append(given[0])) for block in model.blocks()]
    loss = nn.functional.cross_entropy(model.train()(images), labels)
    for hook in hooks:
        hook.remove()
    return [float(gradient.double().norm()) for gradient in torch.autograd.grad(loss, inputs)]


def measure_flow(config: FlowConfig, dataset: Dataset) -> list[Flow]:
    """Branches do not start at zero here, since that would leave the residual network only its shortcuts."""
    train = split_for_resnet(dataset, "official").train
    intake, batch = measure_preprocessing(dataset, train), train[: config.batch]
    scaler, (height, width, channels) = Scaler(intake, torch.device("cpu")), intake.shape
    images, labels = channels_first(scaler(scaler.upload(dataset.images[batch]))), torch.tensor(dataset.labels[batch])
    shape = {"classes": len(dataset.classes), "inputs": channels, "side": min(height, width), "zero_init": False}
    models = [
        seeded_model(Architecture.named(config.model, plain=plain, **shape), config.seed) for plain in (True, False)
    ]
    norms = [block_gradients(model, images, labels.long()) for model in models]
    blocks = models[0].blocks()
    return [
        Flow(
            2 + index * blocks[0].steps,
            plain,
            residual,
            *(chain_gradient(config.weight, len(blocks) - index, shortcut) for shortcut in (False, True)),
        )
        for index, (plain, residual) in enumerate(zip(*norms, strict=True))
    ]
