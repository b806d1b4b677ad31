"""The CUDA kernels' source and buffers, and the launches that make a step. Nothing here needs CuPy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthlaw.engines.layout import Layout, round_up

KERNELS = Path(__file__).with_name("kernels")
FILES = (
    "device.cu",
    "slots.cu",
    "../../arithmetic.h",
    *(f"{n}.cu" for n in ("sums", "product", "planar", "tiled", "norm", "layer", "head", "update")),
)
OPTIONS = ("--std=c++17", "--fmad=false")
THREADS = 256
POINTS = 36
SLAB = 16
"""A block stages this many channels of this many Winograd tiles at a time."""
HEAD_IMAGES, HEAD_CLASSES = 4, 10
"""The head's kernels take this many images in a block, and this many classes in a thread."""
HELD_REGISTERS = 92
"""How many of a thread's 128 registers may hold an image through its norm."""
CHUNK_FLOATS = 1 << 26
"""A chunk is up to 128 images, or as many groups as keep one run's activations within this."""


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


class Plan:
    """How one run's arena is divided. Buffers of images hold a chunk."""

    def __init__(self, layout: Layout) -> None:
        stack, slots, width = layout.stack, layout.slots, layout.width
        self.layout = layout
        self.chunk = chunk = layout.group * max(1, min(128, CHUNK_FLOATS // (32 * slots)) // layout.group)
        self.hidden_kernel = (POINTS if layout.tiled else 9) * stack.channels * width
        self.prepared = round_up(max(self.hidden_kernel, layout.first_kernel), 32)
        self.block_images = max(1, SLAB // layout.tiles**2) if layout.tiled else 1
        """How many images a block of a layer takes."""
        self.on_chip = 2 * _blocks(slots) <= HELD_REGISTERS + layout.tiled * POINTS
        """Whether a block can hold the backward norm's two values for each slot: see `Held` in kernels/norm.cu."""
        image = stack.grid**2 * round_up(9 * stack.inputs, 4) if layout.tiled else stack.inputs * layout.plane
        sizes = {
            **dict.fromkeys(("weights", "firsts", "seconds", "gradient"), layout.size),
            **dict.fromkeys(("forward", "backward"), stack.depth * self.prepared),
            **dict.fromkeys(("z", "out"), stack.depth * chunk * slots),
            **dict.fromkeys(("errors", "dz"), chunk * slots),
            "at_points": layout.tiled * stack.depth * self.prepared,
            "inputs": chunk * image,
            "moments": stack.depth * chunk * 2,
            "means": stack.pooled * chunk * layout.features,
            "logit_errors": chunk * stack.classes,
            "partials": max(chunk * layout.first_kernel, chunk // layout.group * self.hidden_kernel),
        }
        self.starts: dict[str, int] = {}
        self.floats = 0
        for name, size in sizes.items():
            self.starts[name] = self.floats
            self.floats += round_up(max(size, 1), 32)

    def source(self) -> str:
        """The source does not depend on the depth, so that all depths of a grid share their compiled kernels."""
        numbers = self.layout.numbers()
        names = "grid channels inputs classes pooled residual tiled width plane slots features tiles group first_kernel"
        constants = {name.upper(): numbers[name] for name in names.split()}
        constants |= {"KERNEL_SIZE": self.layout.kernel, "PREPARED": self.prepared, "THREADS": THREADS}
        constants |= {"SLAB": SLAB, "BLOCK_IMAGES": self.block_images, "ON_CHIP": int(self.on_chip)}
        constants |= {"HEAD_IMAGES": HEAD_IMAGES, "HEAD_CLASSES": HEAD_CLASSES}
        lines = [f"constexpr int {name} = {value};" for name, value in constants.items()]
        return "\n".join([*lines, *((KERNELS / name).read_text() for name in FILES)])


def _blocks(threads: int) -> int:
    return -(-threads // THREADS)


class Steps:
    """Lists launches. `arena` is the flat device array of all the runs' arenas."""

    def __init__(self, plan: Plan, arena: Any, images: Any, labels: Any) -> None:
        self.plan, self.layout, self.stack = plan, plan.layout, plan.layout.stack
        self.arena, self.images, self.labels = arena, images, labels

    def at(self, buffer: str, offset: int = 0) -> Any:
        return self.arena[self.plan.starts[buffer] + offset :]

    def _images(self, buffer: str, layer: int) -> Any:
        return self.at(buffer, layer * self.plan.chunk * self.layout.slots) if layer >= 0 else self.at("inputs")

    def _kept(self, layer: int) -> tuple[Any, Any, Any]:
        return self._images("z", layer), self._images("out", layer), self.at("moments", 2 * layer * self.plan.chunk)

    def _norm(self, buffer: str, layer: int) -> tuple[Any, Any]:
        offset = layer * self.layout.slots
        return self.at(buffer, self.layout.gains + offset), self.at(buffer, self.layout.biases + offset)

    def _head(self, buffer: str) -> tuple[Any, Any]:
        return self.at(buffer, self.layout.head), self.at(buffer, self.layout.head_bias)

    def _features(self) -> tuple[Any, Any]:
        out = self._images("out", self.stack.depth - 1)
        return out, self.at("means") if self.stack.pooled else out

    def _layer(self, layer: int, kernels: str, kernel_layer: int) -> tuple[Any, ...]:
        """The buffers that both `layer_forward` and `layer_backward` take."""
        kernel = self.at(kernels, kernel_layer * self.plan.prepared)
        return self._images("out", layer - 1), kernel, *self._norm("weights", layer), *self._kept(layer)

    def prepare(self) -> Launch:
        threads = 2 * max(self.stack.channels, self.stack.inputs) * self.layout.width
        buffers = (self.at("weights"), self.at("weights", self.layout.outside), self.at("forward"), self.at("backward"))
        return Launch("prepare_kernels", _blocks(threads), buffers, self.stack.depth)

    def _forward(self, feed: Feed, first: int, images: int) -> Iterator[Launch]:
        yield Launch("gather_images", images, (self.images, *feed, first, self.at("inputs")))
        blocks = -(-images // self.plan.block_images)
        for layer in range(self.stack.depth):
            yield Launch("layer_forward", blocks, (images, int(layer == 0), *self._layer(layer, "forward", layer)))

    def _backward(self, layer: int, images: int) -> Iterator[Launch]:
        layout, stack = self.layout, self.stack
        z, _, moments = self._kept(layer)
        errors, dz, partials = map(self.at, ("errors", "dz", "partials"))
        ends = (int(layer == 0), int(layer == stack.depth - 1))
        buffers = (*self._layer(layer, "backward", layer + 1), errors, dz, partials)
        yield Launch("layer_backward", -(-images // self.plan.block_images), (images, *ends, *buffers))
        if layout.tiled and layer:
            count, size = -(-images // layout.group), self.plan.hidden_kernel
            total = self.at("at_points", layer * self.plan.prepared)
            blocks = count * (layout.width // SLAB) ** 2
            yield Launch("point_gradients", blocks, (images, self._images("out", layer - 1), dz, partials))
        else:
            count, size = images, 9 * stack.inputs_of(layer) * layout.width
            total = self.at("gradient", layout.kernel_at(layer))
        norm = (images, errors, z, moments, *self._norm("gradient", layer))
        yield Launch("layer_gradients", _blocks(layout.slots + size), (*norm, count, size, partials, total))

    def train(self, feed: Feed, count: int, rates: Any, losses: Any) -> Iterator[Launch]:
        """One step on `count` images."""
        layout, stack = self.layout, self.stack
        out, features = self._features()
        logit_errors, gradient = self.at("logit_errors"), self.at("gradient")
        yield self.prepare()
        for first in range(0, count, self.plan.chunk):
            images = min(self.plan.chunk, count - first)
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
