"""The runs as CSV, and the main table as LaTeX."""

import re
from collections.abc import Iterator
from typing import Any

from depthlaw.errors import DepthlawError
from depthlaw.report.subject import Report
from depthlaw.report.tables import main_table
from depthlaw.support.outputs import LATEX_MARK
from depthlaw.support.terminal import as_csv_text, printable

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
            network = study.manifest.network(*arm)
            for run in runs:
                row = {"study": report.name, **run.key._asdict(), "status": run.status, "acc": run.acc}
                row |= {
                    "train_acc": run.train_acc,
                    "test_acc": run.test_acc,
                    "balanced_acc": run.balanced and run.balanced.acc,
                    "loss": run.loss[-1] if run.loss else None,
                }
                row |= {
                    "channels": network.channels,
                    "values": network.values,
                    "K": network.script_values,
                    "macs": network.macs,
                }
                row |= {"engine": run.engine, "seconds": run.seconds, "weights": run.hashes.weights}
                settings = {key: value for key, value in run.settings if key not in row}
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


def as_latex(reports: list[Report]) -> str:
    """A `tabular` for each report, which needs the booktabs package."""
    lines = [LATEX_MARK]
    for report in reports:
        for table in main_table(report).tables:
            header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (table.headers, *table.rows))
            lines += [f"% {_escaped(report.name)}", r"\begin{tabular}{l" + "r" * (len(table.headers) - 1) + "}"]
            lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
