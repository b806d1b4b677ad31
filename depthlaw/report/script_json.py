"""Reads a `depth_law.json` that has no study beside it, such as the original script writes."""

import json
import math
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from depthlaw.analysis.noise import Arm
from depthlaw.errors import DepthlawError

ASSUMED_SEEDS = 2
ASSUMED_IMAGES = 10_000
ASSUMED_CLASSES = 10
MAX_BYTES = 50_000_000

Accuracy = Annotated[
    Annotated[float, Field(ge=0, le=1, strict=True)] | None,
    BeforeValidator(lambda value: None if isinstance(value, float) and math.isnan(value) else value),
]
Size = Annotated[int, Field(ge=1, lt=2**63)]


class _Run(BaseModel):
    acc: Accuracy


class _Entry(BaseModel):
    acc: Accuracy
    sd: Accuracy
    K: Size
    macs: Size
    chan: Size
    head: Size | None = None
    values: Size | None = None
    runs: list[_Run] | None = None


def read_script_json(path: Path) -> tuple[list[Arm], str]:
    """The arms, and a sentence that says what was assumed."""
    entries = _entries(path)
    seeds = ASSUMED_SEEDS if any(entry.sd for entry in entries.values()) else 1
    arms = []
    for (grid, depth), entry in sorted(entries.items()):
        accuracies = tuple(run.acc for run in entry.runs or [] if run.acc is not None)
        total = len(entry.runs) if entry.runs else seeds
        alive = 0 if entry.acc is None or entry.sd is None else len(accuracies) or seeds
        mean, sd = (entry.acc, entry.sd) if alive else (None, None)
        hidden = entry.chan * grid**2
        costs = (entry.values or entry.K + 2 * depth * hidden, entry.K, entry.macs, entry.chan)
        sizes = (divmod(entry.head or 0, features + 1) for features in (hidden, entry.chan))  # a dense or pooled head
        classes = next((count for count, rest in sizes if count > 1 and not rest), ASSUMED_CLASSES)
        arms.append(Arm(grid, depth, alive, mean, sd, *costs, total - alive, accuracies, baseline=1 / classes))

    noise = f"{ASSUMED_IMAGES:,} held-out images, with unpaired binomial noise and Satterthwaite's degrees of freedom"
    if all(entry.runs for entry in entries.values()):
        return arms, f"This file records no images, so the report assumes {noise}."
    count = f"{seeds} seeds" if seeds > 1 else "one seed (every sd is zero)"
    return arms, f"This file records no seed count and no images, so the report assumes {count} and {noise}."


def _entries(path: Path) -> dict[tuple[int, int], _Entry]:
    def refuse(reason: str) -> DepthlawError:
        return DepthlawError(f"{path} is not a depth_law.json: {reason}. Give that file or a study's folder.")

    if path.stat().st_size > MAX_BYTES:
        raise refuse(f"it is over {MAX_BYTES // 10**6} MB")
    try:
        entries = TypeAdapter(dict[str, _Entry]).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise refuse(" ".join([*map(str, problem["loc"][:2]), problem["msg"].lower()])) from error
    except (ValueError, RecursionError) as error:
        raise refuse(f"it is not whole JSON ({error})") from error
    if not entries:
        raise refuse("it has no arms")
    arms = {}
    for key, entry in entries.items():
        match = re.fullmatch(r"([1-9]\d{0,3})/([1-9]\d{0,3})", key, re.ASCII)
        if not match:
            raise refuse(f'the key "{key[:40]}" is not grid/depth')
        arms[int(match[1]), int(match[2])] = entry
    return arms
