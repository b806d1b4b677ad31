"""How `find` trains a model, given its family and the number of its images and epochs."""

from typing import Any

import numpy as np

from depthlaw.model.network import Network
from depthlaw.model.sizing import muon_rate
from depthlaw.search.base import Setup
from depthlaw.settings.find import FindConfig
from depthlaw.settings.recipe import family_named
from depthlaw.settings.sweep import Training

UNEVEN = 3
"""Classes are uneven if the commonest has over this many times the images of the rarest."""


def common_recipe(config: FindConfig, model: str, labels: np.ndarray, is_colour: bool) -> dict[str, Any]:
    """Returns the settings that the short runs and the final run share. `labels` are those outside the test part."""
    counts, recipe = np.unique(labels, return_counts=True)[1], {**family_named(model).guide.recipe, "model": model}
    if is_colour and recipe.get("flip"):
        recipe["light"] = True
    metric = config.metric or ("balanced" if counts.max() > UNEVEN * counts.min() else "accuracy")
    if metric == "balanced" and "label_smoothing" in recipe:
        # With balance, what smoothing gives to a rare class is multiplied by its rarity, and must not outweigh a label.
        bearable = len(counts) * counts.min() / counts.max() / 3
        recipe["label_smoothing"] = float(f"{min(recipe['label_smoothing'], bearable):.1g}")
    return recipe | {"metric": metric, "balance": metric == "balanced"} | config.given_recipe()


def is_likely_to_memorise(training: Training, network: Network) -> bool:
    """Says whether a run has the parameters, the epochs and the pixels to learn its training images by heart."""
    return network.values >= 3 * (training.n_train or 0) and training.epochs >= 30 and network.grid >= 12


def final_shift(training: Training, network: Network) -> float:
    """Returns the shift of a final run, which is wider the likelier it is to learn its training images by heart."""
    guide = training.family.guide
    if guide.wide_shift and is_likely_to_memorise(training, network):
        return guide.wide_shift
    is_brief = training.epochs < 25 and network.values < 3 * (training.n_train or 0)
    return guide.narrow_shift if guide.narrow_shift and is_brief else training.shift


def with_its_rate(setup: Setup) -> Setup:
    """Fits a family's known learning rate to the run's length. The rate of any other family is tuned instead."""
    training, guide = setup.training, setup.training.family.guide
    if guide.rates:
        return setup
    return setup.changed(lr=muon_rate(training.n_train or 1, training.epochs, training.batch, guide.recipe["lr"]))
