"""The launches that make a step. Nothing here needs CuPy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from depthlaw.engines.cuda.arena import Arena, hidden_kernel_floats
from depthlaw.engines.cuda.program import HEAD_CLASSES, HEAD_IMAGES, THREADS, Program


class Launch(NamedTuple):
    kernel: str
    blocks: int
    arguments: tuple[Any, ...]
    """After the arena's size, which every kernel takes first. A Python int is a C int."""
    layers: int = 1


class Feed(NamedTuple):
    """Where a chunk's images come from: see `gather_images` in kernels/layer.cu."""

    order: Any
    order_length: np.int64
    clock: Any
    batch: int


def _blocks(threads: int) -> int:
    return -(-threads // THREADS)


class Steps:
    """Lists launches. `memory` is the flat device array of all the runs' arenas."""

    def __init__(self, program: Program, arena: Arena, memory: Any, images: Any, labels: Any) -> None:
        self.program, self.arena, self.layout, self.stack = program, arena, arena.layout, arena.layout.stack
        self.memory, self.images, self.labels = memory, images, labels

    def at(self, buffer: str, offset: int = 0) -> Any:
        return self.memory[self.arena.starts[buffer] + offset :]

    def _images(self, buffer: str, layer: int) -> Any:
        return self.at(buffer, layer * self.arena.chunk * self.layout.slots) if layer >= 0 else self.at("inputs")

    def _kept(self, layer: int) -> tuple[Any, Any, Any]:
        return self._images("z", layer), self._images("out", layer), self.at("moments", 2 * layer * self.arena.chunk)

    def _norm(self, buffer: str, layer: int) -> tuple[Any, Any]:
        offset = layer * self.layout.slots
        return self.at(buffer, self.layout.gains + offset), self.at(buffer, self.layout.biases + offset)

    def _head(self, buffer: str) -> tuple[Any, Any]:
        return self.at(buffer, self.layout.head), self.at(buffer, self.layout.head_bias)

    def _features(self) -> tuple[Any, Any]:
        out = self._images("out", self.stack.depth - 1)
        return out, self.at("means") if self.stack.pooled else out

    def prepare(self) -> Launch:
        threads = 2 * max(self.stack.channels, self.stack.inputs) * self.layout.width
        buffers = (self.at("weights"), self.at("weights", self.layout.outside), self.at("forward"), self.at("backward"))
        return Launch("prepare_kernels", _blocks(threads), buffers, self.stack.depth)

    def _forward(self, feed: Feed, first: int, images: int) -> Iterator[Launch]:
        yield Launch("gather_images", images, (self.images, *feed, first, self.at("inputs")))
        for layer in range(self.stack.depth):
            kernel = self.at("forward", layer * self.arena.prepared)
            buffers = (
                images,
                self._images("out", layer - 1),
                kernel,
                *self._norm("weights", layer),
                *self._kept(layer),
            )
            if layer:
                yield Launch("hidden_forward", -(-images // self.program.block_images), buffers)
            else:
                yield Launch("first_forward", images, buffers)

    def _backward(self, layer: int, images: int) -> Iterator[Launch]:
        layout, stack = self.layout, self.stack
        z, out, moments = self._kept(layer)
        errors, dz, partials = map(self.at, ("errors", "dz", "partials"))
        buffers = (*self._norm("weights", layer), z, out, moments, errors, dz)
        if layer == stack.depth - 1:
            yield Launch("last_backward", images, buffers)
        else:
            turned = self.at("backward", (layer + 1) * self.arena.prepared)
            yield Launch("hidden_backward", -(-images // self.program.block_images), (images, turned, *buffers))
        if layout.tiled and layer:
            count, size = -(-images // layout.group), hidden_kernel_floats(layout)
            blocks, total = count * self.program.pieces, self.at("at_points", layer * self.arena.prepared)
        else:
            count, size = images, 9 * stack.inputs_of(layer) * layout.width
            blocks = _blocks(images * size // 3) if layout.tiled else images
            total = self.at("gradient", layout.kernel_at(layer))
        kernel = "hidden_gradients" if layer else "first_gradients"
        yield Launch(kernel, blocks, (images, self._images("out", layer - 1), dz, partials))
        norm = (images, errors, z, moments, *self._norm("gradient", layer))
        yield Launch("layer_gradients", _blocks(layout.slots + size), (*norm, count, size, partials, total))

    def train(self, feed: Feed, count: int, rates: Any, losses: Any) -> Iterator[Launch]:
        """One step on `count` images."""
        layout, stack = self.layout, self.stack
        out, features = self._features()
        logit_errors, gradient = self.at("logit_errors"), self.at("gradient")
        yield self.prepare()
        for first in range(0, count, self.arena.chunk):
            images = min(self.arena.chunk, count - first)
            yield from self._forward(feed, first, images)
            inputs = (images, out, features, *self._head("weights"), self.labels, *feed, first, count)
            yield Launch("head_train", -(-images // HEAD_IMAGES), (*inputs, losses, logit_errors, self.at("errors")))
            blocks = _blocks(-(-stack.classes // HEAD_CLASSES) * (layout.features + 1))
            yield Launch("head_gradients", blocks, (images, features, logit_errors, *self._head("gradient")))
            for layer in reversed(range(stack.depth)):
                yield from self._backward(layer, images)
        if layout.tiled and stack.depth > 1:
            blocks = _blocks(stack.channels * layout.width)
            yield Launch("points_to_gradients", blocks, (self.at("at_points"), gradient), stack.depth - 1)
        if layout.learned:
            yield Launch("outside_gradients", 1, (gradient, self.at("gradient", layout.outside)), stack.depth)
        state = map(self.at, ("weights", "firsts", "seconds", "gradient"))
        parts = (layout.size, layout.gains, layout.head, layout.head_bias, layout.outside)
        yield Launch("adam_step", _blocks(layout.size), (*parts, feed.clock, rates, *state))
        yield Launch("tick", 1, (feed.clock,))

    def predict(self, feed: Feed, first: int, images: int, guesses: Any) -> Iterator[Launch]:
        """One chunk, after `prepare`. `guesses` is [run, image]."""
        yield from self._forward(feed, first, images)
        outputs = (guesses, np.int64(guesses.shape[1]), first)
        inputs = (images, *self._features(), *self._head("weights"))
        yield Launch("head_predict", -(-images // HEAD_IMAGES), (*inputs, *outputs))
