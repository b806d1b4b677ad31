"""Tests the parts of `resnet` that need no torch."""

import numpy as np
import pytest

from depthlaw.errors import DepthlawError
from depthlaw.resnet import block as written_out
from depthlaw.settings.resnet import Architecture


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        ("add", [(2, 2, 2), (1, 2, 2)]),
        ("cosine", [(3,), (2,)]),
        ("conv3x3", [(2, 4, 4), (1, 3, 3, 3)]),
        ("conv1x1", [(0, 4, 4), (1, 0)]),
    ],
)
def test_mismatched_shapes_are_refused_not_cut(function, shapes):
    with pytest.raises(ValueError, match="has shape"):
        getattr(written_out, function)(*map(np.ones, shapes))


@pytest.mark.parametrize(
    "change", [{"classes": 0}, {"base_width": 0}, {"inputs": 0}, {"layers": [2, 0]}, {"layers": []}, {"block": "wide"}]
)
def test_empty_sizes_are_refused(change):
    with pytest.raises(DepthlawError, match=next(iter(change))):
        Architecture.named(18, **change)
