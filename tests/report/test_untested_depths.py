"""Depths that have one seed, and tables with very many depths."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from depthlaw.report import figures
from depthlaw.report.as_json import describe
from depthlaw.report.as_tables import as_latex
from depthlaw.report.subject import of_study
from depthlaw.report.tables import arm_tables, currency_tables, main_table
from depthlaw.report.text import show_report
from depthlaw.support.terminal import Table, show_table
from depthlaw.sweep import sweep
from tests.helpers import SMALL
from tests.helpers.run_tables import RUNS, printed, report_on


def test_a_depth_with_one_seed_is_untested_in_every_output():
    rows = [run | {"values": 9, "macs": 9} for run in RUNS if run["depth"] < 16 or run["seed"] == 0]
    report = report_on(rows, max_macs=10)
    main, budget = main_table(report).tables[0], currency_tables(report).tables[1]
    assert main.headers[3:5] == budget.headers[2:] == ["not ruled out", "untested"]
    assert main.rows[0][3:5] == budget.rows[0][2:] == ["2", "16"]
    assert [row[0] for row in arm_tables(report).tables[0].rows] == ["1", "* 2", "4", "8", "? 16"]
    assert "not ruled out & untested" in as_latex([report]) and "? is untested" in printed(show_report, report)
    found = describe(report)["grids"][16]
    assert found["untested"] == found["within_budget"]["untested"] == (16,) and found["best_set"] == (2, 16)
    figures.one_grid(report, 16, one := Figure().add_subplot())
    figures.best_sets(report, every := Figure().add_subplot())
    assert {line.get_label(): list(line.get_xdata()) for line in one.get_lines()}["not ruled out"] == [2]
    assert {line.get_label(): list(line.get_ydata()) for line in every.get_lines()}["untested"] == [16, 16, 16]


def test_the_only_depth_with_repeats_is_untested_too():
    report = report_on([run for run in RUNS if run["depth"] == 16 or run["seed"] == 0])
    assert describe(report)["grids"][16]["untested"] == (1, 2, 4, 8, 16)


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_a_study_says_untested_only_with_one_seed(tmp_path, seeds):
    text = printed(show_report, of_study(sweep(**SMALL | {"seeds": seeds}, out=tmp_path)))
    assert ("? is untested" in text) == ("ruled out" not in text) == ("* 1" not in text) == (seeds == [0])


def test_hundreds_of_depths_fit_the_terminal():
    noise = np.random.default_rng(0).normal(0, 0.02, 400)
    report = report_on([{"width": 8, "depth": 5 + at // 2 * 1.25, "acc": 0.8 + each} for at, each in enumerate(noise)])
    assert max(map(len, printed(show_report, report).splitlines())) <= 80
    assert main_table(report).tables[0].rows[0][3].startswith("5-")


def test_a_long_cell_folds_between_its_numbers():
    numbers = [str(1001 * at) for at in range(100)]
    lines = printed(show_table, Table("", ["a", "b"], [["0.12345", " ".join(numbers)]])).splitlines()
    assert max(map(len, lines)) <= 80 and " ".join(lines).split() == ["a", "b", "0.12345", *numbers]
