"""A report's figures and the panels that draw them, each with its own legend, and the preview of the images."""

import io
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from depthlaw.analysis.law import CENTRE, log_depth
from depthlaw.data.averaging import area_sums, cell_weight
from depthlaw.data.dataset import Dataset
from depthlaw.errors import DepthlawError
from depthlaw.report.plotting import (
    BLUE,
    GREEN,
    GREY,
    METADATA,
    STYLE,
    VERMILION,
    Panel,
    key_below,
    render,
    series,
    shades,
)
from depthlaw.report.scale import cost as short
from depthlaw.report.sentences import exponents
from depthlaw.report.subject import Report, ReportSet
from depthlaw.support.outputs import FIGURE, check_replaceable, write_output
from depthlaw.support.terminal import printable

CAPTIONS = {
    "main": "Left, the means with the fitted curve and its 95% band; a bar marks the interval of each peak. Right, the "
    "peaks with the law and the rules. An arrow means that a peak may lie outside the depths tried.",
    "accuracy": "Each grid by itself, with its seeds. Filled points are not ruled out, and squares are untested. "
    "Differences are surer than the bars suggest where all runs share their held-out images.",
    "best-sets": "The depths tried, by grid, and whether each is ruled out or untested.",
    "pareto": "Accuracy against cost. Lines join the depths that beat every cheaper one, and numbers are depths.",
    "loss": "Training loss by epoch, as the mean over seeds.",
    "comparison": "The variants' means and fitted curves at each grid.",
}
MOST_TICKS = 10
SURVIVOR: dict[str, Any] = {"marker": "o", "color": BLUE}
UNTESTED: dict[str, Any] = {"marker": "s", "color": GREY, "markerfacecolor": "white"}
EXAMPLES = 6
MOST_CLASSES = 100
MOST_GRIDS = 4
CELL_INCHES = 0.5


def panels(report: Report) -> dict[str, list[Panel]]:
    """Each figure's panels, by the names in `CAPTIONS`. A report with no result has no figures."""
    grids, findings = report.findings.best_sets, report.findings
    has_epochs = report.series and report.series.settings.has("epochs")
    found: dict[str, list[Panel]] = {
        "main": [partial(curves, report), *([partial(law, report)] if findings.peaks else [])],
        "accuracy": [partial(one_grid, report, grid) for grid in grids],
        "best-sets": [partial(best_sets, report)],
        "pareto": [partial(pareto, report, cost) for cost in ("values", "macs") if findings.currencies],
        "loss": [partial(loss, report, int(grid)) for grid in grids if has_epochs],
    }
    return {name: figure for name, figure in found.items() if figure and grids}


def comparison(report_set: ReportSet) -> list[Panel]:
    grids = sorted({grid for report in report_set.reports for grid in report.findings.curves})
    return [partial(overlay, report_set, grid) for grid in grids] if report_set.compared else []


def write_figures(report_set: ReportSet, folder: Path) -> int:
    """Writes each figure as PDF and PNG, and returns their number. With several reports, names get a prefix."""
    figures = {"comparison": overlaid} if (overlaid := comparison(report_set)) else {}
    for number, report in enumerate(report_set.reports, 1):
        prefix = f"{number}-{re.sub(r'[^A-Za-z0-9_.]+', '-', report.name)[-100:]}-" if report_set.reports[1:] else ""
        figures |= {prefix + name: figure for name, figure in panels(report).items()}
    targets = [(folder / f"{name}.{kind}", figure, kind) for name, figure in figures.items() for kind in ("pdf", "png")]
    for path, _, _ in targets:
        check_replaceable(path, FIGURE)
    for path, figure, kind in targets:
        write_output(path, FIGURE, render(figure, kind))
    return len(figures)


