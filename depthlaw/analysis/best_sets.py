"""Which of the depths tried may be the best at one grid, from comparing them in pairs."""

from dataclasses import dataclass

import numpy as np

from depthlaw.analysis.noise import Curve, at_least

ALPHA = 0.05


@dataclass(frozen=True)
class BestSet:
    grid: float
    depths: tuple[float, ...]
    """All that have a result."""
    top: tuple[float, ...]
    """The highest mean: several only in an exact tie."""
    best_set: tuple[float, ...]
    """Those that no other depth beats by more than noise."""
    untested: tuple[float, ...] = ()
    """Those of the best set that nothing could have ruled out, since a comparison needs two seeds on each side."""

    @property
    def survivors(self) -> tuple[float, ...]:
        """The depths that were tested and not ruled out."""
        return tuple(depth for depth in self.best_set if depth not in self.untested)

    @property
    def lowest(self) -> float:
        """The shallowest depth, run or not, that a curve with one peak leaves open."""
        return max((depth for depth in self.depths if depth < self.best_set[0]), default=0) + 1

    @property
    def highest(self) -> float:
        """The deepest such depth. Infinite if the deepest that was run may be the best."""
        return min((depth for depth in self.depths if depth > self.best_set[-1]), default=np.inf) - 1

    @property
    def at_edge(self) -> bool:
        return self.best_set[-1] == self.depths[-1]

    @property
    def rising(self) -> bool:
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


def find_best_sets(curves: list[Curve], alpha: float = ALPHA) -> list[BestSet]:
    """Best sets that hold at all the grids together."""
    return [find_best_set(curve, alpha / len(curves)) for curve in curves]
