import json
from dataclasses import replace

import numpy as np
import pytest

from depthlaw.analysis.best_sets import BestSet
from depthlaw.analysis.currencies import recommend
from depthlaw.analysis.findings import analyse
from depthlaw.analysis.law import exponent_range
from depthlaw.analysis.noise import Arm, curves
from depthlaw.report.advice import advise
from depthlaw.report.as_json import describe
from depthlaw.report.collect import of_script_json
from depthlaw.report.subject import Report, of_study
from depthlaw.settings.goal import Goal
from depthlaw.sweep import sweep
from tests.helpers import SMALL


def peaked(best, depths=range(1, 6), slope=0.04):
    return {depth: 0.85 - slope * abs(depth - best) for depth in depths}


@pytest.fixture
def script(tmp_path):
    """The report on a file as the original script writes it, from {grid: {depth: accuracy}}."""

    def report(accuracies, sd=0.001, goal=None):
        entries = {
            f"{grid}/{depth}": {
                "acc": acc,
                "sd": sd,
                "K": 1000 * depth,
                "macs": 9000 * depth,
                "reach": 3,
                "chan": 1,
                "head": 1,
            }
            for grid, curve in accuracies.items()
            for depth, acc in curve.items()
        }
        (tmp_path / "depth_law.json").write_text(json.dumps(entries))
        return describe(of_script_json(tmp_path / "depth_law.json", goal))

    return report


def test_still_rising_at_the_deepest_depth(script):
    found = script({grid: peaked(9) for grid in (7, 14, 28)})
    assert found["verdict"] == "unresolved" and "at or beyond the edge" in found["answer"]
    assert found["rules"]["reach"]["status"] == "not rejected"
    assert found["law"] is None and {grid["peak"]["edge"] for grid in found["grids"].values()} == {"deep"}
    assert "--depths 1-5 7 10" in found["next"]["command"]


@pytest.mark.parametrize(
    ("accuracies", "sd", "why", "cure"),
    [
        ({14: peaked(3)}, 0.001, "only one grid", "--grids 7 14 28"),
        ({7: {3: 0.8}, 14: {3: 0.9}}, 0.001, "needs three depths", "--depths 1-4 6 8"),
        ({7: peaked(2), 14: peaked(4)}, 0, "only one seed", "--seeds 0-3"),
        ({7: peaked(2, slope=0), 14: peaked(2, slope=0)}, 0.001, "tie exactly", "equally good"),
        ({7: peaked(2), 14: peaked(4), 28: peaked(3)}, 0.001, "rises from 7x7 to 14x14 and falls", "Depth 2 is"),
    ],
)
def test_too_little_is_unresolved_and_says_why(script, accuracies, sd, why, cure):
    found = script(accuracies, sd)
    assert (
        found["verdict"] == "unresolved"
        and why in found["answer"]
        and cure in (found["next"] or {"command": found["advice"]})["command"]
    )


def test_the_scripts_json_says_what_it_assumes(script):
    (two,), (one, _) = (script({7: peaked(2)}, sd)["cautions"] for sd in (0.001, 0))
    assert all(words in two for words in ("2 seeds", "10,000", "unpaired binomial", "Satterthwaite"))
    assert "one seed" in one


def test_unpaired_noise_is_binomial_with_satterthwaites_freedom():
    arms = [Arm(7, depth, 2, mean, sd, 1, 1, 1, 1) for depth, mean, sd in ((1, 0.8, 0.004), (2, 0.9, 0.002))]
    # Variance 16e-6 + 4e-6 + 16e-6 + 9e-6 = 45e-6, on 45^2 / (16^2 + 4^2) = 7.445 degrees of freedom: t = 1.8776.
    assert curves(arms, 10_000)[0].gap_bounds(0.05)[0, 1] == pytest.approx(1.8776 * 45e-6**0.5, rel=1e-3)


def test_the_order_of_grids_does_not_matter_and_falling_peaks_shrink(script):
    found = script({28: peaked(2), 14: peaked(3), 7: peaked(4)})
    assert found["verdict"] == script({7: peaked(4), 14: peaked(3), 28: peaked(2)})["verdict"] == "shrinks"
    assert found["exponent"][1] < 0 and found["rules"]["constant"]["status"] == "rejected"
    assert script({28: peaked(4), 14: peaked(3), 7: peaked(2)})["verdict"] == "grows"


def test_constant_needs_the_deepest_depth_excluded(script):
    assert script({grid: peaked(3) for grid in (7, 14, 28)})["verdict"] == "constant"
    assert script({grid: peaked(3, range(1, 4)) for grid in (7, 14, 28)})["verdict"] == "unresolved"
    assert script({grid: peaked(3, range(3, 6)) for grid in (7, 14, 28)})["verdict"] == "unresolved"


def test_every_run_diverged_is_no_result(script):
    found = script({7: dict.fromkeys((1, 2), float("nan"))})
    assert found["answer"].startswith("No result") and found["grids"] == {}


