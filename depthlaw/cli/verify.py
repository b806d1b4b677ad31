"""`depthlaw verify`."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from depthlaw.cli.flags import flag, flags_of, take_reading
from depthlaw.cli.interrupts import resumable
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.settings.sweep import ExactPlacement
from depthlaw.support.terminal import counted, make_console, say


@flags_of(Reading, ExactPlacement)
def verify(
    path: Annotated[Path, typer.Argument(help="A folder that sweep or find wrote, or a folder of those.")] = Path(
        "results"
    ),
    every: Annotated[bool, typer.Option("--all", help="Check every run, not only the cheapest few.")] = False,
    data: Annotated[
        list[str] | None, flag("PATH", "Where the data is, unless it is built in. Repeat for several.")
    ] = None,
    **flags: Any,
) -> None:
    """Check that stored runs train again to the same weights.

    It compares their hashes, writes nothing, and exits with 1 if any differ.
    """
    from depthlaw.cli.progress import Meter
    from depthlaw.data.sources import DataFinder, MissingDataError
    from depthlaw.run.verify import cheapest, data_of, faults_on_disk, retrain, unfinished_experiments, why_unverifiable
    from depthlaw.settings.options import validate
    from depthlaw.store.folders import find_folders
    from depthlaw.store.study import MANIFEST, open_study

    finder, where = DataFinder(data or [], take_reading(flags)), validate(ExactPlacement, {}, flags, None)
    console, checked, skipped = make_console(), 0, defaultdict(list)
    with resumable("Nothing was changed."):
        faults = unfinished_experiments(path) if every else []
        for fault in faults:
            say(console, fault, "yellow")
        studies = [open_study(folder) for folder in find_folders(path, MANIFEST) or [path]]
        chosen = {study.folder: sorted(study.runs) for study in studies} if every else cheapest(studies)
        for study in studies:
            for fault in faults_on_disk(study, every):
                say(console, fault, "yellow")
                faults.append(fault)
            try:
                reason = why_unverifiable(study)
                dataset = None if reason else data_of(study, finder)
            except MissingDataError as error:
                reason, dataset = str(error).removesuffix("."), None
            if dataset is None:
                skipped[reason].append(study.folder)
                continue
            if not (keys := chosen[study.folder]):
                continue
            say(console, f"{study.folder}: retraining {len(keys):,} of {counted(len(study.runs), 'run')}", "bold")
            checked += len(keys)
            with Meter(console, len(keys)) as meter, closing(retrain(study, keys, dataset, where)) as updates:
                for runs, share in updates:
                    faults += [cause for _, cause in runs if cause]
                    meter.update(share, [f"{run.key}: {cause or 'same bits'}" for run, cause in runs])
    lines = [
        f"{first}{f' and {len(others):,} more' if others else ''} cannot be verified: {reason}."
        for reason, (first, *others) in skipped.items()
    ]
    if not checked:
        raise DepthlawError(lines[0])
    for line in lines:
        say(console, line, "yellow")
    if faults:
        raise DepthlawError(f"verification failed for {counted(len(faults), 'run')}; the lines above say how.")
    say(console, f"Verified: {counted(checked, 'run')} gave the stored bits.", "bold")
