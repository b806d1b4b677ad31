import gc
import json
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import softmax

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.errors import DepthlawError
from depthlaw.model import linear_head
from depthlaw.model.linear_head import fit_head
from depthlaw.model.pretrained import PretrainedNetwork, count_blocks
from tests.helpers.in_process import run

torch = pytest.importorskip("torch")

import safetensors.torch
from torch.utils.flop_counter import FlopCounterMode

import depthlaw
from depthlaw.compute import estimate
from depthlaw.compute.training import RunGroup, train_models
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import grid_data
from depthlaw.engines.base import Progress, StoppedError
from depthlaw.engines.pytorch.engine import TorchEngine
from depthlaw.engines.pytorch.features import Backbone
from depthlaw.engines.pytorch.hub import from_hub
from depthlaw.engines.pytorch.modules import build_module
from depthlaw.engines.pytorch.resnet import seeded_model
from depthlaw.search.base import Setup
from depthlaw.settings.resnet import Architecture
from depthlaw.settings.sweep import Training

MODEL = "timm/resnet18.made_up"
MEAN, SD = [0.2, 0.5, 0.7], [0.1, 0.2, 0.4]
QUICK = {"model": MODEL, "data": "sample", "n_train": 100, "n_test": 50, "grids": [14], "seeds": [0], "jobs": 1}


@pytest.fixture(scope="module")
def hub_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    card = {"input_size": [3, 64, 64], "mean": MEAN, "std": SD, "crop_pct": 1, "interpolation": "bicubic"}
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18", "pretrained_cfg": card}))
    weights = seeded_model(Architecture.named(18, classes=7, zero_init=False), 0).state_dict()
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    safetensors.torch.save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1}, folder / "other.safetensors")
    return folder


@pytest.fixture
def hub(hub_files, monkeypatch, tmp_path):
    """Serves a ResNet-18 of random weights as if from the Hub. A file that is taken out of the dict cannot be had."""
    files = {name: hub_files / name for name in ("config.json", "model.safetensors")}
    monkeypatch.setattr("depthlaw.engines.pytorch.hub.hf_hub_download", lambda name, file, revision: files[file])
    monkeypatch.chdir(tmp_path)
    return files


@pytest.fixture
def passed(monkeypatch):
    """Lists the size of each batch that goes through a network."""
    sizes, features = [], Backbone.features

    def counted(self, images, grid):
        sizes.append(len(images))
        return features(self, images, grid)

    monkeypatch.setattr(Backbone, "features", counted)
    return sizes


def clothes():
    sample = load_sample()
    return Dataset("clothes", sample.images[::40], sample.labels[::40], sample.classes)


def group_of(dataset, grid=14, depth=1, seed=0, **settings):
    setup = Setup(Training(model=MODEL, **{"n_train": 60, "n_test": 30} | settings), dataset)
    return RunGroup(setup.settings, setup.network(grid, depth), (seed,), setup.manifest.images())


def trained(dataset, progress=None, **settings):
    group = group_of(dataset, **settings)
    data = grid_data(dataset, group.settings, group.network.grid)
    return train_models(TorchEngine("cpu"), group, data, progress or Progress())[0][:2]


@pytest.mark.parametrize(("name", "blocks", "depths"), [("18", 8, (1, 3, 8)), ("50", 16, (1, 4, 9))])
def test_costs_are_those_of_the_kept_blocks_and_the_head(name, blocks, depths):
    assert count_blocks(f"timm/resnet{name}.a1_in1k") == blocks
    for depth in depths:
        network = PretrainedNetwork.of(f"timm/resnet{name}.a1_in1k", 37, depth, 1, 6)
        module = build_module(network, 0).eval()
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            module(torch.zeros(1, 1, 37, 37))
        assert (len(module.blocks()), network.features) == (depth, module.fc.in_features)
        assert network.values == sum(each.numel() for each in module.parameters())
        assert network.macs == counter.get_total_flops() // 2
    assert PretrainedNetwork.of("timm/resnet18.a1_in1k", 256, 3, 3, 6).reach == 11 + 16 + 16 + 8 + 16


def made_up_features(images, features, signal):
    rng, labels = np.random.default_rng(0), np.arange(images) % 4
    values = rng.normal(0, signal, (4, features))[labels] + rng.normal(size=(images, features)) + 3
    return (values * rng.uniform(1, 20, features)).astype(np.float32), labels


@pytest.mark.parametrize("images", [40, 300])
def test_the_head_is_the_optimum_of_a_logistic_regression_on_standardised_features(images, monkeypatch):
    monkeypatch.setattr(linear_head, "PENALTIES", [0.03])
    features, labels = made_up_features(images, 64, 0.3)
    head, sd = fit_head(features, labels, 4, np.arange(images)), features.std(axis=0)
    errors = softmax(head.logits(features), axis=1) - np.eye(4)[labels]
    gradient = errors.T @ ((features - features.mean(axis=0)) / sd) / images + 0.03 * head.weight * sd
    assert np.abs(gradient).max() < 2e-4 and np.abs(errors.mean(axis=0)).max() < 2e-4


