"""The runs as CSV, and the main table as LaTeX."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from depthlaw.analysis.law import Law
from depthlaw.errors import DepthlawError
from depthlaw.report.forms import prediction_table
from depthlaw.report.sentences import exponents
from depthlaw.report.subject import Report
from depthlaw.report.tables import main_table
from depthlaw.support.outputs import LATEX_MARK
from depthlaw.support.terminal import Table, as_csv_text, printable

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


def run_rows(reports: list[Report]) -> Iterator[dict[str, Any]]:
    """A row for each run that scores, with a column for every setting."""
    for report in reports:
        if report.series is None:
            raise DepthlawError(f"{report.path} is not a study, so it has no runs for a CSV. Use --json.")
        for arm, runs in report.series.runs.items():
            study = report.series.study_of(runs[0])
            net = study.manifest.network(*arm)
            costs = {"channels": net.channels, "values": net.values, "K": net.script_values, "macs": net.macs}
            for run in runs:
                row = {"study": report.name, **run.key._asdict()}
                row |= {key: getattr(run, key) for key in ("status", "acc", "train_acc", "test_acc")}
                row |= {"balanced_acc": run.balanced and run.balanced.acc, "loss": run.loss[-1] if run.loss else None}
                row |= costs | {"engine": run.engine, "seconds": run.seconds, "weights": run.hashes.weights}
                settings = {key: value for key, value in run.settings if key not in row}
                settings |= {key: None for key in run.settings.family.idle_settings if key in settings}
                yield row | settings | {"data": study.manifest.data.name, "data_sha256": run.settings.data}


def as_csv(reports: list[Report]) -> str:
    rows = list(run_rows(reports))
    if not rows:
        raise DepthlawError("there are no runs for a CSV. Finish the sweep first.")
    return as_csv_text([rows[0], *(row.values() for row in rows)])


def _escaped(text: str) -> str:
    text = re.sub(
        r"[\\~^<>|&%$#_{}]", lambda found: LATEX.get(found[0], "\\" + found[0]), printable(text).replace("\n", " ")
    )
    return re.sub(r"^(\d+)x(\1)$", r"$\1 \\times \2$", text)


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _tabular(table: Table, footer: Sequence[str] = ()) -> list[str]:
    """The lines of a `tabular`. The `footer` is a last row that is LaTeX already."""
    header, *rows = (_row(list(map(_escaped, row))) for row in (table.headers, *table.rows))
    rows += [r"\midrule", _row(footer)] if footer else []
    opening = r"\begin{tabular}{l" + "r" * (len(table.headers) - 1) + "}"
    return [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]


def _exponent(law: Law | None) -> str:
    if law is None:
        return "no bound"
    return exponents(law).replace("-", "$-$") if law.fits else "no power law fits"


def _best_score(report: Report, grid: float) -> str:
    """The highest mean at a grid, with its 95% interval if it has one."""
    curve, scale = report.findings.curves[grid], report.scale
    ends = report.findings.intervals.get((grid, curve.depths[curve.means.argmax()]))
    if ends is None:
        return scale.cell(curve.means.max())
    low, high = map(scale.cell, ends[:: scale.sign])
    return f"{scale.cell(curve.means.max())} ({low} to {high})"


def as_latex(reports: list[Report]) -> str:
    """A `tabular` for each report, and another for any predictions. They need the booktabs package."""
    lines = [LATEX_MARK]
    for report in reports:
        findings = report.findings
        for table in main_table(report).tables:
            rows = [[*row[:-1], _best_score(report, n)] for row, n in zip(table.rows, findings.best_sets, strict=True)]
            laws = ["exponent $b$", _exponent(findings.law), _exponent(findings.enough_law)]
            lines += [f"% {_escaped(report.name)}", "% Brackets hold 95% intervals. b is that of depth = a * size^b."]
            footer = laws + [""] * (len(table.headers) - len(laws)) if len(rows) > 1 else []
            lines += _tabular(table._replace(rows=rows), footer)
        for table in prediction_table(report).tables:
            lines += [f"% {table.title}", *_tabular(table)]
    return "\n".join(lines) + "\n"
