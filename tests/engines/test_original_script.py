"""Compares with values recorded from the original script on the sample: 90 images, batch 32, two epochs, seed 3."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.dense import FixedScatter, windowed
from depthlaw.model.stack import Stack
from depthlaw.settings.recipe import Recipe
from tests.helpers import train

SCRIPT = json.loads(Path(__file__).with_name("script_values.json").read_text())


def digest(array):
    return hashlib.sha256(array.astype("<i4").tobytes()).hexdigest()[:16]


def five_of(array):
    return array.ravel()[np.linspace(0, array.size - 1, 5).astype(int)]


@pytest.mark.parametrize("case", SCRIPT["windowed"], ids=lambda case: str(case["arguments"]))
def test_windowed_and_fixed_scatter(case):
    indices, *counts = windowed(*case["arguments"])
    assert (digest(indices), counts) == (case["indices"], case["counts"])
    values = (np.arange(len(indices)) % 13 - 6).astype(np.float32)
    assert digest(FixedScatter(indices, counts[0])(values)) == case["scattered"]


@pytest.mark.parametrize("cap", [0, 5, 10**6])
def test_fixed_scatter_sums_crowded_and_unused_weights(cap):
    rng = np.random.default_rng(0)
    indices, values = rng.integers(0, 20, 100), rng.normal(size=100)
    np.testing.assert_allclose(FixedScatter(indices, 25, cap)(values), np.bincount(indices, values, 25))


@pytest.mark.parametrize(
    ("grid", "depth", "counts"),
    [
        (7, 1, (31_947, 38_219, 59_584)),
        (7, 5, (179_407, 210_767, 7_284_928)),
        (14, 3, (36_125, 54_941, 962_752)),
        (28, 1, (31_407, 37_679, 59_584)),
        (28, 5, (31_987, 63_347, 511_168)),
    ],
)
def test_counts(grid, depth, counts):
    stack = Stack.of(Recipe(), grid, depth, 1, 10)
    assert (stack.script_values, stack.values, stack.macs) == counts


@pytest.mark.parametrize("case", SCRIPT["training"], ids=lambda case: f"{case['grid']}x{case['channels']}")
def test_first_six_steps(engine, case):
    stack = Stack(case["grid"], case["depth"], case["channels"])
    assert (stack.script_values, stack.macs, stack.head_values) == (case["K"], case["macs"], case["head"])
    sample = load_sample()
    # Predicting is slow for the CUDA source on the host, and its bits are compared elsewhere.
    held_out = 1 if engine.name == "cuda" else 1000
    data = at_grid(sample, split_dataset(sample, "pooled", 90, held_out), stack.grid)
    np.testing.assert_allclose(five_of(data.images[0]), case["pixels"], atol=2e-6)

    trainer, _ = train(engine, stack, Recipe(batch=32, epochs=2), data, seeds=[3])
    # Six steps move a weight by up to 6e-3.
    np.testing.assert_allclose([five_of(part) for part in trainer.weights()[0].arrays()], case["weights"], atol=5e-6)
    if held_out == 1000:
        assert (trainer.predict()[0] == data.labels)[90:].mean() == case["acc"]
