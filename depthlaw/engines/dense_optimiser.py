"""The reference engine's weights are updated here, by Adam or by Muon."""

from collections.abc import Sequence

from depthlaw.model.layers import Convolution, PlainConvolution, running_share
from depthlaw.model.muon import muon_step
from depthlaw.model.schedule import KERNELS, OTHERS
from depthlaw.model.tensors import Array, Tensor
from depthlaw.model.weights import Weights


class Optimiser:
    """Updates `weights` in place by Adam with decoupled weight decay, and the kernels of `by_muon` by Muon."""

    def __init__(self, tensors: Sequence[Tensor], weights: Weights, by_muon: Sequence[Convolution] = ()) -> None:
        self.tensors, self.weights, self.steps = tensors, weights, 0
        self.by_muon = {layer.kernel: layer for layer in by_muon}
        self.first_moments = weights.map(lambda array: array * 0)
        self.second_moments = weights.map(lambda array: array * 0)

    def step(self, gradient: Weights, rates: list[list[float]]) -> None:
        """Takes one step. `rates` is that step's row of `schedule.epoch_rates`."""
        self.steps += 1
        for tensor in self.tensors:
            arrays = [each[tensor] for each in (self.weights, gradient, self.first_moments, self.second_moments)]
            if tensor.rate_group is None:
                running, moment = arrays[:2]
                running += running_share(self.steps) * (moment - running)
            elif layer := self.by_muon.get(tensor):
                kernel, its_gradient, momentum = map(layer.window_weights, arrays[:3])
                rate, _, shrink = rates[KERNELS]
                muon_step(kernel, its_gradient, momentum, rate, shrink)
                if not isinstance(layer, PlainConvolution):  # the weight outside the window trains as a bias does
                    _adam_step([array[-1:] for array in arrays], rates[OTHERS])
            else:
                _adam_step(arrays, rates[tensor.rate_group])


def _adam_step(arrays: list[Array], rates: list[float]) -> None:
    (weight, gradient, first, second), (rate, correction, shrink) = arrays, rates
    first[...] = 0.9 * first + 0.1 * gradient
    second[...] = 0.999 * second + 0.001 * gradient * gradient
    weight += shrink * weight
    weight -= rate * first / ((second * correction) ** 0.5 + 1e-8)
