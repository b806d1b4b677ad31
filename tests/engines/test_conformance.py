"""One suite for every engine: each is held against the float64 reference, and the exact ones against each other."""

from dataclasses import astuple

import numpy as np
import pytest

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress, StoppedError
from depthlaw.engines.cpu import _kernels
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.dense import DenseEngine, DenseNetwork
from depthlaw.engines.layout import ARITHMETIC, Layout
from depthlaw.model.stack import Stack
from depthlaw.model.weights import Weights, initial_weights
from depthlaw.settings.recipe import Recipe
from tests.helpers import generic_weights, in_float64, made_up_data, train
from tests.helpers.golden import CASES, golden_hash, stored_hashes


def random_case(seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.integers(1, 9) if seed % 2 else rng.integers(9, 40))
    grid, depth, classes = map(int, (rng.integers(2, 14 if seed % 2 else 8), rng.integers(1, 5), rng.integers(2, 14)))
    stack = Stack(grid, depth, channels, int(rng.choice([1, 3])), classes, seed % 4 > 1, seed % 3 == 0)
    return stack, int(rng.integers(1, 24))


ODD = [random_case(seed) for seed in range(8)]
EXTREME = [
    (Stack(2, 2, 1, classes=2), 7),
    (Stack(3, 64, 2, residual=True), 2),
    (Stack(3, 2, 9, classes=1000), 3),
    (Stack(2, 2, 130, pooled=True), 3),
    (Stack(2, 2, 16), 131),  # more than a GPU's chunk, and a group of one image
]
TOO_LARGE_FOR_DENSE = [(Stack(64, 2, 8, 3), 2), (Stack(64, 2, 17, residual=True), 2)]


def name(case):
    return "-".join(map(str, (*map(int, astuple(case[0])[:7]), case[1])))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("residual", [False, True])
def test_dense_gradient_matches_finite_differences(pooled, residual):
    stack = Stack(4, 3, 2, 3, 3, pooled, residual)
    model, weights, data = DenseNetwork(stack), in_float64(generic_weights(stack)), made_up_data(stack, 5)
    batch = data.images.astype(np.float64), data.labels
    _, gradient = model.gradient(weights, *batch)
    for array, expected in zip(weights.arrays(), gradient.arrays(), strict=True):
        for index in np.ndindex(array.shape):
            losses, middle = [], array[index]
            for array[index] in (middle + 1e-6, middle - 1e-6, middle):
                losses.append(model.gradient(weights, *batch)[0])
            assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(expected[index], abs=1e-8)


@pytest.mark.parametrize("case", ODD + EXTREME, ids=name)
def test_loss_gradient_and_prediction_match_float64(engine, case):
    stack, count = case
    weights, data, model = generic_weights(stack), made_up_data(stack, count), DenseNetwork(stack)
    exact = in_float64(weights)
    loss, gradient = model.gradient(exact, data.images.astype(np.float64), data.labels)
    trainer = engine.trainer(stack, Recipe(batch=count), data, [weights], Progress())
    np.testing.assert_array_equal(
        trainer.predict()[0], model.forward(exact, model.matrices(exact), data.images)[0].argmax(1)
    )

    # With no correction for the second moment, Adam's first step is 0.1 * rate * gradient / 1e-8.
    found = trainer.epoch(np.arange(count)[None], np.array([[[1e-2, 0, 0]] * 3]))
    assert found[0] == pytest.approx(loss, rel=1e-5)
    (after,) = trainer.weights()
    measured = Weights({tensor.name: (exact[tensor] - after[tensor]) / 1e5 for tensor in stack.tensors})
    for kernel in (tensor for tensor in stack.tensors if tensor.name.endswith("kernel")):
        # The outside weight's gradient is a sum over the whole kernel, so its rounding scales with all the terms.
        assert measured[kernel][-1] == pytest.approx(gradient[kernel][-1], abs=3e-6 * np.abs(gradient[kernel]).sum())
        measured[kernel], gradient[kernel] = measured[kernel][:-1], gradient[kernel][:-1]
    for array, expected in zip(measured.arrays(), gradient.arrays(), strict=True):
        np.testing.assert_allclose(array, expected, rtol=0, atol=3e-5 * np.abs(expected).max())


