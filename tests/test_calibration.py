"""A small, seeded version of benchmarks/calibration.py."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.calibration import even_cost, finding, parabola_width, rates, share_of_compute
from benchmarks.simulation import SCENARIOS, World, seconds
from depthlaw.analysis.allocation import FIRST_DEPTHS, FIRST_SEEDS, LADDER, MOST_SEEDS, Prospects, next_pick
from depthlaw.analysis.fit import fit_curves
from depthlaw.analysis.noise import curves

NAMED = {scenario.name: scenario for scenario in SCENARIOS}


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def test_intervals_hold_and_verdicts_are_true_as_seeds_are_added_and_under_find():
    found = [rates(scenario, 4, 1, looks=(2, 8, 32)) for scenario in SCENARIOS]
    for look in (2, 8, 32, "added", "find"):
        peak, _, exponent, false, *_ = np.mean([each[look] for each in found], axis=0)
        assert min(peak, exponent) >= 0.93 and false <= 0.05, look
    assert np.mean([outcome.enough for each in found for outcome in each.values()]) >= 0.93


@pytest.mark.parametrize("name", ["sharp peak", "sharp peak, b = 0.3", "parabola, b = 1"])
def test_a_clear_law_gets_its_verdict(name):
    outcome = rates(NAMED[name], 5, 0, looks=(16,))[16]
    assert outcome.resolved >= 0.8 and not outcome.false


def test_intervals_are_narrow_enough_to_use():
    assert 1.5 < parabola_width(60) <= 2


def test_find_needs_half_the_compute_of_an_even_grid():
    assert share_of_compute(rates(NAMED["parabola"], 20, 20, looks=(4, 8, 16))) <= 0.5


def picks(world, possible=lambda *arm: True, count=120):
    """The seeds of each depth after so many picks at 7x7."""
    asked = Counter({(7, depth): FIRST_SEEDS for depth in FIRST_DEPTHS})
    for number in range(count):
        if number % 10 == 0:
            arms = [world.arm(*arm, seeds) for arm, seeds in sorted(asked.items())]
            prospects = {7: Prospects(fit_curves(curves(arms, world.scenario.images))[0])}
        if pick := next_pick(prospects, asked, seconds, possible):
            asked[pick] += 1
    return {depth: seeds for (_, depth), seeds in sorted(asked.items())}


def test_find_goes_as_deep_as_the_peak_needs_and_the_budget_allows():
    deep, shallow = (World(replace(NAMED["parabola"], best=(best, best)), 0) for best in (16, 2))
    assert tuple(picks(deep)) == LADDER and picks(shallow).get(20, 0) <= 1 < picks(shallow)[8]
    assert max(picks(deep, lambda _, depth: depth <= 12)) == 12


def test_find_goes_deeper_at_every_grid_that_is_still_rising():
    for seed in range(2):
        found = finding(World(NAMED["peak near or past the edge"], seed), even_cost(4))
        assert min(curve.depths[-1] for curve in found.curves.values()) >= 20


def test_find_does_not_starve_a_grid_whose_peak_is_past_the_budget():
    world = World(replace(NAMED["parabola, b = 1"], best=(8, 8)), 0)
    asked = {(grid, depth): 4 for grid, deepest in ((7, 12), (14, 5)) for depth in LADDER if depth <= deepest}
    fits = fit_curves(curves([world.arm(*arm, seeds) for arm, seeds in asked.items()], world.scenario.images))
    fits[1] = fit_curves([replace(fits[1].curve, means=0.88 + 0.01 * np.log(fits[1].curve.depths))])[0]
    prospects = {7: Prospects(fits[0]), 14: Prospects(fits[1])}
    asked |= {arm: 20 for arm in asked if arm[0] == 7}
    assert next_pick(prospects, asked, seconds, lambda *arm: arm in asked)[0] == 14


def test_find_spends_nothing_more_on_a_depth_that_fails():
    world = World(NAMED["parabola"], 0)
    whole = world.arm
    world.arm = lambda *arm: replace(whole(*arm), diverged=arm[2]) if arm[1] == 3 else whole(*arm)
    assert picks(world)[3] == FIRST_SEEDS < picks(world)[2]


def test_find_asks_for_no_more_seeds_than_the_images_can_use():
    few = picks(World(replace(NAMED["nearly flat"], images=100), 0), count=400)
    assert FIRST_SEEDS < max(few.values()) < MOST_SEEDS / 2
