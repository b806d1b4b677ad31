"""The reference engine computes each convolution as a product with a dense matrix, on NumPy or CuPy.

`windowed` says which weight sits at each entry of that matrix, and `FixedScatter` folds the matrix's gradient back
onto the weights. The fast engines compute the same function without ever building the matrix.

Only the stack's convolution, which has a weight outside its window, needs that matrix. `dense_layers` has the rest.
"""

from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import UNITS, Progress, cannot_train
from depthlaw.engines.cuda.device import gpu_free_bytes, gpu_name
from depthlaw.engines.dense_layers import (
    Backward,
    average_pool,
    batch_norm,
    global_average_pool,
    layer_norm,
    linear_head,
    max_pool,
    plain_convolution,
    relu,
    residual,
)
from depthlaw.engines.dense_optimiser import Optimiser
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import (
    AveragePool,
    BatchNorm,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    MaxPool,
    PlainConvolution,
    ReLU,
    Residual,
    Shape,
    flattened,
)
from depthlaw.model.moves import moved
from depthlaw.model.network import Network
from depthlaw.model.schedule import KERNELS
from depthlaw.model.tensors import Array
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import ENGINE_SETTINGS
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


Matrices = dict[Convolution, Array]


class DenseNetwork:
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
            if type(layer) is Convolution:
                if layer.dilation != 1:
                    raise cannot_train("the dense engine", "a dilated convolution")
                self.indices[layer], self.scatters[layer] = spread(layer.input, layer.size, layer.channels)

    def matrices(self, weights: Weights) -> Matrices:
        """Builds the matrix of each convolution. The matrices serve until the weights change."""
        return {layer: weights[layer.kernel][indices] for layer, indices in self.indices.items()}

    def forward(
        self, weights: Weights, matrices: Matrices, images: Array, training: bool = False
    ) -> tuple[Array, Backward]:
        """Returns the logits, and the backward pass that starts from their gradient if this is `training`."""
        return self._through(self.layers, weights, matrices, images.reshape(len(images), -1), training)

    def _through(
        self, layers: Sequence[Layer], weights: Weights, matrices: Matrices, x: Array, training: bool
    ) -> tuple[Array, Backward]:
        backward_passes = []
        for layer in layers:
            x, backward_pass = self._layer(layer, weights, matrices, x, training)
            backward_passes.append(backward_pass)

        def backward(d_y: Array, gradient: Weights) -> Array:
            for backward_pass in reversed(backward_passes):
                d_y = backward_pass(d_y, gradient)
            return d_y

        return x, backward

    def _layer(
        self, layer: Layer, weights: Weights, matrices: Matrices, x: Array, training: bool
    ) -> tuple[Array, Backward]:
        first = layer is self.layers[0]
        match layer:
            case PlainConvolution():
                return plain_convolution(layer, weights, x, first, self.xp)
            case Convolution():
                return convolution(layer, matrices[layer], self.scatters[layer], x, self.learned, first)
            case MaxPool():
                return max_pool(layer, x, self.xp)
            case AveragePool():
                return average_pool(layer, x, self.xp)
            case BatchNorm():
                return batch_norm(layer, weights, x, training, self.xp)
            case LayerNorm():
                return layer_norm(layer, weights, x, self.xp)
            case ReLU():
                return relu(x, self.xp)
            case Residual():
                paths = (layer.branch, layer.shortcut)
                return residual(*(self._through(path, weights, matrices, x, training) for path in paths))
            case GlobalAveragePool():
                return global_average_pool(layer, x)
            case LinearHead():
                return linear_head(layer, weights, x)
        raise cannot_train("the dense engine", f"the layer {type(layer).__name__}")

    def gradient(
        self, weights: Weights, images: Array, labels: Array, label_smoothing: float = 0, log_shares: Array = 0
    ) -> tuple[float, Weights]:
        """Returns the mean cross-entropy of a batch, and its gradient. `log_shares` is added to the logits."""
        xp = self.xp
        logits, backward = self.forward(weights, self.matrices(weights), images, training=True)
        logits = logits + log_shares
        shifted = logits - logits.max(axis=1, keepdims=True)
        odds = xp.exp(shifted)
        total = odds.sum(axis=1, keepdims=True)
        classes = logits.shape[1]
        is_label = (labels[:, None] == xp.arange(classes)).astype(logits.dtype)
        targets = (1 - label_smoothing) * is_label + label_smoothing / classes
        loss = (xp.log(total[:, 0]) - (targets * shifted).sum(axis=1)).mean()
        gradient = Weights(dict.fromkeys(weights.tensors))
        backward((odds / total - targets) / len(labels), gradient)
        return float(loss), gradient


