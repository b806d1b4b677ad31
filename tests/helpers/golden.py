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
from depthlaw.model.families import network_of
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
RESNET = {"model": "resnet", "norm": "chunk"}
UNIT_CASES = {
    "convnet, adam": (28, 4, {"channels": 5}),
    "convnet, muon": (24, 3, {"channels": 11, **MUON}),
    "convnet, leftover inputs": (28, 4, {"channels": 9, **MUON}),
    "convnet, wide": (10, 3, {"channels": 70, **MUON}),
    "convnet, one block": (28, 1, {"channels": 12, **MUON}),
    "convnet, no downsampling": (9, 2, {"channels": 6, "downsample": False}),
    "convnet, shortcuts": (14, 5, {"channels": 7, "residual": True, **MUON}),
    "mobile": (28, 5, {"model": "mobile", "channels": 5, "widening": 2.5, "erase": 5, "light": True, **MUON}),
    "mobile, adam": (13, 3, {"model": "mobile", "channels": 18}),
    "resnet": (14, 3, {**RESNET, "channels": 6, "stages": 3, "zero_init": True, **MUON}),
    "resnet, bottlenecks": (9, 2, {**RESNET, "channels": 3, "stages": 2, "block": "bottleneck", **MUON}),
    "plain": (8, 2, {**RESNET, "model": "plain", "channels": 9}),
}


def trained_hash(engine, grid, depth, changes):
    sample, training = load_sample(), Recipe(epochs=1, batch=18, **changes)
    data = at_grid(sample, split_dataset(sample, "pooled", 41, 1), grid)
    trainer, _ = train(engine, network_of(training, grid, depth, 1, 10), training, data)
    return trainer.weights()[0].sha256()


def golden_hash(engine, case):
    grid, changes = CASES[case]
    return trained_hash(engine, grid, 3, changes)


def golden_units_hash(engine, case):
    grid, depth, changes = UNIT_CASES[case]
    return trained_hash(engine, grid, depth, {"model": "convnet", **changes})


def stored_hashes():
    return json.loads(Path(__file__).with_suffix(".json").read_text())


if __name__ == "__main__":
    hashes = {case: golden_hash(CpuEngine(), case) for case in CASES}
    hashes |= {case: golden_units_hash(CpuEngine(), case) for case in UNIT_CASES}
    print(json.dumps({ARITHMETIC: hashes}, indent=2))
