"""Other people's runs, in a CSV."""

import json

import numpy as np
import pandas as pd
import pytest

import depthlaw
from depthlaw.errors import DepthlawError
from depthlaw.report.as_json import describe_set
from depthlaw.report.collect import collect
from depthlaw.settings.report import ReportConfig
from depthlaw.sweep import sweep
from tests.helpers import SMALL
from tests.helpers.formats import table
from tests.helpers.run_tables import GROWING_RUNS


def described(path, **flags):
    return describe_set(collect([path], ReportConfig(**flags)))


def answer(found):
    return (
        found["verdict"],
        found["law"],
        [grid["peak"][key] for grid in found["grids"].values() for key in ("low", "high")],
    )


EXPORTS = {
    "pandas": (
        [
            ["", "grid", "depth", "acc"],
            *([n, float(g), float(d), a] for n, (g, d, a) in enumerate(GROWING_RUNS[::-1])),
            [99, 7, 1, ""],
        ],
        ",",
        {},
    ),
    "Weights & Biases": (
        [
            ["Name", "State", "px", "n_layers", "val/acc"],
            ["a", "crashed", 7, 2, 0.1],
            ["b", "finished", 7, 2, "NaN"],
            *(["c", "finished", f"{g}x{g}", d, a] for g, d, a in GROWING_RUNS),
        ],
        ",",
        {"size": "px", "depth": "n_layers", "score": "val/acc"},
    ),
    "MLflow": (
        [
            ["status", "params.grid", "params.depth", "metrics.acc"],
            *(["FINISHED", *run] for run in GROWING_RUNS),
            ["FAILED", 7, "", ""],
        ],
        ",",
        {},
    ),
    "Excel": (
        [
            ["My runs"],
            [],
            ["Grid", "Depth", "Acc"],
            *([g, d, f"{100 * a:.2f}%".replace(".", ",")] for g, d, a in GROWING_RUNS),
        ],
        ";",
        {},
    ),
    "a loss": (
        [["grid", "depth", "loss"], *([g, d, 1 - a] for g, d, a in GROWING_RUNS)],
        ",",
        {"score": "loss", "lowest": True},
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_table_as_people_export_it_gives_the_clean_tables_answer(tmp_path, export):
    verdict, law, peaks = answer(described(table(tmp_path, [["grid", "depth", "acc"], *GROWING_RUNS])))
    assert verdict == "grows" and law["low"] < 1 < law["high"]
    rows, separator, flags = EXPORTS[export]
    found = described(table(tmp_path, rows, separator), **flags)
    assert answer(found) == (verdict, pytest.approx(law, rel=1e-4), pytest.approx(peaks, rel=1e-4))
    assert ("Left out" in " ".join(found["cautions"])) == (export in ("pandas", "Weights & Biases", "MLflow"))


def test_one_run_for_each_point_with_some_peaks_at_the_edge(cli, tmp_path):
    rng, held = np.random.default_rng(1), []
    for _ in range(12):
        rows = [
            [
                f"{size}M",
                depth,
                4 - 0.2 * np.log(size) + 0.03 * np.log(depth / (2 * size**0.4)) ** 2 + rng.normal(0, 0.003),
            ]
            for size in (10, 30, 100, 300, 1000, 3000)
            for depth in (2, 4, 6, 12, 18, 24, 30)[: 6 + (size < 100)]
        ]
        found = described(
            table(tmp_path, [["params", "layers", "loss"], *rows]),
            size="params",
            depth="layers",
            score="loss",
            lowest=True,
        )
        held.append(found["law"]["low"] < 0.4 < found["law"]["high"])
        assert found["verdict"] == "grows" and found["grids"][3 * 10**9]["peak"]["edge"] == "deep"
    assert sum(held) >= 11 and list(found["rules"]) == ["constant"] and found["recommendation"]["acc"] > 0
    flags = ["report", "data.csv", "--size", "params", "--depth", "layers", "--score", "loss", "--lowest"]
    result = cli(*flags, "--html", "page.html")
    assert "grows with params" in result.stdout and result.stdout == cli(*flags).stdout


def test_three_points_and_no_repeats_show_no_noise(tmp_path):
    rows = [[7, 1, 0.5], [7, 2, 0.9], [7, 4, 0.5], [28, 8, 0.5], [28, 16, 0.9], [28, 32, 0.5]]
    assert described(table(tmp_path, [["grid", "depth", "acc"], *rows]))["verdict"] == "unresolved"


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([["n", "depth", "acc"], *GROWING_RUNS], {}, "no column named grid. Give --size one of: n, depth, acc"),
        ([["grid", "depth", "acc"], *GROWING_RUNS, [7, -1, 0.5]], {}, "line 53: depth is -1, not a positive number"),
        ([["grid", "depth", "acc"], [7, 1, "high"]], {}, "line 2: acc is high"),
        ([["grid", "depth", "acc"]], {}, "no finished run"),
        ([["grid", "depth", "value"], *GROWING_RUNS], {"score": "value"}, "Give --lowest"),
        ([["grid", "depth", "acc"], *GROWING_RUNS], {"max_macs": 5}, "a budget needs a column"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, rows, flags, message):
    with pytest.raises(DepthlawError, match=message.replace("53", str(len(rows)))):
        described(table(tmp_path, rows), **flags)


def test_our_own_csv_reads_back_study_by_study(cli, tmp_path):
    sweep(**SMALL | {"channels": [2, 3]}, out=tmp_path / "e")
    stored = json.loads(cli("report", "e", "--json", "--csv", "runs.csv").stdout)
    for ours, theirs in zip(stored["studies"], described(tmp_path / "runs.csv")["studies"], strict=True):
        assert [(a["acc"], a["macs"]) for a in ours["arms"].values()] == [
            (a["acc"], a["macs"]) for a in theirs["arms"].values()
        ]


def test_a_baseline_of_no_layers_is_left_out_and_counted():
    frame = pd.DataFrame([*GROWING_RUNS, [7, 0, 0.5]], columns=["grid", "depth", "acc"])
    found, clean = (depthlaw.analyse(each).to_dict() for each in (frame, frame[:-1]))
    assert found["law"] == clean["law"] and "Left out 1 row of depth 0" in found["cautions"][0]


def test_models_that_are_larger_than_their_nominal_size_get_a_caution():
    frame = pd.DataFrame(GROWING_RUNS, columns=["grid", "depth", "acc"])
    for params, is_cautioned in (
        (frame.grid * 1000 * np.where(frame.depth == frame.depth.min(), 1.38, 1), True),
        (frame.grid * 1000 + frame.depth, False),
        (frame.grid**2 * frame.depth, False),
    ):
        cautions = " ".join(depthlaw.analyse(frame.assign(params=params)).to_dict()["cautions"])
        assert ("by up to 38% in params" in cautions) == ("params" in cautions) == is_cautioned
