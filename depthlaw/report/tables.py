"""The report's tables, as text cells."""

import math
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from depthlaw.analysis.best_sets import BestSet
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.peaks import Estimate
from depthlaw.report.scale import depths_among, exact, listed
from depthlaw.report.sentences import estimate
from depthlaw.report.subject import Report, ReportSet
from depthlaw.settings.declare import as_text
from depthlaw.support.terminal import Table, counted

BEST_MARK = "*"
UNTESTED_MARK = "?"
STANDINGS = ("not ruled out", "untested")
UNTESTED_CAUSE = "comparing two depths needs two seeds of each"

CellMaker = Callable[[Arm], str | None]
"""A function that gives an arm's cell in one column, or None if it has none."""


class Section(NamedTuple):
    tables: list[Table]
    note: str


def _estimate(found: Estimate | None) -> str:
    return estimate(found, prefix="") if found else "-"


def _standings(best: BestSet) -> list[str]:
    """The cells under `STANDINGS`, which say which depths may be the best."""
    return [depths_among(depths, best.depths) for depths in (best.survivors, best.untested)]


def main_table(report: Report, grids: Container[float] | None = None) -> Section:
    """The best depth at each grid, or at those in `grids`."""
    findings, scale = report.findings, report.scale
    rows = [
        [
            scale.size_cell(grid),
            _estimate(findings.peaks.get(grid)),
            _estimate(findings.enough.get(grid)),
            *_standings(each),
            scale.cell(findings.curves[grid].means.max()),
        ]
        for grid, each in findings.best_sets.items()
        if grids is None or grid in grids
    ]
    headers = [scale.size_name or "grid", "best depth", "enough", *STANDINGS, f"best {scale.measure()}"]
    notes = {
        "best depth": "The best depth is the peak of a smooth curve through the depths, with its 95% interval.",
        "enough": f"Enough is the shallowest depth within {scale.gap(findings.goal.margin)} of it.",
        "not ruled out": "Not ruled out are the depths tried that no other beats by more than noise.",
        "untested": f"Untested depths count towards the curve, but {UNTESTED_CAUSE}.",
    }
    return _explained([_filled("Best depth", headers, rows)] if rows else [], notes)


def currency_tables(report: Report, grids: Container[float] | None = None) -> Section:
    """The depths that are best for their cost at each grid, or at those in `grids`."""
    findings, goal, size = report.findings, report.findings.goal, report.scale.size
    currencies = {grid: each for grid, each in findings.currencies.items() if grids is None or grid in grids}
    if not currencies:
        return Section([], "")
    rows = [
        [
            size(grid),
            depths_among(findings.best_sets[grid].top, findings.best_sets[grid].depths),
            exact(each.per_value),
            exact(each.per_multiply),
            depths_among(each.macs_front, findings.best_sets[grid].depths),
        ]
        for grid, each in currencies.items()
    ]
    tables = [
        Table(
            "The winning depth in each currency",
            ["grid", report.scale.metric, "per value", "per multiply", "worth its cost"],
            rows,
        )
    ]
    if goal.limited():
        title = "Best depth within " + listed([f"{limit:,} {unit}" for limit, unit in goal.limits()])
        rows = [
            [size(grid), depths_among(best.top, best.depths), *_standings(best)]
            if (best := each.within_budget)
            else [size(grid), "none fits", "-", ""]
            for grid, each in currencies.items()
        ]
        tables.append(_filled(title, ["grid", "highest mean", *STANDINGS], rows))
    note = (
        f"These go by mean {report.scale.metric}: by itself, for each stored value, and for each multiply. A depth is "
        "worth its cost if it beats every depth with fewer multiplies."
    )
    return Section(tables, note)


def _columns(report: Report) -> dict[str, CellMaker]:
    scale, series = report.scale, report.series
    widths = {grid: {arm.channels for arm in report.at(grid)} for grid in report.grids}

    def half_width(arm: Arm) -> str | None:
        ends = report.findings.intervals.get((arm.grid, arm.depth))
        return scale.spread(max(arm.mean - ends[0], ends[1] - arm.mean)) if ends and arm.mean is not None else None

    def official(arm: Arm) -> str | None:
        runs = series.runs[int(arm.grid), int(arm.depth)] if series else []
        tests = [score for run in runs if (score := run.scores.test_acc) is not None]
        return f"{np.mean(tests):.4f}" if tests else None

    columns: dict[str, CellMaker] = {
        "channels": lambda arm: str(arm.channels) if len(widths[arm.grid]) > 1 else None,
        "values": lambda arm: f"{arm.values:,}" if arm.values else None,
        "multiplies": lambda arm: f"{arm.macs:,}" if arm.macs else None,
        scale.measure(): lambda arm: "diverged" if arm.mean is None else scale.cell(arm.mean),
        "+/-": half_width,
        "sd": lambda arm: scale.spread(arm.sd or 0) if arm.seeds > 1 else None,
        "training": lambda arm: None if arm.train_mean is None else f"{arm.train_mean:.4f}",
        "test": official,
        "seeds": lambda arm: f"{arm.seeds} of {arm.seeds + arm.diverged}" if arm.diverged else str(arm.seeds),
    }
    if series and series.tuned:
        columns[series.tuned] = lambda arm: as_text(series.choices[arm.grid, arm.depth].value)
    return columns


