"""Races `find` against PyTorch, in the same time: python -m benchmarks.race --data PATH --time 2m"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import depthlaw
from benchmarks import measuring
from benchmarks.peers import by_hand
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import set_test_aside
from depthlaw.settings.find import FindConfig
from depthlaw.support import machine

PEERS = {"One network": by_hand.one_network, "Optuna with pruning": by_hand.with_optuna}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--time", default="2m")
    parser.add_argument("--max-macs", default="2e6")
    config = FindConfig(**vars(parser.parse_args()))
    assert config.max_macs
    print(f"{config.data}, at most {config.max_macs:,} multiplies, {machine.cores()} cores of {machine.processor()}\n")
    print("| Contender | Seconds | Model | Epochs | Test accuracy | Points over `find` |\n|---|--:|---|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        flags = {"--data": config.data, "--time": f"{config.time}s", "--max-macs": config.max_macs, "--out": folder}
        seconds = measuring.depthlaw("find", *(word for pair in flags.items() for word in pair)).seconds
        ours = depthlaw.load(Path(folder)).final
    model = f"depth {ours.depth} at {ours.grid}"
    print(f"| `find` | {seconds:.0f} | {model} | {ours.epochs} | {ours.test_acc:.2%} | |", flush=True)

    started = time.monotonic()
    set_test_aside(dataset := load_dataset(config.data), "separated")
    reading = time.monotonic() - started  # each peer pays for this, as `find` does
    for name, peer in PEERS.items():
        started = time.monotonic() - reading
        found = peer(dataset, config.max_macs, started + config.time)
        model = f"depth {found.candidate.depth} at {found.candidate.grid}" + f", of {found.trials} trials" * bool(
            found.trials
        )
        scores = f"{found.test_acc:.2%} | {100 * (found.test_acc - ours.test_acc):+.1f}"
        print(f"| {name} | {time.monotonic() - started:.0f} | {model} | {found.epochs:.0f} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
