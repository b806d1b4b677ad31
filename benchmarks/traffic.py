"""A model of what the published studies ask of a GPU: python -m benchmarks.traffic [STUDY...]

Nothing is run or timed. The model walks the launches that the `cuda` engine lists for every planned run, and gives
each a cost from its kernel's source. Traffic is counted under two rules, because the truth depends on the caches:

- By launch: a launch reads each float that it needs once, and writes each float that it changes once. Caches are
  perfect within a launch, and keep nothing for the next. This stands for the traffic to the card's memory.
- By pass: each pass of each block over a buffer counts, so that weights count for every block that reads them, and an
  image counts again when it is read back. Only reuse within one pass is free. This stands for the traffic to L2.

A multiply-add is two FLOP. Indices, labels, logits, moments, register spills and copies from the host are left out.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np

from depthlaw.engines.cuda.engine import GROUP_RUNS
from depthlaw.engines.cuda.steps import HEAD_CLASSES, POINTS, SLAB, Feed, Launch, Plan, Steps
from depthlaw.engines.layout import Layout, round_up
from depthlaw.store.folders import PUBLISHED
from depthlaw.store.study import Manifest, open_study

STUDIES = ("original", "premise", "law", "residual", "pooled")
INPUT_FLOP, SPREAD_FLOP, OUTPUT_FLOP, KERNEL_FLOP = 288, 160, 160, 153
"""Winograd's transforms in arithmetic.h, for one channel of one tile or for one 3x3 kernel."""
NORM_FORWARD_FLOP, NORM_BACKWARD_FLOP, NORM_GRADIENT_FLOP, ADAM_FLOP = 8, 10, 5, 15
"""For each value."""


@dataclass(frozen=True)
class Cost:
    flop: float = 0
    once: float = 0
    """The floats that are read or written, counted by launch."""
    again: float = 0
    """The further floats that the count by pass adds."""
    launches: float = 0

    def __add__(self, other: Self) -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "Cost":
        return Cost(*(each * times for each in astuple(self)))

    @property
    def bytes_by_launch(self) -> float:
        return 4 * self.once

    @property
    def bytes_by_pass(self) -> float:
        return 4 * (self.once + self.again)


def shared(floats: float, passes: float) -> Cost:
    """The cost of reading the same floats in several passes."""
    return Cost(once=floats, again=floats * (passes - 1))


