"""The docs' tables of the published studies, in Markdown."""

from collections.abc import Callable
from functools import partial

from depthlaw.analysis.best_sets import Difference
from depthlaw.report import forms, sentences
from depthlaw.report.cautions import MIXED_PARTS, cautions
from depthlaw.report.scale import cost
from depthlaw.report.subject import Report
from docs.published import (
    ALL_SCENES,
    AT_EQUAL_COST,
    CONVNETS,
    EXPERIMENTS,
    ONE_RATE,
    PARENTS,
    RULE_DEPTHS,
    TUNED,
    Reports,
    law_over,
    loss_at,
    variants,
    worst_loss,
)

WITH_PEAKS = ("scenes", "convnet-cifar10", "convnet-fashion")
"""The findings have a table of every other study's best depths."""
SYMBOLS = {"macs_target": "multiplies", "epochs": "epochs"}


def table(headers: list[str], rows: list[list[str]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows)
    return "\n".join("| " + " | ".join(map(escaped, cells)) + " |" for cells in lines)


def escaped(text: str) -> str:
    """Keeps a product or a bar from being read as Markdown."""
    return text.replace(" * ", r" \* ").replace("|", r"\|")


def _points(found: Difference, sign: str = "") -> str:
    return f"{100 * found.difference:{sign}z.1f} ± {100 * found.half_width:.1f}" if found.half_width else "0"


def _exponent(report: Report) -> str:
    law = report.findings.law
    return sentences.exponents(law) + ", no fit" * (not law.fits) if law else "no bound"


def _peaks(report: Report) -> list[str]:
    return [sentences.estimate(peak, prefix="") for peak in report.findings.peaks.values()]


def _verdicts(names: tuple[str, ...], reports: Reports) -> str:
    """A row for each of some studies of three sizes."""
    rows = [
        [f"`{each.name}`", ", ".join(map(str, each.grids)), *_peaks(each), _exponent(each), each.findings.verdict.word]
        for each in map(reports.__getitem__, names)
    ]
    return table(["Study", "n", "At the smallest n", "At the middle", "At the largest", "Exponent", "Verdict"], rows)


def _predictions(reports: Reports) -> str:
    """What each form that was fitted to `scenes` predicted, beside what `scenes-large` measured."""
    predicted = forms.prediction_table(reports["scenes"]).tables[0].rows
    rows = [
        [name.capitalize(), *(depth for _, form, depth, _ in predicted if form == name)]
        for name in reports["scenes"].findings.forms
    ]
    large = reports["scenes-large"]
    return table(["Best depth at", *map(large.scale.size, large.grids)], [*rows, ["**Measured**", *_peaks(large)]])


def _rule(reports: Reports) -> str:
    """The law on each set of images, and the most that each of the rule's depths loses there."""
    rows = []
    for name, images in AT_EQUAL_COST.items():
        report = reports[name]
        depths = [peak.depth for peak in report.findings.peaks.values()]
        losses = (worst_loss(report, depth) for depth in RULE_DEPTHS)
        rows.append(
            [
                images,
                f"{report.grids[0]} to {report.grids[-1]}",
                f"{min(depths):.1f} to {max(depths):.1f}",
                _exponent(report),
                report.findings.verdict.word,
                *(f"{_points(loss)} at {grid}" for grid, loss in losses),
            ]
        )
    losing = [f"Most lost by depth {depth}" for depth in RULE_DEPTHS]
    return table(["Images", "n", "Best depths", "Exponent", "Verdict", *losing], rows)


def _convnet_designs(reports: Reports) -> str:
    rows = []
    for name in (*CONVNETS[:4], *EXPERIMENTS, *CONVNETS[4:]):
        own = list(variants(reports, name).values()) if name in EXPERIMENTS else [reports[name]]
        settings = [each.series.settings for each in own if each.series]
        columns = (
            [cost(each.macs_target) if each.macs_target else f"{each.channels} channels" for each in settings],
            [str(each.epochs) for each in settings],
            [f"{each.n_train:,}" for each in settings],
            [f"{each.n_test:,}" for each in settings],
            [str(arm.seeds) for each in own for arm in each.arms],
        )
        rows.append([f"`{name}`", *(", ".join(dict.fromkeys(cells)) for cells in columns)])
    return table(["Study", "Multiplies", "Epochs", "Training images", "Held out", "Seeds"], rows)


def _budget_and_length(reports: Reports) -> str:
    rows = []
    for name in EXPERIMENTS:
        for report in variants(reports, name).values():
            assert report.series
            settings, (grid,) = report.series.settings, report.grids
            best = report.scale.score(report.findings.curves[grid].means.max())
            loss = _points(loss_at(report, grid, RULE_DEPTHS[0]))
            rows.append(
                [f"`{name}`", cost(settings.macs_target or 0), str(settings.epochs), *_peaks(report), best, loss]
            )
    return table(["Study", "Multiplies", "Epochs", "Best depth", "Accuracy", f"Lost by depth {RULE_DEPTHS[0]}"], rows)


def _means(report: Report) -> dict[tuple[float, float], str]:
    """Each arm's mean, in bold if its depth is not ruled out."""
    means = {(arm.grid, arm.depth): f"{arm.mean:.4f}" if arm.seeds else "diverged" for arm in report.arms}
    for grid, best in report.findings.best_sets.items():
        means |= {(grid, depth): f"**{means[grid, depth]}**" for depth in best.survivors}
    return means


def _by_arm(report: Report, title: str, cells: dict[tuple[float, float], str], with_peaks: bool = False) -> str:
    depths = sorted({arm.depth for arm in report.arms})
    rows = [
        [f"{grid}x{grid}", *(cells.get((grid, depth), "") for depth in depths), *[peak] * with_peaks]
        for grid, peak in zip(report.grids, _peaks(report), strict=True)
    ]
    return table([title, *map(str, depths), *["Best depth"] * with_peaks], rows)


def _conclusions(report: Report) -> str:
    lines = (sentences.answer(report), *forms.conclusions(report), *sentences.rules(report))
    return "\n".join(f"- {escaped(line)}" for line in lines)


def _study(name: str, reports: Reports) -> str:
    report = reports[name]
    notes = [sentences.scope(report), *(line for line in cautions(report) if line != MIXED_PARTS)]
    parts = [] if name in CONVNETS else [" ".join(notes)]
    parts.append(_by_arm(report, "Depth", _means(report), with_peaks=name in WITH_PEAKS))
    if name == "equal-macs":
        channels = {(arm.grid, arm.depth): str(arm.channels) for arm in report.arms}
        parts.append(_by_arm(report, "Channels at depth", channels))
    if parent := PARENTS.get(name):
        cells = {arm: _points(gain, "+") for arm, gain in report.differences_from(reports[parent]).items()}
        parts.append(_by_arm(report, f"Points over `{parent}` at depth", cells))
    parts.append(_conclusions(reports[ALL_SCENES] if name == "scenes-large" else report))
    return "\n\n".join(parts)


def _experiment(name: str, reports: Reports) -> str:
    by_value, symbol = variants(reports, name), SYMBOLS[EXPERIMENTS[name]]
    depths = [str(arm.depth) for arm in next(iter(by_value.values())).arms]
    rows = [[f"{cost(value)} {symbol}", *_means(report).values()] for value, report in by_value.items()]
    law = law_over(by_value)
    exponent = f"In depth = a * {symbol}^b, b is {sentences.exponents(law)}." if law.fits else "No power law fits."
    return f"{table(['Depth', *depths], rows)}\n\n- {escaped(exponent)}"


BLOCKS: dict[str, Callable[[Reports], str]] = {
    "predictions": _predictions,
    "rule": _rule,
    "convnet-designs": _convnet_designs,
    "budget-and-length": _budget_and_length,
    "verdicts": partial(_verdicts, ("even-pooling", "flat", *TUNED, *PARENTS)),
    "one-rate-verdicts": partial(_verdicts, ONE_RATE),
    **{name: partial(_study, name) for name in (*CONVNETS, *TUNED, *PARENTS)},
    **{name: partial(_experiment, name) for name in EXPERIMENTS},
}
"""What writes each generated block of the docs, by its name."""
