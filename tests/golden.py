"""The weights of these short runs on the sample must never change within an arithmetic version.

After raising the version, `python -m tests.golden` prints the new entry for golden.json.
"""

import json

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.model.stack import Stack
from depthlaw.settings.sweep import Recipe
from tests.helpers import train

CASES = {
    "7x7": (7, {}),
    "14x14": (14, {}),
    "28x28": (28, {}),
    "residual": (7, {"channels": 16, "residual": True, "schedule": "linear"}),
    "pooled": (28, {"channels": 16, "head": "pooled", "outside": "zero"}),
    "planar, both": (9, {"channels": 5, "head": "pooled", "residual": True}),
}


def golden_hash(engine, case):
    grid, changes = CASES[case]
    sample, training = load_sample(), Recipe(epochs=1, batch=18, **changes)
    data = at_grid(sample, split_dataset(sample, "pooled", 41, 1), grid)
    trainer, _ = train(engine, Stack.of(training, grid, 3, 1, 10), training, data)
    return trainer.weights()[0].sha256()


if __name__ == "__main__":
    print(json.dumps({ARITHMETIC: {case: golden_hash(CpuEngine(), case) for case in CASES}}, indent=2))
