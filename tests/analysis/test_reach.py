"""The depth at which one position sees the whole image."""

from dataclasses import replace
from itertools import count

import pytest
from matplotlib.figure import Figure

from depthlaw.analysis.findings import analyse
from depthlaw.analysis.noise import Arm
from depthlaw.model.families import network_of
from depthlaw.model.module_network import ModuleNetwork
from depthlaw.report import figures
from depthlaw.report.as_json import describe
from depthlaw.report.subject import Report, of_study
from depthlaw.settings.recipe import Recipe
from depthlaw.sweep import sweep
from tests.helpers import SMALL


@pytest.mark.parametrize("shape", [{}, {"kernel": 5}, {"dilation": 3}, {"model": "resnet"}, {"model": "plain"}])
def test_the_rules_depth_is_the_first_whose_model_sees_the_whole_image(shape):
    for grid in range(2, 40):
        stack = network_of(Recipe(**shape), grid, 1, 1, 10)
        assert stack.sight.reach_depth(grid) == next(d for d in count(1) if replace(stack, depth=d).reach == grid)


def test_a_resnet_that_peaks_at_its_reach_does_not_reject_the_rule(tmp_path):
    reach = {7: 1, 11: 2, 15: 3}
    arms = [Arm(n, d, 8, 0.9 - 0.1 * abs(d - best), 0.001) for n, best in reach.items() for d in range(1, 7)]
    report = Report("runs", tmp_path, arms, 0, analyse(arms, 0, sight=ModuleNetwork(7, 1, 1).sight))
    found = describe(report)
    assert found["rules"]["reach"]["status"] == "not rejected"
    assert {n: each["reach"] for n, each in found["grids"].items()} == reach
    figures.law(report, axes := Figure().add_subplot())
    assert [list(line.get_ydata()) for line in axes.get_lines() if line.get_label() == "reach"] == [[1, 2, 3]]


def test_a_study_of_resnets_counts_the_stem(tmp_path):
    pytest.importorskip("torch")
    study = sweep(**SMALL | {"grids": [7], "depths": [1], "seeds": [0], "epochs": 1}, model="resnet", out=tmp_path)
    assert of_study(study).findings.sight.reach_depth(7) == 1
