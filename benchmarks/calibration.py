"""How often the analysis is right, on simulated studies whose truth is known: python -m benchmarks.calibration"""

import argparse
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.simulation import DEPTHS, GRIDS, SCENARIOS, Scenario, World, parabola, seconds
from depthlaw.analysis.findings import Findings, analyse
from depthlaw.analysis.fit import fit_curves
from depthlaw.analysis.law import CONSTANT_WITHIN
from depthlaw.analysis.noise import Arm, Curve, curves
from depthlaw.analysis.peaks import Estimate, find_peak
from depthlaw.find.allocation import Outlook
from depthlaw.model.family import Guide

LOOKS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
"""The counts of seeds at which a person who keeps adding seeds looks at the report."""
SHOWN = (2, 8, 32)
FIND_SEEDS = 4
"""`find` gets the time of an even grid with this many seeds."""


class Outcome(NamedTuple):
    """For one report: the shares of its intervals that hold the truth, and whether its verdict is false."""

    peak: float
    enough: float
    exponent: float
    false: bool
    resolved: bool
    loss: float
    """How far the true score of the best arm on the fitted curves is below that of the best depth of the ladder."""
    cost: float


def _loss(world: World, findings: Findings) -> float:
    expected = Outlook(list(findings.fits.values())).expected
    grid, depth = max(expected, key=expected.__getitem__)
    return max(world.expected(each, np.array(Guide.depths)).max() for each in GRIDS) - world.expected(
        grid, np.array(depth)
    )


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
        loss=_loss(world, findings),
        cost=sum(curve.seeds @ seconds(grid, curve.depths) for grid, curve in findings.curves.items()),
    )


def adding_seeds(world: World, looks: tuple[int, ...] = LOOKS) -> dict[object, Outcome]:
    """The outcome at each look, and under "added" that at the first look with a verdict, or else the last."""
    found: dict[object, Outcome] = {}
    for seeds in looks:
        arms = [world.arm(grid, depth, seeds) for grid in GRIDS for depth in DEPTHS]
        found[seeds] = judge(world, analyse(arms, world.scenario.images))
    return found | {"added": next((each for each in found.values() if each.resolved), found[looks[-1]])}


def finding(world: World, allowance: float) -> Findings:
    """What the search of `find` ends with. To save time here, it fits again only once it has a fifth more runs."""
    seeds, seen_at = Counter({(grid, depth): 1 for grid in GRIDS for depth in Guide.first_depths}), 0

    def arms() -> list[Arm]:
        return [world.arm(*arm, count) for arm, count in sorted(seeds.items())]

    while True:
        if seeds.total() > 1.2 * seen_at:
            outlook, seen_at = Outlook(fit_curves(curves(arms(), world.scenario.images))), seeds.total()
        left = allowance - sum(count * seconds(*arm) for arm, count in seeds.items())
        if pick := outlook.next_pick(seeds, Guide.depths, lambda arm, left=left: seconds(*arm) <= left):
            seeds[pick] += 1
        elif seen_at == seeds.total():
            return analyse(arms(), world.scenario.images)
        else:
            seen_at = 0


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--only", nargs="+", type=int, metavar="ROW", help="these scenarios, counted from 0")
    arguments = parser.parse_args()
    trials = arguments.trials
    threadpool_limits(1)
    columns = {seeds: f"{seeds} seeds" for seeds in SHOWN} | {"added": "Seeds added", "find": "`find`"}
    ends = ["Resolved", "Loss, even", "Loss, `find`", "Compute"]
    print("| Scenario |", " | ".join([*columns.values(), *ends]), "|\n" + "|---" * (len(columns) + len(ends) + 1) + "|")

    def show(name: str, found: dict[object, Outcome]) -> None:
        cells = ["{:.0f} {:.0f} {:.0f} / {:.0f}".format(*np.multiply(100, found[look])) for look in columns]
        cells += [
            f"{100 * found['added'].resolved:.0f}",
            *(f"{100 * found[look].loss:.2f}" for look in (FIND_SEEDS, "find")),
        ]
        print(f"| {name} |", " | ".join(cells), f"| {found['find'].cost / even_cost(FIND_SEEDS):.2f} |", flush=True)

    rows = []
    for scenario in [SCENARIOS[row] for row in arguments.only] if arguments.only else SCENARIOS:
        rows.append(rates(scenario, trials, trials))
        show(scenario.name, rows[-1])
    show("**all**", {look: Outcome(*np.mean([row[look] for row in rows], axis=0)) for look in rows[0]})
    if not arguments.only:
        print(f"\nMedian width on the parabola with 8 seeds: a factor of {parabola_width(5 * trials):.2f}")


if __name__ == "__main__":
    main()
