"""A tensor is a named array that a layer stores. It is described here, without its values."""

from typing import Any, NamedTuple

import numpy as np

Array = Any
"""This is a NumPy array, or an array of the library that an engine computes with."""


class Constant(NamedTuple):
    """Starts every element at one value."""

    value: float

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


class HeNormal(NamedTuple):
    """Starts every element at a normal draw of variance 2 / `fan_in` (He et al., 2015)."""

    fan_in: int
    ends_in_zero: bool = False
    """If this is set, the last element is drawn and then set to zero, so later draws stay the original script's."""

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        array = rng.normal(0, np.sqrt(2 / self.fan_in), shape).astype(np.float32)
        if self.ends_in_zero:
            array[-1] = 0
        return array


class Tensor(NamedTuple):
    name: str
    """The name is unique within a network, and an exported safetensors file stores the tensor under it."""
    shape: tuple[int, ...]
    rate_group: int | None
    """This is `KERNELS`, `HEAD` or `OTHERS` of `schedule`, which chooses the learning rate and the weight decay. It is
    None for a running moment, which is measured and not trained."""
    initial: Constant | HeNormal
