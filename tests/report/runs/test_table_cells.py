"""The scores, sizes and costs in a table, as trackers and spreadsheets write them."""

import json
import math

import numpy as np
import pytest

from depthlaw.errors import DepthlawError
from tests.helpers.run_tables import RUNS, SCORES, as_text, described, report_on, scores_of, without


def scored(name, convert):
    return [without(run, "acc") | {name: convert(run["acc"])} for run in RUNS]


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        *((name, -1) for name in ("val_loss", "eval/c4/CrossEntropyLoss", "top1_err", "valPPL", "metrics.rmse")),
        *((name, 1) for name in ("val_acc", "Top-1", "mAP50", "reward")),
        *((name, None) for name in ("value", "score", "neg_log_loss", "acc_drop", "objective")),
    ],
)
def test_the_direction_is_given_unless_the_name_says_it(name, sign):
    rows = scored(name, float)
    if sign:
        assert report_on(rows, score=name).scale.sign == sign
    else:
        with pytest.raises(DepthlawError, match=r"--lowest .* --no-lowest"):
            report_on(rows, score=name)
    assert report_on(rows, score=name, lowest=sign == 1).scale.sign == (-1 if sign == 1 else 1)


@pytest.mark.parametrize(
    ("name", "convert", "margin"),
    [
        ("val_acc", float, 0.005),
        ("val_acc", lambda acc: 100 * acc, 0.5),
        ("mse", lambda acc: (1 - acc) / 100, 5e-6),
        ("mse", lambda acc: (1 - acc) / 1e12, 5e-16),
        ("ppl", lambda acc: 9000 * (1 - acc), 4.5),
        ("reward", lambda acc: 2 * acc, 0.009),
        ("reward", lambda acc: acc - 5000, 0.009),
    ],
)
def test_the_default_margin_suits_the_scores(name, convert, margin):
    found = described(scored(name, convert), score=name)
    assert found["margin"] == pytest.approx(margin, rel=0.05, abs=0)
    assert found["recommendation"]["depth"] == found["recommendation"]["grid"] ** 0.5 / 2
    assert [each["top_accuracy"] for each in found["grids"].values()] == [(2,), (4,), (8,)]
    assert (f"the margin is {found['margin']:g}" in " ".join(found["cautions"])) == (margin != 0.005)
    assert described(scored(name, convert), score=name, margin=0.25)["margin"] == 0.25


@pytest.mark.parametrize("write", [repr, json.dumps])
def test_dictionaries_in_cells(write):
    rows = [
        {
            "": at,
            "summary": write({"val/acc": np.float64(run["acc"]), "_step": 9, "kl": math.nan, "_wandb": {"t": at}}),
            "config": write({"model": {"depth": run["depth"]}, "width": run["width"], "amp": True, "tag": "it's"}),
        }
        for at, run in enumerate(RUNS)
    ]
    assert scores_of(report_on(rows, score="val/acc")) == SCORES
    with pytest.raises(DepthlawError, match=r"differ in config\.amp"):
        report_on([*rows, rows[0] | {"config": rows[0]["config"].replace("amp", "other")}], score="val/acc")


def test_a_cell_is_never_run(tmp_path):
    code = f"{{'a': open({str(tmp_path / 'made')!r}, 'w')}}"
    assert scores_of(report_on([run | {"config": code} for run in RUNS])) == SCORES and not list(tmp_path.iterdir())


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("note", ["a; b, c; d", "a; b; c; d; e; f", "x|y", "one\ttwo", "two\nlines; here"])
def test_another_separator_inside_a_note(separator, note):
    for rows in ([{"note": note} | run for run in RUNS], [run | {"note": note} for run in RUNS]):
        assert scores_of(report_on(rows, separator)) == SCORES


def test_full_width_digits():
    rows = scored("acc", lambda acc: "".join(chr(ord(char) + 0xFEE0) for char in str(acc)))
    assert scores_of(report_on(rows)) == SCORES


def test_negative_numbers_behind_an_apostrophe():
    found = report_on(scored("metrics.reward", lambda acc: f"'{-acc}"), score="reward")
    assert scores_of(found) == [-score for score in SCORES]


