"""A residual block written out in NumPy, to be read. Images are [channel, row, column]."""

import numpy as np
from numpy.typing import ArrayLike


def _shaped(name: str, values: ArrayLike, *shape: int | None) -> np.ndarray:
    """Returns `values` as floats of that shape, where None stands for any size but zero."""
    array = np.asarray(values, float)
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if not fits or not array.size:
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}".replace("None", "any"))
    return array


def conv3x3(x: ArrayLike, weights: ArrayLike) -> np.ndarray:
    """Convolves with weights of [out, in, 3, 3]. A border of zeros keeps the size, so that a shortcut can be added."""
    image = _shaped("x", x, None, None, None)
    kernel = _shaped("weights", weights, None, len(image), 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
    return np.einsum("iyxrc,oirc->oyx", windows, kernel)


def conv1x1(x: ArrayLike, weights: ArrayLike) -> np.ndarray:
    """Mixes the channels at each position, with weights of [out, in]."""
    image = _shaped("x", x, None, None, None)
    return np.einsum("iyx,oi->oyx", image, _shaped("weights", weights, None, len(image)))


def relu(x: ArrayLike) -> np.ndarray:
    return np.maximum(x, 0.0)


def add(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Adds two arrays of the same shape. Nothing is broadcast or cut."""
    return np.asarray(a, float) + _shaped("the shortcut", b, *np.shape(a))


def residual_block(x: ArrayLike, w1: ArrayLike, w2: ArrayLike, projection: ArrayLike | None = None) -> np.ndarray:
    """Computes relu(conv(relu(conv(x))) + x). If the block changes the channels, `projection` brings x to as many."""
    branch = conv3x3(relu(conv3x3(x, w1)), w2)
    return relu(add(branch, x if projection is None else conv1x1(x, projection)))


def global_average_pool(x: ArrayLike) -> np.ndarray:
    """Returns each channel's mean, which is the image's embedding."""
    return _shaped("x", x, None, None, None).mean(axis=(1, 2))


def cosine(a: ArrayLike, b: ArrayLike) -> float:
    """Returns the cosine of the angle between two vectors, or zero if either has no length."""
    first = _shaped("a", a, None)
    second = _shaped("b", b, len(first))
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / lengths) if lengths else 0.0


def chain_gradient(weight: float, depth: int, residual: bool) -> float:
    """Returns d(output)/d(input) through `depth` layers `y = weight * x`, each with `+ x` if it is residual."""
    if depth < 0:
        raise ValueError(f"depth must be at least 0; got {depth}")
    return float((weight + residual) ** depth)
