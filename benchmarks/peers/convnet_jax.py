"""The convnet in JAX, channels-last, with a batch norm over the whole batch. One jitted call takes a whole step."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.model.convnet import Convnet
from depthlaw.model.layers import LEAST_RUNNING_SHARE, NORM_EPSILON
from depthlaw.model.muon import MOMENTUM, orthogonalised
from depthlaw.model.schedule import KERNELS, OTHERS
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe


def _max_pool(x: jax.Array, size: int) -> jax.Array:
    """Pools by a reshape, since on a CPU the gradient of `reduce_window` is slower."""
    side = x.shape[1] // size
    return x[:, : side * size, : side * size].reshape(len(x), side, size, side, size, -1).max(axis=(2, 4))


def _loss(kernels: Any, others: Any, network: Convnet, x: jax.Array, labels: jax.Array) -> tuple[jax.Array, Any]:
    (*biases, head, head_bias), moments = others, []
    for block, kernel, bias in zip(network.blocks, kernels, biases, strict=True):
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = _max_pool(x, block.pool) if block.pool > 1 else x
        mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
        x = jax.nn.relu((x - mean) * jax.lax.rsqrt(variance + NORM_EPSILON) + bias)
        moments.append((mean, variance))
    logits = jax.nn.log_softmax(x.reshape(len(x), -1) @ head + head_bias)
    return -jnp.take_along_axis(logits, labels[:, None], axis=1).mean(), moments


def _muon(kernel: jax.Array, gradient: jax.Array, momentum: jax.Array, rate: jax.Array) -> jax.Array:
    outputs = kernel.shape[-1]
    direction = orthogonalised((gradient + MOMENTUM * momentum).reshape(-1, outputs)).reshape(kernel.shape)
    return kernel * outputs**0.5 / jnp.linalg.norm(kernel.ravel()) - rate * direction


def _step(network: Convnet, state: Any, images: jax.Array, labels: jax.Array, batch: Any, rates: Any) -> Any:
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


class JaxConvnet:
    """Trains the kernels by Muon, and the rest by Adam at one rate."""

    def __init__(self, network: Convnet, recipe: Recipe, data: GridData, weights: Weights, form: str) -> None:
        self.data = jnp.asarray(data.images.transpose(0, 2, 3, 1)), jnp.asarray(data.labels)
        blocks = range(network.depth)
        kernels = [jnp.asarray(weights.tensors[f"layers.{at}.kernel"].transpose(2, 3, 1, 0)) for at in blocks]
        head = weights.tensors["head"].reshape(network.blocks[-1].channels, -1, network.classes).swapaxes(0, 1)
        biases = [weights.tensors[f"layers.{at}.bias"] for at in blocks]
        others = [
            jnp.asarray(each) for each in (*biases, head.reshape(-1, network.classes), weights.tensors["head_bias"])
        ]
        zeros = partial(jax.tree.map, jnp.zeros_like)
        running = [(jnp.zeros_like(bias), jnp.ones_like(bias)) for bias in biases]
        self.state = (kernels, zeros(kernels), others, zeros(others), zeros(others), running)
        self.step = jax.jit(partial(_step, network), donate_argnums=0)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        losses = []
        for batch, step_rates in zip(orders.reshape(len(rates), -1), rates.astype(np.float32), strict=True):
            self.state, loss = self.step(self.state, *self.data, batch, step_rates)
            losses.append(loss)
        jax.block_until_ready(self.state)
        return np.mean(losses, keepdims=True)
