"""A family that exists only here shows that a list of layers is all that the engines and the export need."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.deploy.onnx_files import OnnxModel, as_onnx
from depthlaw.deploy.safetensors_files import as_safetensors, read_safetensors
from depthlaw.engines.base import Progress
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.dense import DenseEngine, DenseNetwork
from depthlaw.errors import DepthlawError
from depthlaw.model.convnet import Convnet
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import (
    AveragePool,
    BatchNorm,
    Convolution,
    GlobalAveragePool,
    Layer,
    LayerNorm,
    LinearHead,
    PlainConvolution,
    ReLU,
    Residual,
    Shape,
)
from depthlaw.model.module_network import ModuleNetwork
from depthlaw.model.schedule import HEAD, KERNELS, OTHERS
from depthlaw.model.stack import Stack, StackFamily
from depthlaw.model.weights import initial_weights
from depthlaw.model.widths import fitted, most_channels
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import RunKey
from tests.helpers import made_up_data, train


@dataclass(frozen=True)
class Widening(LayeredNetwork):
    """Has a 5x5 block, a block that doubles the width, and then residual blocks with the ReLU inside the branch."""

    model = "widening"

    def stages(self):
        image, narrow, wide = (Shape(each, self.grid, self.grid) for each in (self.inputs, *self.widths()))
        return [
            Stage((Convolution(image, narrow.channels, size=5), LayerNorm(narrow), ReLU(narrow))),
            Stage((Convolution(narrow, wide.channels), LayerNorm(wide), ReLU(wide))),
            Stage((Residual(wide, (Convolution(wide, wide.channels), LayerNorm(wide), ReLU(wide))),), self.depth - 2),
        ]

    def head(self):
        pool = GlobalAveragePool(self.stages()[-1].block[-1].output)
        return [pool, LinearHead(pool.output, self.classes)]

    def widths(self):
        return self.channels, 2 * self.channels


class Unknown(Layer):
    """No engine has this kind of layer."""


class WithUnknown(Stack):
    def head(self):
        return [Unknown(Shape(self.channels, self.grid, self.grid)), *super().head()]


@dataclass(frozen=True)
class TwoInABranch(Widening):
    """Averages its images down to `depth` pixels a side, and then has a shortcut around two convolutions."""

    def stages(self):
        first = PlainConvolution(Shape(self.inputs, self.grid, self.grid), self.channels)
        small = Shape(self.channels, self.depth, self.depth)
        half = (PlainConvolution(small, self.channels), BatchNorm(small), ReLU(small))
        return [Stage((first, AveragePool(first.output, self.depth))), Stage((Residual(small, 2 * half),))]


class WithoutRelus(Convnet):
    def stages(self):
        return [Stage(stage.block[:-1]) for stage in super().stages()]


class WithLateShortcuts(Convnet):
    def stages(self):
        first, *later = super().stages()
        return [first, *(Stage((Residual(stage.block[0].input, stage.block),)) for stage in later)]


WIDENING = Widening(grid=6, depth=4, channels=2, inputs=3, classes=4)
RECIPE = Recipe(epochs=2, batch=5, weight_decay=1)


def model_of(network, weights, monkeypatch):
    """Returns a model whose card names the network, and leaves images as they are."""
    monkeypatch.setattr(StackFamily, "network", lambda *_: network)
    settings = Settings(data="", arithmetic="", n_train=1, n_test=1)
    run = SweptRun(settings=settings, key=RunKey(network.grid, network.depth, 0), channels=2, mean=0, sd=1)
    shape = (network.grid, network.grid, network.inputs)
    return Model(Card(shape=shape, classes=tuple("abcd"), acc=None, origin=run), weights)


def test_the_stacks_tensors_keep_their_names_shapes_groups_and_order():
    assert [tensor[:3] for tensor in Stack(4, 2, 5, 3, 7, residual=True).tensors] == [
        ("layers.0.kernel", (3 * 5 * 9 + 1,), KERNELS),
        ("layers.0.gain", (80,), OTHERS),
        ("layers.0.bias", (80,), OTHERS),
        ("layers.1.kernel", (5 * 5 * 9 + 1,), KERNELS),
        ("layers.1.gain", (80,), OTHERS),
        ("layers.1.bias", (80,), OTHERS),
        ("head", (80, 7), HEAD),
        ("head_bias", (7,), OTHERS),
    ]


def test_costs_and_reach_are_read_from_the_layers():
    network = Widening(grid=12, depth=4, channels=2, inputs=3, classes=4)
    taps = 25 * 3 * 2 + 9 * 2 * 4 + 2 * 9 * 4 * 4
    assert network.macs == 144 * taps + 4 * 4
    assert network.values == taps + 4 + 2 * 144 * (2 + 3 * 4) + 4 * 4 + 4
    assert network.values == sum(array.size for array in initial_weights(network, 0).arrays())
    assert (network.reach, network.features, WIDENING.reach) == (11, 4, 6)
    assert [fitted(network, None, network.macs - less).channels for less in (0, 1)] == [2, 1]


@pytest.mark.parametrize(("most", "found"), [(0, 0), (1, 1), (11, 11), (16, 16), (31, 31), (32, 32), (1000, 32)])
def test_the_search_for_a_width_stops_at_its_limit(most, found):
    assert most_channels(lambda channels: channels <= most, limit=32) == found


def test_dense_and_torch_train_a_new_family_alike():
    torch_engine = pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    data = made_up_data(WIDENING, 13)
    dense, torch = (train(engine, WIDENING, RECIPE, data)[0].weights()[0] for engine in (DenseEngine(), torch_engine))
    assert list(dense.tensors) == list(torch.tensors) == [tensor.name for tensor in WIDENING.tensors]
    for tensor in WIDENING.tensors:
        np.testing.assert_allclose(dense[tensor], torch[tensor], atol=3e-5, err_msg=tensor.name)
        assert not np.array_equal(dense[tensor], initial_weights(WIDENING, 0)[tensor])


def test_a_new_family_is_exported_in_both_formats(tmp_path, monkeypatch):
    data, reference = made_up_data(WIDENING, 13), DenseNetwork(WIDENING)
    (weights,) = train(DenseEngine(), WIDENING, RECIPE, data)[0].weights()
    model = model_of(WIDENING, weights, monkeypatch)
    logits, _ = reference.forward(weights, reference.matrices(weights), data.images)
    np.testing.assert_allclose(OnnxModel(as_onnx(model), Path())(data.images), logits, atol=1e-4)
    (tmp_path / "m.safetensors").write_bytes(as_safetensors(model))
    assert read_safetensors(tmp_path / "m.safetensors", None).state.sha256() == weights.sha256()


def test_two_convolutions_in_one_branch_have_weights_of_their_own():
    network = TwoInABranch(grid=8, depth=4, channels=2)
    names = [tensor.name for tensor in network.tensors if tensor.name.endswith(("kernel", "bias"))]
    assert names[1:5] == ["layers.1.kernel", "layers.1.bias", "layers.1.1.kernel", "layers.1.1.bias"]
    assert len(initial_weights(network, 0).tensors) == len(network.tensors)


def test_an_average_pool_widens_the_reach_of_later_layers():
    assert TwoInABranch(grid=64, depth=16, channels=2).reach == 3 + 3 + 2 * 2 * 4


@pytest.mark.parametrize(("grid", "side"), [(8, 4), (7, 4), (10, 4), (11, 3), (5, 2), (9, 7)])
def test_an_average_pool_in_the_middle_is_exported(grid, side, monkeypatch):
    network = TwoInABranch(grid, side, channels=2, inputs=3, classes=4)
    images, reference, weights = made_up_data(network, 3).images, DenseNetwork(network), initial_weights(network, 0)
    found = OnnxModel(as_onnx(model_of(network, weights, monkeypatch)), Path())(images)
    np.testing.assert_allclose(found, reference.forward(weights, {}, images)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("chosen", "network", "what"),
    [
        (CpuEngine, WIDENING, "the model widening"),
        (CpuEngine, WithUnknown(4, 1, 2), "the model stack"),
        (CpuEngine, WithoutRelus(4, 2, 2), "the model convnet"),
        (CpuEngine, WithLateShortcuts(4, 2, 2), "the model convnet, from its layers Residual"),
        (CpuEngine, ModuleNetwork(4, 1, 2), "the model resnet"),
        (CpuEngine, Stack(4, 1, 2, kernel=5), "a convolution that is dilated or not 3x3"),
        (CpuEngine, Stack(4, 1, 2, dilation=2), "a convolution that is dilated or not 3x3"),
        (DenseEngine, ModuleNetwork(4, 1, 2), "the model resnet"),
        (DenseEngine, Stack(4, 1, 2, dilation=2), "a dilated convolution"),
    ],
)
def test_an_engine_refuses_a_network_that_it_cannot_train(chosen, network, what):
    with pytest.raises(DepthlawError, match=f"cannot train {what}"):
        chosen().trainer(network, RECIPE, made_up_data(network, 2), [], Progress())


def test_a_layer_of_an_unknown_kind_is_never_skipped(monkeypatch):
    network = WithUnknown(4, 1, 2, classes=4)
    with pytest.raises(DepthlawError, match="cannot write the layer Unknown"):
        as_onnx(model_of(network, initial_weights(network, 0), monkeypatch))
    with pytest.raises(DepthlawError, match="dense engine cannot train the layer Unknown"):
        train(DenseEngine(), network, RECIPE, made_up_data(network, 2))
    torch_engine = pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    with pytest.raises(DepthlawError, match="torch engine cannot train the layer Unknown"):
        train(torch_engine, network, RECIPE, made_up_data(network, 2))
