"""Where a machine with several GPUs trains. The GPUs and their workers are stand-ins."""

from contextlib import closing

import pytest

from depthlaw.compute import card_trial, cluster, placement
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.errors import DepthlawError
from depthlaw.run import verify
from depthlaw.settings.sweep import Placement


@pytest.fixture(autouse=True)
def two_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(placement, "gpu_count", lambda: 2)


def test_the_parent_takes_no_context_when_workers_own_the_gpus(monkeypatch):
    monkeypatch.setattr(card_trial, "choose_engine", lambda name: pytest.fail("the parent chose an engine"))
    monkeypatch.setattr(cluster, "ClusterWorkers", lambda gpus, engine, datasets: (list(gpus), engine))
    assert placement.find_workers(Placement(), {}) == ((["0", "1"], "cuda"), None)


def test_nor_does_it_for_the_check_that_reproduce_starts_with(monkeypatch):
    monkeypatch.setattr(verify, "gpu_count", lambda: 2)
    monkeypatch.setattr(verify, "choose_engine", lambda name: pytest.fail("the parent chose an engine"))
    assert 0 < verify.check_engine("auto").gap <= verify.LOSS_TOLERANCE


def test_gpus_that_cannot_train_leave_the_cpu_and_the_reason(monkeypatch):
    def refuse(*arguments):
        raise DepthlawError("a worker cannot train")

    monkeypatch.setattr(cluster, "ClusterWorkers", refuse)
    monkeypatch.setattr(card_trial, "choose_engine", lambda name: (CpuEngine(), "the driver is too old"))
    workers, unused = placement.find_workers(Placement(), {})
    with closing(workers):
        assert workers.describe().startswith("cpu")
        assert unused == "the driver is too old"
