"""A sweep from Python."""

from pathlib import Path
from typing import Any

from depthlaw.run.sweep import Sweep
from depthlaw.settings.keywords import errors_name_keywords
from depthlaw.store.study import Study
from depthlaw.store.trials import Trials


@errors_name_keywords()
def sweep(config: str | Path | None = None, **flags: Any) -> Study | Trials:
    """Trains what `run_sweep` does, and returns the stored study or experiment without analysing it."""
    return Sweep(config, **flags).finish()