def test_arms_that_do_not_beat_the_commonest_class_support_nothing(script):
    found = script({grid: {1: 0.07, 2: 0.105, 3: 0.07} for grid in (7, 14, 28)})
    assert found["verdict"] == "unresolved" and "commonest class" in found["answer"] and found["grids"] == {}
    arms = [Arm(7, 1, 4, mean, 0.001, 1, 1, 1, 1, baseline=0.9) for mean in (0.905, 0.92)]
    assert [arm.failure(10_000) for arm in arms] == ["chance", None]


def test_the_survivors_of_a_diverging_arm_decide_nothing():
    def verdict(diverged):
        arms = [Arm(n, d, 6, acc, 0.001, 1, 1, 1, 1) for n in (7, 14) for d, acc in peaked(2).items()]
        return analyse([*arms[:-1], replace(arms[-1], mean=0.95, diverged=diverged)], 10_000).verdict.word

    assert (verdict(1), verdict(2)) == ("grows", "unresolved")


@pytest.mark.parametrize("images", [1, 5])
def test_few_held_out_images_give_wide_intervals(images):
    arms = [Arm(7, 1, 8, 1.0, 0.0, 1, 1, 1, 1, hits=np.full(images, 8))]
    assert analyse(arms, images).intervals[7, 1][0] < 0.5


def test_an_arms_interval_is_a_95_percent_one():
    arms = [Arm(7, 1, 1000, 0.5, 0.0, 1, 1, 1, 1)]
    assert analyse(arms, 10_000).intervals[7, 1] == pytest.approx((0.5 - 0.0098, 0.5 + 0.0098), abs=1e-5)


def test_an_imported_summary_keeps_its_own_count_of_values(tmp_path):
    entry = {"acc": 0.8, "sd": 0, "K": 10, "macs": 9, "chan": 1}
    (tmp_path / "d.json").write_text(json.dumps({"7/1": entry | {"values": 77}, "7/2": entry}))
    assert [arm.values for arm in of_script_json(tmp_path / "d.json").arms] == [77, 10 + 2 * 2 * 49]


def test_a_depth_that_one_grid_lacks_fakes_no_order(script):
    assert script({7: peaked(5, (1, 3, 9)), 14: peaked(5, (1, 5, 9))})["verdict"] == "unresolved"


def test_a_true_constant_peak_with_two_seeds_seldom_grows():
    rng, truth, words = np.random.default_rng(0), peaked(3, slope=0.002), []
    for _ in range(60):
        runs = {(grid, depth): rng.normal(truth[depth], 0.005, 2) for grid in (7, 14, 28) for depth in truth}
        arms = [Arm(*arm, 2, each.mean(), each.std(), 1, 1, 1, 1) for arm, each in runs.items()]
        words.append(analyse(arms, 10_000).verdict.word)
    assert words.count("grows") + words.count("shrinks") <= 0.05 * len(words)


def test_paired_noise_matches_the_analysis_of_variance_written_out():
    rng = np.random.default_rng(0)
    tables = [rng.random((5, 300)) < chance for chance in rng.random((2, 300))]
    arms = [Arm(7, d, 5, t.mean(), t.mean(1).std(), 1, 1, 1, 1, hits=t.sum(0)) for d, t in enumerate(tables, 1)]
    covariance = curves(arms, 300)[0].image_covariance
    residuals = [((t - t.mean(0) - t.mean(1)[:, None] + t.mean()) ** 2).sum() / (4 * 299) for t in tables]
    expected = np.var(tables[0].mean(0) - tables[1].mean(0), ddof=1) - sum(residuals) / 5
    assert covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1] == pytest.approx(expected)


def test_seeds_that_agree_by_luck_still_have_the_noise_of_their_images():
    """Two runs get different halves of 100 images right, so each one's accuracy varies by about 0.5 / 100."""
    (curve,) = curves([Arm(7, 1, 2, 0.5, 0.0, 1, 1, 1, 1, hits=np.ones(100))], 100)
    assert curve.seed_variance[0] == pytest.approx(0.5 / 99)


def test_the_exponent_range_matches_a_search():
    rng, a, b = np.random.default_rng(0), *np.meshgrid(np.geomspace(0.5, 20, 900), np.linspace(-5, 5, 501))
    for _ in range(12):
        sets = {
            grid: tuple(range(low, low + rng.integers(1, 4)))
            for grid, low in zip((7, 14, 28), rng.integers(1, 9, 3), strict=True)
        }
        found = exponent_range(
            {grid: BestSet(grid, tuple(range(1, 20)), best[:1], best).open_range() for grid, best in sets.items()}
        )
        fits = b[np.all([np.isin(np.round(a * (grid / 14) ** b), best) for grid, best in sets.items()], axis=0)]
        assert found == (pytest.approx((fits.min(), fits.max()), abs=0.03) if fits.size else None)