def ragged_run(engine, case, seeds):
    stack, batch = case
    training = Recipe(batch=batch, epochs=2, schedule="linear", outside="learned" if stack.depth % 3 else "zero")
    trainer, losses = train(engine, stack, training, made_up_data(stack, batch + -(-batch // 3)), seeds)
    return trainer.weights(), losses, trainer.predict()


@pytest.fixture(scope="module")
def alone():
    """Each case's runs, one at a time on this processor's best path."""
    return {
        (case, seed): ragged_run(CpuEngine(), case, [seed])
        for case in ODD + EXTREME + TOO_LARGE_FOR_DENSE
        for seed in (0, 5)
    }


@pytest.mark.parametrize("case", ODD + EXTREME + TOO_LARGE_FOR_DENSE, ids=name)
def test_same_bits_on_every_path_and_in_any_pack(alone, exact_engine, case):
    weights, losses, guesses = ragged_run(exact_engine, case, [5, 0])
    for index, seed in enumerate([5, 0]):
        expected = alone[case, seed]
        assert weights[index].finite()
        assert weights[index].sha256() == expected[0][0].sha256()
        np.testing.assert_array_equal(losses[:, index], expected[1][:, 0])
        np.testing.assert_array_equal(guesses[index], expected[2][0])


@pytest.mark.parametrize("case", ODD, ids=name)
def test_ragged_training_follows_dense(alone, case):
    weights, losses, _ = ragged_run(DenseEngine(), case, [0])
    np.testing.assert_allclose(losses, alone[case, 0][1], rtol=1e-4)
    for found, expected in zip(alone[case, 0][0][0].arrays(), weights[0].arrays(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=3e-5)


@pytest.mark.parametrize("case", CASES)
def test_golden_hashes(exact_engine, case):
    golden = stored_hashes()
    assert golden_hash(exact_engine, case) == golden[ARITHMETIC][case]


@pytest.mark.parametrize("case", ODD[:2], ids=name)
def test_a_nan_is_not_hidden_and_stays_in_its_own_run(engine, case):
    stack, batch = case
    data, broken = made_up_data(stack, batch), initial_weights(stack, 0)
    broken.tensors["layers.0.bias"][0] = np.nan
    initial = [broken, initial_weights(stack, 1)]
    trainer, losses = train(engine, stack, Recipe(epochs=2), data, [0, 1], initial)
    assert np.isnan(losses[:, 0]).all() and (trainer.predict()[0] == -1).all()
    healthy, _ = train(engine, stack, Recipe(epochs=2), data, [1])
    assert trainer.weights()[1].sha256() == healthy.weights()[0].sha256()


def test_a_stopped_watch_ends_training(engine):
    stack, progress = ODD[1][0], Progress()
    trainer = engine.trainer(stack, Recipe(), made_up_data(stack, 4), [initial_weights(stack, 0)], progress)
    progress.stop()
    with pytest.raises(StoppedError):
        trainer.epoch(np.arange(4)[None], np.ones((1, 3, 3)))


def test_the_layout_reaches_the_kernels_by_name():
    numbers, path = Layout(Stack(5, 3, 20), True).numbers(), CpuEngine().path
    assert _kernels.workspace_floats(path, dict(reversed(numbers.items()))) == _kernels.workspace_floats(path, numbers)
    for wrong in ({key.replace("slots", "places"): value for key, value in numbers.items()}, numbers | {"new": 1}):
        with pytest.raises(KeyError, match="the layout has"):
            _kernels.workspace_floats(path, wrong)


def test_the_cpu_engine_restores_subnormals():
    stack = Stack(4, 1, 2)
    train(CpuEngine(), stack, Recipe(epochs=1), made_up_data(stack, 4))
    assert (np.float32([1e-38]) / 100).view(np.int32)[0] > 0


def test_data_that_does_not_fit_never_reaches_a_kernel(exact_engine):
    stack = Stack(4, 1, 2, classes=3)
    data = GridData(np.zeros((2, 1, 4, 4), np.float32), np.int32([0, 3]), 2)
    with pytest.raises(ValueError, match="labels below 3"):
        exact_engine.trainer(stack, Recipe(), data, [initial_weights(stack, 0)], Progress())
