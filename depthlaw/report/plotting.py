"""One look for every figure: readable in grey and by the colour-blind, and the same file each time."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depthlaw.support.outputs import FIGURE_MARK

Panel = Callable[[Axes], None]

# Okabe and Ito's colours. Marker and dash change with the colour, so that no meaning rests on colour alone.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
GREY = "#666666"
COLOURS = (BLUE, VERMILION, GREEN, "black", PURPLE, ORANGE, SKY)
MARKERS = "os^DvPX<>"
DASHES = ("-", "--", ":", "-.")
PANEL_INCHES = (3.9, 3.7)
MOST_KEY_ENTRIES = 15
STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "depthlaw",
    "pdf.fonttype": 42,
}
METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(("Date", "Format", "Type")) | {"Creator": FIGURE_MARK},
    "pdf": {"CreationDate": None, "Creator": FIGURE_MARK},
    "png": {"Software": FIGURE_MARK},
}
"""The metadata of each format. It has no date, so that files repeat exactly, and marks the file as depthlaw's."""


def shades(count: int) -> list[Any]:
    """`count` different colours, from dark to light."""
    return list(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, count)))


def series(index: int, count: int = 1) -> dict[str, Any]:
    """Matplotlib's colour, marker and dash for line number `index` of `count`."""
    styles = {"color": COLOURS if count <= len(COLOURS) else shades(count), "marker": MARKERS, "linestyle": DASHES}
    return {name: choices[index % len(choices)] for name, choices in styles.items()}


def key_below(axes: Axes, columns: int) -> None:
    """Puts the legend below the axes. A long one shows evenly spaced entries, whose shades place the others."""
    handles, labels = axes.get_legend_handles_labels()
    shown = np.unique(np.linspace(0, len(labels) - 1, MOST_KEY_ENTRIES).round().astype(int))
    spacing: dict[str, Any] = {"columnspacing": 0.9, "handletextpad": 0.4, "handlelength": 1.6}
    entries = ([handles[at] for at in shown], [labels[at] for at in shown])
    axes.legend(*entries, loc="upper center", bbox_to_anchor=(0.45, -0.2), ncols=columns, **spacing)


def render(panels: Sequence[Panel], kind: str, columns: int = 4) -> bytes:
    """The panels side by side, as svg, pdf or png."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a study's name may be in any script
        figure = Figure(figsize=(PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
        for index, panel in enumerate(panels, 1):
            panel(figure.add_subplot(rows, columns, index))
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=200, metadata=METADATA[kind])
    return file.getvalue()


def inline_svg(panel: Panel, name: str) -> str:
    """An <svg> element whose ids start with `name`, so that a page can hold many."""
    svg = render([panel], "svg").decode()
    svg = re.sub(r'(?s) xmlns(:xlink)?="[^"]*"|<metadata>.*</metadata>', "", svg[svg.index("<svg") :])
    return re.sub(r"<[^>]*>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", tag[0]), svg)
