"""The difference between two variants, arm by arm."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from depthlaw.analysis.best_sets import ALPHA
from depthlaw.analysis.noise import Arm, curve_of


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
