"""What a report is about: some arms, where they came from, and their findings."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from depthlaw.analysis.best_sets import Difference, differences
from depthlaw.analysis.currencies import recommend
from depthlaw.analysis.findings import Findings, analyse
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.series import Series, series_of
from depthlaw.report.scale import Scale
from depthlaw.settings.goal import Goal
from depthlaw.store.final import Final
from depthlaw.store.study import Study
from depthlaw.store.trials import Trials


@dataclass(frozen=True)
class Report:
    """One curve of score over depth at each grid, from a study, a variant, a `depth_law.json` or a table of runs."""

    name: str
    path: Path
    arms: list[Arm]
    """The arms, sorted by grid and then by depth."""
    images: int
    """The number of held-out images, or 0 for a table of runs."""
    findings: Findings
    series: Series | None = None
    """The stored runs, if there are any."""
    assumptions: tuple[str, ...] = ()
    """What had to be assumed or left out, for want of stored runs."""
    scale: Scale = field(default_factory=Scale)
    final: Final | None = None
    """The final run of `find`, unless it is past the budget. It is then the recommendation, with its test score."""

    @property
    def grids(self) -> list[float]:
        return sorted({arm.grid for arm in self.arms})

    def at(self, grid: float) -> list[Arm]:
        return [arm for arm in self.arms if arm.grid == grid]

    def shares_images_with(self, other: "Report") -> bool:
        return bool(self.series and other.series and self.series.held_out() == other.series.held_out())

    def differences_from(self, first: "Report") -> dict[tuple[float, float], Difference]:
        if self.scale != first.scale:
            return {}
        return differences(first.arms, self.arms, (first.images, self.images), self.shares_images_with(first))


@dataclass(frozen=True)
class ReportSet:
    """Everything found under the paths that a user gave."""

    reports: list[Report]
    compared: bool = False
    """Whether the other reports are compared with the first. If not, the first is the user's latest."""
    resnets: list[Path] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def short_names(self) -> list[str]:
        """A name for each report. The variants of one experiment are named by their values alone."""
        one = len({each.path for each in self.reports}) == 1
        return [
            each.series.variant.label() if one and each.series and each.series.variant else each.name
            for each in self.reports
        ]

    def recommended(self) -> tuple[Report, Arm] | None:
        """The recommendation over all the compared reports, if their scores are of the same data."""
        first = self.reports[0]
        if len(self.reports) == 1 and first.final and first.findings.recommendation:
            return first, first.findings.recommendation
        kinds = {(each.scale, each.series and each.series.settings.data) for each in self.reports}
        if len(self.reports) > 1 and not (self.compared and len(kinds) == 1):
            return None
        owners = {arm: each for each in self.reports for arm in each.arms if not arm.failure(each.images)}
        arm = recommend(list(owners), first.findings.goal)
        return (owners[arm], arm) if arm else None


def of_study(study: Study | Series, name: str | None = None, goal: Goal | None = None) -> Report:
    """The report on a study, or on one variant of an experiment."""
    series = series_of(study)[0] if isinstance(study, Study) else study
    arms, images = series.arms(), series.settings.n_test
    name = name or series.folder.resolve().name
    if series.variant and series.variant.values:
        name = f"{name}: {series.variant.label()}"
    if stored := series.experiment and series.experiment.goal:
        # The goal of the last `find` holds for each setting that the user has not given.
        goal = stored.model_copy(
            update=goal.model_dump(include=set(Goal.model_fields), exclude_unset=True) if goal else {}
        )
    findings, scale = analyse(arms, images, goal, series.sight()), Scale(metric=series.settings.metric_name())
    report = Report(name, series.folder, arms, images, findings, series, scale=scale)
    if (final := series.final) and final.is_within(findings.goal):
        scores = final.scores
        arm = Arm(scores.grid, scores.depth, 1, final.score[0], 0, scores.values, None, scores.macs, scores.channels)
        return replace(report, findings=replace(findings, recommendation=arm), final=final)
    return report


def of_results(results: Study | Trials, name: str | None = None, goal: Goal | None = None) -> ReportSet:
    reports = [of_study(series, name, goal) for series in series_of(results)]
    return ReportSet(reports, compared=len(reports) > 1)
