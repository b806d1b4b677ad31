"""Knows the files that depthlaw wrote, which are never data, wherever they were saved."""

import re
from contextlib import suppress

from depthlaw.data.formats import csv_cells
from depthlaw.data.formats.listing import File
from depthlaw.errors import DepthlawError
from depthlaw.support.outputs import FIGURE

HEAD = 256
SMALLEST_FIGURE = 3000
"""Smaller PNG files are not opened, since a dataset may have very many."""
HEADERS = re.compile(r"\W*(name\W+class\W+probability|study\W+grid\W+depth\W+seed\W+status)\b")
"""Matches the header of depthlaw's tables of predictions and of runs, however a spreadsheet has saved them since."""


def written_by_depthlaw(file: File) -> bool:
    is_table = file.suffix in csv_cells.SUFFIXES
    if not is_table and (file.suffix != ".png" or file.size < SMALLEST_FIGURE):
        return False
    with suppress(OSError, DepthlawError), file.unpacked() as stream:  # its reader will say what is wrong with it
        head = stream.read(HEAD)
        return bool(
            HEADERS.match(head.replace(b"\0", b"").decode("ascii", "ignore"))
            if is_table
            else re.search(FIGURE.mark, head)
        )
    return False
