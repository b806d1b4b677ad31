"""The forms of the law, their predictions, and reports on very large tables."""

import json
import math
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from benchmarks.forms import SHARP, rates
from depthlaw.analysis.forms import NAMES
from depthlaw.analysis.lines import values_between
from depthlaw.api import analyse
from depthlaw.errors import DepthlawError
from depthlaw.report.as_json import describe
from depthlaw.report.as_tables import as_latex
from depthlaw.report.page import as_fragment, as_page
from depthlaw.report.subject import ReportSet
from depthlaw.report.text import show_report, show_report_set
from docs.published import ROOT
from tests.helpers.run_tables import as_text, described, printed, report_on

SIZES = (16, 32, 64, 128, 256)
LAWS = {
    "constant": (lambda n: 6, {"a": 6}),
    "logarithmic": (lambda n: -12 + 5 * math.log(n), {"a": -12, "c": 5}),
    "linear": (lambda n: 3 + 0.08 * n, {"a": 3, "c": 0.08}),
    "power": (lambda n: 0.4 * n**0.7, {"a": 0.4, "b": 0.7}),
}


def runs(best, sizes=SIZES, depths=(1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45), seeds=3, noise=0.0005):
    rng = np.random.default_rng(0)
    return [
        {"width": n, "depth": d, "seed": s, "acc": 0.9 - 0.02 * math.log(d / best(n)) ** 2 + rng.normal(0, noise)}
        for n, d, s in product(sizes, depths, range(seeds))
    ]


def rejected(found):
    return {name for name, form in found["forms"].items() if form["rejected"]}


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("constant", set()),
        ("logarithmic", {"constant", "linear", "power"}),
        ("linear", {"constant", "logarithmic"}),
        ("power", {"constant", "logarithmic"}),
    ],
)
def test_a_true_form_is_recovered_and_wrong_ones_are_rejected(name, wrong):
    law, parameters = LAWS[name]
    found = described(runs(law), predict=1000)
    assert found["forms"][name] == {"rejected": False, "parameters": pytest.approx(parameters, rel=0.1)}
    assert wrong <= rejected(found) and bool(wrong) == bool(rejected(found))
    assert found["forms"]["power"]["rejected"] != found["law"]["fits"]
    assert found["forms"]["power"]["parameters"]["b"] == pytest.approx(found["law"]["exponent"], abs=1e-6)
    predicted = found["predictions"][1000][name]
    assert predicted["low"] < law(1000) < predicted["high"] < 1.6 * predicted["low"]


@pytest.mark.parametrize("kind", ["study", "table"])
def test_the_calibration_holds_on_a_few_trials(kind):
    found = [rates(kind, name, 3, 5) for name in NAMES]
    assert np.mean([each.rejected[name] for name, each in zip(NAMES, found, strict=True)]) <= 5
    assert np.mean([each.held for each in found]) >= 95
    assert rates(kind, "logarithmic", 9, 2, [SHARP], [8]).rejected["linear"] == 100


def test_an_error_that_all_sizes_share_does_not_average_away():
    found = described(runs(LAWS["constant"][0], range(10, 130, 10), noise=0.003), predict=55)
    typical = np.median([each["peak"]["high"] / each["peak"]["low"] for each in found["grids"].values()])
    predicted = found["predictions"][55]["constant"]
    assert predicted["high"] / predicted["low"] >= typical


@pytest.mark.parametrize("sizes", [[16], [16, 256]])
def test_too_few_sizes_test_no_form_with_two_constants(sizes):
    found = described(runs(LAWS["power"][0], sizes), predict=500)
    assert set(found["untested_forms"]) >= {"logarithmic", "linear", "power"} and rejected(found) <= {"constant"}
    words = " ".join(found["forms_answer"])
    assert " fit" not in words and ("cannot be tested: that needs three sizes" in words) == (len(sizes) == 2)


def test_peaks_that_are_all_bounds_test_nothing_and_predict_no_value():
    found = described(runs(lambda n: 200), predict=500)
    assert found["untested_forms"] == ["logarithmic", "linear", "power"]
    assert all(each["depth"] is each["high"] is None for each in found["predictions"][500].values())


def test_a_bound_can_reject_a_form():
    found = described(runs({16: 3, 32: 200, 64: 4}.get, SIZES[:3]))
    assert found["grids"][32]["peak"]["edge"] == "deep" and rejected(found) == set(NAMES)


def test_one_layer_at_every_size_is_a_constant():
    found = described(runs(lambda n: 0.2))
    assert not rejected(found) and found["law"]["fits"] and found["verdict"] == "constant"


def test_a_size_on_which_the_answer_rests_is_named():
    found = described(runs(lambda n: 20 if n == 256 else 4))
    assert found["without_one"][256]["verdict"] == "constant" and "constant" in found["without_one"][256]["fitting"]
    assert "Leaving out width 256, the verdict would be constant" in found["forms_answer"][1]
    assert not described(runs(LAWS["constant"][0]))["without_one"]


