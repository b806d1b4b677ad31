"""Reads other people's runs from a table with a row for each, as Weights & Biases, MLflow and pandas export it."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from depthlaw.analysis.findings import STACK_SIGHT, analyse
from depthlaw.analysis.noise import Arm
from depthlaw.data.formats.columns import column_key
from depthlaw.data.formats.csv_cells import read_cells
from depthlaw.data.formats.listing import File
from depthlaw.data.labels import MISSING
from depthlaw.errors import DepthlawError
from depthlaw.report.scale import Scale
from depthlaw.report.subject import Report
from depthlaw.settings.report import ReportConfig
from depthlaw.support.terminal import counted, some_of

UNFINISHED = {"failed", "fail", "crashed", "killed", "running", "pending", "scheduled", "error", "pruned", "preempted"}
ABSENT = {
    *MISSING,
    "none",
    "-",
    "\u2013",
    "\u2014",
    "inf",
    "-inf",
    "infinity",
    "-infinity",
    "diverged",
    "oom",
    *UNFINISHED,
}
UNITS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
COSTS = ("values", "macs", "channels")
MAX_SIZES = 100
LOSSES = re.compile(r"loss|error|perplexity|(?<![a-z])(ppl|err|nll|wer|cer|rmse|mse|mae|bpc|bpb|fid)(?![a-z])")


def read_run_table(path: File, name: str, config: ReportConfig) -> list[Report]:
    """One report, or for depthlaw's own CSV one for each study in it."""
    cells, lines, notes = read_cells(path)
    names = list(map(column_key, cells[0]))
    body = (cells != cells[0]).any(axis=1)
    cells, lines = cells[body], lines[body]
    size, depth, score = (_column(path, names, flag, getattr(config, flag)) for flag in ("size", "depth", "score"))
    if LOSSES.search(names[score]) and "lowest" not in config.model_fields_set:
        raise DepthlawError(f"{names[score]} looks like a loss. Give --lowest, or --no-lowest if more is better.")
    if config.limited() and not all(key in names for key in ("values", "macs") if getattr(config, f"max_{key}")):
        raise DepthlawError(f"a budget needs a column named values or macs, and {path} lacks it. Leave the budget out.")

    states = [cells[:, at] for at, key in enumerate(names) if key in ("state", "status")]
    state = [cell.strip().casefold() for cell in states[0]] if states else [""] * len(cells)
    finished = np.array([each not in UNFINISHED for each in state], bool)
    numbers = {
        at: _numbers(path, names[at], np.where(finished, cells[:, at], ""), lines, at != score)
        for at in (size, depth, score)
    }
    diverged = np.array([each == "diverged" for each in state], bool)
    usable = ~np.isnan(numbers[size] + numbers[depth]) & (diverged | ~np.isnan(numbers[score]))
    if not usable.any():
        raise DepthlawError(f"{path} has no finished run with a {names[size]}, a {names[depth]} and a {names[score]}.")
    if len(set(numbers[size][usable])) > MAX_SIZES:
        raise DepthlawError(
            f"{path} has over {MAX_SIZES} values of {names[size]}. Give --size a column that runs share."
        )

    assumptions = []
    if left_out := sorted([*lines[~usable].tolist(), *(line for line in notes if line > lines[0])]):
        where = some_of(list(map(str, left_out)))
        assumptions.append(f"Left out {counted(len(left_out), 'row')} that failed or had no score (line {where}).")
    scores = numbers[score][usable & ~diverged]
    percent = bool(len(scores) and scores.min() >= 0 and 1 < scores.max() <= 100 and not config.lowest)
    if percent and "margin" not in config.model_fields_set:
        config = config.model_copy(update={"margin": 100 * config.margin})
        assumptions.append(f"The scores look like percentages, so the margin is {config.margin:g}.")
    shares = names[score] == "acc" and not config.lowest and bool(((scores >= 0) & (scores <= 1)).all())
    scale = Scale(
        None if names[size] == "grid" else names[size], None if shares else names[score], -1 if config.lowest else 1
    )

    own = names[:4] == ["study", "grid", "depth", "seed"]
    rows: dict[str, dict[tuple[float, float], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in np.flatnonzero(usable).tolist():
        arm = (_plain(numbers[size][row]), _plain(numbers[depth][row]))
        rows[cells[row, 0] if own else name][arm].append(row)
    reports = []
    for title, by_arm in rows.items():
        arms = []
        for (grid, layers), members in sorted(by_arm.items()):
            found = [scale.sign * float(numbers[score][row]) for row in members if not diverged[row]]
            first = {key: cells[members[0], names.index(key)] for key in COSTS if key in names}
            costs: dict[str, Any] = {
                key: int(float(cell)) for key, cell in first.items() if re.fullmatch(r"[1-9]\d{0,17}(\.0*)?", cell)
            }
            mean, sd = (float(np.mean(sorted(found))), float(np.std(sorted(found)))) if found else (None, None)
            lost = len(members) - len(found)
            arms.append(Arm(grid, layers, len(found), mean, sd, diverged=lost, accuracies=tuple(found), **costs))
        findings = analyse(arms, 0, config, None if scale.size_name else STACK_SIGHT)
        reports.append(Report(title, Path(path.path), arms, 0, findings, None, tuple(assumptions), scale))
    return reports


def _plain(number: float) -> float:
    return int(number) if number % 1 == 0 else float(number)


def _column(path: File, names: list[str], flag: str, wanted: str) -> int:
    """By its name, or by the name's last part, as in MLflow's `params.depth`."""
    key = column_key(wanted)
    found = [at for at, name in enumerate(names) if name == key]
    found = found or [at for at, name in enumerate(names) if re.split(r"[./]", name)[-1] == key]
    if len(found) != 1:
        problem, choices = ("several columns", [names[at] for at in found]) if found else ("no column", names)
        raise DepthlawError(f"{path} has {problem} named {wanted}. Give --{flag} one of: {some_of(choices, 20)}.")
    return found[0]


def _numbers(path: File, name: str, cells: np.ndarray, lines: np.ndarray, is_count: bool) -> np.ndarray:
    """NaN where a cell is empty. A size or a depth is positive, and may be written like 1,024, 125M or 14x14."""
    found = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        text = cell.strip().casefold().replace("\u2212", "-")
        if text in ABSENT:
            continue
        unit = ""
        if is_count:
            text = re.sub(r"^(\d+) ?[x\u00d7] ?\1$", r"\1", text)
            text, unit = (text[:-1].strip(), text[-1]) if text[-1] in UNITS else (text, "")
            text = text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text) else text
        try:
            found[row] = float(f"{float(text.removesuffix('%').replace(',', '.')) * UNITS[unit]:.15g}")
        except ValueError:
            found[row] = math.inf
        if not abs(found[row]) < 1e30 or (is_count and found[row] < 1e-30):
            kind = "a positive number" if is_count else "a number"
            raise DepthlawError(f"{path}, line {lines[row]}: {name} is {cell[:30]}, not {kind}. Mend that row.")
    return found
