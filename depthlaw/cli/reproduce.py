"""`depthlaw reproduce`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthlaw.cli.flags import flag, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.cli.sweep import run, show_results
from depthlaw.errors import DepthlawError
from depthlaw.settings.sweep import ExactPlacement
from depthlaw.support.terminal import Table, counted, duration, make_console, say, show_table

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.run.reproduce import Reproduction
    from depthlaw.store.study import Study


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
    from depthlaw.compute.engine_check import check_engine
    from depthlaw.data.sources import DataFinder, MissingDataError
    from depthlaw.report.scale import listed
    from depthlaw.run.reproduce import Reproduction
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
                say(console, f"On this CPU, {name} is estimated at {duration(_estimate(runner))}.")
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


def _estimate(runner: "Reproduction") -> float:
    workers, _ = runner.workers()
    with closing(workers):
        return workers.estimate(runner.groups(workers, runner.proposal()))


def _compare(console: "Console", runner: "Reproduction") -> int:
    """Trains, shows any differences and the report, and returns how many runs differ."""
    from depthlaw.run.verify import difference

    console.print()
    run(console, runner, False, [])
    differing = 0
    for published, fresh in runner.pairs():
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
