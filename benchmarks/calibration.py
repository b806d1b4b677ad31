"""How often the analysis is right, on simulated studies whose truth is known: python -m benchmarks.calibration"""

import argparse
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.simulation import DEPTHS, GRIDS, SCENARIOS, Scenario, World, parabola, seconds
from depthlaw.analysis.allocation import FIRST_DEPTHS, FIRST_SEEDS, LADDER, Prospects, next_pick
from depthlaw.analysis.findings import Findings, analyse
from depthlaw.analysis.fit import Fit, fit_curves
from depthlaw.analysis.law import CONSTANT_WITHIN
from depthlaw.analysis.noise import Curve, curves
from depthlaw.analysis.peaks import Estimate, find_peak

LOOKS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
"""The counts of seeds at which a person who keeps adding seeds looks at the report."""
SHOWN = (2, 8, 32)
FIND_SEEDS = 4
"""`find` gets the time of an even grid with this many seeds."""
USEFUL_WIDTH = math.log(3)
"""Where the most seeds leave a wider interval than this, there is no peak to locate, and so no cost to compare."""


class Outcome(NamedTuple):
    """For one report: the shares of its intervals that hold the truth, and whether its verdict is false."""

    peak: float
    enough: float
    exponent: float
    false: bool
    resolved: bool
    width: float
    """The mean logarithm of the factors that the peaks' intervals span. One that is open reaches the deepest depth."""
    cost: float


def judge(world: World, findings: Findings) -> Outcome:
    scenario, law, word = world.scenario, findings.law, findings.verdict.word

    def holds(found: Estimate, low: float, high: float) -> bool:
        return low <= found.bounds()[1] and found.bounds()[0] <= high

    peaks = [
        holds(each, world.best[n], world.best[n] if scenario.peaked else math.inf) for n, each in findings.peaks.items()
    ]
    truths = {n: world.enough(n, findings.curves[n].depths[-1], findings.goal.margin) for n in findings.enough}
    true_words = {"unresolved", "grows" if scenario.exponent else "constant" if scenario.peaked else "unresolved"}
    true_words |= {"constant"} if 0 < scenario.exponent <= CONSTANT_WITHIN else set()
    return Outcome(
        peak=np.mean(peaks),
        enough=np.mean([holds(each, truths[n], truths[n]) for n, each in findings.enough.items()]),
        exponent=law is None or law.low <= scenario.exponent <= law.high,
        false=word not in true_words,
        resolved=word != "unresolved",
        width=np.mean([math.log(min(each.bounds()[1], LADDER[-1]) / each.low) for each in findings.peaks.values()]),
        cost=sum(curve.seeds @ seconds(grid, curve.depths) for grid, curve in findings.curves.items()),
    )


def adding_seeds(world: World, looks: tuple[int, ...] = LOOKS) -> dict[object, Outcome]:
    """The outcome at each look, and under "added" that at the first look with a verdict, or else the last."""
    found: dict[object, Outcome] = {}
    for seeds in looks:
        arms = [world.arm(grid, depth, seeds) for grid in GRIDS for depth in DEPTHS]
        found[seeds] = judge(world, analyse(arms, world.scenario.images))
    return found | {"added": next((each for each in found.values() if each.resolved), found[looks[-1]])}


def _fit(world: World, grid: int, seeds: Mapping[tuple[int, int], int]) -> Fit:
    arms = [world.arm(*arm, count) for arm, count in seeds.items() if arm[0] == grid]
    return fit_curves(curves(arms, world.scenario.images))[0]


def finding(world: World, allowance: float) -> Findings:
    """What `find` ends with. To save time here, it looks at a grid again only once that has cost a tenth more."""
    seeds = Counter({(grid, depth): FIRST_SEEDS for grid in GRIDS for depth in FIRST_DEPTHS})
    prospects, seen_at = {}, dict.fromkeys(GRIDS, 0.0)
    while True:
        spent = {grid: sum(count * seconds(*arm) for arm, count in seeds.items() if arm[0] == grid) for grid in GRIDS}
        for grid in (each for each in GRIDS if spent[each] > 1.1 * seen_at[each]):
            prospects[grid], seen_at[grid] = Prospects(_fit(world, grid, seeds)), spent[grid]
        left = allowance - sum(spent.values())
        if not (pick := next_pick(prospects, seeds, seconds, lambda *arm, left=left: seconds(*arm) <= left)):
            return analyse([world.arm(*arm, count) for arm, count in sorted(seeds.items())], world.scenario.images)
        seeds[pick] += 1