def log_ticks(axis: Axis, values: Iterable[float]) -> None:
    """Puts ticks at the values themselves, leaving out those that would crowd each other."""
    each = sorted(set(values))
    kept = each[:1]
    for value in each:
        room = 4 if value >= 1e12 else 7 if value >= 100 else 14  # for so many labels of this length
        if math.log(value / kept[-1]) > math.log(each[-1] / each[0]) / room:
            kept.append(value)
    axis.set_ticks(kept, [short(round(value)) if value >= 1e4 else f"{value:g}" for value in kept])
    axis.set_minor_locator(NullLocator())


def _over_depth(report: Report, axes: Axes, title: str, depths: Iterable[float]) -> None:
    axes.set(
        title=title, xscale="log", xlabel="depth", ylabel=report.scale.score_name or f"held-out {report.scale.metric}"
    )
    log_ticks(axes.xaxis, depths)


def _curve(report: Report, grid: float, axes: Axes, label: str, style: dict[str, Any]) -> None:
    """Draws one grid's means and any fitted curve with its band. A bar above it marks the peak's interval."""
    findings, sign, colour = report.findings, report.scale.sign, style["color"]
    curve, fit = findings.curves[grid], findings.fits.get(grid)
    style = style | {"linestyle": "none" if fit else "-"}
    axes.plot(curve.depths, sign * curve.means, label=label, **style)
    if fit:
        possible = (-np.inf, np.inf) if report.scale.score_name else (0, 1)
        low, middle, high = np.quantile(fit.draws, (0.025, 0.5, 0.975), axis=0).clip(*possible)
        axes.plot(fit.depths, sign * middle, color=colour)
        axes.fill_between(fit.depths, sign * low, sign * high, color=colour, alpha=0.15, linewidth=0)
        peak = findings.peaks[grid]
        axes.plot([peak.low, peak.high], [sign * high.max()] * 2, "|-", color=colour, linewidth=2.2, markersize=7)


def _fit_key(axes: Axes) -> None:
    axes.fill_between([], [], color=GREY, alpha=0.25, linewidth=0, label="fit, 95%")
    axes.plot([], [], "|-", color=GREY, linewidth=2.2, markersize=7, label="peak, 95%")


def curves(report: Report, axes: Axes) -> None:
    grids = report.findings.curves
    for index, grid in enumerate(grids):
        _curve(report, grid, axes, report.scale.size(grid), series(index, len(grids)))
    _over_depth(report, axes, f"{report.scale.measure().capitalize()} by depth", (arm.depth for arm in report.arms))
    if report.findings.fits:
        _fit_key(axes)
    key_below(axes, 3)


def one_grid(report: Report, grid: float, axes: Axes) -> None:
    findings, sign = report.findings, report.scale.sign
    curve = findings.curves[grid]
    arms = [arm for arm in report.at(grid) if arm.depth in curve.depths]
    nudge = (max(2, curve.depths[-1] / curve.depths[0])) ** 0.022
    if dots := [(arm.depth * nudge, sign * each) for arm in arms for each in arm.accuracies[:64] if arm.seeds > 1]:
        axes.plot(*np.transpose(dots), ".", color=GREY, markersize=3.5, alpha=0.7, label="seeds")
    bars = np.array([findings.intervals.get((grid, arm.depth), (np.nan, np.nan)) for arm in arms])
    axes.vlines(curve.depths, *(sign * bars.T), color=BLUE, linewidth=0.8)
    _curve(report, grid, axes, "mean, 95%", {"color": BLUE, "marker": "o", "markerfacecolor": "white"})
    best = findings.best_sets[grid]
    for label, depths, style in (("not ruled out", best.survivors, SURVIVOR), ("untested", best.untested, UNTESTED)):
        if (marked := np.isin(curve.depths, depths)).any():
            axes.plot(curve.depths[marked], sign * curve.means[marked], linestyle="none", label=label, **style)
    _over_depth(report, axes, report.scale.size(grid), curve.depths.tolist())
    if grid in findings.fits:
        _fit_key(axes)
    key_below(axes, 3)


