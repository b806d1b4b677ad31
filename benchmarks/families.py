"""Times each family's training on the cpu engine against PyTorch and JAX, on one core: python -m benchmarks.families

All train with Muon at batch 128, without flips or shifts. The peers normalise over the whole batch, as their users
would. Each batch is copies of 16 images, so that this gives the losses of the cpu engine's chunks, and they must agree.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, metadata
from importlib.util import find_spec
from itertools import product
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import fma_peak
from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.errors import DepthlawError
from depthlaw.model.families import network_of
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.layers import NORM_IMAGES
from depthlaw.model.schedule import epoch_rates
from depthlaw.model.weights import initial_weights
from depthlaw.settings.recipe import Recipe
from depthlaw.support import machine

OURS = "cpu"
TORCH, JAX = ("torch", "layers_torch", "TorchLayers"), ("jax", "layers_jax", "JaxLayers")
PEERS = {"PyTorch eager": TORCH, "PyTorch channels-last": TORCH, "PyTorch compiled": TORCH, "JAX": JAX}
"""Each form has its framework, and its module and class in `peers`. The compiled form is channels-last too."""
FAMILIES = ("mobile", "convnet", "resnet")
PARTS = ("budgets", "odd", "cores")
BUDGETS = (500_000, 2 * 10**6, 12 * 10**6)
RECIPE = Recipe(model="convnet", optimizer="muon", lr=0.01, epochs=4)
"""An epoch here is a few steps. The first epoch warms up, and the fastest of the others counts."""
EPOCH_MACS = 16_000_000
"""An epoch has about this many steps divided by the network's multiplies, and at least two."""
LOSS_TOLERANCE = 5e-3


class Timing(NamedTuple):
    step_seconds: float
    losses: list[float]


