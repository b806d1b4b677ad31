"""Proves depthlaw on a machine with a GPU: python -m scripts.gpu_check [STEP...]

Each step runs under its own time limit, and its result is printed and stored as it comes. A step that fails or hangs
does not stop the rest. Nothing is installed, and with --data nothing is downloaded. Run it in the depthlaw checkout.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHOWN_LINES = 20
"""How much of the end of a failed step's log is printed."""
SLOW_STEP = "peers"
"""It takes as long as all the others, so it runs only if it is named."""


class Step(NamedTuple):
    name: str
    limit: float
    """The seconds after which the step is stopped."""
    command: list[str]
    needs: str | None = None
    """A module without which the step is skipped. A step whose program is not on the path is skipped too."""
    shown_lines: int = 1
    """How much of the end of its log is printed when it passes."""


def list_steps(engine: str, study: str, data: str | None, folder: Path) -> list[Step]:
    """With the `cpu` engine the steps need no card: the CUDA kernels run on the host, and the rest on the CPU."""
    on_gpu, python = engine == "cuda", [sys.executable, "-m"]
    given = ["--data", data] if data else []

    def pytest(files: str, chosen: str) -> list[str]:
        paths = [str(next(ROOT.glob(f"tests/**/test_{name}.py"))) for name in files.split()]
        return [*python, "pytest", "-q", "--require-gpu", *paths, "-k", chosen]

    def depthlaw(name: str, words: str) -> list[str]:
        return [*python, "depthlaw", *words.split(), *given, "--out", str(folder / name)]

    where = "on-gpu" if on_gpu else "cuda-on-host"
    parallel = ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
    tests = pytest("conformance cuda_shapes original_script units settings", f"{where} and not golden") + parallel
    short = "sweep --grids 7 14 --depths 1-3 --channels 8 --n-train 1000 --n-test 500 --epochs 2"
    speed = [*python, "benchmarks.speed", "--config", study, "--device", engine]
    first_peer = "PyTorch eager, graphs" if on_gpu else "PyTorch eager"
    families = ["benchmarks.card"] if on_gpu else ["benchmarks.families", "--families", "mobile", "--parts", "cores"]
    resnet = f"resnet train --epochs 1 --n-train 2000 --device {engine}"
    again = ["--int8", "--to", str(folder / "model.onnx"), *given]
    checked = pytest("conformance cuda_shapes units", f"{where} and (golden or as_the_cpu)")
    sanitized = ["--error-exitcode", "1", *checked]
    return [
        Step("golden", 60, [*pytest("conformance units", f"{where} and golden"), "--exitfirst"], "pytest"),
        Step("tests", 180, tests, "pytest"),
        Step("reproduce", 120, [*python, "depthlaw", "reproduce", study, "--engine", engine, *given]),
        Step("find", 90, depthlaw("find", "find --time 20s --max-macs 2e6"), shown_lines=SHOWN_LINES),
        Step("export", 60, [*python, "depthlaw", "export", str(folder / "find"), *again], shown_lines=2),
        Step("pretrained", 90, [*pytest("pretrained", "find or export"), *parallel], "huggingface_hub"),
        # Each of these two has variants that need PyTorch beside others that do not.
        Step("kernels", 90, depthlaw("kernels", f"{short} --kernel 3 5"), "torch", 0),
        Step("models", 90, depthlaw("models", f"{short} --model mobile resnet --norm batch"), "torch", 0),
        Step("resnet", 60, depthlaw("resnet", resnet), shown_lines=2),
        Step("sgd", 90, depthlaw("sgd", f"{resnet} --optimizer sgd"), "torch", 2),
        Step("speed", 90, [*speed, "--only", first_peer], "torch", SHOWN_LINES),
        Step("families", 120, [*python, *families, "--only", "PyTorch channels-last"], "torch", SHOWN_LINES),
        Step("memcheck", 60, ["compute-sanitizer", "--tool", "memcheck", *sanitized], "pytest", 2),
        Step("racecheck", 60, ["compute-sanitizer", "--tool", "racecheck", *sanitized], "pytest", 2),
        Step("peers", 420, [*speed, "--without", first_peer, "--limit", "120"], None, SHOWN_LINES),
    ]


def run_step(step: Step, log: Path) -> str:
    """Runs a step with its output in `log`, and returns "passed", "failed" or "timed out"."""
    paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    with log.open("w") as file:
        print("$", shlex.join(step.command), file=file, flush=True)
        process = subprocess.Popen(
            step.command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    try:
        return "failed" if process.wait(step.limit) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        # Whatever the step started would otherwise keep the card busy during the next one.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the driver cannot be killed
            process.wait(10)


def what_is_missing(step: Step) -> str | None:
    if not shutil.which(step.command[0]):
        return step.command[0]
    return step.needs if step.needs and not find_spec(step.needs) else None


def run_steps(steps: Iterable[Step], folder: Path) -> list[str]:
    """Returns the names of the steps that failed or timed out."""
    failures = []
    for step in steps:
        log, started, missing = folder / f"{step.name}.log", time.monotonic(), what_is_missing(step)
        status = "skipped" if missing else run_step(step, log)
        seconds = round(time.monotonic() - started, 1)
        with (folder / "results.jsonl").open("a") as results:
            print(json.dumps({"step": step.name, "status": status, "seconds": seconds}), file=results)
        if missing:
            print(f"{step.name}: skipped, because {missing} is not installed", flush=True)
            continue
        lines = [line for line in log.read_text(errors="replace").splitlines()[1:] if line.strip()]
        shown = step.shown_lines if status == "passed" else SHOWN_LINES
        ending = (f"    {line}" for line in lines[max(0, len(lines) - shown) :])
        print(f"{step.name}: {status} after {seconds} s", *ending, sep="\n", flush=True)
        failures += [step.name] * (status != "passed")
    return failures


def main(argv: list[str] | None = None) -> None:
    names = [step.name for step in list_steps("cuda", "", None, Path())]
    parser = argparse.ArgumentParser(prog="python -m scripts.gpu_check", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"some of: {', '.join(names)}. Default: all but peers")
    parser.add_argument("--data", metavar="PATH", help="a folder with Fashion-MNIST's four files")
    parser.add_argument("--study", default="original", help="the published study to reproduce and to time")
    parser.add_argument("--engine", choices=("cuda", "cpu"), default="cuda", help="cpu tries the steps with no card")
    parser.add_argument("--patience", type=float, default=1, metavar="X", help="multiplies every step's time limit")
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check"), help="gets a numbered folder each time")
    arguments = parser.parse_args(argv)
    for name in set(arguments.steps) - set(names):
        parser.error(f"no step is named {name}. Give some of: {', '.join(names)}")
    if not arguments.patience > 0:
        parser.error("--patience must be above 0")
    folder = next(path for number in count(1) if not (path := arguments.out / str(number)).exists())
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        sys.exit(f"error: {folder} cannot be made: {error.strerror}. Choose another --out.")

    steps = list_steps(arguments.engine, arguments.study, arguments.data, folder)
    chosen = [step for step in steps if step.name in (arguments.steps or set(names) - {SLOW_STEP})]
    print(f"Each step's log and results.jsonl go to {folder}.", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the step under way is stopped too
    try:
        failures = run_steps((step._replace(limit=step.limit * arguments.patience) for step in chosen), folder)
    except KeyboardInterrupt:
        sys.exit(f"Stopped. The finished steps' results are in {folder}.")
    if failures:
        sys.exit(f"error: these steps did not pass: {' '.join(failures)}. Their logs are in {folder}.")
    print("No step failed.")


if __name__ == "__main__":
    main()
