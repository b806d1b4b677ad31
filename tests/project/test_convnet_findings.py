"""What the README and the findings say of the convnet's studies is what their runs show."""

import math
from functools import partial

import pytest

from depthlaw.analysis.law import log_depth
from depthlaw.model.convnet import ConvnetFamily, count_sides
from docs.published import ALL_SCENES, AT_EQUAL_COST, RULE_DEPTHS, TUNED, law_over, load, loss_at, variants
from tests.helpers.prose import assert_page_says, means

assert_says = partial(assert_page_says, "docs/findings.md")


@pytest.fixture(scope="module")
def reports():
    return load()


def peaks(report):
    return {grid: peak.depth for grid, peak in report.findings.peaks.items()}


def points_lost(report, grid, depth=4):
    return 100 * loss_at(report, grid, depth).difference


def test_the_predictions_are_those_that_were_committed_and_they_held(reports):
    forms, measured = reports["scenes"].findings.forms, peaks(reports["scenes-large"])
    at_128 = {name: round(form.predictions[128].depth, 1) for name, form in forms.items()}
    assert at_128 == {"constant": 4.5, "logarithmic": 4.9, "linear": 4.8, "power": 5.1}
    for form in forms.values():
        assert all(form.predictions[grid].low < depth < form.predictions[grid].high for grid, depth in measured.items())
    assert {form.status for form in reports[ALL_SCENES].findings.forms.values()} == {"not rejected"}
    assert_says("The large sizes rejected none of the four forms", "Every prediction held")


def test_the_best_depth_on_the_scenes_is_constant(reports):
    report = reports[ALL_SCENES]
    law, large = report.findings.law, reports["scenes-large"].findings.peaks
    width = (math.ceil(100 * law.high) - math.floor(100 * law.low)) / 100
    assert report.findings.verdict.word == "constant" and law.low < 0 < law.high and width <= 0.3
    assert all(log_depth(grid) > peak.high for grid, peak in large.items()) and set(map(log_depth, large)) == {6, 7}
    factor = f"a factor of {report.grids[-1] // report.grids[0]}"
    assert_says(f"span {factor}, the exponent's interval is {width} wide and holds zero", "6 or 7 layers at the large")
    assert_page_says("README.md", f"the best depth shows no trend over {factor} in size")
    assert_says(f"it goes from {count_sides(report.grids[0])} to {count_sides(report.grids[-1])} while the best depth")
    best = {grid: max(arm.mean for arm in report.at(grid)) for grid in report.grids}
    assert max(best.values()) - best[48] < 0.005 < best[48] - best[32]
    assert_says("accuracy stops rising at about 48 pixels")


@pytest.mark.parametrize("name", ["convnet-cifar10", "convnet-fashion"])
def test_the_constant_did_not_carry_over(reports, name):
    findings, (smallest, *others) = reports[name].findings, peaks(reports[name]).values()
    assert findings.verdict.word == "grows" and round(smallest) == 2 and all(3 < depth < 4 for depth in others)
    assert findings.without_one[reports[name].grids[0]].verdict == "unresolved"
    assert_says(
        "grows, from about 2 at the smallest size to between 3 and 4 at the others",
        "Without the smallest size, both verdicts would be unresolved",
    )


def test_what_four_layers_lose(reports):
    places = [(reports[name], grid) for name in AT_EQUAL_COST for grid in reports[name].grids if grid >= 12]
    most = round(max(points_lost(*place) for place in places), 1)
    assert ConvnetFamily.guide.first_depths[0] == RULE_DEPTHS[0] == 4 and max(grid for _, grid in places) == 128
    assert_says(f"From 12 pixels up, four layers are within {most} points of the highest mean on all three sets")


