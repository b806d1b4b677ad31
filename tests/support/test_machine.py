import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from depthlaw.data.sources import load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.support import machine
from tests.helpers.formats import npz


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [("0::/job/step", "job", machine.MEMORY_FILES[0]), ("4:memory:/job/step", "memory/job", machine.MEMORY_FILES[1])],
)
def test_a_cgroups_cap_holds_from_above_and_refuses_data(tmp_path, monkeypatch, line, folder, files):
    (group := tmp_path / folder).mkdir(parents=True)
    for name, content in {
        files[0]: 9000,
        files[1]: 5000,
        "memory.stat": f"{files[2]} 300",
        "cpu.max": "50 100",
    }.items():
        (group / name).write_text(f"{content}\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert machine.free_bytes() == 4300 and (machine.cores() == 1 or "memory" in line)
    with pytest.raises(DepthlawError, match="GB of memory to read"):
        load_dataset(str(npz(tmp_path, x=np.zeros((40, 9, 9)), y=np.arange(40) % 2)))


@pytest.mark.parametrize(("quota", "cores"), [(300_000, 3), (-1, 8)])
def test_a_nested_quota_of_cgroups_v1_limits_the_cores(tmp_path, monkeypatch, quota, cores):
    (group := tmp_path / "cpu,cpuacct/job").mkdir(parents=True)
    (group / "cpu.cfs_quota_us").write_text(f"{quota}\n"), (group / "cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "own").write_text("3:cpu,cpuacct:/job/step")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    assert machine.cores() == cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_cores_are_those_of_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert machine.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_ulimit_refuses_a_run_that_would_not_fit(cli):
    flags = ("--data", "sample", "--grids", 28, "--depths", 40, "--channels", 700, "--engine", "cpu", "--dry-run")
    result = cli("sweep", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2))
    assert result.returncode == 1 and float(result.stderr.partition(" GB is free")[0].split()[-1]) < 4


@pytest.mark.parametrize("module", ["typer", "numpy", "pydantic"])
def test_ctrl_c_during_an_import_gives_no_traceback(tmp_path, module):
    hook = f"lambda event, args: event == 'import' and args[0] == '{module}' and signal.raise_signal({signal.SIGINT:d})"
    program = f"import signal, sys; sys.addaudithook({hook}); from depthlaw.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "sweep"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 130 and result.stderr.strip().startswith("Stopped.")
