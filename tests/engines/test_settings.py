"""Every setting meets every engine, from the one list of declarations."""

import numpy as np
import pytest

from depthlaw.compute.training import RunGroup, train_group
from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import at_grid, grid_data
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Progress, check_implemented
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError
from depthlaw.model.families import network_of
from depthlaw.model.stack import Stack
from depthlaw.model.weights import initial_weights
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.study import Settings
from depthlaw.sweep import sweep
from tests.helpers import SMALL, made_up_data, train

EXAMPLES = {
    "split": {"split": "official"},
    "epochs": {"epochs": 3},
    "batch": {"batch": 5},
    "lr": {"lr": 0.02},
    "schedule": {"schedule": "linear"},
    "hidden_target": {"hidden_target": 100, "channels": None},
    "channels": {"channels": 3},
    "outside": {"outside": "zero"},
    "head": {"head": "pooled"},
    "residual": {"residual": False},
    "warmup": {"warmup": 0.9},
    "head_lr": {"head_lr": "scaled"},
    "branch_gain": {"branch_gain": "scaled"},
    "weight_decay": {"weight_decay": 0.7},
    "detail": {"detail": 3},
    "values_target": {"values_target": 3000, "channels": None},
    "macs_target": {"macs_target": 9000, "channels": None},
    "model": {"model": "plain", "residual": False},
    "kernel": {"kernel": 5},
    "dilation": {"dilation": 2},
    "held_out_from": {"held_out_from": 30},
    "downsample": {"downsample": False, "model": "convnet", "residual": False},
    "pooling": {"pooling": "even", "model": "convnet", "residual": False},
    "optimizer": {"optimizer": "muon"},
    "flip": {"flip": True},
    "shift": {"shift": 2},
    "label_smoothing": {"label_smoothing": 0.3},
    "balance": {"balance": True},
    "erase": {"erase": 3},
    "light": {"light": True},
}
RESNET = {"model": "resnet", "norm": "chunk", "residual": False}
OF_UNITS = {
    "widening": ({"model": "mobile", "residual": False}, {"widening": 1.5}),
    "adam_share": ({"model": "mobile", "residual": False, "optimizer": "muon"}, {"adam_share": 0.5}),
    "stages": (RESNET, {"stages": 2}),
    "block": (RESNET, {"block": "bottleneck"}),
    "zero_init": (RESNET, {"zero_init": True}),
}
OF_TRAINING = [key for key in Recipe.declared() if key not in ("metric", "norm", *OF_UNITS)]
TORCH_ONLY = ("model", "kernel", "dilation")
NOT_FOR_THE_FAST_STACK = ("optimizer", "flip", "shift", "label_smoothing", "balance", "erase", "light")
BASE = {"epochs": 2, "batch": 6, "lr": 0.003, "channels": 10, "residual": True, "n_train": 10, "n_test": 2}
SAMPLE = load_sample()
FEW = SAMPLE.only(np.arange(0, len(SAMPLE), 101))


def run_with(engine, changes, grid=7):
    settings = Settings(**BASE | changes, data="", arithmetic="")
    data = grid_data(FEW, settings, grid)
    (run,) = train_group(
        engine, RunGroup(settings, network_of(settings, grid, 2, 1, 10), (0,), len(data.labels)), data, Progress()
    )
    return run


@pytest.mark.parametrize("key", [key for key in OF_TRAINING if key not in ("downsample", "pooling")])
def test_no_engine_ignores_a_setting_and_all_agree_on_it(engine, key):
    if key in TORCH_ONLY or (key in NOT_FOR_THE_FAST_STACK and engine.name != "dense"):
        with pytest.raises(DepthlawError, match=f"engine has no {key}"):
            check_implemented(Recipe(**EXAMPLES[key]), engine.name, engine.implements)
        return
    if key in NOT_FOR_THE_FAST_STACK:
        assert run_with(engine, EXAMPLES[key]).hashes != run_with(engine, {}).hashes
        return
    assert key in engine.implements or not Recipe.declared()[key].engine
    run, on_cpu = run_with(engine, EXAMPLES[key]), run_with(CpuEngine(), EXAMPLES[key])
    assert on_cpu.hashes != run_with(CpuEngine(), {}).hashes
    assert run.loss == pytest.approx(on_cpu.loss, rel=2e-5)
    assert run.hashes == on_cpu.hashes or engine.name == "dense"


@pytest.mark.parametrize("key", OF_TRAINING)
def test_the_torch_engine_has_every_setting(key):
    engine = pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    assert key in engine.implements or not Recipe.declared()[key].engine
    run = run_with(engine, EXAMPLES[key])
    others = (
        {"model": "convnet", "residual": False} if key in ("downsample", "pooling") else {"residual": key != "model"}
    )
    assert run.hashes != run_with(engine, others).hashes
    assert key in TORCH_ONLY or run.loss == pytest.approx(run_with(DenseEngine(), EXAMPLES[key]).loss, rel=2e-5)


