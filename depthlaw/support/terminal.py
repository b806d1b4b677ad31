"""Terminal output in which users' text stays text and numbers are never cut."""

import csv
import io
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rich.console import Console

NARROWEST_FOLD = 30
"""A table's cell of up to this many characters is never folded."""


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot move the cursor or set a colour."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(text))


def make_console(**options: Any) -> "Console":
    """A console that reads no markup, and leaves long lines whole for the terminal to fold."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, **options)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 1 else "under 1 s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def spans(numbers: Iterable[int], separator: str = ", ") -> str:
    """The numbers in order with runs written as ranges, so that 1, 2, 3, 5 gives "1-3, 5"."""
    words = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        words += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return separator.join(words)


def some_of(names: Sequence[str], most: int = 6) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def say(console: "Console", text: str, style: str | None = None, indent: int = 0) -> None:
    """Prints a paragraph, wrapped between words only. Lines after the first are indented."""
    width = min(console.width, 100)
    console.print("\n".join(_folded(printable(text), width, indent)), style=style)


def _folded(text: str, width: int, indent: int = 0) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _fitted(rows: list[list[str]], room: int) -> list[list[str]]:
    """The rows with their long cells folded between words, onto further rows, as far as the room requires."""
    widths = _widths(rows)
    long = [width for width in widths if width > NARROWEST_FOLD]
    spare = room - sum(widths) - 2 * (len(widths) - 1)
    if spare >= 0 or not long:
        return rows
    most = max(NARROWEST_FOLD, (sum(long) + spare) // len(long))
    cells = ([_folded(cell, most) if len(cell) > most else [cell] for cell in row] for row in rows)
    return [list(line) for row in cells for line in zip_longest(*row, fillvalue="")]


def in_parts(table: Table, room: int, keys: int = 1) -> list[Table]:
    """The table's columns shared among as many tables as `room` requires. Each repeats the first `keys` columns."""
    widths = _widths(_fitted([table.headers, *table.rows], room))
    parts = [list(range(keys))]
    for at in range(keys, len(widths)):
        if parts[-1][keys:] and sum(widths[each] + 2 for each in parts[-1]) + widths[at] > room:
            parts.append(list(range(keys)))
        parts[-1].append(at)
    return [
        Table(
            table.title + ", continued" * bool(number),
            [table.headers[at] for at in part],
            [[row[at] for at in part] for row in table.rows],
        )
        for number, part in enumerate(parts)
    ]


def show_table(console: "Console", table: Table) -> None:
    """Prints right-aligned columns as wide as their cells need. Rich's tables would cut cells to fit."""
    rows = _fitted([[printable(cell) for cell in row] for row in (table.headers, *table.rows)], console.width)
    widths = _widths(rows)
    header, *body = ("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)
    console.print(printable(table.title), style="bold")
    console.print(header, style="dim")
    console.print("\n".join(body))


def as_csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV. Text that starts like a formula gets an apostrophe, so that no spreadsheet runs it."""

    def inert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()
