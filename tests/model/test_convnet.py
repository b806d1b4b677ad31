"""The convnet's shapes, and its arithmetic on the reference and torch engines."""

from itertools import islice, product

import numpy as np
import pytest

from depthlaw.data import grids
from depthlaw.data.averaging import area_sums, averaging_matrix
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.dense import DenseEngine, DenseNetwork
from depthlaw.model.convnet import Convnet
from depthlaw.model.moves import epoch_moves, moved
from depthlaw.model.muon import muon_step, orthogonalised
from depthlaw.model.schedule import epoch_rates
from depthlaw.model.weights import initial_weights
from depthlaw.settings.recipe import Recipe
from tests.helpers import in_float64, made_up_data, train

EVERYTHING = {"optimizer": "muon", "flip": True, "shift": 2, "label_smoothing": 0.1, "balance": True, "weight_decay": 1}
SHAPES = [Convnet(13, 3, 3, 3, 4), Convnet(26, 1, 40, 1, 3), Convnet(7, 2, 3, 1, 4, downsample=False), Convnet(2, 2, 2)]


@pytest.mark.parametrize(
    ("grid", "depth", "sides", "widths", "last_side"),
    [
        (32, 1, [32], [8], 4),
        (32, 3, [32, 8, 4], [8, 16, 32], 4),
        (32, 6, [32, 16, 8, 8, 4, 4], [8, 8, 16, 16, 32, 32], 4),
        (28, 4, [28, 14, 7, 3], [8, 8, 16, 32], 3),
        (5, 2, [5, 5], [8, 8], 5),
    ],
)
def test_the_sides_halve_and_the_smallest_get_layers_first(grid, depth, sides, widths, last_side):
    network = Convnet(grid, depth, 8)
    assert [(block.side, block.channels) for block in network.blocks] == list(zip(sides, widths, strict=True))
    assert network.features == widths[-1] * last_side**2


@pytest.mark.parametrize(
    ("grid", "depth", "sides"),
    [(32, 1, [32]), (32, 2, [32, 16]), (32, 4, [32, 32, 16, 8]), (32, 6, [32, 32, 16, 16, 8, 8]), (8, 3, [8, 8, 8])],
)
def test_even_pooling_shares_the_sides_above_the_heads(grid, depth, sides):
    network = Convnet.of(Recipe(model="convnet", pooling="even", macs_target=2_000_000), grid, depth, 3, 10)
    assert [block.side for block in network.blocks] == sides and 1.7e6 <= network.macs <= 2e6
    assert network.features == network.blocks[-1].channels * 4**2


def test_costs_leave_out_the_running_moments():
    network = Convnet(32, 4, 16, 3)
    kernels = [27 * 16, 9 * 16 * 16, 9 * 16 * 32, 9 * 32 * 64]
    assert network.macs == np.dot(kernels, [32**2, 16**2, 8**2, 4**2]) + 1024 * 10
    assert network.values == sum(kernels) + 16 + 16 + 32 + 64 + 1025 * 10


@pytest.mark.parametrize(("cost", "target"), [("macs", 500_000), ("macs", 12_000_000), ("values", 20_000)])
def test_a_target_is_nearly_used_up(cost, target):
    for grid, depth, downsample in product((2, 7, 28, 64), (2, 5, 13), (True, False)):
        recipe = Recipe(model="convnet", downsample=downsample, **{f"{cost}_target": target})
        network = Convnet.of(recipe, grid, depth, 3, 10)
        # Without downsampling, a second channel in just one layer can take over a fifth of the target.
        if network.channels > (not downsample):
            assert 0.85 * target <= getattr(network, cost) <= target, network


