"""Muon (Jordan et al., 2024) steps along a kernel's momentum after bringing its singular values close to 1.

The arithmetic here uses only operators that NumPy, CuPy and PyTorch share.
"""

from depthlaw.model.tensors import Array

MOMENTUM = 0.6
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Each step turns X into a X + (b G + c G G) X, where G is X times its transpose and these are a, b and c."""
NEWTON_SCHULZ_STEPS = 3
NORM_FLOOR = 1e-7
"""This is added to a Frobenius norm before dividing by it."""


def _norm(array: Array) -> Array:
    return (array * array).sum() ** 0.5


def orthogonalised(matrix: Array) -> Array:
    """Returns a matrix with the same singular vectors, and singular values that are closer to 1."""
    a, b, c = NEWTON_SCHULZ
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (_norm(matrix) + NORM_FLOOR)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x.T if tall else x


def muon_step(kernel: Array, gradient: Array, momentum: Array, rate: float, shrink: float) -> None:
    """Updates a kernel and its momentum in place. The first axis of each array runs over the output channels.

    The kernel is first scaled to the norm sqrt(outputs), and then changes by `shrink` times itself, as weight decay.
    """
    momentum *= MOMENTUM
    momentum += gradient
    direction = orthogonalised((gradient + MOMENTUM * momentum).reshape(len(kernel), -1))
    norm = _norm(kernel)
    kernel *= len(kernel) ** 0.5 / (norm + (norm == 0))
    kernel += shrink * kernel
    kernel -= rate * direction.reshape(kernel.shape)