class KernelCosts:
    """Each public method is named for a kernel, and gives the cost of one launch of it to one run."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.layout, self.stack = plan, plan.layout, plan.layout.stack
        layout, stack = self.layout, self.stack
        self.slots, self.matrix = layout.slots, stack.channels * layout.width
        self.tile_channels = layout.tiles**2 * layout.width
        self.input = stack.grid**2 * round_up(9 * stack.inputs, 4) if layout.tiled else stack.inputs * layout.plane
        self.head = stack.classes * layout.features
        self.slabs = layout.width // SLAB
        self.product_flop = 2 * POINTS * self.tile_channels * stack.channels

    def _direct(self, first: bool) -> tuple[int, int]:
        """The floats in a directly applied kernel, and the FLOP of applying it to an image."""
        kernel = 9 * self.stack.inputs_of(0 if first else 1) * self.layout.width
        return kernel, 2 * kernel * self.stack.grid**2

    def _convolution(self, images: int, blocks: int, first: bool) -> Cost:
        """Reading the images and the kernel, and the arithmetic. The caller counts the results."""
        if first or not self.layout.tiled:
            kernel, flop = self._direct(first)
            return Cost(flop, self.input if first else self.slots) * images + shared(kernel, blocks)
        # Each slab of outputs transforms the images again, and each slab of tiles reads the whole kernel.
        flop = self.product_flop + (self.slabs * INPUT_FLOP + OUTPUT_FLOP) * self.tile_channels
        tile_slabs = blocks * -(-self.plan.block_images * self.layout.tiles**2 // SLAB)
        return (Cost(flop) + shared(self.slots, self.slabs)) * images + shared(self.plan.hidden_kernel, tile_slabs)

    def gather_images(self, launch: Launch) -> Cost:
        return Cost(once=self.stack.inputs * self.stack.grid**2 + self.input) * launch.blocks

    def layer_forward(self, launch: Launch) -> Cost:
        images, first = launch.arguments[:2]
        # It writes z and out. It reads z back, once if it can hold it, and its input again for a shortcut.
        again = (1 if self.plan.on_chip else 3) + (self.stack.residual and not first)
        norm = Cost(NORM_FORWARD_FLOP, 2, again) * self.slots * images + shared(2 * self.slots, images)
        return self._convolution(images, launch.blocks, first) + norm

    def layer_backward(self, launch: Launch) -> Cost:
        (images, first, last), residual = launch.arguments[:3], self.stack.residual
        # It reads z, and writes errors and dz. A shortcut makes it read out, where it would otherwise read the biases.
        each = Cost(NORM_BACKWARD_FLOP, 3 + residual, 0 if self.plan.on_chip else 3) * self.slots
        cost = each * images + shared((2 - residual) * self.slots, images)
        if last:
            cost += Cost(once=self.slots) * images
        else:
            # The convolution writes errors, which it first reads for a shortcut, and the norm reads them back.
            cost += self._convolution(images, launch.blocks, False) + Cost(0, residual, 2) * self.slots * images
        if first or not self.layout.tiled:
            kernel, flop = self._direct(first)
            cost += Cost(flop, (self.input if first else self.slots) + kernel, self.slots) * images
        return cost

    def point_gradients(self, launch: Launch) -> Cost:
        images = launch.arguments[0]
        flop = self.product_flop + self.slabs * (INPUT_FLOP + SPREAD_FLOP) * self.tile_channels
        partials = -(-images // self.layout.group) * self.plan.hidden_kernel
        return (Cost(flop) + shared(2 * self.slots, self.slabs)) * images + Cost(once=partials)

    def layer_gradients(self, launch: Launch) -> Cost:
        images, (count, size) = launch.arguments[0], launch.arguments[6:8]
        norm = Cost(NORM_GRADIENT_FLOP * images, 2 * images + 4) * self.slots
        return norm + Cost(count, count + 2) * size

    def head_predict(self, launch: Launch) -> Cost:
        pooling = Cost(self.slots, self.layout.features, self.layout.features) * self.stack.pooled
        return (Cost(2 * self.head, self.slots) + pooling) * launch.arguments[0] + shared(self.head, launch.blocks)

    def head_train(self, launch: Launch) -> Cost:
        errors = Cost(2 * self.stack.classes * self.slots, self.slots) * launch.arguments[0]
        return self.head_predict(launch) + errors + Cost(again=self.head * launch.blocks)

    def head_gradients(self, launch: Launch) -> Cost:
        images, passes = launch.arguments[0], -(-self.stack.classes // HEAD_CLASSES)
        return Cost(2 * images * self.head, 2 * self.head) + shared(images * self.layout.features, passes)

    def prepare_kernels(self, launch: Launch) -> Cost:
        hidden = Cost(2 * KERNEL_FLOP * self.layout.tiled, 9, 9) * self.matrix + Cost(once=2 * self.plan.hidden_kernel)
        return Cost(once=2 * self._direct(True)[0]) + hidden * (launch.layers - 1)

    def points_to_gradients(self, launch: Launch) -> Cost:
        return Cost(KERNEL_FLOP, 2 * POINTS + 9) * self.matrix * launch.layers

    def outside_gradients(self, launch: Launch) -> Cost:
        return Cost(1, 1) * self.layout.gains

    def adam_step(self, launch: Launch) -> Cost:
        return Cost(ADAM_FLOP, 8) * self.layout.size

    def tick(self, launch: Launch) -> Cost:
        return Cost()


def pieces(total: int, size: int) -> Counter[int]:
    """How many pieces of each length `total` is cut into."""
    return Counter(min(size, total - start) for start in range(0, total, size))


def run_launches(manifest: Manifest, plan: Plan) -> Iterator[tuple[Launch, int]]:
    """Each launch of one run, and how often it is made."""
    settings, feed = manifest.settings, Feed(None, np.int64(0), None, 0)
    steps = Steps(plan, range(plan.floats), None, None)
    for count, times in pieces(settings.n_train, settings.batch).items():
        yield from ((launch, times * settings.epochs) for launch in steps.train(feed, count, None, None))
    yield steps.prepare(), 1
    for count, times in pieces(manifest.images(), plan.chunk).items():
        yield from ((launch, times) for launch in steps.predict(feed, 0, count, np.empty((0, 0))))


def study_cost(name: str) -> Cost:
    """The seeds of a grid and depth share their launches, as they do on a card with room for them."""
    study, total = open_study(PUBLISHED / name), Cost()
    keys = {*study.runs, *study.missing()}
    for (grid, depth), seeds in Counter((key.grid, key.depth) for key in keys).items():
        plan = Plan(Layout(study.manifest.network(grid, depth), study.settings.outside == "learned"))
        costs, groups = KernelCosts(plan), -(-seeds // GROUP_RUNS)
        for launch, times in run_launches(study.manifest, plan):
            total += (getattr(costs, launch.kernel)(launch) * seeds + Cost(launches=groups)) * times
    return total


def table(names: Iterable[str]) -> str:
    costs = {name: study_cost(name) for name in names}
    lines = ["| Study (modelled) | Launches | TFLOP | TB by launch | TB by pass |", "|---|--:|--:|--:|--:|"]
    for name, cost in (costs | {"Total": sum(costs.values(), Cost())}).items():
        figures = (f"{each / 1e12:.1f}" for each in (cost.flop, cost.bytes_by_launch, cost.bytes_by_pass))
        lines.append(f"| {name} | {cost.launches:,.0f} | {' | '.join(figures)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(sys.argv[1:] or STUDIES))
