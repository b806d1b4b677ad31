"""Progress with the time left: a live bar in a terminal, and plain lines when piped."""

import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from depthlaw.support.terminal import duration, printable

QUIET_SECONDS = 60
"""Output that is piped gets a line of progress at least this often."""


class Meter:
    def __init__(self, console: Console, total: int = 0, done: int = 0, quiet_seconds: float = QUIET_SECONDS) -> None:
        """`total` and `done` count the items that get a line each, such as runs or epochs."""
        self.console, self.total, self.done, self.quiet_seconds = console, total, done, quiet_seconds
        self.started = self.spoke = time.monotonic()
        columns = (BarColumn(bar_width=30), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
        self.bar = Progress(*columns, console=console)
        self.live = Live(self.bar, console=console, transient=True, refresh_per_second=4)
        self.task = self.bar.add_task("starting", total=1)

    def __enter__(self) -> Self:
        if self.console.is_interactive:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def update(self, share: float, finished: Sequence[str] = (), seconds_left: float | None = None) -> None:
        """Shows that `share` of the work is done, and prints the lines in `finished`, one for each item."""
        if seconds_left is None and share > 0:
            seconds_left = self.elapsed() * (1 - share) / share
        left = "starting" if seconds_left is None else f"{duration(seconds_left)} left"
        live = self.console.is_interactive
        for line in finished:
            self.done += 1
            tail = "" if live or self.done == self.total else f" ({left})"
            self.note(f"[{self.done}/{self.total}] {line}{tail}")
        count = f"{self.done}/{self.total} done, " if self.total else ""
        self.bar.update(self.task, completed=share, description=count + left)
        if not live and time.monotonic() - self.spoke > self.quiet_seconds:
            self.note(f"{share:.0%} done, {left}")

    def show(self, lines: Sequence[str]) -> None:
        """In a terminal, keeps these lines above the bar in place of any earlier ones."""
        self.live.update(Group(*(Text(printable(line)) for line in lines), self.bar))

    def note(self, line: str) -> None:
        self.console.print(printable(line))
        self.spoke = time.monotonic()
