"""The convnet as people write it in PyTorch, with a batch norm over the whole batch and fused Adam beside Muon."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from depthlaw.data.grids import GridData
from depthlaw.engines.pytorch.muon import Muon
from depthlaw.model.convnet import Convnet
from depthlaw.model.schedule import ADAM_SHARE
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe


def convnet_module(network: Convnet, weights: Weights) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index, block in enumerate(network.blocks):
        convolution = nn.Conv2d(block.inputs, block.channels, 3, padding=1, bias=False)
        convolution.weight.data = torch.tensor(weights.tensors[f"layers.{index}.kernel"])
        norm = nn.BatchNorm2d(block.channels)
        norm.weight.requires_grad_(False)
        layers += [convolution, *[nn.MaxPool2d(block.pool)] * (block.pool > 1), norm, nn.ReLU(inplace=True)]
    head = nn.Linear(network.features, network.classes)
    head.weight.data, head.bias.data = (
        torch.tensor(weights.tensors["head"].T.copy()),
        torch.tensor(weights.tensors["head_bias"]),
    )
    return nn.Sequential(*layers, nn.Flatten(), head)


class TorchConvnet:
    """Trains at the recipe's `lr` throughout, with Muon for the kernels."""

    def __init__(self, network: Convnet, recipe: Recipe, data: GridData, weights: Weights, form: str) -> None:
        torch.set_num_threads(1)
        torch.compiler.reset()
        layout = torch.contiguous_format if form == "PyTorch eager" else torch.channels_last
        module = convnet_module(network, weights).to(memory_format=layout)
        self.images = torch.tensor(data.images).contiguous(memory_format=layout)
        self.labels, self.batch = torch.tensor(data.labels).long(), recipe.batch
        trained = [each for each in module.parameters() if each.requires_grad]
        muon = Muon([each for each in trained if each.dim() == 4], weight_decay=0)
        muon.param_groups[0]["lr"] = recipe.lr
        adam = torch.optim.Adam([each for each in trained if each.dim() < 4], ADAM_SHARE * recipe.lr, fused=True)
        self.optimisers = (muon, adam)

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            return functional.cross_entropy(module(images), labels)

        self.loss = torch.compile(loss, dynamic=False) if "compiled" in form else loss

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        losses = []
        for batch in torch.tensor(orders[0]).long().split(self.batch):
            loss = self.loss(self.images[batch], self.labels[batch])
            loss.backward()
            for optimiser in self.optimisers:
                optimiser.step()
                optimiser.zero_grad()
            losses.append(loss.item())
        return np.mean(losses, keepdims=True)
