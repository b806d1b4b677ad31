"""A list of layers in JAX, channels-last, with batch norms over the whole batch. One jitted call takes a whole step."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.model import layers as kinds
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import LEAST_RUNNING_SHARE, NORM_EPSILON
from depthlaw.model.muon import MOMENTUM, orthogonalised
from depthlaw.model.schedule import HEAD, KERNELS, OTHERS
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe


def _max_pool(x: jax.Array, size: int) -> jax.Array:
    """Pools by a reshape, since on a CPU the gradient of `reduce_window` is slower."""
    side = x.shape[1] // size
    return x[:, : side * size, : side * size].reshape(len(x), side, size, side, size, -1).max(axis=(2, 4))


def _convolved(layer: kinds.PlainConvolution, kernel: jax.Array, x: jax.Array) -> jax.Array:
    """Writes a depthwise layer as a sum of shifted images, since on a CPU a grouped convolution is far slower."""
    step, span = layer.stride, layer.output.rows * layer.stride
    if layer.size == 1:
        return x[:, ::step, ::step] @ kernel[0, 0]
    if layer.groups == 1:
        axes = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (step, step), [layer.padding] * 2, dimension_numbers=axes)
    x = jnp.pad(x, [(0, 0), layer.padding, layer.padding, (0, 0)])
    taps = product(range(layer.size), repeat=2)
    return sum(x[:, i : i + span - step + 1 : step, j : j + span - step + 1 : step] * kernel[i, j, 0] for i, j in taps)


def _through(layers: Sequence[kinds.Layer], weights: Any, x: jax.Array, moments: Any) -> jax.Array:
    for layer in layers:
        match layer:
            case kinds.PlainConvolution():
                x = _convolved(layer, weights[layer.kernel.name], x)
            case kinds.BatchNorm():
                mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
                scale = jax.lax.rsqrt(variance + NORM_EPSILON) * (weights[layer.gain.name] if layer.gain else 1)
                x = (x - mean) * scale + weights[layer.bias.name]
                moments |= {layer.mean.name: mean, layer.variance.name: variance}
            case kinds.MaxPool():
                x = _max_pool(x, layer.size)
            case kinds.ReLU():
                x = jax.nn.relu(x)
            case kinds.Residual():
                x = _through(layer.branch, weights, x, moments) + _through(layer.shortcut, weights, x, moments)
            case kinds.GlobalAveragePool():
                x = x.mean(axis=(1, 2))
            case kinds.LinearHead():
                x = x.reshape(len(x), -1) @ weights[layer.weight.name] + weights[layer.bias.name]
    return x


def _loss(kernels: Any, others: Any, network: LayeredNetwork, x: jax.Array, labels: jax.Array) -> tuple[jax.Array, Any]:
    logits = jax.nn.log_softmax(_through(network.layers, kernels | others, x, moments := {}))
    return -jnp.take_along_axis(logits, labels[:, None], axis=1).mean(), moments


def _muon(kernel: jax.Array, gradient: jax.Array, momentum: jax.Array, rate: jax.Array) -> jax.Array:
    outputs = kernel.shape[-1]
    direction = orthogonalised((gradient + MOMENTUM * momentum).reshape(-1, outputs)).reshape(kernel.shape)
    return kernel * outputs**0.5 / jnp.linalg.norm(kernel.ravel()) - rate * direction


def _step(network: LayeredNetwork, state: Any, images: jax.Array, labels: jax.Array, batch: Any, rates: Any) -> Any:
    kernels, momenta, others, firsts, seconds, running = state
    differentiated = jax.value_and_grad(_loss, (0, 1), has_aux=True)
    (loss, moments), (d_kernels, d_others) = differentiated(kernels, others, network, images[batch], labels[batch])
    momenta = jax.tree.map(lambda m, g: MOMENTUM * m + g, momenta, d_kernels)
    kernels = jax.tree.map(partial(_muon, rate=rates[KERNELS, 0]), kernels, d_kernels, momenta)
    firsts = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, firsts, d_others)
    seconds = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, seconds, d_others)
    rate, correction, _ = rates[OTHERS]
    others = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v * correction) + 1e-8), others, firsts, seconds)
    running = jax.tree.map(lambda old, new: old + LEAST_RUNNING_SHARE * (new - old), running, moments)
    return (kernels, momenta, others, firsts, seconds, running), loss


class JaxLayers:
    """Trains the kernels by Muon, and the rest by Adam at one rate."""

    def __init__(self, network: LayeredNetwork, recipe: Recipe, data: GridData, weights: Weights, form: str) -> None:
        self.data = jnp.asarray(data.images.transpose(0, 2, 3, 1)), jnp.asarray(data.labels)
        arrays = {
            name: each.transpose(2, 3, 1, 0) if each.ndim == 4 else each for name, each in weights.tensors.items()
        }
        head = arrays["head"].reshape(network.layers[-1].input.channels, -1, network.classes)
        arrays["head"] = head.swapaxes(0, 1).reshape(-1, network.classes)
        kernels, others, running = (
            {each.name: jnp.asarray(arrays[each.name]) for each in network.tensors if each.rate_group in groups}
            for groups in ([KERNELS], [HEAD, OTHERS], [None])
        )
        zeros = partial(jax.tree.map, jnp.zeros_like)
        self.state = (kernels, zeros(kernels), others, zeros(others), zeros(others), running)
        self.step = jax.jit(partial(_step, network), donate_argnums=0)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        losses = []
        for batch, step_rates in zip(orders.reshape(len(rates), -1), rates.astype(np.float32), strict=True):
            self.state, loss = self.step(self.state, *self.data, batch, step_rates)
            losses.append(loss)
        jax.block_until_ready(self.state)
        return np.mean(losses, keepdims=True)


class JaxOnCard(JaxLayers):
    """One call takes all the steps of an epoch, for all the runs."""

    def __init__(
        self, network: LayeredNetwork, recipe: Recipe, data: GridData, weights: Weights, form: str, runs: int
    ) -> None:
        super().__init__(network, recipe, data, weights, form)
        jax.config.update("jax_default_matmul_precision", "float32")

        def steps(state: Any, images: jax.Array, labels: jax.Array, batches: jax.Array, rates: jax.Array) -> Any:
            return jax.lax.scan(
                lambda state, each: _step(network, state, images, labels, *each), state, (batches, rates)
            )

        self.state = jax.tree.map(lambda each: jnp.stack([each] * runs), self.state)
        self.steps = jax.jit(jax.vmap(steps, (0, None, None, 0, None)), donate_argnums=0)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        batches = orders.reshape(len(orders), len(rates), -1)
        self.state, losses = self.steps(self.state, *self.data, batches, rates.astype(np.float32))
        return np.asarray(losses).mean(axis=1)