def even_cost(seeds: int) -> float:
    return seeds * sum(seconds(grid, depth) for grid in GRIDS for depth in DEPTHS)


def parabola_width(trials: int, seeds: int = 8) -> float:
    """The median factor that one grid's interval spans, with the depths and noise of the published `law` study."""
    rng, depths, widths = np.random.default_rng(0), np.array([1, 2, 3, 5, 7, 10, 14, 20]), []
    distances = np.sqrt(3) * np.abs(np.log(depths[:, None] / depths))
    shared = 0.0006**2 * (1 + distances) * np.exp(-distances)
    for _ in range(trials):
        truth = 0.88 + parabola(np.log(depths) - rng.uniform(np.log(3), np.log(9)))
        runs = rng.normal(rng.multivariate_normal(truth, shared), 0.0015 + 0.0001 * depths, (seeds, len(depths)))
        moments = (runs.mean(axis=0), np.full(len(depths), seeds), runs.var(axis=0, ddof=1))
        peak = find_peak(fit_curves([Curve(14, depths, *moments, shared * 40_000, 40_000, True)])[0])
        widths.append(peak.high / peak.low)
    return float(np.median(widths))


def rates(scenario: Scenario, trials: int, find_trials: int, looks: tuple[int, ...] = LOOKS) -> dict[object, Outcome]:
    """Each look's mean outcome, and under "find" that of `find`'s own stopping rule."""
    each = [adding_seeds(World(scenario, trial), looks) for trial in range(trials)]
    found = {look: [one[look] for one in each] for look in each[0]}
    worlds = [World(scenario, trial) for trial in range(find_trials)]
    found |= {"find": [judge(world, finding(world, even_cost(FIND_SEEDS))) for world in worlds]} if worlds else {}
    return {look: Outcome(*np.mean(outcomes, axis=0)) for look, outcomes in found.items()}


def share_of_compute(found: dict[object, Outcome]) -> float | None:
    """What `find` spent, over what an even grid needs for the same mean width. Past the looks, the last counts."""
    even = [outcome for look, outcome in found.items() if look in LOOKS][::-1]
    if even[0].width > USEFUL_WIDTH:
        return None
    widths, costs = np.log([(each.width, each.cost) for each in even]).T
    return found["find"].cost / math.exp(np.interp(math.log(found["find"].width), widths, costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--only", nargs="+", type=int, metavar="ROW", help="these scenarios, counted from 0")
    arguments = parser.parse_args()
    trials = arguments.trials
    threadpool_limits(1)
    columns = {seeds: f"{seeds} seeds" for seeds in SHOWN} | {"added": "Seeds added", "find": "`find`"}
    print("| Scenario |", " | ".join(columns.values()), "| Resolved | Compute |\n" + "|---" * (len(columns) + 3) + "|")

    def show(name: str, found: dict[object, Outcome], share: float | None) -> None:
        cells = ("{:.0f} {:.0f} {:.0f} / {:.0f}".format(*np.multiply(100, found[look])) for look in columns)
        ends = f"| {100 * found['added'].resolved:.0f} | {f'{share:.2f}' if share else ''} |"
        print(f"| {name} |", " | ".join(cells), ends, flush=True)

    rows, shares = [], []
    for scenario in [SCENARIOS[row] for row in arguments.only] if arguments.only else SCENARIOS:
        rows.append(rates(scenario, trials, trials))
        shares.append(share_of_compute(rows[-1]))
        show(scenario.name, rows[-1], shares[-1])
    means = {look: Outcome(*np.mean([row[look] for row in rows], axis=0)) for look in columns}
    show("**all**", means, np.median([share for share in shares if share] or [0]))
    if not arguments.only:
        print(f"\nMedian width on the parabola with 8 seeds: a factor of {parabola_width(5 * trials):.2f}")


if __name__ == "__main__":
    main()
