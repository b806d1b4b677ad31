"""Compares arms in pairs: which of the depths tried may be the best at one grid, and how two variants differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from depthlaw.analysis.noise import Arm, Curve, at_least, curve_of

ALPHA = 0.05


@dataclass(frozen=True)
class BestSet:
    """The depths tried at one grid, and which of them no other depth beats by more than noise."""

    grid: float
    depths: tuple[float, ...]
    """Every depth that has a result, in ascending order."""
    top: tuple[float, ...]
    """The depth with the highest mean score. There are several only in an exact tie."""
    best_set: tuple[float, ...]
    """The depths that no other depth beats by more than noise."""
    untested: tuple[float, ...] = ()
    """The depths that nothing could have ruled out, since a comparison needs two seeds on each side."""

    @property
    def survivors(self) -> tuple[float, ...]:
        """The depths that were tested and not ruled out."""
        return tuple(depth for depth in self.best_set if depth not in self.untested)

    @property
    def lowest(self) -> float:
        """The shallowest depth, tried or not, that may be the best if the curve has one peak."""
        return max((depth for depth in self.depths if depth < self.best_set[0]), default=0) + 1

    @property
    def highest(self) -> float:
        """The deepest depth that may be the best. It is infinite if the deepest one tried is not ruled out."""
        return min((depth for depth in self.depths if depth > self.best_set[-1]), default=np.inf) - 1

    @property
    def at_edge(self) -> bool:
        """Whether the deepest depth tried is not ruled out."""
        return self.best_set[-1] == self.depths[-1]

    @property
    def rising(self) -> bool:
        """Whether the deepest depth tried has the highest mean."""
        return len(self.depths) > 1 and self.top == self.depths[-1:]

    def excludes(self, depth: float) -> bool:
        return depth in self.depths and depth not in self.best_set

    def excludes_any(self) -> bool:
        return self.best_set != self.depths

    def open_range(self) -> tuple[float, float]:
        """The real numbers that round to a depth from `lowest` to `highest`."""
        return min(self.lowest, self.best_set[0]) * (1 - 0.5 / self.lowest), max(self.highest, self.best_set[-1]) + 0.5


def find_best_set(curve: Curve, alpha: float = ALPHA) -> BestSet:
    """The best set holds the truly best depth with chance at least `1 - alpha`."""
    bounds = curve.gap_bounds(alpha / max(1, len(curve.depths) - 1))
    behind = curve.means - curve.means[:, None]
    repeated = curve.seeds > 1
    tested = repeated & (repeated.sum() > 1 or len(repeated) == 1)

    def depths(kept: np.ndarray) -> tuple[float, ...]:
        return tuple(curve.depths[kept].tolist())

    return BestSet(
        grid=curve.grid,
        depths=tuple(curve.depths.tolist()),
        top=depths(at_least(curve.means, curve.means.max())),
        best_set=depths((behind <= bounds).all(axis=1)),
        untested=depths(~tested),
    )


class Difference(NamedTuple):
    difference: float
    half_width: float
    """Half the width of the difference's 95% interval. It is infinite where an arm has one seed."""


def differences(
    first: Sequence[Arm], second: Sequence[Arm], images: tuple[int, int], paired: bool
) -> dict[tuple[float, float], Difference]:
    """The second's mean less the first's, by grid and depth. Arms that are `paired` were scored on the same images."""
    firsts = {(arm.grid, arm.depth): arm for arm in first if arm.failure(images[0]) != "diverged"}
    found = {}
    for arm in second:
        base = firsts.get((arm.grid, arm.depth))
        if base and base.mean is not None and arm.mean is not None and arm.failure(images[1]) != "diverged":
            if paired:
                half = curve_of([base, arm], images[0]).gap_bounds(ALPHA / 2)[0, 1]
            else:
                curves = (curve_of([base], images[0]), curve_of([arm], images[1]))
                half = math.hypot(*(curve.half_widths(ALPHA)[0] for curve in curves))
            found[arm.grid, arm.depth] = Difference(arm.mean - base.mean, float(half))
    return found
