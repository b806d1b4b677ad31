"""How long groups will take, from a few timed steps on made-up images."""

import heapq
import time
import timeit
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np

from depthlaw.compute.training import RunGroup
from depthlaw.data.grids import GridData, ScaledOnDemand
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import initial_state
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.model.layers import NORM_IMAGES
from depthlaw.model.network import Network

TIMED_DEPTH = 3
TIMED_GRIDS = 4
TIMINGS = 3
STEADY_SECONDS = 0.05
"""A timing that takes this long is steady enough not to be repeated."""
TIMED_MACS = 2 * 10**9
TIMED_WHOLE_MACS = 8 * 10**9
"""A network that is timed whole gets more, since Muon costs the same for any batch, so a part of one would mislead."""
CARD_STEPS, CARD_VALUES = 8, 1 << 22
"""A GPU is timed for this many steps, within this many pixel values, since waiting for it takes as long as a step."""
CARD_GROUPS = 6
"""So many groups at once are taken to fill a card."""
LENT_CORE_WORTH = 0.8
"""Each further core of one run adds about this share of the first core's speed."""
TIMED_HEAD_IMAGES = 2000
STEADY_HEAD_IMAGES = 4000
"""A head's time grows in proportion to its images only from about this many on."""
HEAD_STEPS = 350
"""A head takes about this many steps on real features, over all its folds and penalties."""
HASHED_VALUES_A_SECOND = 3e8


def time_groups(engine_for: Callable[[RunGroup], Engine], groups: Sequence[RunGroup], sharing: int = 1) -> list[float]:
    """Returns the seconds that each group takes on one core, or on a card that `sharing` such groups share."""
    frozen = [group for group in groups if group.settings.family.is_frozen]
    seconds = dict(zip(frozen, _time_frozen(engine_for, frozen), strict=True))
    others = [group for group in groups if group not in seconds]
    seconds.update(zip(others, _time_others(engine_for, others, sharing), strict=True))
    return [seconds[group] for group in groups]


def _time_frozen(engine_for: Callable[[RunGroup], Engine], groups: Sequence[RunGroup]) -> list[float]:
    """Times groups of pretrained networks. Those at one grid share one pass, and it is taken that none has begun."""
    passes: dict[object, float] = {}
    keys = [(each.settings.data, each.settings.model, each.settings.detail, each.network.grid) for each in groups]
    for key, group in sorted(zip(keys, groups, strict=True), key=lambda pair: -pair[1].images):
        if key not in passes:
            passes[key] = group.images * pass_seconds(engine_for(group), group)
    sharing, time_head, seconds = Counter(keys), cache(head_seconds), []
    for key, group in zip(keys, groups, strict=True):
        network = group.network
        run = time_head(group.settings.n_train, network.features, network.classes)
        seconds.append(passes[key] / sharing[key] + len(group.seeds) * (run + network.values / HASHED_VALUES_A_SECOND))
    return seconds


def pass_seconds(engine: Engine, group: RunGroup) -> float:
    """Returns the time that one image takes to pass through all of a pretrained network, at the group's grid."""
    from depthlaw.engines.pytorch.features import pass_batch
    from depthlaw.engines.pytorch.frozen import FrozenTrainer

    network, grid = cast(Any, group.network), group.network.grid
    device = engine.device  # type: ignore[attr-defined]
    places = np.arange(TIMINGS * pass_batch(device, grid))
    pixels = np.random.default_rng(0).integers(256, size=(len(places), grid, grid, network.inputs), dtype=np.uint8)
    data = GridData(ScaledOnDemand(pixels, places, grid, None, 0, 255), np.zeros(len(places), np.int32), len(places))
    trainer, batches = FrozenTrainer(device, network, group.settings, data, Progress()), iter(np.split(places, TIMINGS))
    seconds = timeit.repeat(lambda: trainer.features(next(batches), training=False), number=1, repeat=TIMINGS)
    return float(np.mean(seconds[1:])) * TIMINGS / len(places)  # the first batch also pays for memory


def head_seconds(images: int, features: int, classes: int) -> float:
    """Returns the time that a head takes to fit, from a fit to made-up features that partly tell their classes."""
    from depthlaw.model.linear_head import fit_head  # SciPy's optimisers take half a second to import

    rng, order = np.random.default_rng(0), np.arange(min(images, TIMED_HEAD_IMAGES))
    labels = order % classes
    made_up = rng.normal(0, 3 / features**0.5, (classes, features))[labels] + rng.normal(size=(len(order), features))
    times = [time.perf_counter()]
    fit_head(made_up.astype(np.float32), labels, classes, order, lambda: times.append(time.perf_counter()))
    seconds = times[1] - times[0] + HEAD_STEPS * (time.perf_counter() - times[1]) / len(times[1:])
    return seconds * max(1, images / STEADY_HEAD_IMAGES)


