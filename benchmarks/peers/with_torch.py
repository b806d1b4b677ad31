"""PyTorch: fused Adam, and optionally channels-last, `torch.compile`, and a CUDA graph and a stream for each seed."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from depthlaw.data.grids import GridData
from depthlaw.model.stack import Stack
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe


def _layer(h: Tensor, kernel: Tensor, outside: Tensor, gain: Tensor, bias: Tensor, channels_last: bool) -> Tensor:
    """Returns the activations with their axes in the order in which they lie in memory."""
    z = functional.conv2d(h, kernel - outside, padding=1)
    return functional.layer_norm(z.permute(0, 2, 3, 1) if channels_last else z, gain.shape, gain, bias).relu_()


def _loss(y: Tensor, head: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(y.flatten(1), head, bias), labels)


class Model(nn.Module):
    def __init__(self, stack: Stack, weights: Weights, channels_last: bool) -> None:
        super().__init__()
        self.channels_last, self.layer, self.loss = channels_last, _layer, _loss
        shape = (stack.channels, stack.grid, stack.grid)

        def ordered(array: np.ndarray) -> Tensor:
            """Per-element parameters, in the order in which the activations lie in memory."""
            tensor = torch.tensor(array).reshape(*shape, *array.shape[1:])
            return (tensor.movedim(0, 2) if channels_last else tensor).contiguous()

        kernels = [
            torch.tensor(weights.tensors[f"layers.{at}.kernel"][:-1]).reshape(-1, stack.channels, 3, 3)
            for at in range(stack.depth)
        ]
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self.kernels = nn.ParameterList(each.transpose(0, 1).clone(memory_format=layout) for each in kernels)
        self.outside = nn.ParameterList(torch.zeros(()) for _ in range(stack.depth))
        self.gains = nn.ParameterList(ordered(weights.tensors[f"layers.{at}.gain"]) for at in range(stack.depth))
        self.biases = nn.ParameterList(ordered(weights.tensors[f"layers.{at}.bias"]) for at in range(stack.depth))
        self.head = nn.Parameter(ordered(weights.tensors["head"]).flatten(0, 2).T.contiguous())
        self.head_bias = nn.Parameter(torch.tensor(weights.tensors["head_bias"]))

    def forward(self, h: Tensor, labels: Tensor) -> Tensor:
        for parameters in zip(self.kernels, self.outside, self.gains, self.biases, strict=True):
            y = self.layer(h, *parameters, self.channels_last)
            h = y.permute(0, 3, 1, 2) if self.channels_last else y
        return self.loss(y, self.head, self.head_bias, labels)

    def compiled(self) -> Callable[[Tensor, Tensor], Tensor]:
        """On a GPU each layer is compiled by itself, so that all depths share the work of compiling.

        No fusion is lost by that, since cuDNN's convolutions lie between the layers, and a graph hides the calls.
        """
        if not self.head.is_cuda:
            return torch.compile(self, dynamic=False)
        self.layer, self.loss = (torch.compile(each, dynamic=False) for each in (_layer, _loss))
        return self


class OneSeed:
    def __init__(self, model: Model, training: Recipe, images: Tensor, labels: Tensor, form: str) -> None:
        self.images, self.labels, device, compiled = images, labels, images.device, "compiled" in form
        self.bf16 = "bf16" in form
        self.forward = model.to(device).compiled() if compiled else model.to(device)
        self.optimiser = torch.optim.Adam(model.parameters(), training.lr, fused=True, capturable=images.is_cuda)
        self.batch = torch.zeros(training.batch, dtype=torch.long, device=device)
        self.total = torch.zeros((), device=device)
        self.stream = torch.cuda.Stream() if images.is_cuda else None
        self.step = self._record(model) if images.is_cuda else self._step

    def _step(self) -> None:
        self.optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            loss = self.forward(self.images[self.batch], self.labels[self.batch])
        loss.backward()
        self.optimiser.step()
        self.total += loss.detach()

    def _record(self, model: Model) -> Callable[[], None]:
        """Recording needs a few real steps first, which are then undone."""
        initial, graph = [each.detach().clone() for each in model.parameters()], torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                self._step()
        with torch.cuda.graph(graph, stream=self.stream):
            self._step()
        with torch.no_grad():
            for parameter, start in zip(model.parameters(), initial, strict=True):
                parameter.copy_(start)
                for state in self.optimiser.state[parameter].values():
                    state.zero_()
        torch.cuda.synchronize()
        return graph.replay

    def start(self, order: np.ndarray) -> None:
        with torch.cuda.stream(self.stream):
            self.total.zero_()
            for batch in torch.tensor(order, device=self.batch.device).split(len(self.batch)):
                self.batch.copy_(batch)
                self.step()

    def summed_loss(self) -> float:
        with torch.cuda.stream(self.stream):
            return float(self.total)


class TorchTrainer:
    def __init__(
        self, stack: Stack, training: Recipe, data: GridData, initial: Sequence[Weights], device: str, form: str
    ) -> None:
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = "TF32" in form
        torch._dynamo.config.cache_size_limit = 1000
        images, labels = torch.tensor(data.images, device=device), torch.tensor(data.labels, device=device).long()
        models = [Model(stack, weights, "channels-last" in form) for weights in initial]
        self.seeds = [OneSeed(model, training, images, labels, form) for model in models]

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        for seed, order in zip(self.seeds, orders, strict=True):
            seed.start(order)
        return np.array([seed.summed_loss() for seed in self.seeds]) / len(rates)
