"""Networks of units are held against the float64 reference, and against themselves on every path and thread count."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from depthlaw.compute.training import train_epochs
from depthlaw.data.grids import GridData, ScaledOnDemand
from depthlaw.engines.base import Progress, StoppedError
from depthlaw.engines.cpu import units
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.dense import DenseEngine, DenseNetwork
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.model.convnet import Convnet
from depthlaw.model.mobile import Mobile
from depthlaw.model.resnet import ResNet
from depthlaw.model.weights import initial_weights
from depthlaw.settings.recipe import Recipe
from tests.helpers import generic_weights, in_float64, made_up_data, train
from tests.helpers.engines import EXACT, make_engine
from tests.helpers.golden import UNIT_CASES, golden_units_hash, stored_hashes

ALL_BUT_ERASING = {
    "optimizer": "muon",
    "flip": True,
    "shift": 0.3,
    "label_smoothing": 0.1,
    "balance": True,
    "light": True,
}
"""An erased square gives a max-pool equal values, of which engines that round differently pick different ones."""
EVERYTHING = ALL_BUT_ERASING | {"erase": 0.4}


def random_case(seed):
    rng = np.random.default_rng(seed)
    grid, depth, channels, classes = map(int, rng.integers((2, 1, 1, 2), (30, 6, 14, 20)))
    downsample, extra_parts = seed % 4 > 0, int(rng.integers(4096))
    network = Convnet(grid, depth, channels, int(rng.choice([1, 3])), classes, downsample, extra_parts)
    return network, int(rng.integers(1, 40))


def random_case_with_shortcuts(seed):
    """These are small, since among a million ReLU inputs one is within rounding of zero, where the gradient jumps."""
    rng = np.random.default_rng(seed)
    grid, depth, channels, classes, batch = map(int, rng.integers((5, 2, 2, 2, 8), (16, 6, 14, 20, 16)))
    sizes, flags = (grid, depth, channels, int(rng.choice([1, 3])), classes), rng.integers(2, size=2).astype(bool)
    networks = [
        Mobile(*sizes, widening=rng.choice([1, 1.5, 2.5]), extra_parts=int(rng.integers(4096))),
        ResNet(*sizes, blocks=(depth // 2, depth - depth // 2), has_bottlenecks=seed % 2, is_plain=all(flags)),
        Convnet(grid, depth + 2, *sizes[2:], downsample=flags[0], residual=True),
    ]
    return networks[seed % 3], batch + 16 * int(rng.integers(2))


ODD = [random_case(seed) for seed in range(8)]
WITH_SHORTCUTS = [random_case_with_shortcuts(seed) for seed in range(12)]
EXTREME = [
    (Convnet(2, 2, 1, classes=2), 7),
    (Convnet(3, 2, 133, 3), 17),
    (Convnet(7, 2, 45, 4, classes=300), 3),
    (Convnet(4, 16, 6), 9),
    (Convnet(67, 1, 5, 3), 2),  # Its pool has a window of 16, and drops three rows and columns.
    (Convnet(256, 2, 2), 1),
    (Convnet(3, 2, 4, downsample=False), 131),
    (Convnet(35, 2, 5, 3, pools_evenly=True), 18),  # Its second block pools by 4, and that of the next by 8.
    (Convnet(150, 2, 3, pools_evenly=True), 2),
    (Convnet(13, 5, 6, 3, pools_evenly=True), 17),
    (Mobile(2, 2, 3), 15),
    (Mobile(67, 5, 3, 3), 9),  # Its stem has a stride of 4.
    (Mobile(10, 2, 75, 3), 12),
    (ResNet(9, 3, 19, 3, blocks=(1, 1, 1)), 10),
]
ILL_CONDITIONED = [(Convnet(2, 2, 1, classes=2), 1), (Convnet(4, 64, 2), 2)]
"""On these even NumPy's float32 gradient is 1% and 11% from the float64 one, so only their bits are compared."""


def name(case):
    network, batch = case
    return f"{network.model}-{network.grid}x{network.channels}-depth{network.depth}-batch{batch}"


@pytest.fixture(params=EXACT)
def exact_engine(request, monkeypatch):
    return make_engine(request.param, request, monkeypatch)