def test_what_four_layers_lose_on_the_test_images(reports):
    def tested(report, grid):
        arms = {depth: runs for (at, depth), runs in report.series.runs.items() if at == grid}
        return {depth: 100 * sum(run.test_acc for run in runs) / len(runs) for depth, runs in arms.items()}

    curves = [tested(reports[name], grid) for name in AT_EQUAL_COST for grid in reports[name].grids if grid >= 12]
    most = round(max(max(curve.values()) - curve[4] for curve in curves), 2)
    scenes = [tested(reports[ALL_SCENES], grid) for grid in reports[ALL_SCENES].grids]
    assert {max(curve, key=curve.get) for curve in scenes} == {5, 6} and len(scenes) == 9
    assert_says(f"On the test images they lose up to {most} points", "the best at none of the nine sizes")
    assert_page_says("README.md", f"four layers are within {most} points of the best depth tried, on the test images")


def test_the_best_depth_grows_with_the_budget(reports):
    by_budget = variants(reports, "budgets")
    law, (least, *_, most) = law_over(by_budget), by_budget.values()
    assert law.fits and law.low > 0 and round(peaks(least)[32]) == 3 and 6 < peaks(most)[32] < 7
    assert [round(points_lost(report, 32)) for report in (most, least)] == [1, 2]
    assert_says(
        f"from about 3 to between 6 and 7 over {max(by_budget) // min(by_budget)} times the multiplies",
        "at those ends four layers lose 1 to 2 points",
        f"each doubling brings about {2**law.exponent:.2f} times the depth",
    )


def test_the_peak_moves_with_the_pools(reports):
    even, usual = reports["even-pooling"], reports["convnet-cifar10"]
    assert all(abs(depth - count_sides(grid)) < 0.5 for grid, depth in peaks(usual).items())
    accuracy = means(even)
    assert even.findings.verdict.word == "constant" and max(even.at(32), key=lambda arm: arm.mean).depth == 3
    assert accuracy[16, 3] < accuracy[16, 4] > accuracy[16, 5] and accuracy[32, 5] < accuracy[32, 6] > accuracy[32, 8]
    for grid in even.grids:
        usual_best, even_best = (max(arm.mean for arm in report.at(grid)) for report in (usual, even))
        assert 0.015 < usual_best - even_best < 0.03
    assert_says(
        f"The growth no longer shows, and at 32 pixels four layers lose {points_lost(even, 32):.1f} points to three",
        "about 2 points worse at its best",
    )


def test_growth_at_a_fixed_width_survives_the_convnets_norm_and_head(reports):
    assert {reports[name].findings.verdict.word for name in ("flat", "detail", *TUNED)} == {"grows"}
    for report in (reports[name] for name in ("flat", *TUNED)):
        assert report.findings.law.high < 1
        assert [form.status for form in report.findings.forms.values()] == ["rejected", *["not rejected"] * 3]
    assert len({(arm.depth, arm.values) for arm in reports["flat"].arms}) == len(reports["flat"].at(8))
    assert reports["flat"].shares_images_with(reports["tuned-cifar10"])
    assert_says("`flat` has a norm and a head that do not grow, and the growth survives", "it is slower than reach")


def test_a_short_search_picks_the_depth_that_long_runs_want(reports):
    by_epochs = variants(reports, "longer")
    found = [report.findings.peaks[32] for report in by_epochs.values()]
    assert max(peak.low for peak in found) < min(peak.high for peak in found)
    assert [points_lost(report, 32) for report in by_epochs.values()] == [0, 0, 0]
    short, long = by_epochs[4], by_epochs[64]
    assert_says(
        "Four layers have the highest mean at all three lengths",
        f"twelve layers lose {points_lost(short, 32, 12):.1f} points after 4 epochs, and "
        f"{points_lost(long, 32, 12):.1f} after 64",
    )
    lean = 100 * ConvnetFamily.guide.depth_gain * (1 - max(arm.train_mean for arm in short.arms))
    six, eight, twelve = (
        (points_lost(short, 32, depth) - points_lost(long, 32, depth)) / (lean * math.log(depth / 4))
        for depth in (6, 8, 12)
    )
    assert 0 < six < 0.5 and 0 < eight < 0.5 and 1 < twelve < 1.3
    assert_page_says("docs/method.md", "6 and 8 layers won back under half as much from 4, and 12 layers a little more")
