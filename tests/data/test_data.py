"""Splits, grids and the built-in data."""

import functools
import gzip
import http.server
import threading

import numpy as np
import pytest

from depthlaw.data.builtin import fashion
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import at_grid
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_dataset
from depthlaw.errors import DepthlawError
from tests.helpers.formats import idx_bytes


def made_up(count, height, width, dtype=np.uint8, **more):
    images = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, height, width, 3), dtype)
    return Dataset("made-up", images, np.arange(count, dtype=np.int32) % 2, ("a", "b"), **more)


@pytest.mark.parametrize(
    ("height", "width", "grid", "dtype"), [(28, 28, 7, np.uint8), (9, 13, 4, np.uint8), (61, 53, 5, np.uint16)]
)
def test_a_grid_is_the_standardised_area_average(height, width, grid, dtype):
    dataset = made_up(9, height, width, dtype)
    parts = split_dataset(dataset, "pooled")
    fine = dataset.images[[*parts.train, *parts.held_out]].repeat(grid, 1).repeat(grid, 2).astype(float)
    means = fine.reshape(9, grid, height, grid, width, 3).mean(axis=(2, 4)).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(
        at_grid(dataset, parts, grid).images, (means - means[:6].mean()) / means[:6].std(), atol=1e-6
    )


def test_sizes_are_refused_and_never_trimmed():
    full = Dataset(
        "full", np.zeros((70_000, 2, 2, 1), np.uint8), np.zeros(70_000), (), np.arange(70_000) >= 60_000, True
    )
    with pytest.raises(DepthlawError, match="n_train 65,000 and n_test 10,000 do not fit"):
        split_dataset(full, "pooled", 65_000)
    parts = split_dataset(full, "official", 50_000)
    assert sorted([*parts.train, *parts.held_out]) == list(range(60_000)) and parts.test.min() == 60_000
    with pytest.raises(DepthlawError, match="no official"):
        split_dataset(made_up(9, 2, 2), "official")


def test_the_sample_is_balanced_and_from_both_parts():
    sample = load_dataset("sample")
    assert np.bincount(sample.labels).tolist() == [600] * 10 and sample.official_test.sum() == 1000


@pytest.mark.skipif(not fashion.DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_is_known_by_content_under_any_path():
    by_path = load_dataset(str(fashion.DEBIAN))
    assert (by_path.name, by_path.sha256, by_path.official_test.sum()) == ("fashion-mnist", fashion.SHA256, 10_000)


class Flaky(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.failures -= 1
        return super().do_GET() if self.server.failures < 0 else self.send_error(503)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on loopback with a small stand-in for Fashion-MNIST, and no copy anywhere else."""
    served, dataset = tmp_path / "served", load_dataset("sample")
    served.mkdir()
    images, labels = dataset.images[::86], dataset.labels[::86]
    arrays = (labels[:60].astype(np.uint8), images[:60, ..., 0], labels[60:].astype(np.uint8), images[60:, ..., 0])
    for name, array in zip(fashion.FILES, arrays, strict=True):
        (served / name).write_bytes(gzip.compress(idx_bytes(array)))
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Flaky, directory=served))
    server.failures = 0
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(fashion, "URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(fashion, "SHA256", Dataset("", images, labels, ()).sha256)
    monkeypatch.setattr(fashion, "DEBIAN", tmp_path / "nowhere")
    for variable, value in {
        "DEPTHLAW_CACHE": tmp_path / "cache",
        "KERAS_HOME": tmp_path / "keras",
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(variable, str(value))
    server.folder = served
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("spoil", [lambda content: content[:2000], lambda content: b"<!DOCTYPE html><p>Sign in"])
def test_a_failed_download_is_named_and_leaves_nothing(mirror, tmp_path, spoil):
    path = mirror.folder / "train-images-idx3-ubyte.gz"
    whole = path.read_bytes()
    path.write_bytes(spoil(whole))
    with pytest.raises(DepthlawError, match=path.name):
        load_dataset("fashion-mnist")
    assert not list((tmp_path / "cache").iterdir())
    path.write_bytes(whole)
    assert len(load_dataset("fashion-mnist")) == 70
    path.unlink()
    assert len(load_dataset("fashion-mnist")) == 70


def test_a_download_is_tried_again(mirror):
    mirror.failures = 3
    assert len(load_dataset("fashion-mnist")) == 70


def test_the_parts_are_the_seeded_shuffle_and_share_no_image():
    dataset = made_up(30, 2, 2, official_test=np.arange(30) % 3 == 0)
    order = np.flatnonzero(~dataset.official_test)[np.random.default_rng(0).permutation(20)]
    parts = split_dataset(dataset, "official", 11, 7)
    assert [*parts.train, *parts.held_out] == order[:18].tolist() and parts.test.tolist() == list(range(0, 30, 3))
    assert (len(split_dataset(dataset, "pooled").train), len(split_dataset(dataset, "pooled").held_out)) == (20, 10)
    assert dataset.identity("official") != made_up(30, 2, 2, official_test=np.arange(30) < 10).identity("official")


def test_kerass_copy_is_used_only_if_it_is_the_right_data(mirror, tmp_path):
    keras = tmp_path / "keras/datasets/fashion-mnist"
    keras.parent.mkdir(parents=True)
    mirror.folder.rename(keras)
    assert load_dataset("fashion-mnist").builtin
    (keras / fashion.FILES[0]).write_bytes(idx_bytes(np.arange(60, dtype=np.uint8) % 10))
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(DepthlawError, match=r"dataset-fashion-mnist.*--data sample\.\nPassed over"):
        load_dataset("fashion-mnist")
