"""Decides the order of the images, the size of each batch and the learning rate of each step."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Literal

import numpy as np

from depthlaw.settings.recipe import ADAM_SHARE, Recipe

GROUPS = 3
KERNELS, HEAD, OTHERS = range(GROUPS)
"""The groups of weights that have rates of their own: kernels with their outside weights, the head's weights, and the
gains and biases."""
FULL_RATE_FEATURES = 392
"""With `head_lr: scaled`, a head that reads more features than this learns more slowly in proportion."""

Horizon = Callable[[int], int]
"""Says how many epochs a run is to have in all, once a given number of them are done."""


def epoch_orders(seed: int, images: int) -> Iterator[np.ndarray]:
    """Yields the order of the training images in each epoch of a sweep's run."""
    rng = np.random.default_rng(seed + 991)
    while True:
        yield rng.permutation(images).astype(np.int32)


def batch_sizes(images: int, batch: int, join_lone_image: bool = False) -> list[int]:
    """Returns the size of each batch of an epoch. With `join_lone_image`, a last batch of one joins the one before."""
    starts = range(0, images - 1 if join_lone_image else images, batch)
    return np.diff([*starts, images]).tolist()


def learning_rate(
    peak: float, step: float, steps: float, shape: Literal["constant", "linear", "triangle"], warmup: float
) -> float:
    """Returns the learning rate of a step, counted from 0. It rises over the first `warmup` share of the `steps`.

    A linear rate falls towards zero from the first step, and a triangle from the end of the warm-up.
    """
    if shape == "triangle":
        progress = (step + 0.5) / steps
        return peak * min(progress / warmup, (1 - progress) / (1 - warmup))
    rate = peak * (1 - step / steps) if shape == "linear" else peak
    return rate * min(1, (step + 1) / (warmup * steps)) if warmup else rate


def epoch_rates(recipe: Recipe, images: int, features: int, horizon: Horizon | None = None) -> Iterator[np.ndarray]:
    """Yields each epoch's float64 [step, group, 3]: Adam's `lr / (1 - 0.9^t)`, `1 / (1 - 0.999^t)`, and `-lr * decay`.

    `features` is how many numbers the head reads. The powers are running products, since `pow` rounds differently from
    one C library to the next. Under Muon, which corrects for no bias, the kernels' first number is the plain `lr`.
    When the `horizon` moves, what is left of the schedule is stretched or squeezed to end there.
    """
    steps, horizon = -(-images // recipe.batch), horizon or (lambda _: recipe.epochs_trained())
    shares = np.array([1, min(1, FULL_RATE_FEATURES / features) if recipe.head_lr == "scaled" else 1, 1])
    by_adam = np.array([recipe.optimizer == "adam", True, True])
    if not by_adam.all():
        shares = shares * [1, ADAM_SHARE, recipe.adam_share]
    decays = np.array([recipe.weight_decay, recipe.weight_decay, 0])
    first = second = 1.0
    end, span = 0, 0.0  # the step at which the run ends, and the steps of a whole schedule at its present pace
    for epoch in count():
        if (aim := steps * horizon(epoch)) <= epoch * steps:
            return
        if aim != end:
            end, span = aim, span * (aim - epoch * steps) / (end - epoch * steps) if epoch else aim
        rows = []
        for step in range(epoch * steps, (epoch + 1) * steps):
            first, second = first * 0.9, second * 0.999
            rate = learning_rate(recipe.lr, step + span - end, span, recipe.schedule, recipe.warmup)
            rows.append((rate, first, second))
        lrs, firsts, seconds = np.array(rows).T[..., None]
        rates = lrs * shares
        corrected = np.where(by_adam, rates / (1 - firsts), rates)
        yield np.stack(np.broadcast_arrays(corrected, 1 / (1 - seconds), 0 - rates * decays), axis=2)