def overlay(report_set: ReportSet, grid: float, axes: Axes) -> None:
    reports = report_set.reports
    for index, (name, report) in enumerate(zip(report_set.short_names(), reports, strict=True)):
        if grid in report.findings.curves:
            _curve(report, grid, axes, name[-40:], series(index, len(reports)))
    _over_depth(reports[0], axes, reports[0].scale.size(grid), (arm.depth for each in reports for arm in each.at(grid)))
    _fit_key(axes)
    key_below(axes, 2 if max(map(len, report_set.short_names())) < 22 else 1)


def _over_size(report: Report, axes: Axes, title: str) -> None:
    axes.set(title=title, xscale="log", yscale="log", xlabel=report.scale.size_name or "grid side n", ylabel="depth")
    axes.margins(0.1)
    log_ticks(axes.xaxis, report.findings.curves)
    log_ticks(axes.yaxis, (arm.depth for arm in report.arms))


def law(report: Report, axes: Axes) -> None:
    findings = report.findings
    grids = np.array(list(findings.peaks), float)
    if findings.sight:
        axes.plot(grids, list(map(findings.sight.reach_depth, grids)), "--_", color=VERMILION, label="reach")
        axes.plot(grids, list(map(log_depth, grids)), ":_", color=GREEN, label="log2 n")
    if (found := findings.law) and found.fits and found.log_factor is not None and found.exponent is not None:
        depths = np.exp(found.log_factor + found.exponent * np.log(grids / CENTRE))
        axes.plot(grids, depths, color="black", label=f"b = {exponents(found)}")
    shift = max(2, grids[-1] / grids[0]) ** 0.03
    for estimates, label, places, face in (
        (findings.peaks, "best", grids, BLUE),
        (findings.enough, "enough", grids * shift, "white"),
    ):
        low, depth, high = np.array([(each.low, each.depth, each.high) for each in estimates.values()]).T
        axes.vlines(places, low, high, color=BLUE, linewidth=1.6 if face == BLUE else 0.8)
        axes.plot(places, depth, "o", color=BLUE, markerfacecolor=face, label=f"{label}, 95%")
        for edge, ends, marker in (("deep", high, 10), ("shallow", low, 11)):
            open_ended = np.array([each.edge == edge for each in estimates.values()])
            axes.plot(places[open_ended], ends[open_ended], linestyle="none", marker=marker, color=BLUE, markersize=7)
    if any(each.edge for each in (*findings.peaks.values(), *findings.enough.values())):
        axes.plot([], [], linestyle="none", marker=10, color=BLUE, label="or beyond")
    _over_size(report, axes, "Best depth by size")
    key_below(axes, 2)


def best_sets(report: Report, axes: Axes) -> None:
    sets = report.findings.best_sets
    ring = {"marker": "o", "color": "black", "markerfacecolor": "none", "markersize": 9.5}
    marks: dict[str, tuple[list[tuple[float, float]], dict[str, Any]]] = {
        "not ruled out": ([(n, d) for n, s in sets.items() for d in s.survivors], SURVIVOR),
        "untested": ([(n, d) for n, s in sets.items() for d in s.untested], UNTESTED),
        "ruled out": (
            [(n, d) for n, s in sets.items() for d in s.depths if s.excludes(d)],
            {"marker": "x", "color": GREY},
        ),
        "best mean": ([(n, d) for n, s in sets.items() for d in s.top], ring),
    }
    for label, (points, style) in marks.items():
        if points:
            axes.plot(*np.array(points, float).T, linestyle="none", label=label, **style)
    _over_size(report, axes, "Depths that may be best")
    key_below(axes, 3)


