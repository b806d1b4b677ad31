"""A CSV with an image in each row, as Kaggle, pandas and Excel save it."""

import re
from collections import Counter, defaultdict
from itertools import chain, permutations
from pathlib import Path

import numpy as np

from depthlaw.data.assemble import Part
from depthlaw.data.bounds import MAX_CLASSES, MAX_IMAGES, check_at_most
from depthlaw.data.csv_rows import Row, is_number, read_rows
from depthlaw.data.labels import MISSING, class_name
from depthlaw.data.pixels import flat_shape
from depthlaw.errors import DepthlawError

LABEL_NAMES = ("label", "labels", "class", "target", "y")
INDEX_NAME = re.compile(r"|id|index|image_?id|unnamed: \d+")


def read_csv(path: Path, label_column: str | None) -> list[Part]:
    rows = read_rows(path)
    first = next(rows)
    names = [cell.strip("# \t\ufeff").casefold() for cell in first.cells] if _is_header(first.cells) else []
    wanted = (label_column or "").strip().casefold()
    named = next((names.index(name) for name in ([wanted] if wanted else LABEL_NAMES) if name in names), None)
    columns = _columns(names, named) if names else list(range(len(first.cells)))

    # Until the label is known, both ends stay text.
    ends = [columns[0], columns[-1]] if named is None else [named]
    middle = [at for at in columns if at not in ends]
    if not flat_shape(len(columns) - 1):
        raise DepthlawError(
            f"{path} has {len(columns):,} columns, which is not a label and a square image (785 for 28x28). "
            "Keep only the label and the pixels."
        )
    texts, pixels = [], []
    for row in rows if names else chain([first], rows):
        if not (names and row.cells == first.cells):  # files that were joined repeat their header
            texts.append(Row(row.line, [row.cells[at] for at in ends]))
            pixels.append(_numbers(path, row, middle))
            check_at_most(path, len(pixels), MAX_IMAGES, "rows or more")
    if not pixels:
        raise DepthlawError(f"{path} has a header and no images. Check the file.")

    images, side = np.stack(pixels), 0
    if named is None:
        side = _chosen_end(path, wanted, len(columns)) if wanted else _likely_end(path, texts)
        other = np.stack([_numbers(path, row, [1 - side]) for row in texts])
        images = np.hstack([other, images] if side else [images, other])
    if len(images) > 3 and images[-1].any() and np.allclose(images[-1], images[:-1].sum(axis=0, dtype=float), 1e-3):
        raise DepthlawError(f"{path}, line {texts[-1].line}: this is a row of totals, not an image. Remove it.")
    return [Part(path, images, _labels(path, texts, side))]


def _columns(names: list[str], label: int | None) -> list[int]:
    """The label and the pixels. Names such as pixel0, pixel1, ... say which the pixels are, and their order."""
    kept = [at for at, name in enumerate(names) if at != label and not INDEX_NAME.fullmatch(name)]
    if label is None:
        return kept
    families = defaultdict(list)
    for at in kept:
        families[re.sub(r"\d+", "0", names[at])].append(at)
    pixels = max(families.values(), key=len, default=[])
    if flat_shape(len(pixels)) and 2 * len(pixels) > len(kept):
        kept = sorted(pixels, key=lambda at: [int(digits) for digits in re.findall(r"\d{1,18}", names[at])])
    return [label, *kept]


def _is_header(cells: list[str]) -> bool:
    """Names, or the 0, 1, 2, ... that pandas gives unnamed columns."""
    numbers = [cell.strip() for cell in cells if is_number(cell)]
    counting = any(numbers == [str(n) for n in range(start, start + len(numbers))] for start in (0, 1))
    return counting or 2 * len(numbers) < len(cells)


def _numbers(path: Path, row: Row, columns: list[int]) -> np.ndarray:
    cells = [row.cells[at] for at in columns]
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([cell.replace(",", ".") if is_number(cell) else "nan" for cell in cells], np.float64)
    finite = np.abs(values) < 1e38
    if not finite.all():
        cell = cells[finite.argmin()].strip()
        raise DepthlawError(
            f"{path}, line {row.line}: a pixel is {cell[:20] or 'empty'}, not a finite number. Mend or remove that row."
        )
    return values.astype(np.float32)


def _chosen_end(path: Path, wanted: str, count: int) -> int:
    """A position may count from 0 or from 1, since only the ends can hold a label that has no name."""
    if wanted in ("first", "0", "1"):
        return 0
    if wanted in ("last", "-1", str(count - 1), str(count)):
        return 1
    raise DepthlawError(
        f"{path} has no column named {wanted}. Give --label-column a name in its header, first or last."
    )


def _likely_end(path: Path, texts: list[Row]) -> int:
    ends = [Counter(class_name(row.cells[side]) for row in texts) for side in (0, 1)]
    fits = [2 * sum(count for name, count in end.items() if not is_number(name)) > len(texts) for end in ends]
    if not any(fits):
        fits = [_balanced(end) for end in ends]
        # A photo's corner can pass for a few hundred balanced classes, beside a real label that is lopsided.
        if fits.count(True) == 1 and len(ends[fits.index(True)]) > 100 > len(ends[fits.index(False)]) > 1:
            fits = []
    if fits.count(True) != 1:
        raise DepthlawError(
            f"{path} has no column named label, and it is unclear whether the first or the last holds the classes "
            f"(they have {len(ends[0]):,} and {len(ends[1]):,} different values). Give --label-column first or last."
        )
    return fits.index(True)


def _balanced(counts: Counter[str]) -> bool:
    even = counts.total() / len(counts)
    whole = all(re.fullmatch(r"-?\d+", name) for name in counts)
    return (
        whole
        and 2 <= len(counts) <= MAX_CLASSES
        and even >= 2
        and all(even / 4 <= n <= 4 * even for n in counts.values())
    )


def _labels(path: Path, texts: list[Row], side: int) -> np.ndarray:
    names = [class_name(row.cells[side]) for row in texts]
    counts = Counter(names)
    words = [name for name in counts if not is_number(name)]
    # A lone word among numbers is a slip, not a class. So is a rare spelling of a common name.
    strays = {name for name in words if counts[name] == 1 and len(words) <= 2 and len(counts) > len(words) + 1}
    if len(words) <= MAX_CLASSES:
        strays |= {
            rare
            for rare, common in permutations(words, 2)
            if counts[common] >= 4 * counts[rare] and _respells(rare, common, counts[rare])
        }
    fractions = {name for name in counts if is_number(name) and not re.fullmatch(r"-?\d+", name)}
    for row, name in zip(texts, names, strict=True):
        if name.casefold() in MISSING or name in strays or name in fractions:
            raise DepthlawError(
                f"{path}, line {row.line}: the label is {name[:20] or 'empty'}, not a class. Mend or remove that row."
            )
    return np.array([name[:200] for name in names])


def _respells(rare: str, common: str, count: int) -> bool:
    """Such as "Coat" or "coat." for "coat", or once, "<b>coat</b>". Single letters may differ by case alone."""
    first, second = (re.sub(r"\W", "", name.casefold()) for name in (rare, common))
    return len(second) > 1 and (first == second or (count == 1 and second in first and not rare.isalnum()))