@pytest.mark.parametrize("unit", [1e-3, 1e18])
def test_the_unit_of_size_changes_nothing(unit):
    rows = runs(LAWS["linear"][0])
    plain = described(rows, predict=1000)
    scaled = described([row | {"width": row["width"] * unit} for row in rows], predict=1000 * unit)
    for name in NAMES:
        assert scaled["predictions"][1000 * unit][name] == pytest.approx(plain["predictions"][1000][name], rel=1e-4)


def test_no_prediction_is_below_one_layer_or_overflows():
    report = report_on(runs(lambda n: 400 / n), predict=[1e-100, 1e4, 1e100])
    found = json.loads(json.dumps(describe(report), allow_nan=False))["predictions"]
    assert found["10000"]["linear"] == {"depth": 1, "low": 1, "high": 1, "rejected": True}
    assert all(each["low"] >= 1 for size in found.values() for each in size.values())
    assert max(map(len, printed(show_report, report).splitlines())) <= 80


@pytest.mark.parametrize("place", [-1, 1, 1.5, 9])
def test_the_range_of_lines_through_bounds_is_that_of_a_linear_programme(place):
    places, least, most = np.array([0.0, 1, 3]), np.array([1, -np.inf, 4]), np.array([2, 3, np.inf])
    rows = np.c_[np.ones(3), places]
    limits = np.r_[most, -least]
    finite = np.isfinite(limits)
    for sign, (found,) in zip((1, -1), values_between(places, least[None], most[None], place), strict=True):
        best = linprog([sign, sign * place], np.r_[rows, -rows][finite], limits[finite], bounds=(None, None))
        assert found == pytest.approx(sign * best.fun)


def test_every_output_says_the_same():
    report = report_on(runs(LAWS["linear"][0]), predict=1000)
    found = describe(report)
    for reports in (ReportSet([report]), ReportSet([report, report], compared=True)):
        for text in (printed(show_report_set, reports), as_fragment(reports)):
            text = " ".join(re.sub(r"<[^>]*>", " ", text).split())
            assert all(line in text for line in found["forms_answer"])
            assert re.search(rf"1,000 linear {found['predictions'][1000]['linear']['depth']:.0f} \(.*?\) not rej", text)
    page = as_page(ReportSet([report]))
    assert found["forms_answer"][0] in page and "Predicted best depth" in page


def test_predict_from_the_command_line_and_python(cli, tmp_path):
    rows = runs(LAWS["power"][0], SIZES[:3])
    (tmp_path / "runs.csv").write_text(as_text(rows))
    found = json.loads(cli("report", "--predict", 224, "1e3", "runs.csv", "--size", "width", "--json").stdout)
    assert list(found["predictions"]) == ["224", "1000"]
    from_frame = analyse(pd.DataFrame(rows), size="width", predict=[1000, 224]).to_dict()
    assert from_frame["predictions"] == found["predictions"]
    summary = analyse(ROOT / "results/published/law/depth_law.json", predict=224).to_dict()
    assert list(summary["predictions"]["224"]) == list(NAMES)


@pytest.mark.parametrize("size", [0, -3, "big", math.nan, math.inf, True, 2.5, range(1, 20)])
def test_a_bad_size_gets_a_short_error(size):
    with pytest.raises(DepthlawError, match=r"predict`? (must be|takes at most)"):
        analyse(pd.DataFrame(runs(lambda n: 4, [8])).rename(columns={"width": "grid"}), predict=size)


def test_the_latex_table_has_intervals_and_the_exponent():
    rows = [row | {"loss": 1 - row.pop("acc")} for row in runs(lambda n: 80 / n**0.5, seeds=6)]
    latex = as_latex([report_on(rows, score="loss")])
    assert re.search(r"\nexponent \$b\$ & \$-\$0\.[45]\d \(\$-\$0\.5\d to \$-\$0\.4\d\) & ", latex)
    scores = re.findall(r"& ([\d.]+) \(([\d.]+) to ([\d.]+)\) \\\\", latex)
    assert len(scores) == len(SIZES) and all(float(low) < float(mean) < float(high) for mean, low, high in scores)
    assert len({line.count("&") for line in latex.splitlines() if line.endswith(r"\\")}) == 1


@pytest.mark.parametrize(
    ("sizes", "depths"), [([8, 32], range(1, 401)), (range(10**14, 61 * 10**14, 10**14), (1, 2, 3, 5, 8, 12, 20, 32))]
)
def test_a_very_large_table_fits_a_terminal(sizes, depths):
    report = report_on(runs(lambda n: 4 * (n / sizes[0]) ** 0.3, sizes, depths, seeds=2, noise=0.003))
    text = printed(show_report, report)
    assert max(map(len, text.splitlines())) <= 80 and len(text.splitlines()) <= 150
    assert "--html and --json have them all" in " ".join(text.split())
    assert all(f" {report.findings.curves[size].means.max():.4f}" in text for size in (sizes[0], sizes[-1]))
    assert len(describe(report)["arms"]) == len(sizes) * len(depths)
