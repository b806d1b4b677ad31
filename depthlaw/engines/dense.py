"""The reference engine computes each convolution as a product with a dense matrix, on NumPy or CuPy.

`windowed` says which weight sits at each entry of that matrix, and `FixedScatter` folds the matrix's gradient back
onto the weights. The fast engines compute the same function without ever building the matrix.

Each kind of layer is one function here, which returns the layer's output and its backward pass.
"""

from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress, cannot_train
from depthlaw.engines.cuda.device import gpu_free_bytes, gpu_name
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import (
    NORM_EPSILON,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    ReLU,
    Residual,
    Shape,
    flattened,
)
from depthlaw.model.network import Network
from depthlaw.model.tensors import Array, Tensor
from depthlaw.model.weights import Weights
from depthlaw.settings.sweep import Recipe
from depthlaw.support import machine

PREDICT_BATCH = 1024


class Window(NamedTuple):
    indices: np.ndarray
    """This is the flat [input element, output element] matrix of indices into the weights."""
    weights: int
    """This counts the weights. The last of them stands everywhere outside the window."""
    outputs: int
    macs: int


def windowed(grid: int, c_in: int, k: int, c_out: int) -> Window:
    """Spreads a k x k kernel, stored [c_in, c_out, k, k], over the matrix that convolves a flat image with it."""
    taps = c_in * c_out * k * k
    row, column = np.divmod(np.arange(grid * grid, dtype=np.int32), grid)
    down, across = row[:, None] - row + k // 2, column[:, None] - column + k // 2
    inside = (down >= 0) & (down < k) & (across >= 0) & (across < k)
    first_tap = np.arange(0, taps, k * k, dtype=np.int32).reshape(c_in, 1, c_out, 1)
    indices = np.where(inside[:, None, :], first_tap + (down * k + across)[:, None, :], np.int32(taps))
    return Window(indices.ravel(), taps + 1, c_out * grid * grid, taps * grid * grid)


class FixedScatter:
    """Computes `out[indices[i]] += values[i]` in an order that the indices fix, so a rerun gives the same sums.

    A weight with up to `cap` entries gets a padded row in a table. One with more, such as the weight outside the
    window, is summed by itself so that it does not widen the table.
    """

    def __init__(self, indices: np.ndarray, weights: int, cap: int = 8192, xp: ModuleType = np) -> None:
        indices = np.ravel(indices)
        counts = np.bincount(indices, minlength=weights)
        crowded = counts > cap
        self.xp = xp
        self.crowds = {int(weight): xp.asarray(indices == weight) for weight in np.flatnonzero(crowded)}
        entries = np.flatnonzero(~crowded[indices])
        counts[crowded] = 0
        filled = np.arange(counts.max()) < counts[:, None]
        table = np.zeros(filled.shape, np.int64)
        table[filled] = entries[np.argsort(indices[entries], kind="stable")]
        self.table, self.filled = xp.asarray(table), xp.asarray(filled)

    def __call__(self, values: Array) -> Array:
        values = values.ravel()
        sums = self.xp.where(self.filled, values[self.table], 0).sum(axis=1)
        for weight, entries in self.crowds.items():
            sums[weight] = values[entries].sum()
        return sums


Backward = Callable[[Array, Weights], Array]
"""Takes the loss's gradient at a layer's output, and returns that at its input. It also stores the gradients of the
layer's tensors in the `Weights` that it is given."""


def convolution(
    layer: Convolution, matrix: Array, scatter: FixedScatter, x: Array, learned: bool, first: bool
) -> tuple[Array, Backward]:
    """Multiplies by the convolution's matrix. The `first` layer's input is the images, which need no gradient."""

    def backward(d_y: Array, gradient: Weights) -> Array:
        gradient[layer.kernel] = scatter(x.T @ d_y)
        if not learned:
            gradient[layer.kernel][-1] = 0
        return None if first else d_y @ matrix.T

    return x @ matrix, backward