@pytest.mark.parametrize("network", SHAPES, ids=str)
def test_the_references_gradient_is_the_slope_of_its_loss(network):
    model, data, rng = DenseNetwork(network), made_up_data(network, 19), np.random.default_rng(1)
    weights = in_float64(initial_weights(network, 0))
    batch = (data.images.astype(np.float64), data.labels, 0.2, data.log_shares(network.classes))
    _, gradient = model.gradient(weights, *batch)
    for tensor in (each for each in network.tensors if each.rate_group is not None):
        start, step, losses = weights[tensor], 1e-7 * rng.standard_normal(tensor.shape), []
        for sign in (1, -1, 0):
            weights[tensor] = start + sign * step
            losses.append(model.gradient(weights, *batch)[0])
        assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient[tensor] * step).sum(), rel=1e-4), tensor.name


@pytest.mark.parametrize("changes", [{}, EVERYTHING | {"shift": 0.3}], ids=["plain", "everything"])
@pytest.mark.parametrize("network", SHAPES, ids=str)
def test_torch_trains_as_the_float64_reference_does(network, changes):
    engine = pytest.importorskip("depthlaw.engines.pytorch.engine").TorchEngine()
    recipe, data = Recipe(model="convnet", epochs=6, batch=33, lr=0.002, **changes), made_up_data(network, 34)
    reference, losses = train(DenseEngine(), network, recipe, data, initial=[in_float64(initial_weights(network, 0))])
    trainer, found = train(engine, network, recipe, data)
    np.testing.assert_allclose(found, losses, rtol=1e-4)
    for tensor in network.tensors:
        expected = reference.weights()[0][tensor]
        assert expected.dtype == np.float64
        np.testing.assert_allclose(trainer.weights()[0][tensor], expected, atol=1e-4, err_msg=tensor.name)
    np.testing.assert_array_equal(trainer.predict(), reference.predict())


def test_the_first_step_sets_the_running_moments_from_chunks_of_sixteen():
    network, recipe = Convnet(3, 1, 1), Recipe(model="convnet", batch=20)
    data, weights = made_up_data(network, 20), initial_weights(network, 0)
    weights.tensors["layers.0.kernel"][0, 0] = [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    trainer = DenseEngine().trainer(network, recipe, data, [weights], Progress())
    trainer.epoch(np.arange(20)[None], next(epoch_rates(recipe, 20, 9)))
    found = trainer.weights()[0].tensors
    assert found["layers.0.mean"] == pytest.approx(data.images.mean(), abs=1e-6)
    assert found["layers.0.variance"] == pytest.approx(0.8 * data.images[:16].var() + 0.2 * data.images[16:].var())


@pytest.mark.parametrize("shape", [(4, 18), (18, 4)])
def test_muon_applies_its_polynomial_to_the_singular_values(shape):
    kernel, gradient, momentum = np.random.default_rng(0).standard_normal((3, *shape))
    update = gradient + 0.6 * (0.6 * momentum + gradient)
    left, values, right = np.linalg.svd(update / np.linalg.norm(update), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(orthogonalised(update), left * values @ right, atol=1e-6)
    expected = 0.9 * kernel * shape[0] ** 0.5 / np.linalg.norm(kernel) - 0.5 * left * values @ right
    muon_step(kernel, gradient, momentum, 0.5, -0.1)
    np.testing.assert_allclose(kernel, expected, atol=1e-6)


def test_a_move_reflects_the_edges_and_mirrors_last():
    image = np.arange(25.0).reshape(5, 5)
    padded = np.pad(image, 4, "reflect")
    for down, right, mirrored in product((-4, 0, 1), (-2, 4), (0, 1)):
        expected = padded[4 - down :, 4 - right :][:5, :5][:, :: 1 - 2 * mirrored]
        moves = np.int16([[down, right, mirrored, 0, 0, 0, 0, 0]])
        np.testing.assert_array_equal(moved(image[None, None], moves, np.arange(5))[0, 0], expected)


def test_light_comes_before_erasing_whose_square_may_hang_over_the_edge():
    found = moved(np.full((1, 1, 3, 3), 2.0), np.int16([[0, 0, 0, -1, 1, 3, -512, 256]]), np.arange(3))
    np.testing.assert_array_equal(found[0, 0], [[1.25, 0, 0], [1.25, 0, 0], [1.25, 1.25, 1.25]])


def test_flips_alternate_and_a_share_of_the_side_follows_the_grid():
    for grid, most in ((7, 0), (16, 1), (28, 2), (64, 4)):
        first, second = islice(epoch_moves(Recipe(flip=True, shift=0.0625), grid, 0, 400), 2)
        assert set(first[:, :2].flat) == set(range(-most, most + 1))
        assert (first[:, 2] + second[:, 2] == 1).all()
        assert 150 < first[:, 2].sum() < 250
    assert not next(epoch_moves(Recipe(shift=3), 8, 0, 400))[:, 2].any()


def test_log_shares_count_only_the_training_images():
    data = GridData(np.zeros((6, 1, 2, 2), np.float32), np.int32([0, 0, 0, 1, 2, 2]), 4)
    np.testing.assert_allclose(data.log_shares(3), np.log([0.75, 0.25, 0.25]), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "grid", "detail"), [("u1", 12, None), ("u2", 12, None), ("u1", 7, None), ("u1", 12, 5)]
)
@pytest.mark.parametrize("share", [0, 0.25, 0.6], ids=["from pixels", "from both", "from sums"])
def test_large_data_is_not_held_and_has_the_same_values(monkeypatch, dtype, grid, detail, share):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, (90, 12, 12, 3), dtype)
    dataset = Dataset("", pixels, np.arange(90, dtype=np.int32) % 2, ("a", "b"))
    parts, chosen = split_dataset(dataset, "pooled"), np.array([70, 3, 3, 41])
    held = at_grid(dataset, parts, grid, detail)
    monkeypatch.setattr(grids, "MOST_HELD_BYTES", share * held.images.nbytes)
    large = at_grid(dataset, parts, grid, detail)
    assert (held.is_held, large.is_held) == (True, False)
    assert len(large.source.kept_sums) == (min(90, 180 * share) if grid == 7 else 0)
    assert large.sha256 == held.sha256
    np.testing.assert_array_equal(large.take(chosen), held.images[chosen])
    assert "images" not in vars(large)


