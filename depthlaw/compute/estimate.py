"""How long groups will take, from a few timed steps on made-up images."""

import heapq
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from depthlaw.compute.training import RunGroup
from depthlaw.data.grids import GridData
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import initial_state
from depthlaw.model.convnet import Convnet
from depthlaw.model.layers import NORM_IMAGES
from depthlaw.model.network import Network

TIMED_DEPTH = 3
TIMED_GRIDS = 4
TIMINGS = 3
STEADY_SECONDS = 0.05
"""A timing that takes this long is steady enough not to be repeated."""
TIMED_MACS = 2 * 10**9
TIMED_CONVNET_MACS = 8 * 10**9
"""This is larger because Muon costs the same for a step of any size, so that part of a batch would mislead."""
LENT_CORE_WORTH = 0.8
"""Each further core of one run adds about this share of the first core's speed."""


def time_groups(engine_for: Callable[[RunGroup], Engine], groups: Sequence[RunGroup]) -> list[float]:
    """Seconds for each group. Each kind is timed at a few grids and a small depth, and the rest follows from `work`."""
    kinds: dict[object, dict[int, RunGroup]] = {}
    for group in sorted(
        groups, key=lambda group: (group.network.depth <= TIMED_DEPTH, -abs(group.network.depth - TIMED_DEPTH))
    ):
        kinds.setdefault(_kind(group), {})[group.network.grid] = group
    paces = {
        kind: {
            grid: _seconds_per_work(engine_for(each[grid]), each[grid])
            for grid in sorted(each)[:: -(-len(each) // TIMED_GRIDS)]
        }
        for kind, each in kinds.items()
    }
    nearest = (min(paces[_kind(group)].items(), key=lambda pace: abs(pace[0] - group.network.grid)) for group in groups)
    return [group.work * pace for group, (_, pace) in zip(groups, nearest, strict=True)]


def _kind(group: RunGroup) -> object:
    """Equal for groups that take about the same time for a unit of work."""
    depth = group.network.depth
    # A convnet's pools and widths change with its depth, most of all while it has fewer blocks than sides.
    depths = (min(depth, 5), depth.bit_length()) if isinstance(group.network, Convnet) else depth == 1
    return (
        group.on_torch,
        group.network.model,
        group.network.channels.bit_length(),
        depths,
        group.settings.optimizer,
        group.settings.batch,
    )


def _timed_sample(group: RunGroup) -> tuple[Network, int]:
    """Returns the network to time in the group's place, and on how many images."""
    network, settings = group.network, group.settings
    if isinstance(network, Convnet):
        most = NORM_IMAGES * max(1, TIMED_CONVNET_MACS // (NORM_IMAGES * network.macs))
    else:
        network = network if network.counts else replace(network, depth=min(network.depth, TIMED_DEPTH))
        most = max(1, TIMED_MACS // network.macs)
    return network, min(max(settings.batch, 64), settings.n_train, most)


def _seconds_per_work(engine: Engine, group: RunGroup) -> float:
    (network, count), settings, runs = _timed_sample(group), group.settings, len(group.seeds)
    images = np.random.default_rng(0).standard_normal((count, network.inputs, network.grid, network.grid), np.float32)
    data = GridData(images, np.zeros(count, np.int32), count)
    trainer = engine.trainer(network, settings, data, [initial_state(network, 0)] * runs, Progress())
    orders, rates = np.tile(np.arange(count), (runs, 1)), np.full((-(-count // settings.batch), 3, 3), 1e-4)
    trainer.epoch(orders, rates)  # the first one also pays for memory and compilation
    seconds = np.inf
    for _ in range(TIMINGS):
        seconds = min(seconds, timeit.timeit(lambda: trainer.epoch(orders, rates), number=1))
        if seconds >= STEADY_SECONDS:
            break
    timed = replace(group, network=network)
    return seconds / (timed.work * count / timed.passes)


def finish_time(seconds: Sequence[float], workers: int, most_cores: int = 1) -> float:
    """Returns when the last of these runs ends, if the longest start first and each can use up to `most_cores`."""
    ends = [0.0] * max(1, workers)
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    # Each worker that ends lends its core, which speeds up the runs that are left.
    elapsed = done = 0.0
    for finished, end in enumerate(sorted(ends)):
        cores = min(most_cores, len(ends) / (len(ends) - finished))
        elapsed, done = elapsed + (end - done) / (1 + LENT_CORE_WORTH * (cores - 1)), end
    return elapsed
