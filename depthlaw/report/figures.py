"""Which figures a report has, and writing them to files."""

import re
from functools import partial
from pathlib import Path

from depthlaw.report import panels as draw
from depthlaw.report.plotting import Panel, render
from depthlaw.report.subject import Report, ReportSet
from depthlaw.support.outputs import FIGURE, check_replaceable, write_output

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


def panels(report: Report) -> dict[str, list[Panel]]:
    """Each figure's panels, by the names in `CAPTIONS`. A report with no result has no figures."""
    grids, findings = report.findings.best_sets, report.findings
    has_epochs = report.series and report.series.settings.has("epochs")
    found: dict[str, list[Panel]] = {
        "main": [partial(draw.curves, report), *([partial(draw.law, report)] if findings.peaks else [])],
        "accuracy": [partial(draw.one_grid, report, grid) for grid in grids],
        "best-sets": [partial(draw.best_sets, report)],
        "pareto": [partial(draw.pareto, report, cost) for cost in ("values", "macs") if findings.currencies],
        "loss": [partial(draw.loss, report, int(grid)) for grid in grids if has_epochs],
    }
    return {name: figure for name, figure in found.items() if figure and grids}


def comparison(report_set: ReportSet) -> list[Panel]:
    grids = sorted({grid for report in report_set.reports for grid in report.findings.curves})
    return [partial(draw.overlay, report_set, grid) for grid in grids] if report_set.compared else []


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