@pytest.mark.parametrize("size", [255, 301])
def test_area_sums_and_their_moments_are_exact_on_both_sides_of_single_precision(size):
    pixels = np.random.default_rng(0).integers(250, 256, (3, size, size, 1), np.uint8)
    weights = averaging_matrix(size, 16).astype(np.int64)
    expected = weights @ pixels[..., 0].astype(np.int64) @ weights.T
    np.testing.assert_array_equal(np.concatenate(list(area_sums(pixels, np.arange(3), 16)))[:, 0], expected)
    moments = grids.grid_moments(Dataset("", pixels, np.zeros(3, np.int32), ("a", "b")), np.arange(3), 16)
    assert moments == pytest.approx((expected.mean(), expected.std()), rel=1e-12)


@pytest.mark.parametrize("name", ["cpu", "torch"])
def test_data_that_is_not_held_trains_to_the_same_weights(monkeypatch, name):
    pytest.importorskip("numpy" if name == "cpu" else name)
    pixels = np.random.default_rng(0).integers(0, 256, (60, 13, 13, 3), np.uint8)
    dataset, outcomes = Dataset("", pixels, np.arange(60, dtype=np.int32) % 4, tuple("abcd")), []
    for most in (grids.MOST_HELD_BYTES, 0):
        monkeypatch.setattr(grids, "MOST_HELD_BYTES", most)
        data = at_grid(dataset, split_dataset(dataset, "pooled"), 13)
        recipe = Recipe(model="convnet", epochs=2, batch=20, **EVERYTHING)
        trainer, _ = train(choose_engine(name)[0], SHAPES[0], recipe, data)
        outcomes.append((trainer.weights()[0].sha256(), trainer.predict().tolist()))
    assert outcomes[0] == outcomes[1]
    assert "images" not in vars(data)
