"""A list of layers as people write it in PyTorch, with batch norms over the whole batch and fused Adam beside Muon."""

import copy
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from depthlaw.data.grids import GridData
from depthlaw.engines.pytorch.muon import Muon
from depthlaw.model import layers as kinds
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import ADAM_SHARE, Recipe


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x))


def turned_axes(network: LayeredNetwork) -> list[int]:
    """Lists the axes to reverse in images and kernels, so that PyTorch's own padding serves and none is added."""
    convolutions = [each for each in kinds.flattened(network.layers) if isinstance(each, kinds.Convolution)]
    return [2, 3] if any(each.padding[0] < each.padding[1] for each in convolutions) else []


def usual_module(network: LayeredNetwork, weights: Weights) -> nn.Sequential:
    turned = turned_axes(network)

    def module_of(layer: kinds.Layer) -> nn.Module:
        match layer:
            case kinds.PlainConvolution():
                sizes = layer.input.channels, layer.channels, layer.size, layer.stride, max(layer.padding)
                convolution = nn.Conv2d(*sizes, groups=layer.groups, bias=False)
                convolution.weight.data = torch.tensor(weights[layer.kernel]).flip(turned)
                return convolution
            case kinds.BatchNorm():
                norm = nn.BatchNorm2d(layer.input.channels)
                nn.init.constant_(norm.weight, layer.initial_gain if layer.gain else 1).requires_grad_(bool(layer.gain))
                return norm
            case kinds.MaxPool():
                return nn.MaxPool2d(layer.size)
            case kinds.ReLU():
                return nn.ReLU(inplace=True)
            case kinds.Residual():
                return Residual(in_turn(layer.branch), in_turn(layer.shortcut))
            case kinds.GlobalAveragePool():
                return nn.AdaptiveAvgPool2d(1)
        assert isinstance(layer, kinds.LinearHead)
        head = nn.Linear(layer.input.size, layer.classes)
        head.weight.data, head.bias.data = (
            torch.tensor(weights[layer.weight].T.copy()),
            torch.tensor(weights[layer.bias]),
        )
        return nn.Sequential(nn.Flatten(), head)

    def in_turn(layers: Sequence[kinds.Layer]) -> nn.Sequential:
        return nn.Sequential(*map(module_of, layers))

    return in_turn(network.layers)


def muon_and_adam(module: nn.Module, lr: float = 0) -> tuple[Muon, torch.optim.Adam]:
    """Returns Muon for the kernels but the depthwise ones, and Adam with a group for the head and one for the rest."""
    kernels = [each.weight for each in module.modules() if isinstance(each, nn.Conv2d) and each.groups == 1]
    rest = [each for each in module.parameters() if each.requires_grad and all(each is not x for x in kernels)]
    groups = [{"params": [each for each in rest if (each.dim() == 2) == is_head]} for is_head in (True, False)]
    (muon := Muon(kernels, weight_decay=0)).param_groups[0]["lr"] = lr
    return muon, torch.optim.Adam(groups, lr * ADAM_SHARE, fused=True, capturable=kernels[0].is_cuda)


class TorchLayers:
    """Trains at the recipe's `lr` throughout, with Muon for the kernels."""

    def __init__(self, network: LayeredNetwork, recipe: Recipe, data: GridData, weights: Weights, form: str) -> None:
        torch.set_num_threads(1)
        torch.compiler.reset()
        layout = torch.contiguous_format if form == "PyTorch eager" else torch.channels_last
        module = usual_module(network, weights).to(memory_format=layout)
        self.images = torch.tensor(data.images).flip(turned_axes(network)).contiguous(memory_format=layout)
        self.labels, self.batch = torch.tensor(data.labels).long(), recipe.batch
        self.optimisers = muon_and_adam(module, recipe.lr)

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


class _Replayed:
    """One run on a card, whose step is a CUDA graph. Recording needs a few real steps first, which are then undone."""

    def __init__(self, module: nn.Module, recipe: Recipe, images: Tensor, labels: Tensor, compiled: bool) -> None:
        self.batch, self.total = torch.arange(recipe.batch, device="cuda"), torch.zeros((), device="cuda")
        self.stream, self.graph, optimisers = (
            torch.cuda.Stream(),
            torch.cuda.CUDAGraph(),
            muon_and_adam(module, recipe.lr),
        )
        forward, initial = (
            torch.compile(module, dynamic=False) if compiled else module,
            copy.deepcopy(module.state_dict()),
        )

        def step() -> None:
            module.zero_grad()
            loss = functional.cross_entropy(forward(images[self.batch]), labels[self.batch])
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()
            self.total += loss.detach()

        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(self.graph, stream=self.stream):
            step()
        module.load_state_dict(initial)
        for state in (each for optimiser in optimisers for each in optimiser.state.values()):
            for tensor in state.values():
                tensor.zero_()
        self._kept = step  # the graph reads the tensors that this holds
        torch.cuda.synchronize()


class TorchOnCard:
    def __init__(
        self, network: LayeredNetwork, recipe: Recipe, data: GridData, weights: Weights, form: str, runs: int
    ) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        layout = torch.contiguous_format if form == "PyTorch eager" else torch.channels_last
        images = torch.tensor(data.images).flip(turned_axes(network)).cuda().contiguous(memory_format=layout)
        labels, self.batch = torch.tensor(data.labels).long().cuda(), recipe.batch
        modules = (usual_module(network, weights).to("cuda", memory_format=layout) for _ in range(runs))
        self.runs = [_Replayed(module, recipe, images, labels, "compiled" in form) for module in modules]

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        batches = torch.tensor(orders[0]).long().cuda().split(self.batch)
        for run in self.runs:
            run.total.zero_()
        torch.cuda.synchronize()
        for batch, run in product(batches, self.runs):
            with torch.cuda.stream(run.stream):
                run.batch.copy_(batch)
                run.graph.replay()
        torch.cuda.synchronize()
        return np.array([run.total.item() for run in self.runs]) / len(batches)
