"""What a reader should know before trusting a report. Each caution is given only where it applies."""

from collections.abc import Iterable

from depthlaw.data.public_sets import public_set
from depthlaw.data.splits import SHARED_TEST
from depthlaw.report.scale import depth_list, exact, listed
from depthlaw.report.subject import Report
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.support.terminal import counted

MIXED_PARTS = "Official training and test images were mixed, so accuracies differ from published ones."
MOST_FALLS = 3
FAILURES = {
    "diverged": "a quarter or more of the seeds diverged",
    "chance": "{metric} is no better than always naming the commonest class",
}


def cautions(report: Report) -> list[str]:
    found = [*report.assumptions, *_of_stored_runs(report)]
    if diverged := sum(arm.diverged for arm in report.arms):
        found.append(f"{counted(diverged, 'run')} diverged, with no accuracy and no part in any peak.")
    for failure, cause in FAILURES.items():
        if failed := [(a.grid, a.depth) for a in report.arms if a.seeds and a.failure(report.images) == failure]:
            found.append(
                f"No conclusion rests on {_places(report, failed)}, where {cause.format(metric=report.scale.metric)}."
            )
    if single := [grid for grid, fit in report.findings.fits.items() if fit.curve.seeds.max() == 1]:
        where = "" if len(single) == len(report.findings.fits) else f" at {report.scale.sizes(single)}"
        found.append(f"With one run for each depth{where}, the noise is judged from the scatter about the curve.")
    if report.findings.underfit and (not report.series or report.series.settings.has("optimizer")):
        found.append(_underfit(report))
    return found


def _underfit(report: Report) -> str:
    """Says where the deepest model fits the training images worse. Of many sizes, it gives only the largest fall."""
    underfit, where = report.findings.underfit, ""
    if len(underfit) > MOST_FALLS:
        where = f"at {report.scale.sizes(underfit)}, and most "
        underfit = dict([max(underfit.items(), key=lambda item: item[1].fall)])
    falls = [
        f"from {best.train_mean:.3f} at depth {exact(best.depth)} to {deepest.train_mean:.3f} at depth "
        f"{exact(deepest.depth)} at {report.scale.size(grid)}"
        for grid, (best, deepest) in underfit.items()
    ]
    return (
        f"Deep models fit the training set worse: training {report.scale.metric} falls {where}{listed(falls)}. There "
        "the peak measures the optimiser, and not only what depth can express."
    )


def _places(report: Report, arms: Iterable[tuple[float, float]]) -> str:
    depths: dict[float, list[float]] = {}
    for grid, depth in arms:
        depths.setdefault(grid, []).append(depth)
    return "; ".join(f"{report.scale.size(grid)} depth {depth_list(each)}" for grid, each in depths.items())


def _of_stored_runs(report: Report) -> list[str]:
    if not (series := report.series):
        return []
    found = [f"Left out the damaged file {path}: {reason}." for path, reason in series.damaged().items()]
    if missing := len(series.missing):
        found.insert(0, f"Partial: {missing:,} of {missing + len(series.all_runs()):,} runs are not trained yet.")
    if known := public_set(series.settings.data):
        found.append(known.credit)
    if series.manifest.data.is_sample:
        found.append("This is the bundled sample of Fashion-MNIST, not the full set.")
    elif series.settings.split == "pooled" and series.manifest.data.official_test:
        found.append(MIXED_PARTS)
    if (side := series.manifest.data.enlarged_from) and report.arms and report.grids[-1] > side:
        found.append(f"Most photos have a side of about {side}, so they were enlarged, and no grid has more detail.")
    public = series.manifest.data.builtin or known
    if (split := series.settings.split) not in GROUPING_SPLITS and not public:
        found.append(f"The {split} split lets near-copies lie on both sides, which can raise the scores.")
    if series.manifest.data.test_is_related and not series.final:
        found.append(SHARED_TEST)
    if ends := [arm for arm, choice in series.choices.items() if choice.at_end and arm in series.runs]:
        found.append(f"The chosen {series.tuned} is at the end of those tried at {_places(report, ends)}.")
    if series.experiment and any(choice.borrowed for choice in series.choices.values()):
        parent = series.experiment.tuned_from
        source = (
            f"was chosen in {parent}" if parent else "was tuned at a few depths, and the others use the nearest one's"
        )
        found.append(f"The {series.tuned} {source}.")
    return found
