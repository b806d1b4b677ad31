"""`depthlaw verify` and `depthlaw reproduce`."""

from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthlaw.cli.flags import flag, flags_of, take_reading
from depthlaw.cli.interrupts import resumable
from depthlaw.cli.sweep import run, show_results
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.settings.sweep import ExactPlacement
from depthlaw.support.terminal import Table, counted, duration, make_console, say, show_table

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.run.verify import Reproduction
    from depthlaw.store.study import Study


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


@flags_of(ExactPlacement)
def reproduce(
    names: Annotated[
        list[str] | None, typer.Argument(help="The studies' names, or all. Default: all on a GPU, else original.")
    ] = None,
    data: Annotated[list[str] | None, flag("PATH", "Where a study's data is, if it is not built in.")] = None,
    **flags: Any,
) -> None:
    """Train the published studies again, and compare every hash.

    The studies are those in results/published of the depthlaw checkout.
    """
    from depthlaw.data.sources import DataFinder, MissingDataError
    from depthlaw.report.scale import listed
    from depthlaw.run.verify import Reproduction, check_engine
    from depthlaw.settings.options import validate
    from depthlaw.store.folders import PUBLISHED, find_folders
    from depthlaw.store.study import MANIFEST

    console, where = make_console(), validate(ExactPlacement, {}, flags, None)
    published = sorted({folder.relative_to(PUBLISHED).parts[0] for folder in find_folders(PUBLISHED, MANIFEST)})
    if not published:
        raise DepthlawError(f"there are no studies in {PUBLISHED}. Run this in the depthlaw checkout.")
    for name in set(names or ()) - {"all", *published}:
        raise DepthlawError(f"no published study is named {name}. Give all, or some of: {', '.join(published)}.")

    with resumable("Finished runs are kept. Run the same command to go on."):
        chosen = check_engine(where.engine)
        unused = f"; GPU unused: {chosen.unused_gpu}" if chosen.unused_gpu else ""
        say(console, f"Engine {chosen.name} on {chosen.hardware}{unused}")
        say(console, f"Short runs agree with the dense engine: losses differ by {chosen.gap:.6f}.")
        replays, finder = {}, DataFinder(data or [])
        passed_over: dict[str, list[str]] = {}
        for name in names if names and "all" not in names else published:
            try:
                replays[name] = Reproduction(PUBLISHED / name, finder, where)
            except MissingDataError as error:
                passed_over.setdefault(str(error), []).append(name)
        for reason, studies in passed_over.items():
            say(console, f"Passed over {listed(studies)}: {reason}", "yellow")
        if passed_over:
            say(console, "With make, give the data as DATA=PATH.", "yellow")
        if not replays:
            raise DepthlawError("nothing was reproduced, for want of the data.")
        if chosen.name == "cpu":
            for name, runner in replays.items():
                with closing(runner.workers()[0]) as workers:
                    seconds = workers.estimate(runner.groups(workers, runner.proposal()))
                say(console, f"On this CPU, {name} is estimated at {duration(seconds)}.")
            if not names:
                first = "original" if "original" in replays else next(iter(replays))
                replays = {first: replays[first]}
                say(console, f"Going on with {first}. For another: make reproduce STUDY=name, or STUDY=all.")
        outcomes = {name: _compare(console, replay) for name, replay in replays.items()}

    console.print()
    for name, differing in outcomes.items():
        total = counted(sum(len(study.runs) for study in replays[name].published.studies.values()), "run")
        say(console, f"{name}: {differing:,} of {total} differ" if differing else f"{name}: {total}, all the same bits")
    for studies in passed_over.values():
        say(console, f"{listed(studies)}: passed over, for want of the data", "yellow")
    if any(outcomes.values()):
        raise DepthlawError("the published results were not reproduced; the lines above say how they differ.")


def _compare(console: "Console", runner: "Reproduction") -> int:
    """Trains, shows any differences and the report, and returns how many runs differ."""
    from depthlaw.run.verify import difference

    console.print()
    run(console, runner, False, [])
    differing = 0
    for published, setup in zip(runner.published.studies.values(), runner.search.setups, strict=True):
        fresh = setup.study_in(runner.trials)
        found = ((key, difference(stored, fresh.runs[key])) for key, stored in sorted(published.runs.items()))
        causes = [f"{key}: {cause}" for key, cause in found if cause]
        causes += [f"{path} is damaged: {reason}" for path, reason in published.damaged.items()]
        differing += len(causes)
        if causes:
            console.print()
            for cause in (f"In {published.folder}:", *causes):
                say(console, cause, "yellow")
            show_table(console, _accuracy_differences(published, fresh))
    show_results(console, runner)
    return differing


def _accuracy_differences(published: "Study", fresh: "Study") -> Table:
    before, after, rows = published.summary(), fresh.summary(), []
    for arm, entry in before.items():
        old, new = entry["acc"], after[arm]["acc"]
        change = "-" if old is None or new is None else f"{new - old:+.4f}"
        rows.append([arm, *("diverged" if each is None else f"{each:.4f}" for each in (old, new)), change])
    return Table("Mean accuracy", ["grid/depth", "published", "here", "difference"], rows)