@pytest.mark.parametrize("key", OF_UNITS)
def test_every_engine_has_the_settings_of_the_families_of_units(engine, key):
    family, change = OF_UNITS[key]
    run, on_cpu = (run_with(each, family | change, 14) for each in (engine, CpuEngine()))
    assert on_cpu.hashes != run_with(CpuEngine(), family, 14).hashes
    assert run.loss == pytest.approx(on_cpu.loss, rel=1e-3)
    assert run.hashes == on_cpu.hashes or engine.name == "dense"


def test_a_setting_that_an_engine_lacks_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(CpuEngine, "implements", CpuEngine.implements - {"weight_decay"})
    with pytest.raises(DepthlawError, match="the cpu engine has no weight_decay"):
        sweep(**SMALL, engine="cpu", weight_decay=0.1, out=tmp_path)
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("channels", [5, 10])
def test_the_recipe_matches_pytorchs_adamw(engine, channels):
    torch = pytest.importorskip("torch")
    scaled = {"head_lr": "scaled", "branch_gain": "scaled", "residual": True, "schedule": "linear"}
    recipe = Recipe(epochs=3, batch=4, lr=0.004, warmup=0.5, weight_decay=2, channels=channels, **scaled)
    stack = Stack.of(recipe, 12, 3, 1, 4)
    data, shape = made_up_data(stack, 8), (channels, 12, 12)
    ours = train(engine, stack, recipe, data)[0].weights()[0]

    start = initial_weights(stack, 0).tensors
    start |= {f"layers.{at}.gain": np.full(stack.hidden, gain) for at, gain in enumerate((1, 3**-0.5, 3**-0.5))}
    theirs = {name: torch.tensor(each, dtype=torch.float64, requires_grad=True) for name, each in start.items()}
    kernels, gains, biases = ([theirs[f"layers.{at}.{name}"] for at in range(3)] for name in ("kernel", "gain", "bias"))
    head, head_bias = theirs["head"], theirs["head_bias"]
    groups = [
        {"params": kernels},
        {"params": [head], "lr": 0.004 * 392 / (channels * 144)},
        {"params": [*gains, *biases, head_bias], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, lr=0.004, weight_decay=2)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda t: (1 - t / 6) * min(1, (t + 1) / 3))
    rng, functional = np.random.default_rng(991), torch.nn.functional
    for batch in np.concatenate([rng.permutation(8) for _ in range(3)]).reshape(6, 4):
        h = torch.tensor(data.images[batch]).double()
        for at, (kernel, gain, bias) in enumerate(zip(kernels, gains, biases, strict=True)):
            z = functional.conv2d(h, (kernel[:-1] - kernel[-1]).view(-1, channels, 3, 3).transpose(0, 1), padding=1)
            h = (functional.layer_norm(z, shape, gain.view(shape), bias.view(shape)) + (h if at else 0)).relu()
        optimiser.zero_grad()
        functional.cross_entropy(h.flatten(1) @ head + head_bias, torch.tensor(data.labels[batch]).long()).backward()
        optimiser.step()
        schedule.step()
    for found, expected in zip(ours.arrays(), theirs.values(), strict=True):
        np.testing.assert_allclose(found, expected.detach(), rtol=0, atol=2e-5)


@pytest.mark.parametrize(("size", "detail", "grid"), [(28, 7, 14), (28, 7, 28), (9, 4, 7), (61, 59, 60)])
def test_detail_averages_and_then_enlarges(size, detail, grid):
    images = np.random.default_rng(0).integers(0, 65536, (3, size, size, 1), np.uint16)
    dataset = Dataset("", images, np.int32([0, 1, 0]), ("a", "b"))
    parts = split_dataset(dataset, "pooled")
    expected = images[[*parts.train, *parts.held_out], ..., 0].astype(float)
    for side in (detail, detail, grid, grid):
        expected = expected.repeat(side, 2).reshape(3, expected.shape[1], side, -1).mean(3).swapaxes(1, 2)
    expected = (expected - expected[:2].mean()) / expected[:2].std()
    np.testing.assert_allclose(at_grid(dataset, parts, grid, detail).images[:, 0], expected, atol=1e-5)
    assert at_grid(dataset, parts, detail, detail).sha256 == at_grid(dataset, parts, detail).sha256


@pytest.mark.parametrize("cost", ["values", "macs"])
def test_a_target_gives_the_most_channels_that_fit(cost):
    for grid, depth in ((7, 1), (7, 9), (14, 4), (28, 64)):
        stack = Stack.of(Recipe(**{f"{cost}_target": 60_000}), grid, depth, 3, 10)
        assert getattr(stack, cost) <= 60_000 < getattr(Stack(grid, depth, stack.channels + 1, 3), cost)
    assert stack.channels == 0
