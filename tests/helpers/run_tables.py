"""A table of runs whose best depths are 2, 4 and 8, and ways to report on its variations."""

import csv
import io
import math
from itertools import product

import numpy as np
from rich.console import Console

from depthlaw.data.formats.listing import File
from depthlaw.report.as_json import describe
from depthlaw.report.collect import read_run_table
from depthlaw.settings.report import ReportConfig

_NOISE = np.random.default_rng(0)
RUNS = [
    {"width": w, "depth": d, "seed": s, "acc": round(0.9 - 0.02 * math.log2(2 * d / w**0.5) ** 2 + noise, 4)}
    for w, d, s in product((16, 64, 256), (1, 2, 4, 8, 16), range(3))
    for noise in [float(_NOISE.normal(0, 0.002))]
]
GROWING_DEPTHS = {7: (1, 2, 3, 5, 8), 14: (1, 2, 4, 6, 10, 16), 28: (2, 4, 7, 12, 20)}
_GROWING_NOISE = np.random.default_rng(0)
GROWING_RUNS = [
    (grid, depth, round(0.9 - 0.02 * np.log(depth / (grid / 3)) ** 2 + _GROWING_NOISE.normal(0, 0.002), 4))
    for grid, depths in GROWING_DEPTHS.items()
    for depth in depths
    for _ in range(2 + depth % 3)
]
"""The grid, depth and score of runs whose best depth is a third of the grid."""


def as_text(rows, separator=","):
    writer = csv.DictWriter(text := io.StringIO(), {key: 0 for row in rows for key in row}, delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def report_on(rows, separator=",", **flags):
    content = as_text(rows, separator).encode()
    file = File("runs.csv", ("runs.csv",), len(content), lambda: io.BytesIO(content))
    (report,) = read_run_table(file, "runs", ReportConfig(**{"size": "width"} | flags))
    return report


def described(rows, separator=",", **flags):
    return describe(report_on(rows, separator, **flags))


def scores_of(report):
    """Each run's score as it was read, in the order of `RUNS`."""
    return [report.scale.sign * score for arm in report.arms for score in arm.accuracies]


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


SCORES = [run["acc"] for run in RUNS]


def printed(show, what):
    show(Console(file=(text := io.StringIO()), width=80, soft_wrap=True), what)
    return text.getvalue()