class DenseTrainer:
    """Trains in the precision of the initial weights, so with float64 ones it is the reference for other engines."""

    def __init__(
        self, model: DenseNetwork, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> None:
        self.model, self.recipe, self.data, self.progress = model, recipe, data, progress
        self.dtype = initial[0].arrays()[0].dtype
        self.log_shares = model.xp.asarray(data.log_shares(model.layers[-1].output.size)) if recipe.balance else 0
        convolutions = [layer for layer in flattened(model.layers) if isinstance(layer, Convolution)]
        by_muon = [each for each in convolutions if recipe.optimizer == "muon" and each.kernel.rate_group == KERNELS]
        self.runs = [Optimiser(model.tensors, weights.map(model.xp.array), by_muon) for weights in initial]

    def _images(self, indices: np.ndarray, moves: np.ndarray | None = None) -> Array:
        images = self.data.take(indices).astype(self.dtype)
        return self.model.xp.asarray(images if moves is None else moved(images, moves, np.arange(max(images.shape))))

    def _to_host(self, array: Array) -> np.ndarray:
        return np.array(array) if self.model.xp is np else array.get()

    @np.errstate(all="ignore")
    def epoch(self, orders: np.ndarray, rates: np.ndarray, moves: np.ndarray | None = None) -> np.ndarray:
        losses, batch, smoothing = np.zeros(len(self.runs)), self.recipe.batch, self.recipe.label_smoothing
        for start, step_rates in zip(range(0, orders.shape[1], batch), rates.tolist(), strict=True):
            places = slice(start, start + batch)
            for at, (run, indices) in enumerate(zip(self.runs, orders[:, places], strict=True)):
                images = self._images(indices, None if moves is None else moves[at, places])
                labels = self.model.xp.asarray(self.data.labels[indices])
                loss, gradient = self.model.gradient(run.weights, images, labels, smoothing, self.log_shares)
                run.step(gradient, step_rates)
                losses[at] += loss * len(indices)
            self.progress.advance(len(orders[0, places]), training=True)
        return losses / orders.shape[1]

    @np.errstate(all="ignore")
    def predict(self) -> np.ndarray:
        count, batch = len(self.data.labels), PREDICT_BATCH if self.model.indices else self.recipe.batch
        guesses = np.empty((len(self.runs), count), np.int32)
        matrices = [self.model.matrices(run.weights) for run in self.runs]
        for start in range(0, count, batch):
            images = self._images(np.arange(start, min(start + batch, count)))
            for at, run in enumerate(self.runs):
                logits = self._to_host(self.model.forward(run.weights, matrices[at], images)[0])
                guesses[at, start : start + len(images)] = np.where(np.isfinite(logits).all(1), logits.argmax(1), -1)
            self.progress.advance(len(images), training=False)
        return guesses

    def weights(self) -> list[Weights]:
        return [run.weights.map(self._to_host) for run in self.runs]


class DenseEngine:
    name = "dense"
    implements = ENGINE_SETTINGS - {"model", "kernel", "dilation"} | {UNITS}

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
        if isinstance(network, LayeredNetwork) and isinstance(network.layers[0], PlainConvolution):
            # No matrix is built, but each convolution keeps its windows, which are nine times its input.
            return 4 * (16 * network.activations * min(recipe.batch, images) + 6 * runs * network.values)
        entries = network.hidden * (network.inputs * network.grid**2 + (network.depth > 1) * network.hidden)
        activations = 4 * network.depth * network.hidden * max(PREDICT_BATCH, min(recipe.batch, images))
        return 4 * (entries * (runs * network.depth + 6) + activations + 6 * runs * network.values)

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> DenseTrainer:
        model = DenseNetwork(network, recipe.outside == "learned", self.xp)
        return DenseTrainer(model, recipe, data, initial, progress)