def _table(title: str, rows: list[dict[str, str | None]]) -> Table:
    headers = list({key: None for row in rows for key in row})
    return _filled(title, headers, [[row.get(key) or "" for key in headers] for row in rows])


def _filled(title: str, headers: list[str], rows: list[list[str]]) -> Table:
    """A table without the columns in which no row has a cell, and with a dash for each other empty cell."""
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    return Table(title, [headers[at] for at in kept], [[row[at] or "-" for at in kept] for row in rows])


def _explained(tables: list[Table], notes: dict[str, str]) -> Section:
    headers = {header for table in tables for header in table.headers}
    return Section(tables, " ".join(note for header, note in notes.items() if header in headers).strip())


def arm_tables(report: Report, shown: Container[tuple[float, float]] | None = None) -> Section:
    """A table for each grid with a row for each depth, or only for the pairs of grid and depth in `shown`."""
    columns, tables = _columns(report), []
    for grid in report.grids:
        arms = [arm for arm in report.at(grid) if shown is None or (grid, arm.depth) in shown]
        if not arms:
            continue
        best = report.findings.best_sets.get(grid)
        marks = dict.fromkeys(best.survivors, f"{BEST_MARK} ") if best else {}
        marks |= dict.fromkeys(best.untested, f"{UNTESTED_MARK} ") if best else {}
        rows = [
            {"depth": marks.get(arm.depth, "") + exact(arm.depth)} | {key: cell(arm) for key, cell in columns.items()}
            for arm in arms
        ]
        width = (
            f", {counted(arms[0].channels, 'channel')}" if arms[0].channels and not columns["channels"](arms[0]) else ""
        )
        tables.append(_table(report.scale.size(grid) + width, rows))
    sources = "seeds and held-out images" if report.images else "seeds"
    sets = report.findings.best_sets.values()
    key = [f"{BEST_MARK} is not ruled out."] * any(each.survivors for each in sets)
    key += [f"{UNTESTED_MARK} is untested: {UNTESTED_CAUSE}."] * any(each.untested for each in sets)
    notes = {
        "depth": " ".join(key),
        "+/-": f"+/- is half the 95% interval, from {sources}; sd is between seeds.",
        "training": f"Training is the {report.scale.metric} on the training images.",
        "test": "Test is on the official test set, which chooses nothing.",
    }
    return _explained(tables, notes)


def comparison_tables(report_set: ReportSet, shown: Container[tuple[float, float]] | None = None) -> Section:
    """The reports side by side at each grid and depth, or only at the pairs in `shown`."""
    first, names = report_set.reports[0], report_set.short_names()
    rows: dict[float, list[dict[str, str | None]]] = {}
    for name, report in zip(names, report_set.reports, strict=True):
        columns, found = _columns(report), {} if report is first else report.differences_from(first)
        for arm in (each for each in report.arms if shown is None or (each.grid, each.depth) in shown):
            row: dict[str, str | None] = {"variant": name, "depth": exact(arm.depth)}
            row |= {key: cell(arm) for key, cell in columns.items() if key not in ("values", "sd", "+/-", "channels")}
            if gap := found.get((arm.grid, arm.depth)):
                change = report.scale.sign * gap.difference
                row["difference"] = "-+"[change >= 0] + report.scale.spread(abs(change))
                row["+/-"] = report.scale.spread(gap.half_width) if math.isfinite(gap.half_width) else None
            rows.setdefault(arm.grid, []).append(row)
    unpaired = [
        name for name, each in zip(names[1:], report_set.reports[1:], strict=True) if not each.shares_images_with(first)
    ]
    pairing = (
        f"unpaired for {listed(unpaired)}, for want of shared held-out images"
        if unpaired
        else "paired on the held-out images"
    )
    notes = {
        "difference": f"The difference is from {names[0]} at the same depth.",
        "+/-": f"+/- is half its 95% interval, {pairing}.",
        "training": f"Training is the {first.scale.metric} on the training images.",
    }
    return _explained([_table(first.scale.size(grid), rows[grid]) for grid in sorted(rows)], notes)


def provenance(report: Report) -> dict[str, str]:
    if report.series is None:
        return {"file": str(report.path)}
    runs, data, settings = report.series.all_runs(), report.series.manifest.data, report.series.settings
    days = sorted({run.finished.date().isoformat() for run in runs})
    facts = {
        key: "tuned" if key == report.series.tuned else as_text(value)
        for key, value in settings.listed().items()
        if value is not None
    }
    return facts | {
        "data": f"{data.name}: {data.images:,} images, {len(data.classes):,} classes",
        "data SHA-256": settings.data,
        "engine": "; ".join(sorted({f"{run.engine} on {run.hardware}" for run in runs})),
        "versions": ", ".join(sorted({f"{name} {each}" for run in runs for name, each in run.versions.items()})),
        "trained": " to ".join(dict.fromkeys(days[:1] + days[-1:])),
    }
