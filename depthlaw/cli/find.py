"""`depthlaw find`."""

import time
from typing import Any

from depthlaw.cli.datasets import show_preview
from depthlaw.cli.flags import Preview, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.settings.find import FindConfig
from depthlaw.support.terminal import make_console


@flags_of(FindConfig)
def find(preview: Preview = None, **flags: Any) -> None:
    """Find the best model for your images, within a time and a budget.

    Short runs choose the image size (grid) and the depth in about a third of the time. The choice then trains for the
    rest, is scored once on test images, and is saved. Ctrl-C finishes a model in a few seconds, and the same command
    goes on from there.
    """
    started = time.monotonic()
    from depthlaw.cli.find_progress import Display
    from depthlaw.find.job import FindJob

    console, job = make_console(), FindJob(flags, started)
    display = Display(console, job)
    show_preview(console, preview, job.search.setup.dataset, job.search.plan.grids)
    with resumable("Finished runs are kept. Run the same command to go on."):
        with display.meter:
            job.carry_out(display)
        display.show_answer()
