"""The convnet and its settings in sweeps: which engine trains them, what is refused, and what is exported."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from depthlaw.analysis.series import series_of
from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.deploy.onnx_files import OnnxModel, as_onnx
from depthlaw.engines.choice import engine_name_for
from depthlaw.engines.dense import DenseEngine, DenseNetwork
from depthlaw.errors import DepthlawError
from depthlaw.model.convnet import ConvnetFamily
from depthlaw.model.families import network_of
from depthlaw.model.resnet import ResNetFamily
from depthlaw.report.advice import as_command, flags_of_series
from depthlaw.report.collect import collect
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.request import load_request
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import RunKey
from depthlaw.sweep import sweep
from tests.helpers import ROOT, SMALL, hashes, in_process, load_config, made_up_data, scoring_studies, train

FEW = SMALL | {"grids": [7], "depths": [2], "seeds": [0], "channels": 4}


def settings_of(**recipe):
    return Settings(data="", arithmetic="1", n_train=1, n_test=1, **recipe)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "convnet", "head": "pooled"}, "head is a setting of the stack, and convnet has none"),
        ({"model": "convnet", "hidden_target": 9}, "hidden_target .* Give --channels"),
        ({"pooling": "even"}, "pooling is a setting of the convnet, and stack has none"),
        ({"model": "convnet", "pooling": "even", "downsample": False}, "needs a convnet that downsamples"),
        ({"downsample": False}, "downsample is a setting of the convnet, and stack has none"),
        ({"model": ["stack", "resnet"], "downsample": False}, "downsample is a setting of the convnet"),
        ({"grids": [7, 65]}, "at most 64 for the stack; got 65"),
        ({"model": "convnet", "grids": [257]}, "256"),
        ({"shift": 7}, "shift 7 would move an image out of grid 7"),
        ({"shift": 1.5}, "whole number of pixels"),
        ({"label_smoothing": 1}, "label_smoothing"),
        ({"metric": ["accuracy", "balanced"]}, "takes one value"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(flags, message):
    with pytest.raises(DepthlawError, match=message):
        load_request(**flags)


def test_the_defaults_suit_the_model_and_the_optimizer():
    assert network_of(load_config(model="convnet", grids=[256]), 256, 64, 3, 10).channels == 32
    assert [load_config(**flags).lr for flags in ({}, {"optimizer": "muon"})] == [0.001, 0.12]
    assert load_config(optimizer="muon", lr=0.001).lr == 0.001


def test_only_a_study_that_uses_something_new_has_format_three():
    assert settings_of().format() == 1
    assert settings_of().model_dump().keys().isdisjoint({"downsample", "optimizer", "flip", "shift", "metric"})
    for recipe in ({"model": "convnet"}, {"shift": 0.1}, {"metric": "balanced"}, {"balance": True}):
        assert settings_of(**recipe).format() == 3


def test_auto_picks_an_engine_that_has_what_is_asked_for():
    recipes = [Recipe(metric="balanced"), Recipe(flip=True), Recipe(model="convnet", flip=True), Recipe(model="resnet")]
    assert [engine_name_for(recipe, "auto") for recipe in recipes] == ["auto", "torch", "auto", "torch"]
    assert {engine_name_for(recipe, "cuda") for recipe in recipes} == {"cuda"}


@pytest.mark.parametrize(
    ("grid", "depth", "downsample"), [(26, 1, True), (26, 5, True), *((grid, 1, False) for grid in range(3, 15))]
)
def test_the_graph_has_the_norm_folded_in_and_gives_the_references_logits(grid, depth, downsample):
    settings = settings_of(model="convnet", channels=3, downsample=downsample, epochs=2, lr=0.05)
    network = network_of(settings, grid, depth, 3, 4)
    data, reference = made_up_data(network, 9), DenseNetwork(network)
    (weights,) = train(DenseEngine(), network, settings, data)[0].weights()
    run = SweptRun(settings=settings, key=RunKey(grid, depth, 0), channels=3, mean=0, sd=1)
    content = as_onnx(Model(Card(shape=(grid, grid, 3), classes=tuple("abcd"), acc=None, origin=run), weights))
    logits, _ = reference.forward(weights, {}, data.images)
    np.testing.assert_allclose(OnnxModel(content, Path())(data.images), logits, atol=1e-4)
    operators = [node.op_type for node in onnx.load_model_from_string(content).graph.node]
    assert set(operators[operators.index("Conv") :]) <= {"Conv", "MaxPool", "AveragePool", "Relu", "Flatten", "Gemm"}


def test_the_shipped_recipe_is_tuned_exported_and_predicts(tmp_path):
    flags = FEW | {"channels": None, "macs_target": 20_000, "lr": [0.05, 0.1], "tune": "lr"}
    (series,) = series_of(sweep("convnet", **flags, out=tmp_path / "e"))
    (run,) = series.all_runs()
    assert run.format == 3 and run.acc > 0.3
    found = []
    for model in (tmp_path / "m.onnx", tmp_path / "m.safetensors"):
        assert f"accuracy {run.acc:.4f}" in in_process.run("export", tmp_path / "e", "--to", model).output
        found.append(json.loads(in_process.run("predict", model, "--data", "sample", "--json").output))
    assert found[0] == found[1] and found[0]["accuracy"] > 0.3


def test_a_list_gives_each_model_its_own_settings_and_its_command_resumes(tmp_path):
    flags = FEW | {"residual": True, "downsample": False, "optimizer": "muon", "lr": 0.001, "engine": "dense"}
    trials = sweep(**flags, model=["stack", "convnet"], out=tmp_path)
    studies = {study.settings.model: study for study in scoring_studies(trials)}
    found = {name: (study.settings.residual, study.settings.downsample) for name, study in studies.items()}
    assert found == {"stack": (True, True), "convnet": (True, False)}
    command = as_command("sweep", flags_of_series(series_of(trials)[0]) | {"grids": 7, "depths": 2, "seeds": 0})
    assert "2 stored, 0 to train" in " ".join(in_process.run(*shlex.split(command)[1:]).output.split())


def test_moves_change_the_weights_and_leave_the_order_of_the_images(tmp_path):
    plain, moved = (sweep(**FEW, engine="dense", shift=shift, out=tmp_path / str(shift)) for shift in (0, 1))
    assert hashes(plain) != hashes(moved)
    assert plain.runs[7, 2, 0].hashes.order == moved.runs[7, 2, 0].hashes.order


def test_an_experiment_from_before_the_convnet_had_shortcuts_goes_on_without_them(tmp_path, monkeypatch):
    flags = FEW | {"residual": True, "model": ["stack", "convnet"], "out": tmp_path}
    with monkeypatch.context() as earlier:
        earlier.setattr(ConvnetFamily, "own_settings", ("downsample", "pooling"))
        begun = sweep(**flags).experiment
    assert begun.format == 3 and sweep(**flags).experiment == begun


@pytest.mark.parametrize("named", [True, False])
def test_a_resnet_study_with_norms_over_the_batch_goes_on_and_a_new_one_needs_no_pytorch(tmp_path, monkeypatch, named):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    flags = FEW | {"model": "resnet", "out": tmp_path / "study" if named else None}
    with monkeypatch.context() as earlier:
        earlier.setattr(ResNetFamily, "new_study_defaults", {})
        begun = sweep(**flags)
    extended = sweep(**flags | {"seeds": [0, 1]})
    assert extended.folder == begun.folder and [run.engine for run in extended.runs.values()] == ["torch"] * 2
    assert sweep(**flags | {"out": tmp_path / "new"}).settings.arithmetic == "1"


def test_a_resnet_takes_the_new_settings(tmp_path):
    pytest.importorskip("torch")
    flags = FEW | {"model": "resnet", "depths": [1], "epochs": 12, "flip": True, "shift": 0.1, "balance": True}
    trials = sweep(**flags, norm="batch", optimizer=["adam", "muon"], out=tmp_path)
    adam, muon = (study.runs[7, 1, 0] for study in trials.studies.values())
    assert adam.hashes.weights != muon.hashes.weights
    assert muon.engine == "torch" and muon.loss[-1] < muon.loss[0]


def test_each_arm_knows_the_share_of_its_target_that_it_uses():
    (report,) = collect([ROOT / "results/published/convnet-fashion"]).reports
    assert [arm.filled for arm in report.arms] == [arm.macs / 2e6 for arm in report.arms]