def pareto(report: Report, cost: str, axes: Axes) -> None:
    hollow: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white"}
    priced, sign = report.findings.currencies, report.scale.sign
    for index, (grid, currencies) in enumerate(priced.items()):
        points = {arm.depth: (getattr(arm, cost), sign * arm.mean) for arm in report.at(grid) if arm.mean is not None}
        front, style = getattr(currencies, f"{cost}_front"), series(index, len(priced))
        axes.plot(*zip(*points.values(), strict=True), **style | hollow)
        axes.plot(*zip(*(points[depth] for depth in front), strict=True), label=report.scale.size(grid), **style)
        for depth in front if len(front) <= MOST_TICKS else (front[0], front[-1]):
            axes.annotate(str(depth), points[depth], (-4, 4), textcoords="offset points", ha="right", fontsize=8)
    name, unit = ("stored values", "") if cost == "values" else ("multiplies", " an image")
    axes.set(title=f"Against {name}", xscale="log", xlabel=name + unit)
    axes.set_ylabel(report.scale.score_name or f"held-out {report.scale.metric}")
    axes.margins(0.1)
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    key_below(axes, 3)


def loss(report: Report, grid: int, axes: Axes) -> None:
    assert report.series
    every = sorted({arm.depth for arm in report.arms})
    colours, depths = dict(zip(every, shades(len(every)), strict=True)), report.findings.best_sets[grid].depths
    shown = depths if len(depths) <= 12 else [depths[round(at)] for at in np.linspace(0, len(depths) - 1, 12)]
    for index, depth in enumerate(shown):
        runs = report.series.runs[grid, int(depth)]
        curve = np.array([run.loss for run in runs if run.status == "ok"], float).mean(axis=0)
        style: dict[str, Any] = series(index) | {
            "color": colours[depth],
            "markevery": max(1, len(curve) // 6),
            "markersize": 3.5,
        }
        axes.plot(np.arange(1, len(curve) + 1), curve, label=f"depth {depth}", **style)
    axes.set(title=report.scale.size(grid), xlabel="epoch", ylabel="training loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    key_below(axes, 3)


def write_preview(path: Path, dataset: Dataset, grids: Sequence[int], detail: int | None) -> None:
    """Writes a PNG with a row of a few images for each class, at the smallest grid and the few largest."""
    if path.suffix.lower() != ".png":
        raise DepthlawError(f"--preview must end in .png; got {path}.")
    order = np.random.default_rng(0).permutation(len(dataset))
    rows = [order[dataset.labels[order] == label][:EXAMPLES] for label in range(len(dataset.classes))[:MOST_CLASSES]]
    shown, counts = sorted({*grids[:1], *grids[1 - MOST_GRIDS :]}), np.bincount(dataset.labels)
    names = [f"{printable(name)[:30]} ({count:,})" for name, count in zip(dataset.classes, counts, strict=True)]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # a class may be in any script
        size = (2 + CELL_INCHES * EXAMPLES * len(shown), 0.5 + CELL_INCHES * len(rows))
        figure = Figure(figsize=size, layout="constrained")
        for grid, axes in zip(shown, figure.subplots(1, len(shown), sharey=True, squeeze=False)[0], strict=True):
            axes.imshow(
                _mosaic(dataset, rows, grid, detail), extent=(0, EXAMPLES, len(rows), 0), interpolation="nearest"
            )
            axes.set(title=f"{grid}x{grid}", xticks=[], frame_on=False)
            axes.set_yticks(np.arange(len(rows)) + 0.5, names[: len(rows)])
            axes.tick_params(length=0)
        figure.savefig(file := io.BytesIO(), format="png", dpi=150, metadata=METADATA["png"])
    write_output(path, FIGURE, file.getvalue())


def _mosaic(dataset: Dataset, rows: list[np.ndarray], grid: int, detail: int | None) -> np.ndarray:
    """The images tiled into one RGB picture from 0 to 1, with white lines between them."""
    white = cell_weight(dataset.images, grid, detail) * max(1, int(dataset.images[np.concatenate(rows)].max()))
    cells = np.ones((len(rows), grid + 1, EXAMPLES, grid + 1, 3))
    for row, indices in enumerate(rows):
        for column, image in enumerate(chain.from_iterable(area_sums(dataset.images, indices, grid, detail))):
            cells[row, :grid, column, :grid] = image.transpose(1, 2, 0) / white
    return cells.reshape(len(rows) * (grid + 1), -1, 3)