def usual_network(family: str, grid: int, **width: int) -> LayeredNetwork:
    """Returns a family's network for ten classes of colour images, at the depth that people would choose."""
    depth = {"mobile": 5, "convnet": (grid // 3).bit_length(), "resnet": 9}[family]
    shape = {"norm": "chunk", "stages": 3, "zero_init": True} if family == "resnet" else {}
    network = network_of(Recipe(model=family, **shape, **width), grid, depth, 3, 10)
    assert isinstance(network, LayeredNetwork)
    return network


def in_eights(family: str, grid: int, macs: int) -> LayeredNetwork:
    """Returns the network nearest to so many multiplies whose widths are multiples of 8, which suit the peers."""
    networks = (usual_network(family, grid, channels=channels) for channels in range(8, 257, 8))
    return min(networks, key=lambda network: abs(math.log(network.macs / macs)))


def networks_of(family: str, part: str) -> list[LayeredNetwork]:
    if family == "resnet":
        shapes = ((28, 16), (32, 16), (32, 32)) if part == "budgets" else ((28, 11), (21, 20))
        return [usual_network(family, grid, channels=channels) for grid, channels in shapes]
    if part == "budgets":
        return list(dict.fromkeys(in_eights(family, grid, macs) for macs, grid in product(BUDGETS, (16, 32, 64, 96))))
    odd_grids = [usual_network(family, grid, macs_target=BUDGETS[1]) for grid in (28, 32, 50)]
    return odd_grids + [usual_network(family, 32, channels=channels) for channels in (12, 20, 44)]


def made_up_data(network: LayeredNetwork, steps: int) -> GridData:
    """Returns noise with a pattern for each class, in batches that each repeat one chunk of images."""
    rng, shape = np.random.default_rng(0), (network.inputs, network.grid, network.grid)
    labels = rng.integers(0, network.classes, steps * NORM_IMAGES, np.int32)
    images = rng.standard_normal((network.classes, *shape), np.float32)[labels]
    images = 0.6 * images + 0.8 * rng.standard_normal(images.shape, np.float32)
    order = np.tile(np.arange(len(labels)).reshape(steps, NORM_IMAGES), RECIPE.batch // NORM_IMAGES).ravel()
    return GridData(images[order], labels[order], len(order))


def _trainer(form: str, network: LayeredNetwork, data: GridData, cores: int) -> Any:
    weights, progress = initial_weights(network, 0), Progress()
    if form == OURS:
        progress.cores = cores
        return CpuEngine().trainer(network, RECIPE, data, [weights], progress)
    _, module, name = PEERS[form]
    return getattr(import_module(f"benchmarks.peers.{module}"), name)(network, RECIPE, data, weights, form)


def time_steps(form: str, network: LayeredNetwork, steps: int, clock: Callable[[], float], cores: int = 1) -> Timing:
    data = made_up_data(network, steps)
    trainer, orders = _trainer(form, network, data, cores), np.arange(data.n_train, dtype=np.int32)[None]
    seconds, losses = [], []
    for rates in epoch_rates(RECIPE, data.n_train, network.features):
        started = clock()
        losses.append(float(trainer.epoch(orders, rates)[0]))
        seconds.append(clock() - started)
    return Timing(min(seconds[1:]) / steps, losses)


def check_learning(timing: Timing, ours: Timing, tolerance: float = LOSS_TOLERANCE) -> None:
    if not (gap := abs(timing.losses[0] / ours.losses[0] - 1)) <= tolerance:
        raise ValueError(f"its loss is {gap:.1%} from ours")
    if not timing.losses[-1] < timing.losses[0]:
        raise ValueError("its loss does not fall")


def direct_macs(network: LayeredNetwork) -> int:
    """Counts a step's multiply-accumulates as direct convolutions, without Muon's. The images need no gradient."""
    return RECIPE.batch * (3 * network.macs - network.layers[0].macs)


def _described(network: LayeredNetwork) -> str:
    widths = " ".join(map(str, dict.fromkeys(stage.block[-1].output.channels for stage in network.stages())))
    return f"| {network.grid} | {network.macs / 1e6:.2f}M | {widths} |"


def _print_heading(*columns: str) -> None:
    print(f"\n| Grid | Multiplies | Widths | {' | '.join(columns)} |\n{'|---' * (3 + len(columns))}|", flush=True)


def print_table(networks: Sequence[LayeredNetwork], peers: Sequence[str], peak: float) -> list[str]:
    """Prints a row for each network as it is timed, and returns a sentence for each peer that failed.

    The clock is the process's own time, so other work on the machine counts against no contender.
    """
    _print_heading(*(f"{form}, ms" for form in (OURS, *peers)), *["Best peer over ours"] * bool(peers), "Of FMA peak")
    ratios, shares, failures = [], [], []
    for network in networks:
        steps, of_peers = max(2, min(8, EPOCH_MACS // network.macs)), {}
        ours = time_steps(OURS, network, steps, time.process_time)
        check_learning(ours, ours)
        for form in peers:
            try:
                check_learning(timing := time_steps(form, network, steps, time.process_time), ours)
                of_peers[form] = timing.step_seconds
            except Exception as error:  # A framework may raise anything, and the other cells are still worth having.
                failures.append(f"{form} at grid {network.grid}: {' '.join(str(error).split())[:300]}")
        cells = [f"{1e3 * ours.step_seconds:.2f}"]
        cells += [f"{1e3 * of_peers[form]:.2f}" if form in of_peers else "failed" for form in peers]
        if of_peers:
            ratios.append(min(of_peers.values()) / ours.step_seconds)
        cells += [f"{ratios[-1]:.2f}" if of_peers else ""] * bool(peers)
        shares.append(direct_macs(network) / ours.step_seconds / peak)
        print(f"{_described(network)} {' | '.join(cells)} | {shares[-1]:.0%} |", flush=True)
    speed = f"{geometric_mean(ratios):.2f} times the best peer's speed (least {min(ratios):.2f}), " if ratios else ""
    print(f"\nGeometric mean: {speed}{geometric_mean(shares):.0%} of the FMA peak as direct convolutions.", flush=True)
    return failures


def print_two_cores(family: str) -> None:
    """Prints how much sooner one run ends on two cores than on one, which needs a machine with no other work."""
    _print_heading("One core, ms", "Two cores, ms", "Speed-up")
    for network in (in_eights(family, 32, macs) for macs in BUDGETS):
        steps = max(4, 2 * EPOCH_MACS // network.macs)
        one, two = (time_steps(OURS, network, steps, time.perf_counter, cores) for cores in (1, 2))
        if one.losses != two.losses:
            raise ValueError("the losses on two cores are not those on one")
        cells = f"{1e3 * one.step_seconds:.2f} | {1e3 * two.step_seconds:.2f}"
        print(f"{_described(network)} {cells} | {one.step_seconds / two.step_seconds:.2f} |", flush=True)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keeps this thread, and any that a framework starts from it, to one core."""
    os.environ |= {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    try:
        if cores:
            os.sched_setaffinity(0, {min(cores)})
        with threadpool_limits(1):
            yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    forms = [OURS, *PEERS]
    parser.add_argument("--only", nargs="+", choices=forms, default=forms, help="these forms; cpu is always timed")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES, help="these families")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="these tables")
    arguments = parser.parse_args(argv)
    asked = [form for form in PEERS if form in arguments.only]
    peers, failures = [form for form in asked if find_spec(PEERS[form][0])], []
    versions = [f"{name} {metadata.version(name)}" for name in dict.fromkeys(PEERS[form][0] for form in peers)]
    print("; ".join([f"A training step on {CpuEngine().hardware()}", *versions]))
    if absent := [form for form in asked if form not in peers]:
        print(f"Left out, because their framework is not installed: {'; '.join(absent)}.")
    try:
        if tables := [part for part in arguments.parts if part != "cores"]:
            with on_one_core():
                peak = fma_peak.of_one_core()
                print(f"The FMA peak of one core is {2 * peak / 1e9:,.0f} GFLOP/s.")
                print("Its share counts direct convolutions, so it can pass 100%: the engine does fewer products.")
                for family, part in product(arguments.families, tables):
                    print(f"\n{family}, {'widths in multiples of 8' if part == 'budgets' else 'odd shapes'}")
                    failures += print_table(networks_of(family, part), peers, peak)
        if "cores" in arguments.parts and machine.cores() > 1:
            for family in arguments.families:
                print(f"\n{family}, on two cores")
                print_two_cores(family)
    except (DepthlawError, ValueError) as error:
        sys.exit(f"error: the cpu engine failed: {error}")
    if failures:
        sys.exit("\n".join(["error: not every contender could be timed.", *failures]))


if __name__ == "__main__":
    main()
