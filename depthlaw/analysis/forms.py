"""Which forms of law the best depths reject, and what depth each form gives at another size."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from depthlaw.analysis.fit import DRAWS
from depthlaw.analysis.law import (
    LAW_TAIL,
    Law,
    Status,
    Word,
    fit_law,
    judge_rules,
    log_draws,
    log_intervals,
    verdict_of,
)
from depthlaw.analysis.lines import least_squares, passes, values_between
from depthlaw.analysis.peaks import Estimate
from depthlaw.model.network import Sight

Name = Literal["constant", "logarithmic", "linear", "power"]
NAMES: tuple[Name, ...] = ("constant", "logarithmic", "linear", "power")
DEEPEST = 1e6
"""A prediction beyond this depth counts as having no bound."""


class Prediction(NamedTuple):
    """A form's best depth at one size, with its 95% interval. None of the three is below 1."""

    depth: float | None
    """The depth, or None if the runs only bound it."""
    low: float
    high: float
    """The interval's upper end, which may be infinite."""


@dataclass(frozen=True)
class Form:
    status: Status
    parameters: dict[str, float] | None
    """The constants of `a`, `a + c ln n`, `a + c n` or `a n^b`, or None if the runs only bound them."""
    predictions: dict[float, Prediction]


class Change(NamedTuple):
    """What would be concluded differently without one grid."""

    verdict: Word | None
    """The verdict without that grid, or None if it is the same."""
    fitting: tuple[Name, ...]
    """The forms that would no longer be rejected."""
    rejected: tuple[Name, ...]
    """The forms that would become rejected."""


class _Fitted(NamedTuple):
    parameters: dict[str, float] | None
    at: Callable[[float], tuple[float | None, np.ndarray, np.ndarray]]
    """Gives the fitted depth at a size, and the least and the most that it is in each draw."""


def fit_forms(
    peaks: Mapping[float, Estimate], law: Law | None, sight: Sight | None, sizes: Sequence[float] = ()
) -> dict[Name, Form]:
    """Fits and tests each form, and gives its depth at each of `sizes`. `law` is the power law through `peaks`."""
    forms, shared = {}, _shared_error(peaks) if sizes else 1.0
    for name, status in _statuses(peaks, law, sight).items():
        if len(peaks) < (1 if name == "constant" else 2):
            forms[name] = Form(status, None, dict.fromkeys(sizes, Prediction(None, 1, math.inf)))
            continue
        with np.errstate(over="ignore"):  # far from the sizes that were run, a form may give an infinite depth
            fitted = _fit_constant(peaks) if name == "constant" else _fit_line(name, peaks)
            predictions = {size: _prediction(*fitted.at(size), shared) for size in sizes}
        forms[name] = Form(status, fitted.parameters, predictions)
    return forms


def changes_without_one(peaks: Mapping[float, Estimate], law: Law | None, sight: Sight | None) -> dict[float, Change]:
    """The grids on which a conclusion rests. A form that could no longer be tested does not count as a change."""
    if len(peaks) < 3:
        return {}
    word, before, changes = verdict_of(law, peaks), _statuses(peaks, law, sight), {}
    for grid in peaks:
        rest = {other: peak for other, peak in peaks.items() if other != grid}
        their_law = fit_law(rest)
        their_word, after = verdict_of(their_law, rest), _statuses(rest, their_law, sight)
        change = Change(
            None if their_word == word else their_word,
            tuple(name for name in NAMES if (before[name], after[name]) == ("rejected", "not rejected")),
            tuple(name for name in NAMES if (before[name], after[name]) == ("not rejected", "rejected")),
        )
        if any(change):
            changes[grid] = change
    return changes


def _statuses(peaks: Mapping[float, Estimate], law: Law | None, sight: Sight | None) -> dict[Name, Status]:
    """Rejects each form that cannot pass through every interval. It never contradicts the law or the named rules."""
    rules = {each.rule: each.status for each in judge_rules(peaks, list(peaks), law, sight)}
    statuses: dict[Name, Status] = dict.fromkeys(NAMES, "not tested")
    statuses["constant"] = rules["constant"]
    if law is None or (law.fits and not _could_bend(peaks)):
        return statuses
    grids, (least, most) = np.array(sorted(peaks), float), _as_depths(*log_intervals(peaks))
    # A form is not rejected while a named rule of that form survives, though the rules allow half a layer more error.
    level = rules["constant"] == "not rejected"
    fits: dict[Name, bool] = {
        "logarithmic": level or rules.get("logarithmic") == "not rejected" or passes(np.log(grids), least, most),
        "linear": level or passes(grids / grids[-1], least, most),
        "power": law.fits,
    }
    for name, fit in fits.items():
        statuses[name] = "not rejected" if fit else "rejected"
    return statuses