def test_the_penalty_follows_the_training_images():
    clear, noise = (fit_head(*made_up_features(100, 200, signal), 4, np.arange(100)) for signal in (1, 0))
    assert clear.loss < 0.01 and noise.loss > 1


@pytest.mark.parametrize("images", [1, 2, 9])
def test_a_head_fits_constant_features_and_absent_classes(images):
    head = fit_head(np.ones((images, 5), np.float32), np.ones(images, int), 3, np.arange(images))
    assert np.isfinite(head.bias).all() and head.logits(np.ones((1, 5))).argmax() == 1


def test_one_pass_serves_every_depth_seed_thread_and_split(hub, passed):
    dataset = clothes()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda data, depth: trained(data, grid=64, depth=depth, seed=depth), [dataset] * 3, (1, 2, 3)))
    assert sum(passed) == 90
    again, _ = trained(dataset, grid=64, n_train=100)
    assert sum(passed) == 130
    assert again.correct == trained(clothes(), grid=64, n_train=100)[0].correct
    passed.clear()
    trained(dataset, grid=8)
    trained(dataset, grid=8, detail=4)
    assert sum(passed) == 180
    assert len(pickle.dumps(dataset)) < 2 * dataset.images.nbytes
    store = weakref.ref(next(iter(dataset.derived.values())))
    del dataset
    gc.collect()
    assert store() is None


def test_the_pass_shows_its_progress_and_stops(hub, passed):
    class Impatient(Progress):
        def advance(self, images, training):
            super().advance(images, training)
            self.stop()

    dataset, progress = clothes(), Progress()
    with pytest.raises(StoppedError):
        trained(dataset, Impatient(), grid=96)
    assert 0 < sum(passed) < 60
    trained(dataset, progress, grid=96)
    assert sum(passed) == 90 and progress.passes == pytest.approx(group_of(dataset).passes)


def test_balance_takes_the_classes_shares_out_of_the_bias(hub):
    dataset = clothes()
    (_, plain), (result, balanced) = trained(dataset), trained(dataset, balance=True, metric="balanced")
    shares = grid_data(dataset, result.settings, 14).log_shares(10)
    np.testing.assert_allclose(plain.tensors["fc.bias"] - balanced.tensors["fc.bias"], shares, atol=1e-4)
    assert result.score == result.balanced.acc != result.acc


@pytest.mark.parametrize(("suffix", "grid"), [("onnx", 14), ("safetensors", 40)])
def test_an_export_has_the_runs_accuracy_and_needs_no_download(hub, suffix, grid):
    results = depthlaw.run_sweep(**QUICK | {"grids": [grid]}, depths=[3], split="official", out="study")
    ((stored,),) = results.studies[0].arms().values()
    original = from_hub(MODEL).model
    run("export", "study", "--to", f"model.{suffix}")
    hub.clear()
    test = load_sample().only(load_sample().official_test)
    np.savez("test.npz", x=test.images, y=test.labels)
    found = json.loads(run("predict", f"model.{suffix}", "--data", "test.npz", "--json").stdout)
    assert found["accuracy"] == pytest.approx(stored.test_acc, abs=0.002) and stored.test_acc > 0.55
    if suffix == "safetensors":
        module, images = depthlaw.load("model.safetensors"), torch.rand(2, 1, 28, 28)
        x = torch.nn.functional.interpolate(images, grid, mode="bicubic").repeat(1, 3, 1, 1)
        x = original.stem((x - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(SD).view(3, 1, 1))
        expected = module.network.fc(original.layer2[0](original.layer1(x)).mean(dim=(2, 3)))
        torch.testing.assert_close(module(images), expected, atol=1e-3, rtol=0)


def test_twelve_bits_in_sixteen_reach_the_network_from_0_to_1(hub):
    deep = clothes()
    deep = Dataset("deep", deep.images * np.uint16(16), deep.labels, deep.classes, value_range=(0, 65535))
    assert 0.99 < grid_data(deep, group_of(deep).settings, 28).images.max() <= 1


def test_a_study_claims_no_idle_setting_and_reports_without_pytorch(hub, tmp_path):
    flags = "--data sample --n-train 100 --n-test 50 --grids 7 14 --depths 1 2 8 --jobs 1 --out study"
    shown = run("sweep", "--model", MODEL, *flags.split()).stdout
    program = "import sys; sys.modules['torch'] = sys.modules['huggingface_hub'] = None\n"
    program += "from depthlaw.__main__ import main; main()"
    words = [sys.executable, "-c", program, "report", "study", "--json"]
    reported = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    for text in (shown, reported, *(path.read_text() for path in (tmp_path / "study").rglob("*.json"))):
        assert not any(word in text for word in ("epoch", "hidden_target", "batch", "PATH/TO", "optimiser"))


def test_other_weights_are_noticed(hub):
    np.savez("again.npz", x=clothes().images, y=clothes().labels)
    flags = QUICK | {"data": "again.npz", "out": "own"}
    depthlaw.run_sweep(**flags, depths=[1])
    hub["model.safetensors"] = hub["model.safetensors"].with_stem("other")
    with pytest.raises(DepthlawError, match="model_sha256 is"):
        depthlaw.run_sweep(**flags, depths=[2])
    with pytest.raises(DepthlawError, match="and the study was made with"):
        run("export", "own", "--depth", 1, "--to", "model.onnx")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"depths": [9]}, "has 8 blocks"),
        ({"flip": True, "shift": 1, "epochs": 2}, "Leave out epochs, flip, shift"),
        ({"macs_target": 10**6}, "Leave out macs_target"),
        ({"optimizer": "muon"}, "optimizer"),
        ({"model": "timm/vit_tiny.a"}, "is not a timm ResNet"),
        ({"model": "timm/resnet34.made_up"}, "is not a timm ResNet"),
        ({"engine": "cpu"}, "cpu engine has no model"),
    ],
)
def test_refusals(hub, flags, message):
    with pytest.raises(DepthlawError, match=message):
        depthlaw.run_sweep(**QUICK | flags)


