"""The kinds of value that settings take, read as people write them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

MAX_LIST = 100_000


def is_list(value: object) -> bool:
    """True for any sequence of values, such as a range or a NumPy array."""
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _whole(value: Any) -> int:
    """Accepts 20000, 2e4 and "2e4"; not true or 2.5."""
    with suppress(InvalidOperation, ValueError, OverflowError):
        number = Decimal(str(value) if not isinstance(value, list | dict) else "")
        if number.adjusted() < 19 and number == int(number):
            return int(number)
    raise ValueError("must be a whole number")


def _bytes(value: Any) -> int:
    """Accepts 98496, 256k, "256 KB" and 1.5MiB. As on a microcontroller's data sheet, a k is 1,024."""
    if not (found := re.fullmatch(r"(\d[\d.]*(?:e\+?\d\d?)?) ?(?:([km])i?)?b?", str(value).strip().lower())):
        raise ValueError("must be a number of bytes, such as 98496, 256k or 1M")
    return int(float(found[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[found[2]])


def _real(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _whole_set(value: Any) -> tuple[int, ...]:
    """Accepts 3, [1, 2], "1-16", "1, 2" and mixtures. Order and repeats do not matter."""
    found: set[int] = set()
    for item in value if is_list(value) else [value]:
        words = (
            re.sub(r"(?<=\d)\s*-\s*(?=\d)", "-", item).replace(",", " ").split() if isinstance(item, str) else [item]
        )
        for word in words:
            span = re.fullmatch(r"(\d+)-(\d+)", word) if isinstance(word, str) else None
            try:
                first, last = map(_whole, span.groups() if span else (word, word))
            except ValueError:
                raise ValueError("must be whole numbers or ranges, such as 1 2 3 or 1-16") from None
            if first > last:
                raise ValueError(f"has a range that runs backwards; write {last}-{first}")
            if len(found) + last - first >= MAX_LIST:
                raise ValueError(f"must have at most {MAX_LIST:,} values")
            found.update(range(first, last + 1))
    if not found:
        raise ValueError("needs at least one value")
    return tuple(sorted(found))


WHOLE = BeforeValidator(_whole)
REAL = BeforeValidator(_real)
WHOLE_SET = BeforeValidator(_whole_set)

Count = Annotated[int, Field(ge=1, le=10**9), WHOLE]
Cost = Annotated[int, Field(ge=1), WHOLE]
Bytes = Annotated[int, Field(ge=1), BeforeValidator(_bytes)]
Rate = Annotated[float, Field(gt=0, le=1e37), REAL]
Share = Annotated[float, Field(ge=0, le=1), REAL]
Seed = Annotated[int, Field(ge=0, lt=2**32), WHOLE]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]
Jobs = Annotated[Count, Field(le=4096)]
