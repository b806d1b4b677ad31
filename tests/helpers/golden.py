"""The weights of these short runs on the sample must never change within an arithmetic version.

After raising the version, `python -m tests.helpers.golden` prints the new entry for golden.json.
"""

import json
from pathlib import Path

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.model.convnet import Convnet
from depthlaw.model.stack import Stack
from depthlaw.settings.recipe import Recipe
from tests.helpers import train

CASES = {
    "7x7": (7, {}),
    "14x14": (14, {}),
    "28x28": (28, {}),
    "residual": (7, {"channels": 16, "residual": True, "schedule": "linear"}),
    "pooled": (28, {"channels": 16, "head": "pooled", "outside": "zero"}),
    "planar, both": (9, {"channels": 5, "head": "pooled", "residual": True}),
}
MUON = {"optimizer": "muon", "flip": True, "shift": 1, "label_smoothing": 0.1, "balance": True, "weight_decay": 0.1}
CONVNET_CASES = {
    "convnet, adam": (28, 4, {"channels": 5}),
    "convnet, muon": (24, 3, {"channels": 11, **MUON}),
    "convnet, leftover inputs": (28, 4, {"channels": 9, **MUON}),
    "convnet, wide": (10, 3, {"channels": 70, **MUON}),
    "convnet, one block": (28, 1, {"channels": 12, **MUON}),
    "convnet, no downsampling": (9, 2, {"channels": 6, "downsample": False}),
}


def trained_hash(engine, family, grid, depth, changes):
    sample, training = load_sample(), Recipe(epochs=1, batch=18, **changes)
    data = at_grid(sample, split_dataset(sample, "pooled", 41, 1), grid)
    trainer, _ = train(engine, family.of(training, grid, depth, 1, 10), training, data)
    return trainer.weights()[0].sha256()


def golden_hash(engine, case):
    grid, changes = CASES[case]
    return trained_hash(engine, Stack, grid, 3, changes)


def golden_convnet_hash(engine, case):
    grid, depth, changes = CONVNET_CASES[case]
    return trained_hash(engine, Convnet, grid, depth, {"model": "convnet", **changes})


def stored_hashes():
    return json.loads(Path(__file__).with_suffix(".json").read_text())


if __name__ == "__main__":
    hashes = {case: golden_hash(CpuEngine(), case) for case in CASES}
    hashes |= {case: golden_convnet_hash(CpuEngine(), case) for case in CONVNET_CASES}
    print(json.dumps({ARITHMETIC: hashes}, indent=2))
