"""Checks the stack against an independent model in Keras, and runs Keras's loaders on files that the tests make."""

import hashlib
import pickle
import subprocess
import tarfile

import numpy as np
import pytest

from depthlaw.data.builtin import fashion, keras_sets
from depthlaw.data.sources import load_dataset
from depthlaw.engines.dense import DenseNetwork
from depthlaw.errors import DepthlawError
from depthlaw.model.stack import Stack
from tests.helpers import generic_weights, in_float64, made_up_data


@pytest.fixture
def keras():
    pytest.importorskip("tensorflow")
    return pytest.importorskip("keras")


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("residual", [False, True])
def test_keras_gives_the_same_loss_and_gradient(keras, pooled, residual):
    import tensorflow as tf

    stack = Stack(5, 3, 4, 3, 6, pooled, residual)
    weights, data = generic_weights(stack), made_up_data(stack, 7)

    def channels_last(values):
        return np.moveaxis(values.reshape(stack.channels, 5, 5, *values.shape[1:]), 0, 2)

    def for_keras(found, subtract_outside):
        arrays = []
        for at in range(stack.depth):
            kernel, gain, bias = (found.tensors[f"layers.{at}.{name}"] for name in ("kernel", "gain", "bias"))
            kernel = kernel[:-1] - subtract_outside * kernel[-1]
            arrays += [
                kernel.reshape(-1, 4, 3, 3).transpose(2, 3, 0, 1),
                channels_last(gain),
                channels_last(bias),
            ]
        head = found.tensors["head"]
        return [*arrays, head if pooled else channels_last(head).reshape(-1, 6), found.tensors["head_bias"]]

    h = images = keras.Input((5, 5, 3))
    for layer in range(stack.depth):
        z = keras.layers.Conv2D(4, 3, padding="same", use_bias=False)(h)
        y = keras.layers.LayerNormalization(axis=(1, 2, 3), epsilon=1e-5)(z)
        h = keras.layers.ReLU()(y + h if residual and layer else y)
    features = keras.layers.GlobalAveragePooling2D()(h) if pooled else keras.layers.Flatten()(h)
    model = keras.Model(images, keras.layers.Dense(6)(features))
    model.set_weights(for_keras(weights, True))
    with tf.GradientTape() as tape:
        logits = model(data.images.transpose(0, 2, 3, 1))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(data.labels, logits)
    theirs = tape.gradient(loss, model.trainable_weights)

    our_loss, ours = DenseNetwork(stack).gradient(in_float64(weights), data.images.astype(np.float64), data.labels)
    assert our_loss == pytest.approx(float(loss), rel=1e-5)
    for found, expected in zip(for_keras(ours, False), theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    outside = [ours.tensors[f"layers.{at}.kernel"][-1] for at in range(stack.depth)]
    np.testing.assert_allclose(outside, [-np.sum(each) for each in theirs if len(each.shape) == 4], atol=1e-5)


@pytest.fixture
def serve(keras, tmp_path, monkeypatch):
    """Points Keras's own `get_file` at local files, and runs depthlaw's helper process in this one."""
    children = []

    def run_here(command, env, **_):
        children.append(env["CUDA_VISIBLE_DEVICES"])
        keras_sets._export(command[-2], tmp_path / "cache" / f"{command[-2]}.npz")
        return subprocess.CompletedProcess(command, 0)

    def redirect(name, find):
        def get_file(fname, origin, file_hash=None, **options):
            path = find(origin.rpartition("/")[2])
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            return keras.utils.get_file(fname, path.as_uri(), file_hash=digest, cache_dir=tmp_path, **options)

        monkeypatch.setattr(f"keras.src.datasets.{name}.get_file", get_file)
        return children

    monkeypatch.setenv("DEPTHLAW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(keras_sets.subprocess, "run", run_here)
    return redirect


def write_cifar(folder, name, x, y):
    inner, key = ("cifar-10-batches-py", b"labels") if name == "cifar10" else ("cifar-100-python", b"fine_labels")
    files = {f"data_batch_{n + 1}": slice(n * 10_000, (n + 1) * 10_000) for n in range(5)} | {
        "test_batch": slice(-100, None)
    }
    with tarfile.open(folder / "source", "w") as archive:
        for file, part in (files if name == "cifar10" else {"train": slice(-100), "test": slice(-100, None)}).items():
            planes = x[part].transpose(0, 3, 1, 2).reshape(-1, 3072)
            (folder / file).write_bytes(pickle.dumps({b"data": planes, key: y[part].tolist()}))
            archive.add(folder / file, f"{inner}/{file}")


@pytest.mark.parametrize(
    ("name", "count", "classes"), [("mnist", 300, 10), ("cifar10", 50_100, 10), ("cifar100", 300, 100)]
)
def test_the_real_loaders_fill_the_cache_once(serve, tmp_path, name, count, classes):
    shape = (28, 28) if name == "mnist" else (32, 32, 3)
    patterns = np.random.default_rng(0).integers(0, 256, (classes, *shape), np.uint8)
    y = np.arange(count) % classes
    x = patterns[y]
    if name == "mnist":
        with (tmp_path / "source").open("wb") as file:
            np.savez(file, x_train=x[:-100], y_train=y[:-100], x_test=x[-100:], y_test=y[-100:])
    else:
        write_cifar(tmp_path, name, x, y)
    children = serve(name, lambda file: tmp_path / "source")
    for _ in range(2 if count < 1000 else 1):
        dataset = load_dataset(name)
        assert (len(dataset), len(dataset.classes), dataset.official_test.sum()) == (count, classes, 100)
        assert np.array_equal(dataset.images.reshape(-1, *shape), patterns[dataset.labels])
    assert children == ["-1"]


@pytest.mark.skipif(not fashion.DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_kerass_fashion_mnist_is_ours(keras, serve):
    serve("fashion_mnist", lambda file: fashion.DEBIAN / file)
    (x_train, y_train), (x_test, y_test) = keras.datasets.fashion_mnist.load_data()
    ours = load_dataset("fashion-mnist")
    assert np.array_equal(ours.images[..., 0], np.concatenate([x_train, x_test]))
    assert np.array_equal(ours.labels, np.concatenate([y_train, y_test]))


def test_a_failure_in_the_helper_process_is_one_line(keras, tmp_path):
    with pytest.raises(DepthlawError, match=r"^Keras could not load no_such_set: AttributeError[^\n]*$"):
        keras_sets.fetch("no_such_set", tmp_path / "x.npz")
    assert not list(tmp_path.iterdir())
