"""Shows a `find` as it runs: its plan, the search's scores so far, the final run's epochs, and the answer."""

import math
import shlex
import time

from rich.console import Console

from depthlaw.analysis.series import series_of
from depthlaw.cli.datasets import dataset_lines
from depthlaw.cli.progress import Meter
from depthlaw.cli.sweep import engine_line
from depthlaw.compute.lone_run import LoneRun
from depthlaw.compute.workers import Workers
from depthlaw.find.job import FindJob, Watcher
from depthlaw.find.plan import FinalPlan
from depthlaw.find.recipe import UNEVEN
from depthlaw.model.pretrained import EXAMPLE
from depthlaw.report.classes import percent
from depthlaw.report.scale import Scale, cost
from depthlaw.report.sentences import NO_GOOD_SHORT_RUN, of_final
from depthlaw.report.subject import Report, of_study
from depthlaw.settings.study import Settings
from depthlaw.store.final import FOUND_MODELS
from depthlaw.support.terminal import counted, printable, say

ENDINGS = {"tight": "the choice is clear", "flat": "more runs would not help", "time": "its time was up"}
LINES = 12
"""Output that is piped gets about this many lines of progress."""
LEAST_LINE_SECONDS, MOST_LINE_SECONDS = 2, 300


def _length(settings: Settings, prefix: str = "") -> str:
    return f"{prefix}{counted(settings.epochs, 'epoch')} on" if settings.has("epochs") else "a head fitted on"


class Display(Watcher):
    def __init__(self, console: Console, job: FindJob) -> None:
        self.console, self.job = console, job
        self._between_lines = min(MOST_LINE_SECONDS, max(LEAST_LINE_SECONDS, job.config.time / LINES))
        self.meter, self._line_due = Meter(console, quiet_seconds=math.inf), 0.0

    def _say(self, line: str) -> None:
        say(self.console, line, indent=8)

    def begun(self, workers: Workers, unused_gpu: str | None) -> None:
        job = self.job
        setup, planner = job.search.setup, job.planner
        settings, whose = setup.settings, "the data's own test part" if planner.has_own_test else "a sixth"
        lines = [
            *dataset_lines(setup.dataset, settings.split),
            f"Split   {settings.split}: {planner.usable:,} to train on; {len(planner.test):,} ({whose}) to test, once",
        ]
        if settings.metric == "balanced" and not job.config.metric:
            lines.append(
                f"Note    One class has over {UNEVEN} times the images of another, so models are trained with balance "
                "and chosen by balanced accuracy. --metric accuracy turns that off."
            )
        lines += [
            *[f"Budget  {', '.join(f'{limit:,} {unit}' for limit, unit in job.goal.limits())}"] * job.goal.limited(),
            f"Search  {settings.model} at {Scale().sizes(job.search.plan.grids)}. Each short run has {self._width()}"
            f"{_length(settings)} {settings.n_train:,} images, with {settings.n_test:,} held out",
            f"Folder  {job.folder}",
            engine_line(workers, unused_gpu),
        ]
        for line in lines:
            self._say(line)

    def _width(self) -> str:
        settings = self.job.search.setup.settings
        limits = [
            (settings.macs_target, "multiplies"),
            (settings.values_target, "values"),
            (settings.channels, "channels"),
        ]
        return "".join(f"{cost(count)} {unit}, " for count, unit in limits if count)

    def _show(self, line: str, detail: list[str]) -> None:
        """Shows the line and the detail above the bar in a terminal. When piped, it prints the line now and then."""
        job = self.job
        self.meter.show([*detail, line])
        self.meter.update(min(1, job.elapsed() / (job.deadline - job.started)), seconds_left=max(0, job.time_left()))
        if not self.console.is_interactive and time.monotonic() > self._line_due:
            self._line_due = time.monotonic() + self._between_lines
            self.meter.note(f"{job.elapsed():5.0f} s  {line}")

    def searching(self) -> None:
        search = self.job.search
        arms = {(int(arm.grid), int(arm.depth)): arm for arm in search.arms if arm.seeds}
        if not search.outlook:
            self._line_due = max(self._line_due, time.monotonic() + LEAST_LINE_SECONDS / 4)
            return self._show(f"{counted(self._runs(), 'short run')} so far", [])
        (grid, depth), depths = (choice := search.choice()), sorted({depth for _, depth in arms})
        rows = [["depth", *map(str, depths)]]
        for each in sorted({grid for grid, _ in arms}):
            means = (arms[each, at].mean if (each, at) in arms else None for at in depths)
            marks = ("*" * ((each, at) == choice) for at in depths)
            rows.append([f"{each}x{each}", *(mark + percent(mean) for mark, mean in zip(marks, means, strict=True))])
        table = ["".join(cell.rjust(8) for cell in row) for row in rows]
        self._show(f"{counted(self._runs(), 'short run')}; depth {depth} at {grid}x{grid} leads", table)

    def _runs(self) -> int:
        return sum(arm.seeds + arm.diverged for arm in self.job.search.arms)

    def chosen(self, plan: FinalPlan) -> None:
        job, group = self.job, plan.group()
        assert job.trials.experiment
        settings, (grid, depth) = group.settings, plan.place
        ending = ENDINGS[job.trials.experiment.stopped or "time"]
        self._say(f"Chose   depth {depth} at {grid}x{grid} after {counted(self._runs(), 'short run')}, when {ending}")
        words = {"flip": "flips", "light": "changes of light"}
        flips = "".join(f", with {each}" for key, each in words.items() if getattr(settings, key))
        flips += "".join(f", without {words[key]}, which did harm" for key in job.search.dropped)
        length = _length(settings, "" if job.config.epochs else "about ")
        self._say(f"Final   {cost(group.network.macs)} multiplies; {length} {settings.n_train:,} images{flips}")
        self._line_due = time.monotonic() + self._between_lines

    def training(self, run: LoneRun) -> None:
        if pacer := self.job.pacer:
            self._show(f"final run: epoch {min(pacer.epochs_done + 1, pacer.epochs):,} of {pacer.epochs:,}", [])
        else:
            self._show(f"final run: {run.progress.passes / run.group.passes:.0%} done", [])

    def note(self, sentence: str) -> None:
        say(self.console, sentence, "yellow")

    def show_answer(self) -> None:
        console, job = self.console, self.job
        console.print()
        for number, line in enumerate(closing_lines(of_study(series_of(job.trials)[0]))):
            say(console, line, "bold" if number < 2 else None)
        names, folder = [name for name in FOUND_MODELS if (job.folder / name).exists()], shlex.quote(str(job.folder))
        say(console, f"The model is {' and '.join(names)} in {job.folder}, after {job.elapsed():,.0f} s.")
        for_a_device = [f"export {folder} --to model.tflite"] * job.goal.is_for_a_device()
        for command in (f"predict {folder} --data PATH", f"report {folder} --html report.html", *for_a_device):
            console.print(printable(f"  depthlaw {command}"), style="cyan")


def closing_lines(report: Report) -> list[str]:
    """Returns the lines with which `find` ends. On a few colour photos, they advise a pretrained network."""
    assert report.final
    lines, data = of_final(report), report.final.study.manifest.data
    if report.series and report.series.runs and not report.findings.curves:
        lines.append(NO_GOOD_SHORT_RUN)
    are_few_photos = data.shape[2] == 3 and min(data.shape[:2]) >= 32 and data.images < 2000
    if are_few_photos and not report.final.run.settings.family.is_frozen:
        lines.append(
            f"With so few images, a larger, pretrained network may do far better: --model {EXAMPLE} downloads one."
        )
    return lines
