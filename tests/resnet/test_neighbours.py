import numpy as np
import pytest

from depthlaw.resnet import neighbours
from depthlaw.resnet.neighbours import top_k


@pytest.mark.parametrize(("rows", "k"), [(1, 3), (50, 7), (9000, 2), (300, 300)])
def test_top_k_is_exact_stable_and_puts_nan_last(monkeypatch, rows, k):
    monkeypatch.setattr(neighbours, "CHUNK_SCORES", 3 * rows)
    rng = np.random.default_rng(rows)
    index, queries = (rng.integers(-2, 3, (count, 4)).astype(np.float32) for count in (rows, 10))
    index[::7] = np.nan
    expected = np.argsort(-(queries @ index.T), axis=1, stable=True)[:, :k]
    scores, found = top_k(index, queries, k)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(scores, np.take_along_axis(queries @ index.T, expected, 1))


def test_copies_of_an_image_tie_exactly():
    vectors = np.random.default_rng(0).standard_normal((3, 509), np.float32)
    assert top_k(vectors[np.arange(31) % 3], vectors[1:2], 10)[1].tolist() == [list(range(1, 31, 3))]