def test_currencies_and_budgets(script):
    grid = script({7: peaked(3)}, goal=Goal(max_macs=18_000))["grids"][7]
    assert (grid["top_accuracy"], grid["per_value"], grid["per_multiply"], grid["currencies"]) == (
        (3,),
        1,
        1,
        "disagree",
    )
    assert grid["values_front"] == grid["macs_front"] == (1, 2, 3) and grid["within_budget"]["best_set"] == (2,)
    assert script({7: peaked(1)}, goal=Goal(max_values=5))["grids"][7]["within_budget"] is None
    assert script({7: peaked(1)})["grids"][7]["currencies"] == "agree"


@pytest.mark.parametrize(
    ("accuracies", "reach", "logarithmic"),
    [
        ({7: peaked(3)}, "not rejected", "not rejected"),
        ({7: peaked(6, range(1, 10))}, "not rejected", "rejected"),
        ({14: peaked(4, (1, 2, 3, 4, 5, 6, 9))}, "rejected", "not rejected"),
        ({14: peaked(9), 28: peaked(9)}, "not tested", "rejected"),
    ],
)
def test_a_rule_is_judged_by_the_intervals_without_running_its_depth(script, accuracies, reach, logarithmic):
    rules = script(accuracies)["rules"]
    assert (rules["reach"]["status"], rules["logarithmic"]["status"]) == (reach, logarithmic)


def curved(best, depths=(1, 2, 3, 5, 8, 12, 20), bend=0.03):
    return {depth: 0.9 - bend * np.log(depth / best) ** 2 for depth in depths}


def test_a_peak_past_the_edge_does_not_pull_the_exponent(script):
    found = script({4: curved(2), 8: curved(4), 16: curved(8), 64: curved(32)})
    assert found["grids"][64]["peak"]["edge"] == "deep" and found["verdict"] == "grows"
    assert found["law"]["exponent"] == pytest.approx(1, abs=0.1) and found["law"]["fits"]
    bound = script({7: curved(2), 28: curved(60)})
    assert bound["verdict"] == "grows" and bound["law"]["low"] > 1 and bound["law"]["high"] is None


def test_a_curve_that_levels_off_has_a_depth_that_is_enough_and_no_peak(script):
    level = {depth: 0.9 - 0.1 * min(0, np.log(depth / 4)) ** 2 for depth in (1, 2, 3, 4, 6, 8, 12, 20)}
    found = script({7: level, 14: level}, goal=Goal(margin=0.03))
    assert found["verdict"] == "unresolved" and found["grids"][7]["peak"]["edge"] == "deep"
    assert found["grids"][7]["enough"]["low"] < 4 * np.exp(-(0.3**0.5)) < found["grids"][7]["enough"]["high"] < 3.5
    assert found["enough_law"]["low"] < 0 < found["enough_law"]["high"]


@pytest.mark.parametrize(("behind", "depth"), [(0.0048, 1), (0.0052, 2)])
def test_the_recommendation_is_the_cheapest_arm_within_the_margin_and_the_budget(script, behind, depth):
    curve = {7: {1: 0.9 - behind, 2: 0.899, 3: 0.9, 4: 0.85}}
    found = script(curve)
    assert found["recommendation"]["depth"] == depth and found["headline"][0].startswith(
        f"Use depth {depth} at 7x7: 89."
    )
    assert script(curve, goal=Goal(margin=0))["recommendation"]["depth"] == 3
    assert script(curve, goal=Goal(margin=0, max_macs=18_000))["recommendation"]["depth"] == 2
    assert script(curve, goal=Goal(max_macs=1))["recommendation"] is None


def test_advice_stays_within_the_budget_and_says_when_nothing_helps(tmp_path):
    study = sweep(
        **SMALL
        | {"n_train": 600, "n_test": 2000, "head": "pooled", "channels": 8, "depths": [1, 2, 3], "seeds": range(3)},
        out=tmp_path,
    )
    advice = advise(of_study(study))
    assert "--depths 1-4 6 " in advice.command and advice.seconds > 0 and "on one core" in advice.why
    assert "--depths 1-4 -" in advise(of_study(study, goal=Goal(max_macs=study.manifest.network(4, 4).macs))).command
    arms = [Arm(n, d, 32, 0.9, 1e-5, d, d, 10 * d) for n in (7, 14) for d in (2, 1, 4)]
    flat = advise(Report("flat", tmp_path, arms, 10**8, analyse(arms, 10**8)))
    assert flat.command is None and "depths 1, 2, 4 are equally good" in flat.why and "cheapest is 1" in flat.why


def test_at_equal_cost_the_rounding_of_widths_does_not_choose():
    means = {2: (0.710, 0.94), 3: (0.713, 1.0), 4: (0.711, 0.97)}
    arms = [Arm(8, depth, 2, mean, 0, macs=int(1e6 * used), filled=used) for depth, (mean, used) in means.items()]
    dearer = Arm(8, 5, 2, 0.714, 0, macs=4_000_000, filled=1)
    assert recommend([*arms, dearer], Goal()).depth == 3
    assert recommend([replace(arm, filled=None) for arm in arms], Goal()).depth == 2
