"""What the tests share. A test imports from here, and never from another test."""

import json
from pathlib import Path

import numpy as np

from depthlaw.compute.training import train_epochs
from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.model.weights import initial_weights
from depthlaw.settings.request import load_request

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent

TINY = (
    "--data",
    "sample",
    "--n-train",
    60,
    "--n-test",
    40,
    "--epochs",
    6,
    "--lr",
    0.02,
    "--batch",
    16,
    "--channels",
    2,
)
"""These flags make a sweep that takes no time, and learns enough to beat chance."""
SMALL = {"data": "sample", "n_train": 60, "n_test": 40, "epochs": 6, "lr": 0.02, "batch": 16, "channels": 2}
SMALL |= {"grids": [4, 7], "depths": [1, 2], "seeds": [0, 1]}
"""These keywords make the same sweep as `TINY`, with eight runs."""


def made_up_data(network, count, seed=0):
    rng = np.random.default_rng(seed)
    images = rng.standard_normal((count, network.inputs, network.grid, network.grid), np.float32)
    return GridData(images, rng.integers(0, network.classes, count, np.int32), count)


def train(engine, network, training, data, seeds=(0,), initial=None):
    """Trains for all the epochs, and returns the trainer with the losses by epoch and run."""
    initial = initial or [initial_weights(network, seed) for seed in seeds]
    trainer = engine.trainer(network, training, data, initial, Progress())
    return trainer, np.array(list(train_epochs(trainer, network, training, seeds, data.n_train)))


def scoring_studies(trials):
    return [study for name, study in trials.studies.items() if not name.startswith("tuning/")]


def hashes(study):
    return {key: run.hashes.weights for key, run in study.runs.items()}


NET = """
from torch import nn

def build(grid, depth, channels, inputs, classes):
    layers = [nn.Conv2d(channels if at else inputs, channels, 3, padding=1) for at in range(depth)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(channels * grid**2, classes))
"""
"""This is the source of a user's model."""


def generic_weights(network):
    """Initial weights with nothing left at 0 or 1, which would hide a swapped gain or a dropped outside weight."""
    rng = np.random.default_rng(1)
    weights = initial_weights(network, 0).map(lambda each: each + rng.normal(0, 0.05, each.shape).astype(np.float32))
    # a saturated softmax leaves a gradient of 1 - p, of which float32 holds few digits
    weights.tensors["head"] *= 0.2
    return weights


def in_float64(weights):
    return weights.map(lambda each: each.astype(np.float64))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def load_config(config=None, **flags):
    return load_request(config, **flags).first
