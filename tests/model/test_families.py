"""A family that exists only here shows that one file and one line in the list are all that a family needs."""

import json
from dataclasses import dataclass

import pytest

import depthlaw
from depthlaw.errors import DepthlawError
from depthlaw.find.job import FindJob
from depthlaw.model import families
from depthlaw.model.family import Family, Guide
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import BatchNorm, LinearHead, PlainConvolution, ReLU, Shape
from depthlaw.model.widths import fitted
from depthlaw.settings.recipe import Recipe
from tests.helpers import SMALL

pytest.importorskip("torch")


@dataclass(frozen=True)
class Tower(LayeredNetwork):
    model = "tower"

    def stages(self):
        image, hidden = (Shape(each, self.grid, self.grid) for each in (self.inputs, self.channels))
        first, later = (
            (PlainConvolution(each, self.channels), BatchNorm(hidden), ReLU(hidden)) for each in (image, hidden)
        )
        return [Stage(first), Stage(later, self.depth - 1)]

    def head(self):
        return [LinearHead(Shape(self.channels, self.grid, self.grid), self.classes)]


class TowerFamily(Family):
    name = "tower"
    guide = Guide({"lr": 0.03, "warmup": 0.3}, rates=(), depths=(1, 2, 7), first_depths=(2, 7, 1), channels=3)

    def network(self, recipe, grid, depth, inputs, classes):
        tower = Tower(grid, depth, recipe.as_stored()["channels"] or 1, inputs, classes)
        return fitted(tower, recipe.values_target, recipe.macs_target)


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", (*families.FAMILIES, TowerFamily))


def test_a_new_family_is_swept_reported_and_exported(tmp_path):
    depthlaw.run_sweep(**SMALL, model="tower", out=tmp_path / "study")
    results = depthlaw.load(tmp_path / "study")
    summary = json.loads((tmp_path / "study/depth_law.json").read_text())
    assert summary["7/2"]["macs"] == 49 * (9 * 2 + 9 * 2 * 2 + 2 * 10) and "model tower" in " ".join(
        repr(results).split()
    )
    assert results.recommendation.acc > 0.2 and results.studies[0].manifest.format == 4
    assert all(results.export(tmp_path / name).is_file() for name in ("m.onnx", "m.safetensors"))


def test_find_takes_a_new_familys_recipe_and_depths(tmp_path):
    search = FindJob({"data": "sample", "model": "tower", "grids": [4], "out": tmp_path}).search
    assert search.first == [(4, 2), (4, 7), (4, 1)] and not search.tuner and len(search.setups) == 1
    assert (search.setup.training.warmup, search.setup.training.channels) == (0.3, 3)


def test_a_new_family_is_named_in_errors_and_lacks_the_settings_of_others():
    with pytest.raises(DepthlawError, match=r"FILE\.py:FUNCTION or tower"):
        depthlaw.run_sweep(model="towr")
    with pytest.raises(ValueError, match="pooling is a setting of the convnet, and tower has none"):
        Recipe(model="tower", pooling="even")