@pytest.mark.parametrize(
    "foot",
    [
        {"name": "Total", "width": 5040, "depth": 279, "acc": 38.2},
        {"name": "Average", "width": 112, "depth": 6.2, "acc": 0.85},
        {"width": "Grand Total", "depth": 279, "acc": 38.2},
        {"model": "Mean", "width": 112, "depth": 6.2, "acc": 0.85},
        {"width": 5040, "depth": 279, "acc": 38.2},
    ],
)
def test_a_row_of_totals_is_no_run(foot):
    found = report_on([{"name": f"run {at}", "model": "mlp"} | run for at, run in enumerate(RUNS)] + [foot])
    assert scores_of(found) == SCORES and found.assumptions == ("Left out 1 row of totals or averages (line 47).",)


@pytest.mark.parametrize("times", [1, 100])
def test_percentages_in_some_rows(times):
    rows = [run | {"acc": f"{run['acc']:.2%}" if run["depth"] == 16 else times * run["acc"]} for run in RUNS]
    assert scores_of(report_on(rows)) == pytest.approx([times * score for score in SCORES])


def test_shares_among_percentages_with_no_sign_are_refused():
    with pytest.raises(DepthlawError, match=r"line 2: acc is 0\.88.*Write %"):
        report_on([run | {"acc": run["acc"] * (100 if run["depth"] == 16 else 1)} for run in RUNS])


@pytest.mark.parametrize(
    ("separator", "thousands", "point", "digits"),
    [
        (",", ",", ".", 0),
        (",", ",", ".", 1),
        (";", ".", ",", 0),
        (";", ".", ",", 1),
        ("\t", ",", ".", 0),
        (";", "\xa0", ",", 1),
    ],
)
def test_marks_between_thousands(separator, thousands, point, digits):
    def written(number, digits=0):
        return f"{number:,.{digits}f}".translate({ord(","): thousands, ord("."): point})

    rows = [
        without(run, "acc") | {"ppl": written(9000 * (1 - run["acc"]), digits), "values": written(run["depth"] * 2000)}
        for run in RUNS
    ]
    found = report_on(rows, separator, score="ppl")
    assert scores_of(found) == [round(9000 * (1 - score), digits) for score in SCORES]
    assert [arm.values for arm in found.arms] == [2000 * arm.depth for arm in found.arms]


@pytest.mark.parametrize(("separator", "point"), [(",", "."), (";", "."), (";", ","), ("\t", ".")])
def test_three_decimals_are_not_thousands(separator, point):
    found = report_on(scored("loss", lambda acc: f"{3 - acc:.3f}".replace(".", point)), separator, score="loss")
    assert scores_of(found) == [round(3 - score, 3) for score in SCORES]


def test_a_mark_that_nothing_explains_is_refused():
    with pytest.raises(DepthlawError, match=r"line 2: loss is 2,120, whose mark may be for thousands or decimals"):
        report_on(scored("loss", lambda acc: f"{3 - acc:.3f}".replace(".", ",")), "\t", score="loss")


def test_a_cost_that_is_missing_is_not_the_cheapest():
    rows = [run | {"macs": f"{run['depth']}.5M" if run["width"] < 256 else ""} for run in RUNS]
    assert described(rows)["recommendation"]["macs"] == 2_500_000


def test_sizes_past_64_bits_in_every_output(cli, tmp_path):
    (tmp_path / "runs.csv").write_text(as_text([run | {"width": run["width"] * 10**17} for run in RUNS]))
    flags = ("report", "runs.csv", "--size", "width")
    text = cli(*flags, "--html", "page.html", "--figures", "figures", "--latex", "table.tex").stdout
    for output in (text, (tmp_path / "page.html").read_text(), (tmp_path / "table.tex").read_text()):
        assert "1.6e+18" in output and "2.56e+19" in output and "0000000" not in output.split("<svg")[0]
    assert (tmp_path / "figures/main.png").exists()
    found = json.loads(cli(*flags, "--json").stdout)
    assert list(map(float, found["grids"])) == [1.6e18, 6.4e18, 2.56e19]
    assert found["law"]["exponent"] == pytest.approx(0.5, abs=0.05)


def test_a_steep_law_between_huge_sizes_does_not_overflow():
    sizes = {16: 1.04e24, 64: 1.02e24, 256: 1e24}
    assert described([run | {"width": sizes[run["width"]]} for run in RUNS])["verdict"] == "shrinks"