def seconds_for(engine: Engine, arm: RunGroup, copies: int, jobs: int) -> float:
    """Returns the time that an engine with `jobs` cores takes for so many arms like this one."""
    groups, slots = arm.split(-(-len(arm.seeds) // engine.most_runs())) * copies, engine.workers(jobs)
    seconds = time_groups(lambda _: engine, groups, min(slots, len(groups)))
    return finish_time(
        seconds, slots, engine.most_cores(arm.network, arm.settings) if isinstance(engine, CpuEngine) else 1
    )


def _time_others(engine_for: Callable[[RunGroup], Engine], groups: Sequence[RunGroup], sharing: int) -> list[float]:
    """Seconds for each group. Each kind is timed at a few grids and a small depth, and the rest follows from `work`."""
    kinds: dict[object, dict[int, RunGroup]] = {}
    for group in sorted(
        groups, key=lambda group: (group.network.depth <= TIMED_DEPTH, -abs(group.network.depth - TIMED_DEPTH))
    ):
        kinds.setdefault(_kind(group), {})[group.network.grid] = group
    paces = {
        kind: {
            grid: _seconds_per_work(engine_for(each[grid]), each[grid], sharing)
            for grid in sorted(each)[:: -(-len(each) // TIMED_GRIDS)]
        }
        for kind, each in kinds.items()
    }
    nearest = (min(paces[_kind(group)].items(), key=lambda pace: abs(pace[0] - group.network.grid)) for group in groups)
    return [group.work * pace for group, (_, pace) in zip(groups, nearest, strict=True)]


def _kind(group: RunGroup) -> object:
    """Equal for groups that take about the same time for a unit of work."""
    depth = group.network.depth
    # Pools and widths change with the depth, most of all while a network has fewer blocks than sides.
    depths = depth == 1 if group.settings.family.has_uniform_layers else (min(depth, 5), depth.bit_length())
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
    if not settings.family.has_uniform_layers:
        most = NORM_IMAGES * max(1, TIMED_WHOLE_MACS // (NORM_IMAGES * network.macs))
    else:
        network = network if network.counts else replace(network, depth=min(network.depth, TIMED_DEPTH))
        most = max(1, TIMED_MACS // network.macs)
    return network, min(max(settings.batch, 64), settings.n_train, most)


def made_up_data(network: Network, count: int) -> GridData:
    images = np.random.default_rng(0).standard_normal((count, network.inputs, network.grid, network.grid), np.float32)
    return GridData(images, np.arange(count, dtype=np.int32) % network.classes, count)


def _seconds_per_work(engine: Engine, group: RunGroup, sharing: int) -> float:
    (network, count), settings, runs, copies = _timed_sample(group), group.settings, len(group.seeds), 1
    if engine.name == "cuda":
        network, count = group.network, min(settings.batch, settings.n_train)
        count *= max(1, min(CARD_STEPS, CARD_VALUES // (count * network.inputs * network.grid**2)))
        copies = max(1, min(sharing, CARD_GROUPS, engine.free_bytes() // (2 * group.bytes_on(engine))))
    data, initial = made_up_data(network, count), [initial_state(network, 0)] * runs
    trainers = [engine.trainer(network, settings, data, initial, Progress()) for _ in range(copies)]
    orders, rates = np.tile(np.arange(count), (runs, 1)), np.full((-(-count // settings.batch), 3, 3), 1e-4)
    with ThreadPoolExecutor(copies) as pool:

        def train() -> None:
            beside = [pool.submit(trainer.epoch, orders, rates) for trainer in trainers[1:]]
            trainers[0].epoch(orders, rates)
            for each in beside:
                each.result()

        train()  # the first time also pays for memory and compilation
        seconds = np.inf
        for _ in range(TIMINGS):
            if (seconds := min(seconds, timeit.timeit(train, number=1))) >= STEADY_SECONDS:
                break
    timed = replace(group, network=network)
    return seconds / (timed.work * count / timed.passes) * (sharing / copies if engine.name == "cuda" else 1)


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
