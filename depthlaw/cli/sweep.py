"""`depthlaw sweep` and `depthlaw find`."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthlaw.cli.datasets import dataset_lines, show_preview
from depthlaw.cli.flags import Config, Preview, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.settings.declare import as_text
from depthlaw.settings.find import FindConfig
from depthlaw.settings.sweep import SweepConfig
from depthlaw.support.terminal import counted, duration, make_console, say, spans

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.compute.workers import Workers
    from depthlaw.run.runner import Runner
    from depthlaw.run.sweep import Sweep
    from depthlaw.search.base import Setup
    from depthlaw.store.study import Run


@flags_of(SweepConfig, lists=True)
def sweep(
    config: Config = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the settings and data, and estimate the time. Train nothing.")
    ] = False,
    preview: Preview = None,
    **flags: Any,
) -> None:
    """Train stacks of several depths, and report the best depth.

    One model (a run) is trained for each image size (a grid), depth and seed. The runs are stored in one folder (a
    study) as they finish, so the same command resumes, and more grids, depths or seeds extend it. Several values for
    another setting, as in --lr 1e-3 4e-3, make an experiment, which has a study for each value.
    """
    from depthlaw.run.sweep import Sweep

    with resumable("Finished runs are kept. Run the same command to go on."):
        console, request = make_console(), Sweep(config, **flags)
        show_preview(console, preview, request.search.setups[0].dataset, request.config.grids, request.config.detail)
        run(console, request, dry_run, [*data_lines(request), *_model_lines(request), *_method_lines(request)])
        if not dry_run:
            show_results(console, request)


def show_results(console: "Console", runner: "Runner") -> None:
    from depthlaw.report.subject import of_results
    from depthlaw.report.text import show_report_set

    console.print()
    show_report_set(console, of_results(runner.results()))


def run(console: "Console", runner: "Runner", dry_run: bool, plan: Sequence[str]) -> None:
    """Shows the plan, and unless this is a dry run, carries it out."""
    from depthlaw.cli.progress import Meter

    workers, unused_gpu = runner.workers()
    with closing(workers), nullcontext() if dry_run else runner.writing():
        proposal = runner.proposal()
        groups, total = runner.groups(workers, proposal), len(proposal.trials) + len(proposal.later)
        missing = sum(len(group.seeds) for group in groups)
        for line in (
            *plan,
            f"Study   {runner.folder}: {counted(total, 'run')}, {total - missing:,} stored, {missing:,} to train",
            engine_line(workers, unused_gpu),
        ):
            say(console, line, indent=8)
        for study in runner.trials.studies.values():
            for path, reason in study.damaged.items():
                say(console, f"{path} is damaged, and counts as missing: {reason}.", "yellow")
        if dry_run:
            more = ", or more if a winner extends the list" if proposal.later else ""
            seconds = workers.estimate(groups)
            say(console, f"Time    estimated at {duration(seconds)}{more}. Nothing was trained or stored.", indent=8)
            return
        with Meter(console, missing) as meter, closing(runner.train(workers)) as updates:
            for runs, work_done, left in updates:
                meter.total = meter.done + len(runs) + left
                meter.update(work_done, [describe_run(*each) for each in runs])
    say(console, f"Trained {counted(meter.done, 'run')} in {duration(meter.elapsed())}; see {runner.folder}")


def describe_run(setup: "Setup", run: "Run") -> str:
    from depthlaw.store.experiment import label_of

    outcome = "diverged" if run.score is None else f"{run.settings.metric_name()} {run.score:.4f}"
    if setup.tuning:
        return f"{run.grid}x{run.grid} depth {run.depth}, tuning {label_of(setup.values)}: {outcome}"
    return f"{run.key}{f', {label_of(setup.values)}' if setup.values else ''}: {outcome}"


def engine_line(workers: "Workers", unused_gpu: str | None) -> str:
    return f"Engine  {workers.describe()}" + (f"; GPU unused: {unused_gpu}" if unused_gpu else "")


def data_lines(runner: "Runner") -> list[str]:
    """What was understood of each dataset, and how it is split."""
    proposal, blocks = runner.proposal(), []
    for setup in dict.fromkeys(trial.setup for trial in (*proposal.trials, *proposal.later) if not trial.setup.tuning):
        dataset, settings = setup.dataset, setup.settings
        tested = int(dataset.is_test.sum()) * (settings.split != "pooled")
        sizes = f"{settings.n_train:,} to train, {settings.n_test:,} held out" + f", {tested:,} to test" * bool(tested)
        blocks += [tuple(dataset_lines(dataset, settings.split)), (f"Split   {settings.split}: {sizes}",)]
    return [line for block in dict.fromkeys(blocks) for line in block]


def _model_lines(request: "Sweep") -> list[str]:
    config, widths, unfit = request.config, [], []
    for grid in config.grids:
        networks = [setup.network(grid, depth) for setup in request.search.setups for depth in config.depths]
        if counts := sorted({each.channels for each in networks} - {0}):
            widths.append(f"{grid}x{grid} ({' to '.join(map(str, sorted({counts[0], counts[-1]})))} ch)")
        if depths := {each.depth for each in networks if not each.channels}:
            unfit.append(f"{grid}x{grid} depth {spans(depths)}")
    lines = [f"Models  {', '.join(widths)}; depths {spans(config.depths)}; seeds {spans(config.seeds)}"]
    if unfit:
        lines.append(f"Note    Left out {'; '.join(unfit)}, where even one channel is over the target.")
    return lines


def _method_lines(request: "Sweep") -> list[str]:
    config, axes, setups = request.config, request.request.axes, request.search.setups
    tuned = request.trials.experiment.tune if request.trials.experiment else None
    told = {"data", "n_train", "n_test", "split", "arithmetic", "held_out_from", "model_sha256", tuned or ""}
    others = setups[0].settings.model_dump(exclude={*told, *config.family.lacking, *axes}, exclude_none=True)
    lines = ["Method  " + ", ".join(f"{key} {as_text(value)}" for key, value in others.items())]
    if varied := [f"{key} {as_text(values)}" for key, values in axes.items() if key != config.tune]:
        lines.append(f"Axes    {'; '.join(varied)}: {counted(len(setups), 'variant')}")
    if len({setup.settings for setup in setups}) < len(setups):
        lines.append("Note    Some variants have the same images and settings, so they share their runs.")
    if config.tune:
        images = spans({trial.setup.settings.n_test for trial in request.proposal().trials if trial.setup.tuning})
        lines.append(
            f"Tuning  {config.tune} from {as_text(axes[config.tune])}, with a seed and {images} images of its own"
        )
    if config.tuned_from:
        lines.append(f"Tuning  each grid and depth takes what it chose in {config.tuned_from}")
    return lines


@flags_of(FindConfig)
def find(preview: Preview = None, **flags: Any) -> None:
    """Find the best model for your images, within a time and a budget.

    Short runs choose the image size (grid) and the depth in at most a third of the time. The choice then trains for the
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
