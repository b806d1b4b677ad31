"""Rewrites the generated parts of the docs, and their figures, from results/published: make findings"""

import hashlib
import re
from functools import partial
from pathlib import Path

from depthlaw.files import write_atomically
from depthlaw.report import figures, sentences
from depthlaw.report.plotting import render
from depthlaw.report.subject import Subject, of_study
from depthlaw.store import open_study

ROOT = Path(__file__).parents[1]
STUDIES = ("original", "premise", "law", "residual", "pooled")
HEADLINE = ("law", "residual", "pooled")
PAGES = (ROOT / "README.md", ROOT / "docs/findings.md")
BLOCK = re.compile(r"<!-- generated: (\w+)[^>]*-->\n.*?<!-- end -->", re.DOTALL)


def load() -> dict[str, Subject]:
    return {name: of_study(open_study(ROOT / "results/published" / name)) for name in STUDIES}


def _table(headers: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (headers, ["---"] * len(headers), *rows))


def _verdicts(subjects: dict[str, Subject]) -> str:
    rows = [
        [f"`{name}`", subject.findings.verdict.word, *map(sentences.best_set, subject.findings.peaks.values())]
        for name, subject in subjects.items()
    ]
    return _table(["Study", "Verdict", *(f"Best set at {grid}x{grid}" for grid in subjects["law"].grids)], rows)


def _study(subject: Subject) -> str:
    depths, rows = sorted({arm.depth for arm in subject.arms}), []
    for grid, peak in subject.findings.peaks.items():
        cells = {arm.depth: f"{arm.mean:.4f}" if arm.seeds else "diverged" for arm in subject.at(grid)}
        cells |= {depth: f"**{cells[depth]}**" for depth in peak.best_set}
        rows.append([f"{grid}x{grid}", *(cells.get(depth, "") for depth in depths)])
    parts = [
        f"**{sentences.answer(subject)}**",
        " ".join([sentences.scope(subject), *(line for line in sentences.cautions(subject) if "pooled" not in line)]),
        f"![Accuracy by depth in the {subject.name} study](figures/{subject.name}.png)",
        _table(["Depth", *map(str, depths)], rows),
        "\n".join(f"- {line}".replace("*", r"\*") for line in sentences.law(subject)),
    ]
    return "\n\n".join(parts)


def _fingerprint(subjects: dict[str, Subject]) -> str:
    """Of the results, so that a figure is known to be stale even when no sentence changes."""
    accuracies = [arm.accuracies for subject in subjects.values() for arm in subject.arms]
    return hashlib.sha256(repr(accuracies).encode()).hexdigest()[:12]


def refreshed(text: str, subjects: dict[str, Subject]) -> str:
    def block(match: re.Match[str]) -> str:
        content = _verdicts(subjects) if match[1] == "verdicts" else _study(subjects[match[1]])
        return f"<!-- generated: {match[1]} {_fingerprint(subjects)} -->\n{content}\n<!-- end -->"

    return BLOCK.sub(block, text)


def main() -> None:
    subjects = load()
    panels = {name: figures.panels(subject)["accuracy"] for name, subject in subjects.items()}
    panels["headline"] = [partial(figures.best_sets, subjects[name], name) for name in HEADLINE]
    for name, figure in panels.items():
        write_atomically(ROOT / f"docs/figures/{name}.png", render(figure, "png"))
    for page in PAGES:
        write_atomically(page, refreshed(page.read_text(), subjects))


if __name__ == "__main__":
    main()
