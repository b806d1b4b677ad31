"""The report in the terminal, which shows only some sizes and depths where there are too many for all."""

from collections.abc import Collection, Sequence

import numpy as np
from rich.console import Console

from depthlaw.data.labels import in_natural_order
from depthlaw.report import forms, sentences
from depthlaw.report.advice import advise
from depthlaw.report.cautions import cautions
from depthlaw.report.final import confusion_table
from depthlaw.report.subject import Report, ReportSet
from depthlaw.report.tables import Section, arm_tables, comparison_tables, currency_tables, main_table
from depthlaw.resnet.record import one_line as resnet_line
from depthlaw.support.terminal import in_parts, printable, say, show_table

PAIRS = "pairs of size and depth"
LEAST_ROOM = 80
"""A table of up to this many columns of text stays in one part, however narrow the terminal."""
MOST_ROWS = 20
"""A table that is too long is cut to about this many sizes or depths."""
MOST_SIZES = 30
MOST_ARMS = 100
"""The tables of every depth are whole if they have at most this many pairs of size and depth together."""
FEW_SIZES = 2
FULL_TABLES = "--html and --json have them all."


def _show_section(console: Console, section: Section, keys: int = 1) -> None:
    """Prints a section whose tables' rows are named by their first `keys` columns."""
    for table in section.tables:
        for part in in_parts(table, max(console.width, LEAST_ROOM), keys):
            console.print()
            show_table(console, part)
    if section.note:
        console.print()
        say(console, section.note, "dim")


def _show_lines(console: Console, lines: list[str]) -> None:
    if lines:
        console.print()
    for line in lines:
        say(console, line)


def _show_advice(console: Console, report: Report) -> None:
    if advice := advise(report):
        console.print()
        say(console, advice.why)
        if advice.command:
            console.print(f"  {printable(advice.command)}", style="cyan")


def show_report(console: Console, report: Report) -> None:
    for number, line in enumerate(sentences.headline(report)):
        say(console, line, None if number else "bold")
    if report.final:
        console.print()
        show_table(console, confusion_table(report.final, console.width))
    console.print()
    say(console, f"{'Study ' if report.series else ''}{report.name}: {sentences.scope(report)}")
    for caution in cautions(report):
        say(console, caution, "yellow")
    grids, arms, total = _shown_sizes(report), _shown_arms([report]), len(report.findings.best_sets)
    _show_section(console, _noted(main_table(report, grids), len(grids), total, "sizes"))
    _show_lines(console, forms.conclusions(report))
    _show_section(console, forms.fit_table(report))
    _show_section(console, forms.prediction_table(report))
    _show_section(console, _noted(currency_tables(report, grids), len(grids), total, "sizes"))
    _show_section(console, _noted(arm_tables(report, arms), len(arms), len(report.arms), PAIRS))
    _show_lines(console, [sentences.agreement(report)] if report.findings.currencies else [])
    _show_lines(console, sentences.rules(report))
    _show_advice(console, report)


def _show_comparison(console: Console, report_set: ReportSet) -> None:
    owner, _ = report_set.recommended() or (report_set.reports[0], None)
    if overall := sentences.overall(report_set):
        say(console, overall, "bold")
    warnings = [cautions(report) for report in report_set.reports]
    shared = [caution for caution in warnings[0] if all(caution in each for each in warnings)]
    for caution in shared:
        say(console, caution, "yellow")
    for name, report, own in zip(report_set.short_names(), report_set.reports, warnings, strict=True):
        console.print()
        say(console, f"{name}: {sentences.scope(report)}", "bold")
        say(console, " ".join([*sentences.headline(report), *forms.conclusions(report)]))
        for caution in own:
            if caution not in shared:
                say(console, caution, "yellow")
        _show_section(console, forms.prediction_table(report))
    arms = _shown_arms(report_set.reports)
    total = len({(arm.grid, arm.depth) for report in report_set.reports for arm in report.arms})
    _show_section(console, _noted(comparison_tables(report_set, arms), len(arms), total, PAIRS), keys=2)
    _show_advice(console, next((each for each in report_set.reports if each.series and each.series.missing), owner))


def show_report_set(console: Console, report_set: ReportSet) -> None:
    """Prints compared reports side by side. Otherwise it prints the first in full, and a line for each."""
    reports = report_set.reports
    others = [
        f"{folder.resolve().name}: {resnet_line(folder)}" for folder in report_set.resnets
    ] + report_set.unreadable
    if report_set.compared:
        _show_comparison(console, report_set)
    elif reports:
        latest = [report for report in reports if report.path == reports[0].path]
        _show_comparison(console, ReportSet(latest, True)) if latest[1:] else show_report(console, reports[0])
        if others or len(reports) > len(latest):
            console.print()
            console.print("All results, with the best depth at each grid", style="bold")
            others += [f"{report.name}: {sentences.one_line(report)}" for report in reports]
    for line in in_natural_order(others):
        console.print(printable(line))


def _spread(values: Sequence[float], count: int, kept: Collection[float]) -> list[float]:
    """At most `count` of some sorted values, evenly spread in the logarithm, and also any that are in `kept`."""
    if len(values) <= count:
        return list(values)
    logs = np.log(np.array(values, float))
    nearest = np.abs(logs - np.linspace(logs[0], logs[-1], count)[:, None]).argmin(axis=1)
    return sorted({values[at] for at in nearest} | (set(values) & set(kept)))


def _recommended(reports: Sequence[Report]) -> set[tuple[float, float]]:
    return {(arm.grid, arm.depth) for report in reports if (arm := report.findings.recommendation)}


def _shown_sizes(report: Report) -> list[float]:
    """The sizes to show in a table that has a row for each."""
    grids = list(report.findings.best_sets)
    kept = {grid for grid, _ in _recommended([report])}
    return grids if len(grids) <= MOST_SIZES else _spread(grids, MOST_ROWS, kept)


def _shown_arms(reports: Sequence[Report]) -> set[tuple[float, float]]:
    """The pairs of size and depth to show. Each size that is shown keeps its best and its recommended depth."""
    arms = {(arm.grid, arm.depth) for report in reports for arm in report.arms}
    if len(arms) <= MOST_ARMS:
        return arms
    kept, grids = _recommended(reports), sorted({grid for grid, _ in arms})
    if len(grids) * MOST_ROWS > MOST_ARMS:
        grids = _spread(grids, FEW_SIZES, {grid for grid, _ in kept})
    kept |= {(grid, best.top[0]) for report in reports for grid, best in report.findings.best_sets.items()}
    shown = set()
    for grid in grids:
        depths, wanted = (sorted(depth for at, depth in pairs if at == grid) for pairs in (arms, kept))
        shown |= {(grid, depth) for depth in _spread(depths, MOST_ROWS, wanted)}
    return shown


def _noted(section: Section, shown: int, total: int, things: str) -> Section:
    """The section, with a note of what it leaves out, if anything."""
    if shown == total or not section.tables:
        return section
    return section._replace(note=f"These are {shown:,} of the {total:,} {things}; {FULL_TABLES} {section.note}".strip())