def test_no_network_and_no_extra(hub, monkeypatch):
    hub.clear()
    with pytest.raises(DepthlawError, match="could not be had from Hugging Face"):
        depthlaw.run_sweep(**QUICK)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(DepthlawError, match=r"needs huggingface_hub.*\[resnet\]"):
        depthlaw.run_sweep(**QUICK)


def test_the_estimate_counts_one_pass_for_each_grid(hub, monkeypatch):
    dataset, engine = clothes(), TorchEngine("cpu")
    groups = [group_of(dataset, grid, depth) for grid in (8, 16) for depth in (1, 2, 3)]
    assert all(0 < seconds < 10 for seconds in estimate.time_groups(lambda _: engine, groups[:1]))
    monkeypatch.setattr(estimate, "pass_seconds", lambda engine, group: group.network.grid)
    monkeypatch.setattr(estimate, "head_seconds", lambda *sizes: 100)
    assert sum(estimate.time_groups(lambda _: engine, groups)) == pytest.approx(90 * (8 + 16) + 600, abs=1)


def test_find_says_how_many_blocks_are_enough_within_the_budget(cli, tmp_path):
    sample = load_sample()
    np.savez(tmp_path / "few.npz", x=sample.images[::30], y=sample.labels[::30])
    words = [
        "find",
        "--data",
        "few.npz",
        "--model",
        "timm/resnet18.a1_in1k",
        "--grids",
        32,
        "--time",
        "1h",
        "--out",
        "f",
    ]
    said, found = " ".join(cli(*words, "--max-values", 3e6).stdout.split()), depthlaw.load(tmp_path / "f")
    assert f"{found.final.depth} of the 8 blocks" in said and found.final.test_acc > 0.5 and found.final.epochs == 1
    assert [arm.depth for arm in found.report_set.reports[0].arms] == [1, 2, 3, 4, 5, 6]
    assert json.loads(cli("predict", "f", "--data", "few.npz", "--json").stdout)["accuracy"] > 0.7
    assert "is frozen" in cli(*words, "--epochs", 3).stderr


def test_a_cached_model_needs_no_hub_and_its_study_keeps_to_its_commit(hub_files, monkeypatch, tmp_path):
    cache = tmp_path / f"cache/models--{MODEL.replace('/', '--')}"
    (cache / "refs").mkdir(parents=True)
    for commit, weights in (("a" * 40, "model.safetensors"), ("b" * 40, "other.safetensors")):
        (folder := cache / "snapshots" / commit).mkdir(parents=True)
        (folder / "config.json").symlink_to(hub_files / "config.json")
        (folder / "model.safetensors").symlink_to(hub_files / weights)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr("depthlaw.engines.pytorch.hub.hf_hub_download", lambda *_, **__: pytest.fail("asked the Hub"))
    (cache / "refs/main").write_text("a" * 40)
    first = depthlaw.run_sweep(**QUICK, depths=[1], out=tmp_path / "s")
    assert json.loads((tmp_path / "s/study.json").read_text())["revision"] == "a" * 40
    (cache / "refs/main").write_text("b" * 40)
    assert depthlaw.load(tmp_path / "s").trained().card.acc == first.recommendation.acc