@pytest.mark.parametrize("case", ODD + WITH_SHORTCUTS + EXTREME, ids=name)
def test_loss_gradient_and_prediction_match_float64(case):
    network, count = case
    weights, data = generic_weights(network), made_up_data(network, count)
    recipe, exact = Recipe(model="convnet", batch=count, label_smoothing=0.2, balance=True), in_float64(weights)
    batch = (data.images.astype(np.float64), data.labels, 0.2, data.log_shares(network.classes))
    loss, gradient = DenseNetwork(network).gradient(exact, *batch)
    trainer = CpuEngine().trainer(network, recipe, data, [weights], Progress())
    reference = DenseEngine().trainer(network, recipe, data, [exact], Progress())
    np.testing.assert_array_equal(trainer.predict(), reference.predict())

    # With no correction for the second moment, Adam's first step is 0.1 * rate * gradient / 1e-8.
    assert trainer.epoch(np.arange(count)[None], np.array([[[1e-2, 0, 0]] * 3]))[0] == pytest.approx(loss, rel=1e-5)
    after = trainer.weights()[0]
    for tensor in (each for each in network.tensors if each.rate_group is not None):
        # Rounding grows with each norm that the gradient passes through.
        # A bias that the next norm takes away again has no gradient but its rounding, so it goes by its unit's gain.
        gain = gradient.tensors.get(tensor.name.replace("bias", "gain"), 0)
        tolerance = 1e-5 * (2 + network.depth) * max(np.abs(gradient[tensor]).max(), np.abs(gain).max())
        found = (exact[tensor] - after[tensor]) / 1e5
        np.testing.assert_allclose(found, gradient[tensor], rtol=0, atol=tolerance, err_msg=tensor.name)


