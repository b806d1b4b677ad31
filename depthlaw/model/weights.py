"""Weights are the values of a network's tensors, by name."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.tensors import Array, Tensor


@dataclass
class NamedArrays:
    tensors: dict[str, Array]
    """The arrays are hashed in this order."""

    def arrays(self) -> list[Array]:
        return list(self.tensors.values())

    def finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays())

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for array in self.arrays():
            digest.update(np.ascontiguousarray(array, "<f4").data)
        return digest.hexdigest()


class Weights(NamedArrays):
    """Holds the parameters of a list of layers, or their gradients, in the order of the network's `tensors`."""

    def __getitem__(self, tensor: Tensor) -> Array:
        return self.tensors[tensor.name]

    def __setitem__(self, tensor: Tensor, array: Array) -> None:
        self.tensors[tensor.name] = array

    def map(self, change: Callable[[Array], Array]) -> "Weights":
        """Returns weights of the same names, with `change` applied to each array."""
        return Weights({name: change(array) for name, array in self.tensors.items()})

    @classmethod
    def checked(cls, arrays: Mapping[str, np.ndarray], network: LayeredNetwork) -> "Weights":
        """Puts arrays from a file in the network's order. Raises KeyError or ValueError if they are not its tensors."""
        if sum(array.size for array in arrays.values()) != sum(math.prod(each.shape) for each in network.tensors):
            raise ValueError("the count of values differs")
        return cls({each.name: arrays[each.name].astype(np.float32).reshape(each.shape) for each in network.tensors})


@dataclass
class ModuleState(NamedArrays):
    """Holds the parameters and buffers of a PyTorch module, under the names of its `state_dict`."""

    seed: int = 0
    """This seeds the random numbers that the module draws when it trains from this state, such as dropout's."""


def initial_weights(network: LayeredNetwork, seed: int) -> Weights:
    """Draws each tensor's initial values in turn from one generator, as the original script does."""
    rng = np.random.default_rng(seed)
    return Weights({tensor.name: tensor.initial.draw(tensor.shape, rng) for tensor in network.tensors})
