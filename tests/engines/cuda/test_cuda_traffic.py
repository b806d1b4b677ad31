"""The model of the GPU's traffic agrees with the loads and stores that the kernels make on the host."""

import ctypes
import sys
from collections import Counter

import numpy as np
import pytest

from benchmarks import traffic
from depthlaw.engines.cuda.steps import THREADS, Feed, Launch, Plan, Steps
from depthlaw.engines.layout import Layout
from depthlaw.model.stack import Stack
from tests.helpers import ROOT
from tests.helpers.host.kernels import COUNTING, HostKernel

IMAGES = 6
STACKS = [
    Stack(7, 3, 64),
    Stack(28, 3, 4),
    Stack(28, 3, 16, pooled=True),
    Stack(14, 3, 16, residual=True),
]


def floats_moved(plan: Plan, memory: np.ndarray, launch: Launch) -> int:
    """How many floats of `memory` a launch fetches, and how many it writes."""
    kernel, marks = HostKernel(plan.source(), launch.kernel, COUNTING), np.zeros(len(memory), np.uint8)
    kernel.library.watch(*map(ctypes.c_size_t, (memory.ctypes.data, len(memory), marks.ctypes.data)))
    values = [each.ctypes.data if isinstance(each, np.ndarray) else int(each) for each in launch.arguments]
    kernel.run((launch.blocks, 1, launch.layers), THREADS, [plan.floats, *values])
    return int(np.bitwise_count(marks).sum())


@pytest.mark.skipif(sys.platform != "linux", reason="the host's fibers need Linux")
@pytest.mark.parametrize("stack", STACKS, ids=lambda stack: f"{stack.grid}x{stack.channels}")
def test_the_count_by_launch_is_what_each_kernel_moves(stack: Stack) -> None:
    plan = Plan(Layout(stack, True))
    memory = np.zeros(plan.floats + IMAGES * stack.inputs * stack.grid**2, np.float32)
    steps = Steps(plan, memory, memory[plan.floats :], np.zeros(IMAGES, np.int32))
    feed = Feed(np.arange(IMAGES, dtype=np.int32), np.int64(0), np.zeros(1, np.int32), 0)
    launches = [*steps.train(feed, IMAGES, np.zeros(9, np.float32), np.zeros(2 * IMAGES, np.float32))]
    launches += steps.predict(feed, 0, IMAGES, np.zeros((1, IMAGES), np.int32))
    counted: Counter[str] = Counter()
    modelled: Counter[str] = Counter()
    for launch in launches:
        counted[launch.kernel] += floats_moved(plan, memory, launch)
        modelled[launch.kernel] += getattr(traffic.KernelCosts(plan), launch.kernel)(launch).once
    # The model leaves out logits and moments, and counts padding that lies between the floats that are read.
    assert dict(modelled) == pytest.approx(dict(counted), rel=0.02, abs=IMAGES * 32)


def test_the_published_studies_move_at_most_half_of_the_unfused_traffic(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(ROOT)
    total = sum(map(traffic.study_cost, traffic.STUDIES), traffic.Cost())
    assert 0 < total.bytes_by_launch <= 352.1e12 / 2  # 352.1 TB with Winograd's points in global memory
