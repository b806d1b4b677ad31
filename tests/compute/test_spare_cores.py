"""A convnet takes the cores that no other run has, which changes no bit."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from depthlaw.api import run_sweep
from depthlaw.compute import workers
from depthlaw.compute.estimate import finish_time
from depthlaw.compute.workers import Appetite, CorePool
from depthlaw.engines.base import Progress
from depthlaw.engines.cpu import _kernels
from depthlaw.store.study import open_study
from depthlaw.support import machine
from depthlaw.sweep import sweep
from tests.helpers import hashes

STUDY = {"data": "sample", "n_train": 256, "n_test": 40, "model": "convnet", "optimizer": "muon", "channels": 6}
STUDY |= {"epochs": 30, "batch": 64, "shift": 1, "grids": 28, "depths": 4}


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize(
    ("appetites", "shares"),
    [
        ([Appetite(8, 1)], [7]),
        ([Appetite(8, 1), Appetite(1, 1), Appetite(8, 1)], [3, 1, 3]),
        ([Appetite(2, 1), Appetite(8, 1)], [2, 5]),
        ([Appetite(8, 30), Appetite(1, 30)], [2, 1]),
    ],
)
def test_spare_cores_are_shared_evenly_within_the_memory(appetites, shares, monkeypatch):
    monkeypatch.setattr(workers, "SETTLING_SECONDS", 0.2)
    pool, runs = CorePool(7, memory=100), [Progress() for _ in appetites]
    with ExitStack() as stack:
        for run, appetite in zip(runs, appetites, strict=True):
            stack.enter_context(pool.hold(run, appetite))
        wait_for(lambda: [run.cores for run in runs] == shares)


def test_a_new_run_waits_for_its_core_and_lends_it_again_when_it_ends():
    pool, borrower, started = CorePool(2, memory=100), Progress(), threading.Event()

    def newcomer():
        with pool.hold(Progress(), Appetite(1, 1)):
            started.set()

    with pool.hold(borrower, Appetite(8, 1)):
        wait_for(lambda: borrower.cores == 2)
        threading.Thread(target=newcomer, daemon=True).start()
        wait_for(lambda: borrower.cores == 1)
        assert not started.wait(0.1)
        borrower.advance(16, training=True)
        assert started.wait(30)
        wait_for(lambda: borrower.cores == 2)


@pytest.fixture
def calls(monkeypatch):
    """Records, for each call into the kernels, its threads and those of all the calls then under way."""
    real, busy, seen = _kernels.run_units, {}, []

    def run_units(path, shape, threads, *rest):
        busy[threading.get_ident()] = threads
        seen.append((threads, sum(busy.copy().values())))
        time.sleep(0.005)  # This makes a run outlast the pool's settling time on any machine.
        real(path, shape, threads, *rest)
        del busy[threading.get_ident()]

    monkeypatch.setattr(_kernels, "run_units", run_units)
    return seen


def test_the_last_run_of_a_sweep_takes_every_core_and_no_more(tmp_path, calls):
    alone = hashes(sweep(**STUDY, seeds=range(3), jobs=1, out=tmp_path / "alone"))
    assert set(calls) == {(1, 1)}
    assert hashes(sweep(**STUDY, seeds=range(3), jobs=2, out=tmp_path / "shared")) == alone
    assert set(calls) == {(1, 1), (1, 2), (2, 2)}


def test_export_trains_again_on_every_core(tmp_path, calls, monkeypatch):
    results = run_sweep(**STUDY | {"epochs": 2}, seeds=[0], jobs=1, out=tmp_path / "study")
    monkeypatch.setattr(machine, "cores", lambda: 3)
    results.export(tmp_path / "model.safetensors", grid=28, depth=4)
    assert (3, 3) in calls


def test_a_killed_sweep_resumes_to_the_same_bits_on_other_cores(tmp_path):
    flags = [word for key, value in STUDY.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    command = [sys.executable, "-m", "depthlaw", "sweep", *flags, "--seeds", "0-5", "--jobs", "1"]
    with subprocess.Popen([*command, "--out", tmp_path / "killed"], stdout=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("[") for line in child.stdout)
        child.kill()
    assert 0 < len(open_study(tmp_path / "killed").runs) < 6
    resumed = sweep(**STUDY, seeds=range(6), jobs=8, out=tmp_path / "killed")
    assert hashes(resumed) == hashes(sweep(**STUDY, seeds=range(6), jobs=2, out=tmp_path / "whole"))


def test_the_estimate_counts_on_lent_cores():
    assert finish_time([9, 9, 9], workers=2) == 18
    assert finish_time([9, 9, 9], workers=2, most_cores=8) == pytest.approx(9 + 9 / 1.8)
    assert finish_time([9], workers=8, most_cores=2) == pytest.approx(9 / 1.8)
