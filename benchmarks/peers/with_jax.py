"""JAX: one jitted step or a `scan` over the steps, and optionally `vmap` over the seeds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.model.schedule import KERNELS
from depthlaw.model.stack import Stack
from depthlaw.model.weights import Weights
from depthlaw.settings.recipe import Recipe


def _parameters(stack: Stack, weights: Weights) -> Any:
    def channels_last(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array.reshape(stack.channels, stack.grid, stack.grid, *array.shape[1:]), 0, 2)

    layers = [
        (
            weights.tensors[f"layers.{at}.kernel"][:-1].reshape(-1, stack.channels, 3, 3).transpose(2, 3, 0, 1),
            weights.tensors[f"layers.{at}.kernel"][-1],
            channels_last(weights.tensors[f"layers.{at}.gain"]),
            channels_last(weights.tensors[f"layers.{at}.bias"]),
        )
        for at in range(stack.depth)
    ]
    return jax.tree.map(
        jnp.asarray,
        (layers, channels_last(weights.tensors["head"]).reshape(-1, stack.classes), weights.tensors["head_bias"]),
    )


def _loss(parameters: Any, h: jax.Array, labels: jax.Array) -> jax.Array:
    layers, head, head_bias = parameters
    for kernel, outside, gain, bias in layers:
        z = jax.lax.conv_general_dilated(
            h, kernel - outside, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        flat = jax.nn.standardize(z.reshape(len(z), -1), epsilon=1e-5)
        h = jax.nn.relu(flat * gain.ravel() + bias.ravel()).reshape(z.shape)
    logits = jax.nn.log_softmax(h.reshape(len(h), -1) @ head + head_bias)
    return -jnp.take_along_axis(logits, labels[:, None], axis=1).mean()


def _step(images: jax.Array, labels: jax.Array, state: Any, inputs: Any) -> tuple[Any, jax.Array]:
    (parameters, firsts, seconds), (batch, (rate, correction)) = state, inputs
    loss, gradient = jax.value_and_grad(_loss)(parameters, images[batch], labels[batch])
    firsts = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, firsts, gradient)
    seconds = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, seconds, gradient)
    stepped = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v * correction) + 1e-8), parameters, firsts, seconds
    )
    return (stepped, firsts, seconds), loss


def _scan(images: jax.Array, labels: jax.Array, state: Any, inputs: Any) -> tuple[Any, jax.Array]:
    return jax.lax.scan(partial(_step, images, labels), state, inputs)


class JaxTrainer:
    def __init__(
        self, stack: Stack, training: Recipe, data: GridData, initial: Sequence[Weights], device: str, form: str
    ) -> None:
        if jax.default_backend() != {"cpu": "cpu", "cuda": "gpu"}[device]:
            raise RuntimeError(f"JAX runs on {jax.default_backend()}, not {device}")
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if "TF32" in form else "highest")
        self.mapped, self.scanned = "vmap" in form, "scan" in form
        self.data = jnp.asarray(data.images.transpose(0, 2, 3, 1)), jnp.asarray(data.labels)
        parameters = [_parameters(stack, weights) for weights in initial]
        self.states = [(each, *(jax.tree.map(jnp.zeros_like, each) for _ in range(2))) for each in parameters]
        function = _scan if self.scanned else _step
        if self.mapped:
            self.states = [jax.tree.map(lambda *seeds: jnp.stack(seeds), *self.states)]
            function = jax.vmap(function, (None, None, 0, (0, None)))
        self.function = jax.jit(function, donate_argnums=2)

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        batches, losses = orders.reshape(len(orders), len(rates), -1), []
        rates = rates[:, KERNELS, :2].astype(np.float32)  # one rate for all weights, and no decay
        for at, own in enumerate([batches] if self.mapped else batches):
            for inputs in [(own, rates)] if self.scanned else zip(own, rates, strict=True):
                self.states[at], loss = self.function(*self.data, self.states[at], inputs)
                losses.append(loss)
        jax.block_until_ready(self.states)
        return np.array(losses).reshape(len(orders), -1).mean(axis=1)
