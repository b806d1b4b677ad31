"""A trained network predicts with fewer steps than it has layers. This lists those, for exports and for their costs."""

from collections.abc import Sequence
from typing import NamedTuple

from depthlaw.model.layers import BatchNorm, Convolution, Layer, MaxPool, PlainConvolution, ReLU, Residual


class Operation(NamedTuple):
    """A layer with any norm that folds into it, and any ReLU that follows. A `Residual` stands for its addition."""

    layer: Layer
    sources: tuple[int, ...]
    """These number the tensors that it reads. Tensor 0 is the image, and tensor n + 1 the output of operation n."""
    norm: BatchNorm | None = None
    relu: bool = False


def operations_of(layers: Sequence[Layer]) -> list[Operation]:
    operations: list[Operation] = []

    def add(waiting: Sequence[Layer], source: int) -> int:
        """Adds the operations of some layers that read the tensor `source`, and returns the number of their output."""
        while waiting:
            match waiting:
                case [PlainConvolution() as layer, MaxPool() as pool, BatchNorm(gain=None) as norm, ReLU(), *waiting]:
                    # A norm with no gain keeps the order of values, so it and the ReLU may as well precede the pool.
                    operations.append(Operation(layer, (source,), norm, relu=True))
                    operations.append(Operation(pool, (len(operations),)))
                case [Convolution() as layer, BatchNorm() as norm, *waiting]:
                    operations.append(Operation(layer, (source,), norm))
                case [Residual() as residual, *waiting]:
                    sources = add(residual.branch, source), add(residual.shortcut, source)
                    operations.append(Operation(residual, sources))
                case [other, *waiting]:
                    operations.append(Operation(other, (source,)))
            if waiting and isinstance(waiting[0], ReLU):
                operations[-1], waiting = operations[-1]._replace(relu=True), waiting[1:]
            source = len(operations)
        return source

    add(layers, 0)
    return operations
