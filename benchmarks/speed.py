"""A study's training time on our engines, PyTorch and JAX, scaled up from timed steps of every arm: make bench

Every contender starts from the same weights and sees the same batches, and its loss must match ours and fall before
its time counts. On a CPU each core runs its own process. On a GPU all arms are started at once. Each row is printed as
soon as it is known, and a contender that fails or is not installed loses only its own row.
"""

import argparse
import sys
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec

import numpy as np

from benchmarks import contenders, fma_peak
from benchmarks.contenders import Measurement, Timing, steps_in_a_block
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.layout import Layout
from depthlaw.errors import DepthlawError
from depthlaw.model.stack import Stack
from depthlaw.settings.request import load_request
from depthlaw.settings.sweep import SweepConfig
from depthlaw.support import machine

FORMS = {
    "cpu": [
        *("PyTorch eager", "PyTorch eager, channels-last", "PyTorch compiled, channels-last"),
        *("JAX jit", "JAX scan", "JAX scan, vmap", "dense"),
    ],
    "cuda": [
        *("PyTorch eager, graphs", "PyTorch compiled, graphs", "JAX scan", "JAX scan, vmap", "dense"),
        *("PyTorch eager, channels-last, graphs", "PyTorch compiled, channels-last, graphs"),
        *("PyTorch compiled, graphs, TF32", "PyTorch compiled, channels-last, graphs, TF32", "JAX scan, TF32"),
    ],
}
"""Our engine's peers on each device, in the order in which they are timed."""
BF16 = "PyTorch eager, channels-last, bf16"
"""A row of its own, on a CPU with instructions for it."""
PACKAGES = {"PyTorch": "torch", "JAX": "jax"}


def is_installed(form: str) -> bool:
    return find_spec(PACKAGES.get(form.split()[0], "depthlaw")) is not None


def check_learning(form: str, timings: list[Timing], ours: list[Timing], device: str) -> None:
    losses, expected = (np.hstack([timing.losses for timing in each]) for each in (timings, ours))
    # Rounding grows with the steps, so only the first block is compared.
    gap = np.abs(losses[0] / expected[0] - 1).max()
    if not gap <= (2e-3 if device == "cpu" and form != BF16 else 0.1):
        raise ValueError(f"its loss is {gap:.1%} from ours")
    if not (losses[-1] < losses[0]).all():
        raise ValueError("its loss does not fall")


def multiplies(config: SweepConfig, device: str) -> tuple[float, float]:
    """The study's multiplies in training: counted as direct convolutions, and as our engines do them."""
    direct = done = 0.0
    for key in config.runs():
        stack = Stack.of(config, key.grid, key.depth, 1, 10)
        layout, layer = Layout(stack, True), 9 * stack.channels * stack.hidden
        rest = 2 * 9 * stack.hidden + 3 * stack.features * stack.classes
        direct += rest + 3 * (stack.depth - 1) * layer
        # Along each axis, the CPU leaves out the last point of a tile that hangs over the edge.
        points = (6 * layout.tiles - (device == "cpu" and key.grid % 4 > 0)) ** 2
        done += rest + 3 * (stack.depth - 1) * (points * stack.channels**2 if layout.tiled else layer)
    images = (config.n_train or 0) * config.epochs
    return direct * images, done * images


