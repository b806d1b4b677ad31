"""The published studies as reports, and the figures that the docs derive from them."""

from dataclasses import replace
from pathlib import Path

from depthlaw.analysis.best_sets import ALPHA, Difference
from depthlaw.analysis.findings import analyse
from depthlaw.analysis.law import Law
from depthlaw.report.collect import collect
from depthlaw.report.forms import predicting
from depthlaw.report.subject import Report
from depthlaw.settings.report import ReportConfig

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "results/published"
CONVNETS = ("scenes", "scenes-large", "convnet-cifar10", "convnet-fashion", "even-pooling", "flat")
EXPERIMENTS = {"budgets": "macs_target", "longer": "epochs"}
"""Each experiment with the convnet at one size, and the setting that it varies."""
TUNED = ("tuned", "tuned-cifar10")
PARENTS = {"detail": "tuned-cifar10", "equal-macs": "tuned", "tuned-residual": "tuned"}
"""Each control of the stack, and the study that it differs from in one way."""
ONE_RATE = ("original", "premise", "law", "residual", "pooled")
ALL_SCENES = "scenes + scenes-large"
AT_EQUAL_COST = {ALL_SCENES: "Scenes", "convnet-cifar10": "CIFAR-10", "convnet-fashion": "Fashion-MNIST"}
"""The studies that test the rule across sizes, and their images."""
RULE_DEPTHS = (4, 5)

Reports = dict[str, Report]


def load() -> Reports:
    """Returns a report for each study and each variant, by its name. That of `scenes` predicts `scenes-large`."""
    names = (*CONVNETS, *EXPERIMENTS, *TUNED, *PARENTS, *ONE_RATE)
    found = [report for name in names for report in collect([FOLDER / name]).reports]
    found += collect([FOLDER / "scenes", FOLDER / "scenes-large"], ReportConfig(join=True)).reports
    reports = {report.name: report for report in found}
    return reports | {"scenes": predicting(reports["scenes"], tuple(reports["scenes-large"].grids))}


def variants(reports: Reports, experiment: str) -> dict[int, Report]:
    """Returns an experiment's reports by the value of the setting that it varies."""
    own = (report for report in reports.values() if report.path.name == experiment)
    return {getattr(report.series.settings, EXPERIMENTS[experiment]): report for report in own if report.series}


def law_over(by_value: dict[int, Report]) -> Law:
    """Fits the best depth as a power of an experiment's setting, which takes the place of the size."""
    arms = [replace(arm, grid=value) for value, report in by_value.items() for arm in report.arms]
    law = analyse(arms, next(iter(by_value.values())).images, sight=None).law
    assert law
    return law


def loss_at(report: Report, grid: float, depth: int) -> Difference:
    """Returns the highest mean at a grid less the mean at one depth. The interval is paired on the held-out images."""
    curve = report.findings.curves[grid]
    best, at = curve.means.argmax(), curve.depths.tolist().index(depth)
    return Difference(float(curve.means[best] - curve.means[at]), float(curve.gap_bounds(ALPHA / 2)[best, at]))


def worst_loss(report: Report, depth: int) -> tuple[float, Difference]:
    """Returns the grid at which a depth loses most, and that loss."""
    return max(((grid, loss_at(report, grid, depth)) for grid in report.grids), key=lambda each: each[1])
