"""`depthlaw find`."""

import shlex
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

from depthlaw.cli.datasets import show_preview
from depthlaw.cli.deploy import train_again
from depthlaw.cli.flags import Preview, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.cli.sweep import data_lines, engine_line
from depthlaw.settings.find import FindConfig
from depthlaw.support.terminal import counted, duration, make_console, printable, say

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.analysis.findings import Findings
    from depthlaw.run.find import Search

ENDINGS = {"tight": "the answer is tight", "flat": "no more runs would narrow the answer", "time": "the time was up"}
LINE_SECONDS = 5
"""The answer so far gets a line at most this often."""


@flags_of(FindConfig)
def find(preview: Preview = None, **flags: Any) -> None:
    """Find the depth to use for some images, within a time.

    It picks grids, tunes the rate, and spends each run where it narrows the answer most. Ctrl-C gives the answer so
    far, and the same command goes on from there.
    """
    from depthlaw.deploy.found import check_room
    from depthlaw.run.find import Search

    console, search = make_console(), Search(**flags)
    check_room(search.folder)
    show_preview(console, preview, search.workspace.dataset(search.plan.configs[0]), search.plan.grids)
    with resumable("Finished runs are kept. Run the same command to go on."):
        try:
            ending = _search(console, search)
        except KeyboardInterrupt:
            _show_answer(console, search)
            raise
        say(console, ending)
        search.check_result()
        if (findings := _show_answer(console, search)) and findings.recommendation:
            _leave_model(console, search)


def _leave_model(console: "Console", search: "Search") -> None:
    from depthlaw.deploy.export import choose_run, export_config
    from depthlaw.deploy.found import FOUND_MODELS, leave_model

    workspace, config = search.workspace, export_config(search.config, {})
    study, run = choose_run([search.check_result()], config)
    console.print()
    dataset, code = workspace.datasets[study.settings.data], workspace.code_of(study.settings)
    leave_model(train_again(console, study, run, dataset, config, code), search.folder)
    say(console, f"The model is {' and '.join(FOUND_MODELS)} in {search.folder}. To use it:")
    console.print(printable(f"  depthlaw predict {shlex.quote(str(search.folder))} --data PATH"), style="cyan")


def _search(console: "Console", search: "Search") -> str:
    from depthlaw.cli.progress import Meter
    from depthlaw.report.scale import Scale

    workers, unused_gpu = search.workers()
    with closing(workers), search.writing():
        search.choose_grids(workers)
        config, sizes = search.plan.configs[0], Scale().sizes
        kept = [grid for grid in search.plan.grids if grid not in search.dropped]
        dropped = (
            f". Dropped {sizes(search.dropped)} for want of time; give more --time for that." if search.dropped else ""
        )
        for line in (
            *data_lines(search),
            f"Grids   {sizes(kept)}{dropped}",
            f"Method  {counted(config.channels or 0, 'channel')}, {config.epochs} epochs, batch {config.batch}, "
            "a tuned rate",
            f"Folder  {search.folder}",
            engine_line(workers, unused_gpu),
        ):
            say(console, line, indent=8)
        said, due, runs = "", 0.0, 0
        with Meter(console) as meter, closing(search.search(workers)) as looks:
            for findings, runs, share in looks:  # noqa: B007
                if time.monotonic() > due and findings and (now := _so_far(findings)) != said:
                    said, due = now, time.monotonic() + LINE_SECONDS
                    meter.note(f"{share * search.config.time:4.0f} s  {now}")
                meter.update(share, seconds_left=search.time_left())
    taken = duration(search.config.time - search.time_left())
    return f"Stopped after {counted(runs, 'run')} in {taken}, since {ENDINGS[search.ending]}."


def _so_far(findings: "Findings") -> str:
    from depthlaw.report.sentences import short_estimate

    peaks = [f"{grid}x{grid} {short_estimate(peak)}" for grid, peak in findings.peaks.items()]
    return f"best depth: {'; '.join(peaks)}" if peaks else ""


def _show_answer(console: "Console", search: "Search") -> "Findings | None":
    from depthlaw.report.subject import ReportSet, of_series
    from depthlaw.report.text import show_report_set

    series = search.series()
    if not series or not series.homes:
        return None
    report = of_series(series, goal=search.config)
    console.print()
    show_report_set(console, ReportSet([report]))
    return report.findings
