"""A sweep from Python."""

from pathlib import Path
from typing import Any

from depthlaw.run.sweep import Sweep
from depthlaw.settings.keywords import errors_name_keywords
from depthlaw.store.study import Study
from depthlaw.store.trials import Trials


@errors_name_keywords()
def sweep(config: str | Path | None = None, **flags: Any) -> Study | Trials:
    """What `depthlaw sweep` does, without the display: `sweep(data="sample", grids=[7, 14], epochs=2)`."""
    return Sweep(config, **flags).finish()
