"""A small, seeded version of benchmarks/calibration.py."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.calibration import even_cost, finding, parabola_width, rates
from benchmarks.simulation import SCENARIOS, World
from depthlaw.analysis.fit import fit_curves
from depthlaw.analysis.noise import curves
from depthlaw.find.allocation import Outlook, Worth
from depthlaw.model.family import Guide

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


def test_find_chooses_nearly_the_best_arm_with_less_compute_than_an_even_grid():
    found = rates(NAMED["parabola"], 10, 10, looks=(4,))
    assert found["find"].cost <= 0.75 * found[4].cost and found["find"].loss <= found[4].loss + 0.0005


def picks(world, possible=lambda arm: True, grids=(7,)):
    """The seeds of each arm once there is no pick left."""
    asked = Counter({(grid, depth): 1 for grid in grids for depth in Guide.first_depths})
    while True:
        arms = [world.arm(*arm, seeds) for arm, seeds in sorted(asked.items())]
        if not (
            pick := Outlook(fit_curves(curves(arms, world.scenario.images))).next_pick(asked, Guide.depths, possible)
        ):
            return asked
        asked[pick] += 1


def test_find_goes_as_deep_as_the_peak_needs_and_the_budget_allows():
    deep, shallow = (World(replace(NAMED["sharp peak"], best=(best, best)), 0) for best in (18, 2))
    assert max(picks(deep)) == (7, 32) and max(picks(shallow)) == (7, 8)
    assert max(picks(deep, lambda arm: arm[1] <= 12)) == (7, 12)


def test_find_goes_deeper_while_the_curve_still_rises():
    for seed in range(2):
        found = finding(World(replace(NAMED["sharp peak"], best=(40, 40)), seed), even_cost(4))
        assert max(curve.depths[-1] for curve in found.curves.values()) == 32


def test_find_spends_nothing_more_on_a_grid_that_cannot_be_chosen():
    world = World(NAMED["parabola"], 0)
    whole = world.expected
    world.expected = lambda grid, depth: whole(grid, depth) - 0.05 * (grid == 7)
    asked = picks(world, grids=(7, 14))
    assert {seeds for (grid, _), seeds in asked.items() if grid == 7} == {1} and asked[14, 5] > 1


def test_find_spends_nothing_more_on_a_depth_that_fails():
    world = World(NAMED["parabola"], 0)
    whole = world.arm
    world.arm = lambda *arm: replace(whole(*arm), diverged=arm[2]) if arm[1] == 3 else whole(*arm)
    asked = picks(world)
    assert asked[7, 3] == 1 < asked[7, 2]


def test_find_asks_for_no_more_seeds_than_the_images_can_use():
    few = picks(World(replace(NAMED["nearly flat"], images=100), 0))
    assert 2 < max(few.values()) < Worth.most_seeds
