"""The report in the terminal."""

from rich.console import Console

from depthlaw.report import sentences
from depthlaw.report.advice import advise
from depthlaw.report.cautions import cautions
from depthlaw.report.subject import Report, ReportSet
from depthlaw.report.tables import Section, comparison_tables, sections
from depthlaw.resnet.record import one_line as resnet_line
from depthlaw.support.terminal import printable, say, show_table


def _show_section(console: Console, section: Section) -> None:
    for table in section.tables:
        console.print()
        show_table(console, table)
    console.print()
    say(console, section.note, "dim")


def _show_advice(console: Console, report: Report) -> None:
    if advice := advise(report):
        console.print()
        say(console, advice.why)
        if advice.command:
            console.print(f"  {printable(advice.command)}", style="cyan")


def show_report(console: Console, report: Report) -> None:
    for number, line in enumerate(sentences.headline(report)):
        say(console, line, None if number else "bold")
    console.print()
    say(console, f"{'Study ' if report.series else ''}{report.name}: {sentences.scope(report)}")
    for caution in cautions(report):
        say(console, caution, "yellow")
    for section in sections(report):
        _show_section(console, section)
    for lines in ([sentences.agreement(report)] if report.findings.currencies else [], sentences.rules(report)):
        if lines:
            console.print()
        for line in lines:
            say(console, line)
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
        say(console, " ".join(sentences.headline(report)))
        for caution in own:
            if caution not in shared:
                say(console, caution, "yellow")
    _show_section(console, comparison_tables(report_set))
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
    for line in sorted(others):
        console.print(printable(line))
