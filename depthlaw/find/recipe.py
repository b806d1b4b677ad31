"""How `find` trains a model, given its family and the number of its images and epochs."""

import math
from typing import Any

import numpy as np

from depthlaw.model.layers import NORM_IMAGES
from depthlaw.model.network import Network
from depthlaw.search.base import Setup
from depthlaw.settings.find import FindConfig
from depthlaw.settings.recipe import family_named
from depthlaw.settings.sweep import Training

UNEVEN = 3
"""Classes are uneven if the commonest has over this many times the images of the rarest."""


def common_recipe(config: FindConfig, labels: np.ndarray) -> dict[str, Any]:
    """Returns the settings that the short runs and the final run share. `labels` are those outside the test part."""
    counts, recipe = np.unique(labels, return_counts=True)[1], dict(family_named(config.model).guide.recipe)
    metric = config.metric or ("balanced" if counts.max() > UNEVEN * counts.min() else "accuracy")
    if metric == "balanced" and "label_smoothing" in recipe:
        # With balance, what smoothing gives to a rare class is multiplied by its rarity, and must not outweigh a label.
        bearable = len(counts) * counts.min() / counts.max() / 3
        recipe["label_smoothing"] = float(f"{min(recipe['label_smoothing'], bearable):.1g}")
    return recipe | {"metric": metric, "balance": metric == "balanced"} | config.given_recipe()


def batch_for(images: int, epochs: float, steps: int = 600, largest: int = 128) -> int:
    """Returns a batch size that gives a run about so many `steps` or more, and ends no epoch on just a few images."""
    wanted = max(NORM_IMAGES, min(largest, images // 4, 2 ** round(math.log2(images * epochs / steps))))
    if images > steps * wanted // 8:
        return wanted
    near = [size for size in range(NORM_IMAGES, 2 * wanted + 1, NORM_IMAGES) if 2 * size >= wanted]
    return min(near, key=lambda size: (-min(0.5, (images % size or size) / size), abs(size - wanted)))


def is_likely_to_memorise(training: Training, network: Network) -> bool:
    """Says whether a run has the parameters, the epochs and the pixels to learn its training images by heart."""
    return network.values >= 3 * (training.n_train or 0) and training.epochs >= 30 and network.grid >= 12


def with_its_rate(setup: Setup, full_rate_steps: int = 1250) -> Setup:
    """Lowers a family's known learning rate with the cube root of a run's steps, beyond `full_rate_steps`."""
    training, guide = setup.training, setup.training.family.guide
    if guide.rates:
        return setup  # the rate is tuned instead
    steps = training.epochs * math.ceil((training.n_train or 1) / training.batch)
    return setup.changed(lr=float(f"{guide.recipe['lr'] * min(1, full_rate_steps / steps) ** (1 / 3):.2g}"))
