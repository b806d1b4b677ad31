"""A real Dask scheduler and worker processes, on loopback."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing
from itertools import islice

import psutil
import pytest

from depthlaw.compute.workers import in_a_thread
from depthlaw.errors import DepthlawError
from depthlaw.run.sweep import Sweep
from depthlaw.sweep import sweep
from tests.helpers import NET, SMALL, hashes

distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("depthlaw.compute.cluster")

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def address():
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **LOCAL) as scheduler:
        yield scheduler.scheduler_address


@pytest.fixture
def add_workers(address, tmp_path):
    """Each works in an empty folder of its own, so it can share nothing with the sweep."""
    children = []

    def add(count, prelude="pass"):
        program = f"{prelude}; from distributed.cli.dask_worker import main; main()"
        flags = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        for _ in range(count):
            (folder := tmp_path / f"worker-{len(children)}").mkdir()
            command = [sys.executable, "-c", program, address, *flags]
            children.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(children), timeout=120)
        return children

    yield add
    for child in children:
        child.kill()
        child.wait()


def test_a_killed_worker_changes_no_hash(address, add_workers, tmp_path):
    study, victims = SMALL | {"n_train": 4000, "epochs": 6}, add_workers(2)[:1]
    request = Sweep(**study, scheduler=address, out=tmp_path / "far")
    workers, _ = request.workers()
    with closing(workers), request.writing():
        assert (
            "2 Dask workers" in workers.describe() and workers.estimate(request.groups(workers, request.proposal())) > 0
        )
        far = request.results()
        for runs, *_ in request.train(workers):
            if runs and victims:
                victims.pop().kill()
                assert len(far.runs) < 8
        assert len(workers.client.nthreads()) == 1
    assert hashes(far) == hashes(sweep(**study, out=tmp_path / "here"))


def test_a_tuned_experiment_on_a_cluster_has_the_same_runs(address, add_workers, tmp_path):
    add_workers(1)
    flags = SMALL | {"lr": [0.01, 0.02, 0.04], "tune": "lr", "n_train": [40, 60], "grids": [4]}
    far, here = sweep(**flags, scheduler=address, out=tmp_path / "far"), sweep(**flags, out=tmp_path / "here")
    assert far.experiment == here.experiment and len(far.experiment.variants) == 2
    assert {name: hashes(each) for name, each in far.studies.items()} == {
        name: hashes(each) for name, each in here.studies.items()
    }


def test_a_users_model_reaches_a_worker_that_lacks_its_file(address, add_workers, tmp_path):
    pytest.importorskip("torch")
    add_workers(1)
    (tmp_path / "net.py").write_text(NET)
    request = Sweep(**SMALL, model=f"{tmp_path}/net.py:build", scheduler=address, out=tmp_path / "s")
    (tmp_path / "net.py").unlink()
    assert [run.engine for run in request.finish().runs.values()] == ["torch"] * 8


def test_a_worker_stops_a_run_whose_sweep_has_gone(address, add_workers, tmp_path):
    add_workers(1)
    request = Sweep(**SMALL | {"n_train": 5000, "epochs": 100_000}, scheduler=address, out=tmp_path / "long")
    workers, _ = request.workers()
    with closing(workers), request.writing(), closing(request.train(workers)) as updates:
        list(islice(updates, 15))
    assert len(sweep(**SMALL, scheduler=address, out=tmp_path / "short").runs) == 8


def test_a_worker_with_another_arithmetic_is_refused(address, add_workers, tmp_path):
    add_workers(1, "import depthlaw.engines.layout as layout; layout.ARITHMETIC = '0'")
    with pytest.raises(DepthlawError, match="has arithmetic version 0"):
        sweep(**SMALL, scheduler=address, out=tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_cluster_with_no_workers_is_a_clear_error(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0)
    with pytest.raises(DepthlawError, match="no workers"):
        sweep(**SMALL, scheduler=address, out=tmp_path)


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent, pytest.raises(DepthlawError, match="no Dask scheduler answers"):
        silent.bind(("127.0.0.1", 0))
        sweep(**SMALL, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}", out=tmp_path)


def test_our_own_cluster_has_a_worker_for_each_gpu_and_listens_on_loopback_alone(tmp_path):
    request, threads = Sweep(**SMALL, out=tmp_path / "far"), os.environ.get("OMP_NUM_THREADS")
    with closing(cluster.ClusterWorkers(["3", "5"], "cpu", request.datasets)) as workers:
        seen = workers.client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(seen.values()) == ["3", "5"]
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ports = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in ports} == {"127.0.0.1"}
        with request.writing():
            list(request.train(workers))
        assert min(workers.client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    assert hashes(request.results()) == hashes(sweep(**SMALL, out=tmp_path / "here"))
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_a_sweep_does_not_wait_for_dasks_one_thread_for_callbacks(address, add_workers, tmp_path):
    """A callback that asks a closing client for a result can block that thread for good."""
    add_workers(1)
    release = threading.Event()
    with distributed.Client(address, set_as_default=False) as client:
        task = client.submit(abs, 1)
        task.add_done_callback(lambda _: release.wait())
        try:
            study = in_a_thread(lambda: sweep(**SMALL, scheduler=address, out=tmp_path / "s")).result(timeout=60)
        finally:
            release.set()
    assert len(study.runs) == 8


def test_a_convnet_beside_the_stack_has_the_same_runs_on_a_cluster(address, add_workers, tmp_path):
    add_workers(1)
    flags = SMALL | {"model": ["stack", "convnet"], "metric": "balanced", "grids": [7], "seeds": [0]}
    far, here = sweep(**flags, scheduler=address, out=tmp_path / "far"), sweep(**flags, out=tmp_path / "here")
    assert list(map(hashes, far.studies.values())) == list(map(hashes, here.studies.values()))
    assert [study.settings.arithmetic for study in far.studies.values()] == ["1", "1"]
