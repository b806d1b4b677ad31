"""The docs' figures of the published studies."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from depthlaw.analysis.law import log_depth
from depthlaw.report.figures import curves, log_ticks, overlay
from depthlaw.report.plotting import GREY, Panel, key_below, series
from depthlaw.report.scale import cost
from depthlaw.report.subject import Report, ReportSet
from docs.published import ALL_SCENES, AT_EQUAL_COST, Reports, variants

AT_FIXED_WIDTH = {"flat": "Convnet, CIFAR-10", "tuned-cifar10": "Stack, CIFAR-10", "tuned": "Stack, Fashion-MNIST"}
DEPTH_TICKS = (2, 3, 4, 5, 6, 8, 12)
APART = 1.035
"""Studies that share a size are drawn this factor apart."""


def _best_depths(reports: Reports, labels: dict[str, str], sizes: list[int], title: str, axes: Axes) -> None:
    for index, (name, label) in enumerate(labels.items()):
        peaks = reports[name].findings.peaks
        low, depth, high = np.array([(each.low, each.depth, each.high) for each in peaks.values()]).T
        style = series(index) | {"linestyle": "none"}
        axes.errorbar(np.array(list(peaks)) * APART**index, depth, (depth - low, high - depth), label=label, **style)
    axes.plot(sizes, list(map(log_depth, sizes)), ":", color=GREY, label="log2 n")
    axes.set(title=title, xscale="log", yscale="log", xlabel="image side n", ylabel="best depth, 95%", ylim=(1.3, 14))
    log_ticks(axes.xaxis, sizes)
    log_ticks(axes.yaxis, DEPTH_TICKS)
    key_below(axes, 2)


def _at_equal_cost(reports: Reports, axes: Axes) -> None:
    predicted = reports["scenes"].findings.forms["constant"].predictions
    sizes = np.array(list(predicted), float) * APART ** np.linspace(-3, 3, len(predicted))
    low, high = zip(*((each.low, each.high) for each in predicted.values()), strict=True)
    axes.fill_between(
        sizes, low, high, color=series(0)["color"], alpha=0.15, linewidth=0, label="predicted from n ≤ 48"
    )
    _best_depths(reports, AT_EQUAL_COST, [8, 16, 32, 64, 128], "With pooling, at equal cost", axes)


def _curves(report: Report, title: str, axes: Axes) -> None:
    curves(report, axes)
    axes.set_title(title)


def _variants(by_label: dict[str, Report], title: str, axes: Axes) -> None:
    named = [replace(report, name=label, series=None) for label, report in by_label.items()]
    overlay(ReportSet(named), named[0].grids[0], axes)
    axes.set_title(title)


def figures(reports: Reports) -> dict[str, list[Panel]]:
    """Returns the panels of each figure, by its name."""
    budgets = {f"{cost(macs)} multiplies": report for macs, report in variants(reports, "budgets").items()}
    lengths = {f"{epochs} epochs": report for epochs, report in variants(reports, "longer").items()}
    return {
        "headline": [
            partial(_at_equal_cost, reports),
            partial(_best_depths, reports, AT_FIXED_WIDTH, [8, 16, 32], "With no pooling, at a fixed width"),
        ],
        "findings": [
            partial(_curves, reports[ALL_SCENES], "Scenes, by size"),
            partial(_variants, budgets, "CIFAR-10, by budget"),
            partial(_variants, lengths, "CIFAR-10, by length of training"),
        ],
    }
