import gzip
import zipfile

import numpy as np
import pytest

from depthlaw.data import bounds
from depthlaw.data.sources import load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from depthlaw.sweep import sweep
from tests.helpers import hashes
from tests.helpers.formats import ANY_COLOUR, flat, idx, idx_bytes, kaggle_rows, npz, pictures, table
from tests.helpers.images import X, Y

COLOUR = np.stack([X, X // 2, np.roll(X, 1, axis=1)], axis=3)


def trained(path, out, split=None):
    return hashes(sweep(data=path, grids=[5], depths=[2], seeds=[0], epochs=1, channels=2, split=split, out=out))


@pytest.mark.parametrize("x", [X, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("form", ANY_COLOUR)
def test_the_same_images_in_any_format_train_to_the_same_weights(tmp_path, form, x):
    (tmp_path / "in").mkdir()
    path, plain = ANY_COLOUR[form](tmp_path / "in", x, Y), npz(tmp_path, x=x, y=Y)
    dataset = load_dataset(str(path))
    found = sorted(zip(dataset.labels.tolist(), map(bytes, flat(dataset.images)), strict=True))
    assert found == sorted(zip(Y.tolist(), map(bytes, flat(x)), strict=True))
    split = None if dataset.official_test is None else "pooled"  # the plain file has no test part to keep apart
    assert trained(path, tmp_path / "a", split) == trained(plain, tmp_path / "b", split)


def test_a_study_knows_its_data_by_content(cli, tmp_path):
    first = trained(npz(tmp_path, x=X, y=Y), tmp_path / "s")
    assert trained(table(tmp_path, kaggle_rows(X, Y)), tmp_path / "s") == first
    assert str(tmp_path) not in (tmp_path / "s/study.json").read_text()
    assert "--data PATH" in cli("verify", "s").stderr and cli("verify", "s", "--data", "data.csv").returncode == 0
    with pytest.raises(DepthlawError, match="other settings: data is"):
        trained(npz(tmp_path, x=X, y=Y[::-1]), tmp_path / "s")
    assert "different data" in cli("verify", "s", "--data", "data.npz").stderr


def test_fine_floats_keep_sixteen_bits(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 6, 9))
    images = load_dataset(str(npz(tmp_path, x=x, y=Y))).images
    assert images.shape == (40, 6, 9, 1) and images.dtype == np.uint16
    np.testing.assert_allclose(np.sort(images, None) / 65535, (np.sort(x, None) - x.min()) / np.ptp(x), atol=1e-5)


def test_an_unclear_label_column_is_asked_for(tmp_path):
    path = str(table(tmp_path, np.c_[Y, flat(X)[:, 1:], np.arange(40) % 2]))
    with pytest.raises(DepthlawError, match="--label-column first or last"):
        load_dataset(path)
    assert [
        len(load_dataset(path, Reading(label_column=column)).classes) for column in ("first", "0", "last", "196")
    ] == [4, 4, 2, 2]
    assert len(load_dataset(str(table(tmp_path, kaggle_rows(X, Y, "Kind"))), Reading(label_column="kind")).classes) == 4


def overwritten(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def with_pixel(value):
    x = X / 255
    x[3, 4, 5] = value
    return x


def lying_npz(folder):
    with zipfile.ZipFile(folder / "data.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**15,)})
    return folder / "data.npz"


BAD = {
    "cut short": lambda f: overwritten(idx(f, X, Y, gzip.compress, ".gz"), lambda content: content[:-99]),
    "cut short or damaged": lambda f: overwritten(idx(f, X, Y), lambda content: content[:-1]),
    "a web page": lambda f: overwritten(idx(f, X, Y, suffix=".gz"), lambda _: b"\n<html>404</html>"),
    "40 images and 39 labels": lambda f: idx(f, X, Y[1:]),
    "39 images and 40 labels": lambda f: npz(f, x=X[1:], y=Y),
    "pickled": lambda f: npz(f, x=X, y=Y.astype(object)),
    "image 3 has a pixel that is NaN": lambda f: npz(f, x=with_pixel(np.nan), y=Y),
    "outliers": lambda f: npz(f, x=with_pixel(-9999), y=Y),
    "single class": lambda f: npz(f, x=X, y=Y * 0),
    "the label 0.5": lambda f: npz(f, x=X, y=Y / 2),
    "has the arrays a, b": lambda f: npz(f, a=X, b=Y),
    "holds no images": lambda f: npz(f, x=X[:0], y=Y[:0]),
    "an image has shape": lambda f: npz(f, x=flat(X)[:, 1:], y=Y),
    "not an .npz": lying_npz,
    "line 5: a pixel is nan": lambda f: table(f, kaggle_rows(with_pixel(np.nan), Y)),
    "line 41: 186 pixels, not 196": lambda f: table(f, [*kaggle_rows(X, Y)[:-1], [3, *flat(X)[0, 10:]]]),
    "line 2: the label is Coat": lambda f: table(f, kaggle_rows(X, ["Coat", *["coat"] * 19, *["bag"] * 20])),
    "line 42: this is a row of totals": lambda f: table(f, [*kaggle_rows(X, Y), ["Total", *flat(X).sum(0)]]),
    "line 2: the label is two": lambda f: table(f, kaggle_rows(X, ["two", *Y[1:]])),
    "196 columns": lambda f: table(f, flat(X)),
    "no rows": lambda f: table(f, []),
    "cannot be read as an image": lambda f: (
        overwritten(pictures(f, X, Y) / "ant/0.PNG", lambda content: content[:60]).parent.parent
    ),
    "the limit is 1,000": lambda f: npz(f, x=np.tile(X, (26, 1, 1)), y=np.arange(1040)),
    "the limit is 8,000,000,000": lambda f: overwritten(idx(f, X, Y), lambda content: idx_bytes(X)[:4] + b"\x7f" * 12),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_data_is_refused_with_the_files_name(tmp_path, message):
    path = BAD[message](tmp_path)
    with pytest.raises(DepthlawError, match=message) as refusal:
        load_dataset(str(path))
    assert str(path) in str(refusal.value)


def test_a_csv_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(bounds.MAX_CSV_BYTES + 1)
    with pytest.raises(DepthlawError, match="the limit is 1,000,000,000"):
        load_dataset(str(tmp_path / "big.csv"))
