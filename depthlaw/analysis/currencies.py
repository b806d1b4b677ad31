"""The best depth in each currency: accuracy, accuracy per stored value, and accuracy per multiply.

Stored values are a model's parameters. Multiplies are its multiply-accumulates (MACs) for one image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from depthlaw.analysis.best_sets import BestSet, find_best_set
from depthlaw.analysis.noise import Arm, Curve, at_least
from depthlaw.settings.goal import Budget, Goal


@dataclass(frozen=True)
class Currencies:
    """The winning depths at one grid, by mean accuracy. Only `agreement` and `within_budget` allow for noise."""

    per_value: float
    per_script_value: float
    per_multiply: float
    values_front: tuple[float, ...]
    macs_front: tuple[float, ...]
    agreement: Literal["agree", "disagree", "unresolved"]
    within_budget: BestSet | None


def pareto_front(arms: Sequence[Arm], cost: Callable[[Arm], Any]) -> tuple[float, ...]:
    """The depths that are more accurate than every one that costs no more, cheapest first."""
    front, record = [], -np.inf
    for arm in sorted(arms, key=lambda arm: (cost(arm), -(arm.mean or 0))):
        if arm.mean is not None and arm.mean > record:
            front.append(arm.depth)
            record = arm.mean
    return tuple(front)


def in_each_currency(arms: Sequence[Arm], curve: Curve, peak: BestSet, budget: Budget, alpha: float) -> Currencies:
    """The best of the `arms` at the curve's grid in each currency, and within the budget if there is one."""
    by_depth = {arm.depth: arm for arm in arms if arm.grid == curve.grid}
    here = [by_depth[depth] for depth in curve.depths]

    def best_per(cost: Callable[[Arm], Any]) -> float:
        return max(here, key=lambda arm: (arm.mean or 0) / cost(arm)).depth

    per_value, per_multiply = best_per(lambda arm: arm.values), best_per(lambda arm: arm.macs)
    agreement: Literal["agree", "disagree", "unresolved"] = "unresolved"
    if peak.excludes(per_value) or peak.excludes(per_multiply):
        agreement = "disagree"
    elif len(here) > 1 and {per_value, per_multiply} == set(peak.best_set):
        agreement = "agree" if per_value == per_multiply else "disagree"
    affordable = np.array([arm.is_within(budget) for arm in here])
    return Currencies(
        per_value=per_value,
        per_script_value=best_per(lambda arm: arm.script_values or arm.values),
        per_multiply=per_multiply,
        values_front=pareto_front(here, lambda arm: arm.values),
        macs_front=pareto_front(here, lambda arm: arm.macs),
        agreement=agreement,
        within_budget=find_best_set(curve.only(affordable), alpha) if budget.limited() and affordable.any() else None,
    )


def recommend(arms: Sequence[Arm], goal: Goal) -> Arm | None:
    """The cheapest arm within the budget whose mean is within the margin of the best such arm.

    The cheapest has the fewest multiplies. Ties go by stored values, then grid, then depth. Models that were sized
    to one target are equally cheap, whatever the rounding of their widths, so among those the best mean wins.
    """
    means = {arm: arm.mean for arm in arms if arm.mean is not None and arm.is_within(goal)}
    enough = max(means.values(), default=0) - goal.margin
    near = [arm for arm, mean in means.items() if at_least(mean, enough)]
    near.sort(key=lambda arm: (arm.macs or np.inf, arm.values or np.inf, arm.grid, arm.depth))
    if not near or not (near[0].filled and near[0].macs):
        return next(iter(near), None)
    target = near[0].macs / near[0].filled
    return max((arm for arm in near if arm.filled and at_least(target, arm.macs or 0)), key=means.__getitem__)
