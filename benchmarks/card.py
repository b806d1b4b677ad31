"""Times a family's training on the cuda engine against PyTorch and JAX on the same card: python -m benchmarks.card

All train with Muon at batch 128 in float32, without flips or shifts: one run alone, and then eight at once. PyTorch has
a CUDA graph and a stream for each run, and JAX one scan over the steps for all the runs. Their losses must match ours.
"""

import argparse
import os
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np

from benchmarks.families import BUDGETS, FAMILIES, RECIPE, Timing, check_learning, in_eights, made_up_data
from depthlaw.engines.base import Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.errors import DepthlawError
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.schedule import epoch_rates
from depthlaw.model.weights import initial_weights

OURS, STEPS, RUNS = "cuda", 24, (1, 8)
TORCH, JAX = ("torch", "layers_torch", "TorchOnCard"), ("jax", "layers_jax", "JaxOnCard")
PEERS = {"PyTorch eager": TORCH, "PyTorch channels-last": TORCH, "PyTorch compiled": TORCH, "JAX": JAX}


def time_steps(form: str, network: LayeredNetwork, runs: int) -> Timing:
    data, weights = made_up_data(network, STEPS), initial_weights(network, 0)
    if form == OURS:
        trainer = choose_engine(OURS)[0].trainer(network, RECIPE, data, [weights] * runs, Progress())
    else:
        _, module, name = PEERS[form]
        trainer = getattr(import_module(f"benchmarks.peers.{module}"), name)(network, RECIPE, data, weights, form, runs)
    orders, seconds, losses = np.tile(np.arange(data.n_train, dtype=np.int32), (runs, 1)), [], []
    for rates in epoch_rates(RECIPE, data.n_train, network.features):
        started = time.perf_counter()
        losses.append(float(trainer.epoch(orders, rates)[0]))
        seconds.append(time.perf_counter() - started)
    return Timing(min(seconds[1:]) / STEPS, losses)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS), help="these peers")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=["mobile"], help="these families")
    parser.add_argument("--macs", nargs="+", type=float, default=BUDGETS[1:], help="about these multiplies, at 32x32")
    arguments = parser.parse_args(argv)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    peers, failures = [form for form in arguments.only if find_spec(PEERS[form][0])], []
    try:
        print(f"A training step on {choose_engine(OURS)[0].hardware()}, in microseconds\n")
    except DepthlawError as error:
        sys.exit(f"error: {error}")
    print(f"| Family | Multiplies | Runs | {' | '.join([OURS, *peers])} | Best peer over ours |")
    print("|---" * (5 + len(peers)) + "|", flush=True)
    for family, macs, runs in product(arguments.families, arguments.macs, RUNS):
        network, seconds = in_eights(family, 32, int(macs)), {}
        seconds[OURS] = (ours := time_steps(OURS, network, runs)).step_seconds
        for form in peers:
            try:
                check_learning(timing := time_steps(form, network, runs), ours, tolerance=0.03)
                seconds[form] = timing.step_seconds
            except Exception as error:  # A framework may raise anything, and the other cells are still worth having.
                failures.append(f"{form}: {' '.join(str(error).split())[:300]}")
        cells = [f"{1e6 * seconds[form]:,.0f}" if form in seconds else "failed" for form in (OURS, *peers)]
        ratio = min((seconds[form] for form in peers if form in seconds), default=np.nan) / seconds[OURS]
        print(f"| {family} | {network.macs / 1e6:.1f}M | {runs} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
    if failures:
        sys.exit("\n".join(["error: not every contender could be timed.", *failures]))


if __name__ == "__main__":
    main()
