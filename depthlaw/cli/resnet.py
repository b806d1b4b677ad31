"""Defines the commands `depthlaw resnet train`, `eval` and `gradflow`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from depthlaw.cli.datasets import dataset_lines, show_preview
from depthlaw.cli.flags import Config, Device, Json, Preview, flag, flags_of, take_reading
from depthlaw.cli.interrupts import resumable
from depthlaw.errors import DepthlawError, require_resnet
from depthlaw.settings.reading import Reading
from depthlaw.settings.resnet import FlowConfig, ResNetConfig
from depthlaw.support.terminal import Table, duration, make_console, say, show_table

CURVES = "curves.png"


@flags_of(ResNetConfig)
def train(
    config: Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and show the plan.")] = False,
    preview: Preview = None,
    **flags: Any,
) -> None:
    """Train a ResNet, by default ResNet-20 on Fashion-MNIST. The same command resumes."""
    with resumable("Finished epochs are kept. Run the same command to go on."):
        from depthlaw.cli.progress import Meter
        from depthlaw.report.resnet_figures import curves
        from depthlaw.resnet.train import Job
        from depthlaw.support.outputs import FIGURE, check_replaceable, free_path, write_output

        console, job = make_console(), Job(config, **flags)
        record, parts = job.record, job.parts
        if not record.history:
            check_replaceable(job.folder / CURVES, FIGURE, "Choose another --out.")
        show_preview(console, preview, job.dataset, [min(record.data.shape[:2])])
        side = record.photo_side()
        origin = f", from {record.pretrained} at {side}x{side}" if record.pretrained else ""
        unused = f"; GPU unused: {job.learner.unused_gpu}" if job.learner.unused_gpu else ""
        for line in (
            *dataset_lines(job.dataset, record.split),
            f"Split   {len(parts.train):,} to train, {len(parts.held_out):,} to validate, {len(parts.test):,} to test",
            f"Model   {record.architecture.label}, {job.parameters:,} parameters{origin}",
            f"Device  {job.provenance['hardware']}, {record.precision}, {record.recipe.optimizer}{unused}",
            f"Folder  {job.folder}: {len(record.history)} of {record.recipe.epochs} epochs stored",
        ):
            say(console, line, indent=8)
        if dry_run:
            return
        with Meter(console, record.recipe.epochs, len(record.history)) as meter, closing(job.train()) as updates:
            for epoch, share in updates:
                lines = []
                if epoch:
                    validation = "" if epoch.val_acc is None else f", validation {epoch.val_acc:.4f}"
                    lines.append(f"loss {epoch.loss:.4f}, training {epoch.train_acc:.4f}{validation}")
                meter.update(share, lines)
        figure = free_path(job.folder / CURVES, FIGURE)  # the user may have put a file there since training began
        if record.epochs_left or not figure.exists():
            write_output(figure, FIGURE, curves(job.record))
        say(console, job.record.summary(), "bold")
        say(console, f"Took {duration(meter.elapsed())}; the checkpoint and {figure.name} are in {job.folder}")


@flags_of(Reading)
def evaluate(
    folder: Annotated[Path, typer.Argument(help="The folder that `resnet train` wrote.")] = Path("results/resnet"),
    data: Annotated[str | None, flag("PATH", "Where the model's data is now. Built-in data needs no path.")] = None,
    device: Device = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure a trained ResNet's accuracy on its test set, overall and by class."""
    from depthlaw.resnet.evaluate import evaluate

    found = evaluate(folder, data, take_reading(flags), device or "auto")
    if as_json:
        facts = {"accuracy": found.accuracy, "images": found.images, "epochs": len(found.record.history)}
        print(json.dumps(facts | {"classes": [each._asdict() for each in found.classes]}, indent=2))
        return
    console = make_console()
    say(console, f"Accuracy {found.accuracy:.4f} on {found.images:,} test images.", "bold")
    say(console, found.record.summary())
    console.print()
    rows = [[c.name, f"{c.images:,}", "-" if c.accuracy is None else f"{c.accuracy:.4f}"] for c in found.classes]
    show_table(console, Table("By class", ["class", "images", "accuracy"], rows))


@flags_of(Reading, FlowConfig)
def gradflow(
    data: Annotated[str, flag("NAME|PATH", "The data to take one batch from. Default: the bundled sample.")] = "sample",
    plot: Annotated[Path, flag("FILE", "The PNG, PDF or SVG to draw. Default results/gradflow.png.")] = Path(
        "results/gradflow.png"
    ),
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Compare the gradient's norm at each depth of an untrained network, with and without shortcuts."""
    require_resnet()
    from depthlaw.data.sources import load_dataset
    from depthlaw.report.resnet_figures import flow_figure
    from depthlaw.resnet.gradflow import measure_flow
    from depthlaw.settings.options import validate
    from depthlaw.support.outputs import FIGURE, check_replaceable, write_output

    reading, config = take_reading(flags), validate(FlowConfig, {}, flags, None)
    kind = plot.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg"):
        raise DepthlawError(f"--plot must end in .png, .pdf or .svg; got {plot}.")
    check_replaceable(plot, FIGURE)
    dataset = load_dataset(data, reading)
    flows = measure_flow(config, dataset)
    write_output(plot, FIGURE, flow_figure(flows, kind))
    if as_json:
        print(json.dumps([flow._asdict() for flow in flows], indent=2))
        return
    console, first, last = make_console(), flows[0], flows[-1]
    rows = [[str(layer), *(f"{norm:.2e}" for norm in norms)] for layer, *norms in flows]
    headers = ["layer", "plain", "residual", "chain plain", "chain residual"]
    show_table(console, Table(f"Gradient norm at each block's input, {config.model} layers, untrained", headers, rows))
    console.print()
    say(
        console,
        f"On one batch of {dataset.name}, the gradient at the first block is {first.plain / last.plain:.3g} times that "
        f"at the last in the plain network, and {first.residual / last.residual:.3g} times in the residual one. The "
        f"chain has one layer of weight {config.weight:g} for each block, and no BatchNorm to rescale it. See {plot}",
    )