def ragged(case, **changes):
    """Returns a recipe of two epochs whose last batch is short, and its data."""
    network, batch = case
    recipe = Recipe(**{"model": "convnet", "batch": batch, "epochs": 2, "lr": 0.002, "weight_decay": 1} | changes)
    return recipe, made_up_data(network, batch + -(-batch // 3))


def assert_trains_like(other, case, initial, **changes):
    network, (recipe, data) = case[0], ragged(case, **changes)
    reference, expected = train(other, network, recipe, data, initial=[initial])
    trainer, losses = train(CpuEngine(), network, recipe, data)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    found, wanted = trainer.weights()[0], reference.weights()[0]
    for tensor in network.tensors:
        np.testing.assert_allclose(found[tensor], wanted[tensor], rtol=1e-4, atol=3e-5, err_msg=tensor.name)


@pytest.mark.parametrize("case", ODD + EXTREME[1:3], ids=name)
def test_muon_and_every_option_follow_float64(case):
    assert_trains_like(DenseEngine(), case, in_float64(initial_weights(case[0], 0)), **ALL_BUT_ERASING)


@pytest.mark.parametrize("case", ODD[:2], ids=name)
def test_adam_and_the_running_moments_follow_float64_past_the_tenth_step(case):
    assert_trains_like(DenseEngine(), case, in_float64(initial_weights(case[0], 0)), epochs=7, lr=0.0002)


@pytest.mark.parametrize("case", ODD[:3], ids=name)
def test_training_follows_pytorch(case):
    engine = pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    assert_trains_like(engine, case, initial_weights(case[0], 0), **ALL_BUT_ERASING)


@pytest.mark.parametrize("other", ["cpu", "torch"])
@pytest.mark.parametrize("case", WITH_SHORTCUTS[:6], ids=name)
def test_networks_with_shortcuts_train_alike_on_every_engine(case, other):
    """Their logits are compared, since Adam lets a bias that has no effect drift by its gradient's rounding."""
    network, (recipe, data) = case[0], ragged(case, **EVERYTHING)
    weights, model = generic_weights(network), DenseNetwork(network)
    reference, expected = train(DenseEngine(), network, recipe, data, initial=[in_float64(weights)])
    engine = CpuEngine() if other == "cpu" else pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    trainer, losses = train(engine, network, recipe, data, initial=[weights])
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    found, wanted = (model.forward(in_float64(each.weights()[0]), {}, data.images)[0] for each in (trainer, reference))
    np.testing.assert_allclose(found, wanted, atol=2e-3 * np.abs(wanted).max())


def outcome(engine, case, cores=(1,), data=None):
    """Trains two epochs, taking each number of cores in turn, and returns the weights' hash, losses and guesses."""
    network, progress = case[0], Progress()
    recipe, made_up = ragged(case, **EVERYTHING)
    trainer = engine.trainer(network, recipe, data or made_up, [initial_weights(network, 0)], progress)
    epochs, losses = train_epochs(trainer, network, recipe, [0], made_up.n_train), []
    for progress.cores in (cores[0], cores[-1]):
        losses += next(epochs).tolist()
    assert trainer.weights()[0].finite()
    return trainer.weights()[0].sha256(), losses, trainer.predict().tolist()


@pytest.mark.parametrize("case", ODD + WITH_SHORTCUTS + EXTREME + ILL_CONDITIONED, ids=name)
def test_every_path_gives_the_same_bits(exact_engine, case):
    assert outcome(exact_engine, case) == outcome(CpuEngine(), case)


@pytest.mark.parametrize(
    "case", [(ODD[1][0], 70), (EXTREME[1][0], 40), EXTREME[9], *((each[0], 50) for each in EXTREME[-2:])], ids=name
)
def test_any_number_of_threads_gives_the_same_bits(case):
    alone = outcome(CpuEngine(), case)
    for cores in ((2,), (3,), (1, 8), (3, 2)):
        assert outcome(CpuEngine(), case, cores) == alone


@pytest.mark.parametrize("case", UNIT_CASES)
def test_golden_hashes(exact_engine, case):
    golden = stored_hashes()
    assert golden_units_hash(exact_engine, case) == golden[ARITHMETIC][case]


def test_images_made_on_demand_and_short_calls_give_the_same_bits(monkeypatch):
    case, made_up = (Convnet(9, 2, 3, 3), 18), made_up_data(Convnet(9, 2, 3, 3), 24)
    pixels = np.random.default_rng(0).integers(0, 256, (30, 9, 9, 3), np.uint8)
    on_demand = replace(made_up, source=ScaledOnDemand(pixels, np.arange(29, 5, -1), 9, None, 128.0, 70.0))
    held = outcome(CpuEngine(), case, data=GridData(on_demand.take(np.arange(24)), made_up.labels, made_up.n_train))
    monkeypatch.setattr(units, "CALL_PIXELS", 1)
    assert outcome(CpuEngine(), case, (1, 2), on_demand) == held
    assert "images" not in vars(on_demand)


@pytest.mark.parametrize("tensor", ["layers.0.kernel", "layers.1.bias", "layers.2.kernel", "head"])
def test_a_nan_is_not_hidden_and_stays_in_its_own_run(exact_engine, tensor):
    network = Convnet(24, 3, 3)
    recipe, data = ragged((network, 5), **EVERYTHING)
    broken = initial_weights(network, 0)
    broken.tensors[tensor].flat[4] = np.nan
    trainer, losses = train(exact_engine, network, recipe, data, [0, 1], [broken, initial_weights(network, 1)])
    assert np.isnan(losses[:, 0]).all() and (trainer.predict()[0] == -1).all()
    assert trainer.weights()[1].sha256() == train(exact_engine, network, recipe, data, [1])[0].weights()[0].sha256()


def test_a_stop_ends_a_step_on_several_threads():
    network, progress, images = Convnet(64, 8, 32, downsample=False), Progress(), 1 << 16
    recipe, data = Recipe(model="convnet").model_copy(update={"batch": images}), made_up_data(network, 2)
    trainer = CpuEngine().trainer(network, recipe, data, [initial_weights(network, 0)], progress)
    progress.cores = 3
    threading.Timer(0.3, progress.stop).start()
    started = time.perf_counter()
    with pytest.raises(StoppedError):
        trainer.epoch(np.zeros((1, images), np.int32), np.ones((1, 3, 3)))
    assert time.perf_counter() - started < 30, "the whole step takes minutes"


def test_a_shift_past_the_side_never_reaches_a_kernel():
    network = Convnet(4, 1, 2)
    recipe, data = ragged((network, 1))
    trainer = CpuEngine().trainer(network, recipe, data, [initial_weights(network, 0)], Progress())
    with pytest.raises(ValueError, match="less than the side"):
        trainer.epoch(np.zeros((1, 1)), np.ones((1, 3, 3)), np.int16([[[0, -4, 0, 0, 0, 0, 0, 0]]]))
