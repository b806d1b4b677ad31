"""`depthlaw sweep`."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthlaw.cli.datasets import dataset_lines, show_preview
from depthlaw.cli.flags import Config, Preview, flags_of
from depthlaw.cli.interrupts import resumable
from depthlaw.settings.declare import as_text
from depthlaw.settings.sweep import STACK_ONLY, SweepConfig
from depthlaw.support.terminal import counted, duration, make_console, say, spans

if TYPE_CHECKING:
    from rich.console import Console

    from depthlaw.compute.workers import Workers
    from depthlaw.run.runner import Runner
    from depthlaw.run.sweep import Sweep
    from depthlaw.store.study import Run


@flags_of(SweepConfig, lists=True)
def sweep(
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and estimate the time.")] = False,
    preview: Preview = None,
    **flags: Any,
) -> None:
    """Train stacks over grids, depths and seeds, and report the best depth.

    Each run is stored as it finishes, so the same command resumes, and more grids, depths or seeds extend the study.
    Several values for any other setting, as in --lr 1e-3 4e-3, make an experiment with a variant for each.
    """
    from depthlaw.run.sweep import Sweep

    with resumable("Finished runs are kept. Run the same command to go on."):
        console, request = make_console(), Sweep(config, **flags)
        show_preview(
            console, preview, request.workspace.dataset(request.config), request.config.grids, request.config.detail
        )
        run(console, request, dry_run, [*data_lines(request), *_method_lines(request)])
        if not dry_run:
            show_results(console, request)


def show_results(console: "Console", runner: "Runner") -> None:
    from depthlaw.report.subject import of_results
    from depthlaw.report.text import show_report_set

    console.print()
    show_report_set(console, of_results(runner.plan.results()))


def run(console: "Console", runner: "Runner", dry_run: bool, plan: Sequence[str]) -> None:
    """Shows the plan, and unless this is a dry run, carries it out."""
    from depthlaw.cli.progress import Meter

    workers, unused_gpu = runner.workers()
    with closing(workers), nullcontext() if dry_run else runner.writing():
        groups = runner.groups(workers)
        missing, total = sum(len(group.seeds) for group in groups), sum(len(each.keys) for each in runner.plan.wanted())
        for line in (
            *plan,
            f"Study   {runner.folder}: {counted(total, 'run')}, {total - missing:,} stored, {missing:,} to train",
            engine_line(workers, unused_gpu),
        ):
            say(console, line, indent=8)
        for study in runner.workspace.studies():
            for path, reason in study.damaged.items():
                say(console, f"{path} is damaged, and counts as missing: {reason}.", "yellow")
        if dry_run:
            more = ", or more if a winner extends the list" if any(each.tuning for each in runner.missing()) else ""
            seconds = workers.estimate(groups)
            say(console, f"Time    estimated at {duration(seconds)}{more}. Nothing was trained or stored.", indent=8)
            return
        with Meter(console, missing) as meter, closing(runner.train(workers)) as updates:
            for runs, share, left in updates:
                meter.total = meter.done + len(runs) + left
                meter.update(share, [describe_run(*each) for each in runs])
    say(console, f"Trained {counted(meter.done, 'run')} in {duration(meter.elapsed())}; see {runner.folder}")


def describe_run(label: str, run: "Run") -> str:
    outcome = "diverged" if run.acc is None else f"accuracy {run.acc:.4f}"
    name = str(run.key).partition(" seed")[0] if label.startswith("tuning") else run.key
    return f"{name}{f', {label}' if label else ''}: {outcome}"


def engine_line(workers: "Workers", unused_gpu: str | None) -> str:
    return f"Engine  {workers.describe()}" + (f"; GPU unused: {unused_gpu}" if unused_gpu else "")


def data_lines(request: "Runner") -> list[str]:
    """What was understood of each dataset, and how it is split."""
    blocks = []
    for config in request.plan.configs:
        dataset, settings = request.workspace.dataset(config), request.workspace.manifest(config).settings
        tested = int(dataset.is_test.sum()) * (settings.split != "pooled")
        sizes = f"{settings.n_train:,} to train, {settings.n_test:,} held out" + f", {tested:,} to test" * bool(tested)
        blocks += [tuple(dataset_lines(dataset, settings.split)), (f"Split   {settings.split}: {sizes}",)]
    return [line for block in dict.fromkeys(blocks) for line in block]


def _method_lines(request: "Sweep") -> list[str]:
    config, axes, wanted = request.config, request.request.axes, request.plan.wanted()
    manifests = [request.workspace.manifest(each) for each in request.plan.configs]
    widths, unfit = [], []
    for grid in config.grids:
        channels = {(each.stack(grid, depth).channels, depth) for each in manifests for depth in config.depths}
        counts = sorted({count for count, _ in channels if count})
        widths += (
            [f"{grid}x{grid} ({' to '.join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))} ch)"] if counts else []
        )
        if depths := {depth for count, depth in channels if not count}:
            unfit.append(f"{grid}x{grid} depth {spans(depths)}")
    hidden = {
        "data",
        "n_train",
        "n_test",
        "split",
        "arithmetic",
        "held_out_from",
        "model_sha256",
        *(STACK_ONLY if config.model != "stack" else ()),
        *axes,
        getattr(request.plan, "tune", ""),
    }
    others = manifests[0].settings.model_dump(exclude=hidden, exclude_none=True)
    lines = [
        f"Models  {', '.join(widths)}; depths {spans(config.depths)}; seeds {spans(config.seeds)}",
        *([f"Note    Left out {'; '.join(unfit)}, where even one channel is over the target."] if unfit else []),
        "Method  " + ", ".join(f"{key} {as_text(value)}" for key, value in others.items()),
    ]
    if varied := [f"{key} {as_text(values)}" for key, values in axes.items() if key != config.tune]:
        lines.append(f"Axes    {'; '.join(varied)}: {counted(len(manifests), 'variant')}")
    if config.tune:
        images = spans({each.config.n_test or 0 for each in wanted if each.tuning})
        lines.append(
            f"Tuning  {config.tune} from {as_text(axes[config.tune])}, with a seed and {images} images of its own"
        )
    if config.tuned_from:
        lines.append(f"Tuning  each grid and depth takes what it chose in {config.tuned_from}")
    return lines
