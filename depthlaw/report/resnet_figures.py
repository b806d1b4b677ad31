"""Draws a ResNet's training curves, and the gradient's norm at each depth."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from depthlaw.report.plotting import render, series
from depthlaw.resnet.record import ResNetRecord

if TYPE_CHECKING:
    from depthlaw.resnet.gradflow import Flow  # which imports PyTorch

Lines = dict[str, Sequence[float | None]]


def _panel(x: Sequence[int], lines: Lines, settings: dict[str, str], axes: Axes) -> None:
    for index, (label, values) in enumerate(lines.items()):
        if None not in values:
            axes.plot(x, values, label=label, markersize=3.5, **series(index))  # type: ignore[arg-type]
    axes.set(**settings)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if axes.get_yscale() == "log":  # the usual labels are TeX, which the style turns off
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.legend()


def curves(record: ResNetRecord) -> bytes:
    history, epochs = record.history, range(1, len(record.history) + 1)
    accuracies: Lines = {
        "training": [each.train_acc for each in history],
        "validation": [each.val_acc for each in history],
    }
    panels = {"loss": {"training": [each.loss for each in history]}, "accuracy": accuracies}
    return render(
        [partial(_panel, epochs, lines, {"xlabel": "epoch", "ylabel": name}) for name, lines in panels.items()],  # type: ignore[arg-type]
        "png",
    )


def flow_figure(flows: list["Flow"], kind: str) -> bytes:
    layers, plain, residual, chain_plain, chain_residual = zip(*flows, strict=True)
    panels: dict[str, Lines] = {
        "Networks, untrained": {"plain": plain, "residual": residual},
        "Scalar chain": {"plain": chain_plain, "residual": chain_residual},
    }
    settings = {"xlabel": "layer", "ylabel": "gradient norm", "yscale": "log"}
    return render(
        [partial(_panel, layers, lines, settings | {"title": title}) for title, lines in panels.items()], kind
    )
