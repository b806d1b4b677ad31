"""Kills, interrupts, full disks and memory. DEPTHLAW_KILLS=100 makes the kill test longer."""

import errno
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from depthlaw.compute import workers
from depthlaw.compute.scheduler import train_all
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.errors import DepthlawError
from depthlaw.run.sweep import Sweep
from depthlaw.store.study import open_study
from depthlaw.support import files
from depthlaw.support.files import exclusive
from depthlaw.sweep import sweep
from tests.helpers import SMALL, TINY, hashes


def start(*flags):
    """A sweep, once it has shown its plan and is about to write."""
    command = [sys.executable, "-m", "depthlaw", "sweep", *map(str, flags)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any(line.startswith("Engine") for line in child.stdout), child.stderr.read()
    return child


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.glob("runs/*.json")}


def test_sigkill_at_any_moment_loses_no_run_and_changes_no_hash(tmp_path):
    rng, study = random.Random(0), SMALL | {"seeds": range(10)}
    expected = hashes(sweep(**study, out=tmp_path / "whole"))
    interrupted = 0
    for attempt in range(int(os.environ.get("DEPTHLAW_KILLS", 4))):
        folder = tmp_path / str(attempt)
        with start(*TINY, "--grids", 4, 7, "--depths", 1, 2, "--seeds", "0-9", "--out", folder) as child:
            announced = [child.stdout.readline() for _ in range(rng.randrange(30))]
            time.sleep(rng.uniform(0, 0.005))
            child.kill()
        kept = stored(folder)
        interrupted += len(kept) < len(expected)
        assert len(kept) >= sum(line.startswith("[") for line in announced)
        resumed = sweep(**study, out=folder)
        assert hashes(resumed) == expected and not resumed.damaged
        assert kept.items() <= stored(folder).items() and not list(folder.rglob(files.PARTIAL))
    assert interrupted


@pytest.mark.parametrize("engine_name", ["cpu", "dense"])
def test_ctrl_c_stops_a_long_sweep_and_says_how_to_go_on(tmp_path, engine_name):
    with start("--data", "sample", "--epochs", 10_000, "--engine", engine_name, "--out", tmp_path) as child:
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=60)
    assert child.returncode == 130 and errors.strip().endswith("Run the same command to go on.")
    assert len(open_study(tmp_path).missing()) == 30


def test_two_sweeps_on_one_folder(cli, tmp_path):
    with exclusive(tmp_path / "s"):
        result = cli("sweep", *TINY, "--out", "s")
    assert result.returncode == 1 and "another depthlaw is writing" in result.stderr
    assert cli("sweep", *TINY, "--out", "s").returncode == 0


def test_a_full_disk_keeps_what_was_stored(tmp_path, monkeypatch):
    room = iter(range(5))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(DepthlawError, match="No space left on device"):
        patch.setattr(files.os, "fsync", fsync)
        sweep(**SMALL, out=tmp_path / "s")
    partial = open_study(tmp_path / "s")
    assert 0 < len(partial.runs) < 8 and not partial.damaged and not list(tmp_path.rglob(files.PARTIAL))
    assert hashes(sweep(**SMALL, out=tmp_path / "s")) == hashes(sweep(**SMALL, out=tmp_path / "whole"))


def test_a_pipe_or_a_link_is_written_through_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("real")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("pipe", "link"):
        files.write_atomically(tmp_path / name, "text")
    assert os.read(reader, 9) == (tmp_path / "real").read_bytes() == b"text" and (tmp_path / "link").is_symlink()
    os.close(reader)


class SmallCard(CpuEngine):
    """Takes groups as a GPU does, and runs out of memory on those that `fits` turns down."""

    def __init__(self, fits):
        super().__init__()
        self.fits = fits

    def most_runs(self):
        return 8

    def trainer(self, stack, training, data, initial, progress):
        if not self.fits(stack, len(initial)):
            raise MemoryError
        return super().trainer(stack, training, data, initial, progress)


def sweep_on(engine, folder):
    request = Sweep(**SMALL | {"seeds": range(5)}, out=folder)
    with request.writing():
        list(request.train(workers.LocalWorkers(engine, 2, request.datasets)))
    return request.results()


def test_packs_shrink_when_memory_runs_out(tmp_path):
    cramped = sweep_on(SmallCard(lambda stack, runs: runs < 2), tmp_path / "a")
    assert hashes(cramped) == hashes(sweep_on(CpuEngine(), tmp_path / "b"))


def test_a_run_that_never_fits_is_a_clear_error(tmp_path):
    with pytest.raises(DepthlawError, match="out of memory: a run of grid 4, depth 1"):
        sweep_on(SmallCard(lambda stack, runs: (stack.grid, stack.depth) != (4, 1)), tmp_path)
    assert len(open_study(tmp_path).runs) == 15


def test_packs_are_cut_to_the_free_memory_and_start_longest_first(tmp_path, monkeypatch):
    request, engine, started = Sweep(**SMALL | {"seeds": range(6)}, out=tmp_path), SmallCard(lambda *_: True), []
    pool = workers.LocalWorkers(engine, 1, request.datasets)
    largest = max(request.groups(pool, request.proposal()), key=lambda group: group.work)
    pool.budget = 2.5 * replace(largest, seeds=(0,)).bytes_on(engine)
    assert [len(group.seeds) for group in pool.divide(largest)] == [2, 2, 2]

    real_start = pool.start
    monkeypatch.setattr(
        pool, "start", lambda group, progress: started.append(group.work) or real_start(group, progress)
    )
    list(train_all(pool, request.groups(pool, request.proposal())))
    assert started == sorted(started, reverse=True) and len(set(started)) == 4

    pool.budget = 1
    with pytest.raises(DepthlawError, match="GB is free"):
        pool.divide(largest)
