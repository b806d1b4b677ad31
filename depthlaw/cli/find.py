"""`depthlaw find`."""

import shlex
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from depthlaw.cli.datasets import show_preview
from depthlaw.cli.deploy import train_again
from depthlaw.cli.flags import Preview, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.cli.sweep import data_lines, engine_line
from depthlaw.errors import DepthlawError
from depthlaw.settings.find import FindConfig
from depthlaw.support.terminal import counted, duration, make_console, printable, say

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.analysis.findings import Findings
    from depthlaw.run.find import Find

ENDINGS = {"tight": "the answer is tight", "flat": "no more runs would narrow the answer", "time": "the time was up"}
LINE_SECONDS = 5
"""The answer so far gets a line at most this often."""


@flags_of(FindConfig)
def find(preview: Preview = None, **flags: Any) -> None:
    """Find the depth to use for your images, within a time limit.

    It picks the image sizes (grids), tunes the learning rate, and trains whichever depth would narrow the answer most.
    It ends with a report and a trained model. Ctrl-C gives the answer so far, and the same command goes on from there.
    """
    from depthlaw.deploy.found import check_room
    from depthlaw.run.find import Find

    console, job = make_console(), Find(**flags)
    check_room(job.folder)
    show_preview(console, preview, job.search.setups[0].dataset, list(job.search.choices.depths))
    with resumable("Finished runs are kept. Run the same command to go on."):
        try:
            _search(console, job)
        except KeyboardInterrupt:
            with suppress(DepthlawError):  # there is no answer yet
                _show_answer(console, job)
            raise
        if _show_answer(console, job).recommendation:
            _leave_model(console, job)


def _leave_model(console: "Console", job: "Find") -> None:
    from depthlaw.deploy.export import choose_run, export_config, find_data
    from depthlaw.deploy.found import FOUND_MODELS, leave_model

    config = export_config(job.config, {})
    study, run = choose_run([job.answer()], config)
    console.print()
    leave_model(train_again(console, study, run, find_data(study, None), config, study.manifest.code), job.folder)
    say(console, f"The model is {' and '.join(FOUND_MODELS)} in {job.folder}. To use it:")
    console.print(printable(f"  depthlaw predict {shlex.quote(str(job.folder))} --data PATH"), style="cyan")


def _search(console: "Console", job: "Find") -> None:
    from depthlaw.cli.progress import Meter
    from depthlaw.report.scale import Scale

    workers, unused_gpu = job.workers()
    with closing(workers), job.writing():
        dropped, sizes, settings = job.choose_grids(workers), Scale().sizes, job.search.setups[0].settings
        kept = [grid for grid in job.search.choices.depths if grid not in dropped]
        why = f". Dropped {sizes(dropped)} for want of time; give more --time for that." if dropped else ""
        for line in (
            *data_lines(job),
            f"Grids   {sizes(kept)}{why}",
            f"Method  {counted(settings.channels or 0, 'channel')}, {settings.epochs} epochs, batch {settings.batch}, "
            "a tuned rate",
            f"Folder  {job.folder}",
            engine_line(workers, unused_gpu),
        ):
            say(console, line, indent=8)
        said, due, trained, allowed = "", 0.0, 0, job.config.time
        with Meter(console) as meter, closing(job.train(workers)) as updates:
            for update in updates:
                trained, findings = trained + len(update.runs), job.search.findings
                if time.monotonic() > due and findings and (now := _so_far(findings)) != said:
                    said, due = now, time.monotonic() + LINE_SECONDS
                    meter.note(f"{allowed - job.time_left():4.0f} s  {now}")
                meter.update(min(1, 1 - job.time_left() / allowed), seconds_left=job.time_left())
    assert job.trials.experiment
    taken, ending = duration(allowed - job.time_left()), ENDINGS[job.trials.experiment.stopped or "time"]
    say(console, f"Stopped after {counted(trained, 'run')} in {taken}, since {ending}.")


def _so_far(findings: "Findings") -> str:
    from depthlaw.report.sentences import short_estimate

    peaks = [f"{grid}x{grid} {short_estimate(peak)}" for grid, peak in findings.peaks.items()]
    return f"best depth: {'; '.join(peaks)}" if peaks else ""


def _show_answer(console: "Console", job: "Find") -> "Findings":
    from depthlaw.report.subject import ReportSet, of_study
    from depthlaw.report.text import show_report_set

    report = of_study(job.answer())
    console.print()
    show_report_set(console, ReportSet([report]))
    return report.findings