def _could_bend(peaks: Mapping[float, Estimate]) -> bool:
    """Whether the intervals could reject a line, which takes a lower bound between two upper ones, or the reverse."""
    floors, ceilings = np.isfinite(log_intervals(peaks))
    floors &= [not peaks[grid].is_anywhere() for grid in sorted(peaks)]
    return any(
        inner[at] and outer[:at].any() and outer[at + 1 :].any()
        for inner, outer in ((floors, ceilings), (ceilings, floors))
        for at in range(len(peaks))
    )


def _as_depths(least: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turns bounds on log depth into bounds on depth. An open end stays infinite."""
    return np.where(np.isinf(least), least, np.exp(least)), np.exp(most)


def _fit_constant(peaks: Mapping[float, Estimate]) -> _Fitted:
    """Fits each draw with its mean log depth, in which a bound counts only while the mean is on its wrong side."""
    least, most = log_draws(peaks)
    # Bounds are combined at equal quantiles, so that several loose ones do not add up to a tight one.
    ranks = least.max(axis=1).argsort().argsort()
    low, high = np.sort([np.sort(least, axis=0).max(axis=1), np.sort(most, axis=0).min(axis=1)], axis=0)[:, ranks]
    known = (least == most).any(axis=1)
    least, most = least[known], most[known]
    level = np.mean(least, axis=1, where=least == most)
    for _ in range(len(peaks) + 2):
        nearest = np.clip(level[:, None], least, most)
        earlier, level = level, np.mean(nearest, axis=1, where=(least == most) | (nearest != level[:, None]))
        if np.allclose(earlier, level):
            break
    low[known] = high[known] = level
    depth = math.exp(np.median(level)) if known.mean() >= 0.5 else None
    return _Fitted(None if depth is None else {"a": depth}, lambda _: (depth, np.exp(low), np.exp(high)))


def _fit_line(name: Name, peaks: Mapping[float, Estimate]) -> _Fitted:
    """Fits each draw by least squares, on the axes on which a form with two constants is a straight line."""
    grids = sorted(peaks)
    unit = float(grids[-1])

    def place_of(size: float) -> float:
        return min(size / unit, 1e150) if name == "linear" else math.log(size) - math.log(unit)

    places, (least, most) = np.array(list(map(place_of, grids))), log_draws(peaks)
    weights, to_depth = np.ones(len(grids)), np.exp if name == "power" else np.positive
    if name != "power":
        # Errors count as shares of the depth, as they do for the power law, which is fitted to logarithms.
        (least, most), weights = _as_depths(least, most), np.array([peaks[grid].depth ** -2 for grid in grids])
    known = (least == most).sum(axis=1) >= 2
    slopes, intercepts = least_squares(places, least[known], most[known], weights)

    parameters, slope, intercept = None, math.nan, math.nan
    if known.mean() >= 0.5:
        slope = float(np.median(slopes))
        intercept = float(np.median(intercepts + (slopes - slope) * np.average(places, weights=weights)))
        a = float(to_depth(intercept + slope * place_of(0 if name == "linear" else 1)))
        parameters = {"a": a, "b" if name == "power" else "c": slope / unit if name == "linear" else slope}

    def at(size: float) -> tuple[float | None, np.ndarray, np.ndarray]:
        place, ends = place_of(size), np.empty((2, len(known)))
        ends[:, known] = intercepts + slopes * place
        ends[:, ~known] = np.sort(values_between(places, least[~known], most[~known], place), axis=0)
        low, high = to_depth(ends)
        return float(to_depth(intercept + slope * place)) if parameters else None, low, high

    return _Fitted(parameters, at)


def _shared_error(peaks: Mapping[float, Estimate]) -> np.ndarray | float:
    """For each draw, a factor by which all the peaks may be wrong together, with the spread of a typical one.

    A lopsided curve misleads the fit in the same way at every grid, so that error does not shrink with more grids.
    """
    known = [each.least[each.least == each.most] for each in peaks.values() if not each.is_bound()]
    if not known:
        return 1.0
    errors = [np.quantile(logs - np.median(logs), np.linspace(0, 1, DRAWS)) for logs in known]
    return np.exp(np.median(errors, axis=0))


def _prediction(depth: float | None, least: np.ndarray, most: np.ndarray, shared: np.ndarray | float) -> Prediction:
    least, most = least * shared, most * shared
    low = float(np.clip(np.quantile(least, LAW_TAIL, method="lower"), 1, DEEPEST))
    high = max(float(np.quantile(most, 1 - LAW_TAIL, method="higher")), 1.0)
    depth = None if depth is None or depth > DEEPEST else min(max(depth, low), high)
    return Prediction(depth, low, high if high <= DEEPEST else math.inf)