def layer_norm(layer: LayerNorm, weights: Weights, x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    deviation = xp.sqrt(x.var(axis=1, keepdims=True) + NORM_EPSILON)
    normed = (x - x.mean(axis=1, keepdims=True)) / deviation

    def backward(d_y: Array, gradient: Weights) -> Array:
        gradient[layer.gain] = (d_y * normed).sum(axis=0)
        gradient[layer.bias] = d_y.sum(axis=0)
        d_normed = d_y * weights[layer.gain]
        slope = (d_normed * normed).mean(axis=1, keepdims=True)
        return (d_normed - d_normed.mean(axis=1, keepdims=True) - normed * slope) / deviation

    return normed * weights[layer.gain] + weights[layer.bias], backward


def relu(x: Array, xp: ModuleType) -> tuple[Array, Backward]:
    active = x > 0

    def backward(d_y: Array, gradient: Weights) -> Array:
        return d_y * active

    return xp.maximum(x, 0), backward


def residual(x: Array, branch: Array, branch_backward: Backward) -> tuple[Array, Backward]:
    def backward(d_y: Array, gradient: Weights) -> Array:
        return branch_backward(d_y, gradient) + d_y

    return branch + x, backward


def global_average_pool(layer: GlobalAveragePool, x: Array) -> tuple[Array, Backward]:
    positions = layer.input.positions

    def backward(d_y: Array, gradient: Weights) -> Array:
        return (d_y / positions).repeat(positions, axis=1)

    return x.reshape(len(x), -1, positions).mean(axis=2), backward


def linear_head(layer: LinearHead, weights: Weights, x: Array) -> tuple[Array, Backward]:
    def backward(d_y: Array, gradient: Weights) -> Array:
        gradient[layer.weight] = x.T @ d_y
        gradient[layer.bias] = d_y.sum(axis=0)
        return d_y @ weights[layer.weight].T

    return x @ weights[layer.weight] + weights[layer.bias], backward


Matrices = dict[Convolution, Array]


class DenseStack:
    """Computes the loss and the gradient of a list of layers, in the precision of the arrays that it is given.

    Activations are [image, element]. `learned` says whether the weights outside the windows are trained.
    """

    def __init__(self, network: Network, learned: bool = True, xp: ModuleType = np) -> None:
        if not isinstance(network, LayeredNetwork):
            raise cannot_train("the dense engine", f"the model {network.model}")
        self.layers, self.tensors, self.learned, self.xp = network.layers, network.tensors, learned, xp

        @cache  # convolutions of one shape share their indices, which are as large as a matrix
        def spread(image: Shape, size: int, channels: int) -> tuple[Array, FixedScatter]:
            window = windowed(image.rows, image.channels, size, channels)
            indices = xp.asarray(window.indices.reshape(-1, window.outputs))
            return indices, FixedScatter(window.indices, window.weights, xp=xp)

        self.indices: dict[Convolution, Array] = {}
        self.scatters: dict[Convolution, FixedScatter] = {}
        for layer in flattened(self.layers):
            if isinstance(layer, Convolution):
                if layer.dilation != 1:
                    raise cannot_train("the dense engine", "a dilated convolution")
                self.indices[layer], self.scatters[layer] = spread(layer.input, layer.size, layer.channels)

    def matrices(self, weights: Weights) -> Matrices:
        """Builds the matrix of each convolution. The matrices serve until the weights change."""
        return {layer: weights[layer.kernel][indices] for layer, indices in self.indices.items()}

    def forward(self, weights: Weights, matrices: Matrices, images: Array) -> tuple[Array, Backward]:
        """Returns the logits, and the backward pass that starts from their gradient."""
        return self._through(self.layers, weights, matrices, images.reshape(len(images), -1))

    def _through(
        self, layers: Sequence[Layer], weights: Weights, matrices: Matrices, x: Array
    ) -> tuple[Array, Backward]:
        backward_passes = []
        for layer in layers:
            x, backward_pass = self._layer(layer, weights, matrices, x)
            backward_passes.append(backward_pass)

        def backward(d_y: Array, gradient: Weights) -> Array:
            for backward_pass in reversed(backward_passes):
                d_y = backward_pass(d_y, gradient)
            return d_y

        return x, backward

    def _layer(self, layer: Layer, weights: Weights, matrices: Matrices, x: Array) -> tuple[Array, Backward]:
        match layer:
            case Convolution():
                first = layer is self.layers[0]
                return convolution(layer, matrices[layer], self.scatters[layer], x, self.learned, first)
            case LayerNorm():
                return layer_norm(layer, weights, x, self.xp)
            case ReLU():
                return relu(x, self.xp)
            case Residual():
                return residual(x, *self._through(layer.branch, weights, matrices, x))
            case GlobalAveragePool():
                return global_average_pool(layer, x)
            case LinearHead():
                return linear_head(layer, weights, x)
        raise cannot_train("the dense engine", f"the layer {type(layer).__name__}")

    def gradient(self, weights: Weights, images: Array, labels: Array) -> tuple[float, Weights]:
        """Returns the mean cross-entropy of a batch, and its gradient."""
        xp = self.xp
        logits, backward = self.forward(weights, self.matrices(weights), images)
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = xp.exp(shifted)
        total = odds.sum(axis=1, keepdims=True)
        loss = (xp.log(total[:, 0]) - shifted[xp.arange(len(labels)), labels]).mean()
        d_logits = (odds / total - (labels[:, None] == xp.arange(logits.shape[1]))) / len(labels)
        gradient = Weights(dict.fromkeys(weights.tensors))
        backward(d_logits, gradient)
        return float(loss), gradient


class Adam:
    """Updates `weights` in place by Adam, with decoupled weight decay."""

    def __init__(self, tensors: Sequence[Tensor], weights: Weights) -> None:
        self.tensors, self.weights = tensors, weights
        self.first_moments = weights.map(lambda array: array * 0)
        self.second_moments = weights.map(lambda array: array * 0)

    def step(self, gradient: Weights, rates: list[list[float]]) -> None:
        """Takes one step. `rates` is that step's row of `schedule.epoch_rates`."""
        for tensor in self.tensors:
            weight, g = self.weights[tensor], gradient[tensor]
            first, second = self.first_moments[tensor], self.second_moments[tensor]
            rate, correction, shrink = rates[tensor.rate_group]
            first[...] = 0.9 * first + 0.1 * g
            second[...] = 0.999 * second + 0.001 * g * g
            weight += shrink * weight
            weight -= rate * first / ((second * correction) ** 0.5 + 1e-8)


class DenseTrainer:
    def __init__(
        self, model: DenseStack, batch: int, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> None:
        xp = model.xp
        self.model, self.batch, self.progress = model, batch, progress
        self.images, self.labels = xp.asarray(data.images), xp.asarray(data.labels)
        self.runs = [Adam(model.tensors, weights.map(xp.array)) for weights in initial]

    def _to_host(self, array: Array) -> np.ndarray:
        return np.array(array) if self.model.xp is np else array.get()

    @np.errstate(all="ignore")
    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        losses = np.zeros(len(self.runs))
        for start, step_rates in zip(range(0, orders.shape[1], self.batch), rates.tolist(), strict=True):
            batches = self.model.xp.asarray(orders[:, start : start + self.batch])
            for at, (run, batch) in enumerate(zip(self.runs, batches, strict=True)):
                loss, gradient = self.model.gradient(run.weights, self.images[batch], self.labels[batch])
                run.step(gradient, step_rates)
                losses[at] += loss * len(batch)
            self.progress.advance(batches.shape[1], training=True)
        return losses / orders.shape[1]

    @np.errstate(all="ignore")
    def predict(self) -> np.ndarray:
        guesses = np.empty((len(self.runs), len(self.labels)), np.int32)
        matrices = [self.model.matrices(run.weights) for run in self.runs]
        for start in range(0, len(self.labels), PREDICT_BATCH):
            images = self.images[start : start + PREDICT_BATCH]
            for at, run in enumerate(self.runs):
                logits = self._to_host(self.model.forward(run.weights, matrices[at], images)[0])
                guesses[at, start : start + len(images)] = np.where(np.isfinite(logits).all(1), logits.argmax(1), -1)
            self.progress.advance(len(images), training=False)
        return guesses

    def weights(self) -> list[Weights]:
        return [run.weights.map(self._to_host) for run in self.runs]


class DenseEngine:
    name = "dense"
    implements = frozenset({"batch", "outside", "head", "residual", "head_lr", "weight_decay"})

    def __init__(self, xp: ModuleType = np) -> None:
        self.xp = xp

    def hardware(self) -> str:
        return machine.processor() if self.xp is np else gpu_name(self.xp)

    def versions(self) -> dict[str, str]:
        return {self.xp.__name__: self.xp.__version__}

    def workers(self, jobs: int) -> int:
        return jobs if self.xp is np else 1

    def most_runs(self) -> int:
        return 1

    def free_bytes(self) -> int:
        return machine.free_bytes() if self.xp is np else gpu_free_bytes(self.xp)

    def bytes_needed(self, network: Network, recipe: Recipe, runs: int, images: int) -> int:
        entries = network.hidden * (network.inputs * network.grid**2 + (network.depth > 1) * network.hidden)
        activations = 4 * network.depth * network.hidden * max(PREDICT_BATCH, min(recipe.batch, images))
        return 4 * (entries * (runs * network.depth + 6) + activations + 6 * runs * network.values)

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> DenseTrainer:
        model = DenseStack(network, recipe.outside == "learned", self.xp)
        return DenseTrainer(model, recipe.batch, data, initial, progress)
