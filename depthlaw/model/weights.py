"""A stack's parameters, and their initial values."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthlaw.model.stack import Stack

Array = Any
"""A NumPy array, or a CuPy one in the dense engine."""


@dataclass
class Layer:
    kernel: Array
    """[in, out, row, column], flat, and then the weight outside the window."""
    gain: Array
    """[channel, row, column], flat."""
    bias: Array


class _Arrays(ABC):
    @abstractmethod
    def arrays(self) -> list[Array]: ...

    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays())

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for array in self.arrays():
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()


@dataclass
class Weights(_Arrays):
    """A stack's parameters, or their gradients, in the original script's order."""

    layers: list[Layer]
    head: Array
    """[feature, class]."""
    head_bias: Array

    def arrays(self) -> list[Array]:
        parts = [part for layer in self.layers for part in (layer.kernel, layer.gain, layer.bias)]
        return [*parts, self.head, self.head_bias]

    @classmethod
    def from_arrays(cls, arrays: list[Array]) -> "Weights":
        *parts, head, head_bias = arrays
        return cls([Layer(*parts[at : at + 3]) for at in range(0, len(parts), 3)], head, head_bias)

    def named(self) -> dict[str, Array]:
        parts = {
            f"layers.{at}.{name}": part for at, layer in enumerate(self.layers) for name, part in vars(layer).items()
        }
        return parts | {"head": self.head, "head_bias": self.head_bias}

    @classmethod
    def from_named(cls, arrays: dict[str, Array], stack: Stack) -> "Weights":
        """Raises KeyError or ValueError unless the arrays are the stack's."""
        if sum(array.size for array in arrays.values()) != stack.values:
            raise ValueError("the count of values differs")
        shapes = initial_weights(stack, 0).named()
        return cls.from_arrays([arrays[name].astype(np.float32).reshape(like.shape) for name, like in shapes.items()])


@dataclass
class ModuleState(_Arrays):
    """The parameters and buffers of a PyTorch module, by name."""

    tensors: dict[str, np.ndarray]
    seed: int = 0
    """Seeds the random numbers that the module draws when it trains from this state, such as dropout's."""

    def arrays(self) -> list[Array]:
        return list(self.tensors.values())


def initial_weights(stack: Stack, seed: int) -> Weights:
    """He initialisation, with the original script's draws."""
    rng = np.random.default_rng(seed)
    layers = []
    for index in range(stack.depth):
        taps = stack.kernel**2 * stack.inputs_of(index)
        kernel = rng.normal(0, np.sqrt(2 / taps), taps * stack.channels + 1).astype(np.float32)
        kernel[-1] = 0
        gain = 1 / np.sqrt(stack.depth) if stack.scaled_branches and index else 1
        layers.append(Layer(kernel, np.full(stack.hidden, gain, np.float32), np.zeros(stack.hidden, np.float32)))
    head = rng.normal(0, np.sqrt(2 / stack.features), (stack.features, stack.classes)).astype(np.float32)
    return Weights(layers, head, np.zeros(stack.classes, np.float32))
