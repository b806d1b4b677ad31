"""The report in the terminal."""

from rich.console import Console

from depthlaw.data.labels import in_natural_order
from depthlaw.report import excerpts, forms, sentences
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
    grids, arms, total = excerpts.of_sizes(report), excerpts.of_arms([report]), len(report.findings.best_sets)
    _show_section(console, excerpts.noted(main_table(report, grids), len(grids), total, "sizes"))
    _show_lines(console, forms.conclusions(report))
    _show_section(console, forms.fit_table(report))
    _show_section(console, forms.prediction_table(report))
    _show_section(console, excerpts.noted(currency_tables(report, grids), len(grids), total, "sizes"))
    _show_section(console, excerpts.noted(arm_tables(report, arms), len(arms), len(report.arms), PAIRS))
    _show_lines(console, [sentences.agreement(report)] if report.findings.currencies else [])
    _show_lines(console, sentences.rules(report))
    _show_advice(console, report)


def _show_comparison(console: Console, report_set: ReportSet) -> None:
    names = dict(zip(map(id, report_set.reports), report_set.short_names(), strict=True))
    owner, _ = report_set.recommended() or (report_set.reports[0], None)
    if overall := sentences.overall(report_set):
        say(console, overall, "bold")
    warnings = [cautions(report) for report in report_set.reports]
    shared = [caution for caution in warnings[0] if all(caution in each for each in warnings)]
    for caution in shared:
        say(console, caution, "yellow")
    for report, own in zip(report_set.reports, warnings, strict=True):
        console.print()
        say(console, f"{names[id(report)]}: {sentences.scope(report)}", "bold")
        say(console, " ".join([*sentences.headline(report), *forms.conclusions(report)]))
        for caution in own:
            if caution not in shared:
                say(console, caution, "yellow")
        _show_section(console, forms.prediction_table(report))
    arms = excerpts.of_arms(report_set.reports)
    total = len({(arm.grid, arm.depth) for report in report_set.reports for arm in report.arms})
    _show_section(console, excerpts.noted(comparison_tables(report_set, arms), len(arms), total, PAIRS), keys=2)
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