def print_rows(
    measurements: Iterable[Measurement], config: SweepConfig, device: str, cores: int
) -> dict[str, np.ndarray]:
    """Prints the table, whose first row is our engine's. Returns the study's seconds for each contender that passed."""
    scale = (config.n_train or 0) / config.batch * config.epochs * len(config.seeds) / cores
    detail = "On its closest arm" if device == "cpu" else "Arms in turn, s"
    print(f"| Contender | Steady state, s | Times ours | {detail} | Start-up, s |\n|---|---|---|---|---|", flush=True)
    seconds: dict[str, np.ndarray] = {}
    ours: dict[int, list[Timing]] = {}
    for form, measure in measurements:
        steps = steps_in_a_block(form, device)
        try:
            timings = measure()
            if form == device:
                ours[steps] = timings
            elif steps not in ours:
                ours[steps] = [contenders.time_arms(device, device, config, contenders.arms_of(config), steps)]
            check_learning(form, timings, ours[steps], device)
        except Exception as error:  # A framework may raise anything, and the other rows are still worth having.
            print(f"| {form} | failed: {type(error).__name__}: {' '.join(str(error).split())[:300]} |", flush=True)
            if form == device:
                break
            continue
        seconds[form] = each = scale * np.array([timing.step for timing in timings])
        closest, in_turn = (each / seconds[device]).min(), scale * timings[0].step_in_turn
        cells = [f"{each.sum():,.1f}", f"{each.sum() / seconds[device].sum():.2f}"]
        cells += [f"{closest:.2f}" if device == "cpu" else f"{in_turn:,.1f}"]
        print(
            f"| {form} | {' | '.join(cells)} | {sum(timing.start_up for timing in timings) / cores:.1f} |", flush=True
        )
    return seconds


def print_summary(seconds: dict[str, np.ndarray], config: SweepConfig, device: str, cores: int) -> None:
    ours = seconds[device].sum()
    if peers := [each for form, each in seconds.items() if "TF32" not in form and form not in (device, BF16)]:
        scope = " for each arm" if device == "cpu" else ""
        print(f"\nThe fastest fp32 form{scope}: {np.min(peers, axis=0).sum() / ours:.2f} times ours.")
    peak = cores * fma_peak.of_one_core() if device == "cpu" else fma_peak.of_the_gpu()
    direct, done = (count / ours / peak for count in multiplies(config, device))
    print(
        f"FMA peak {2 * peak / 1e9:,.0f} GFLOP/s. Ours does {done:.0%} of it, or {direct:.0%} as direct convolutions."
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="original", help="a study with a dense head and no shortcuts")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--only", nargs="+", metavar="FORM", help="these contenders, by their names in the table")
    parser.add_argument("--without", nargs="+", default=[], metavar="FORM", help="all contenders but these")
    parser.add_argument("--limit", type=float, default=300, metavar="SECONDS", help="for each contender on a GPU")
    arguments = parser.parse_args(argv)
    try:
        engine, config = choose_engine(arguments.device)[0], load_request(arguments.config).first
    except DepthlawError as error:
        sys.exit(f"error: {error}")
    if not config.n_train:
        sys.exit(f"error: {arguments.config} does not set n_train, by which the times are scaled. Add it.")
    device = engine.name
    cores = machine.cores() if device == "cpu" else 1
    possible = FORMS[device] + [BF16] * (device == "cpu" and machine.has_bf16_instructions())
    for form in {*(arguments.only or ()), *arguments.without} - {device, *possible}:
        sys.exit(f"error: no contender on this device is named {form}. Choose from: {'; '.join(possible)}.")
    asked = [form for form in possible if form in (arguments.only or possible) and form not in arguments.without]
    forms = [device, *filter(is_installed, asked)]

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "jax", "numpy") if find_spec(name))
    where = f"{cores} cores" if device == "cpu" else "one GPU"
    print(f"{arguments.config} on {engine.hardware()}, {where}; {versions}")
    if absent := [form for form in asked if form not in forms]:
        print(f"Left out, because their framework is not installed: {'; '.join(absent)}.")
    print()
    if device == "cpu":
        measurements = contenders.on_cores(config, forms, cores)
    else:
        measurements = contenders.on_the_gpu(config, forms, arguments.limit)
    if seconds := print_rows(measurements, config, device, cores):
        print_summary(seconds, config, device, cores)
    if len(seconds) < len(forms):
        sys.exit("error: not every contender could be timed. The table says why.")


if __name__ == "__main__":
    main()
