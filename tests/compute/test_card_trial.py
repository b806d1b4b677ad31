"""`auto` on a machine whose card is the CUDA kernels on the host."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from depthlaw.compute import card_trial, estimate, placement
from depthlaw.compute.scheduler import arms_of
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda import jobs
from depthlaw.engines.cuda.engine import CudaEngine
from depthlaw.find import job
from depthlaw.run import runner
from depthlaw.run.sweep import Sweep
from tests.helpers.host import cupy_on_host

FEW = {"data": "sample", "model": "mobile", "grids": 8, "depths": 2, "channels": 3, "seeds": 0, "n_train": 32}


@pytest.fixture(autouse=True)
def one_card(monkeypatch):
    for module in (placement, runner, job):
        monkeypatch.setattr(module, "gpu_count", lambda: 1)
    monkeypatch.setattr(
        card_trial, "choose_engine", lambda name: (CpuEngine() if name == "cpu" else CudaEngine(cupy_on_host), None)
    )


def chosen(tmp_path, **flags):
    workers, unused = Sweep(**FEW, **flags, out=tmp_path).workers()
    with closing(workers):
        return workers.engine.name, unused


def make_the_card_faster(monkeypatch):
    monkeypatch.setattr(card_trial, "seconds_for", lambda engine, *rest: 1 if engine.name == "cuda" else 2)


def test_a_card_is_timed_with_the_groups_that_would_share_it(tmp_path, monkeypatch):
    sweep, card, made = Sweep(**FEW, out=tmp_path), CudaEngine(cupy_on_host), []
    (arm,) = arms_of(sweep.search.setups[0].manifest, sweep.config.runs())
    monkeypatch.setattr(estimate.timeit, "timeit", lambda train, number: 1.0)
    monkeypatch.setattr(card, "trainer", lambda *arguments: made.append(arguments) or Mock())
    alone, three, sixteen = (estimate.seconds_for(card, arm, copies, jobs=2) for copies in (1, 3, 16))
    assert len(made) == 1 + 3 + estimate.CARD_GROUPS
    assert three == pytest.approx(alone) and sixteen == pytest.approx(alone * 16 / estimate.CARD_GROUPS)


def test_a_faster_card_with_the_cpus_bits_is_taken(tmp_path, monkeypatch):
    make_the_card_faster(monkeypatch)
    assert chosen(tmp_path) == ("cuda", None)


def test_a_slower_card_is_not_unless_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(card_trial, "seconds_for", lambda engine, *rest: 2 if engine.name == "cuda" else 1)
    assert chosen(tmp_path) == ("cpu", "in a few timed steps the CPU was faster")
    assert chosen(tmp_path, engine="cuda") == ("cuda", None)


def test_a_kernel_that_is_wrong_in_its_last_digits_leaves_the_cpu(tmp_path, monkeypatch):
    make_the_card_faster(monkeypatch)
    wrong = jobs.source().replace("MUON_MOMENTUM = .6f", "MUON_MOMENTUM = .60001f")
    monkeypatch.setattr(jobs, "source", lambda: wrong)
    assert chosen(tmp_path, optimizer="muon") == ("cpu", card_trial.WRONG_BITS)


def test_so_does_a_card_that_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(CudaEngine, "trainer", lambda *arguments: int("an illegal address"))
    name, unused = chosen(tmp_path)
    assert name == "cpu" and "an illegal address" in unused


def test_find_tries_the_card_too(tmp_path, monkeypatch):
    monkeypatch.setattr(card_trial, "gives_the_cpus_bits", lambda *arguments: False)
    finding = job.FindJob({"data": "sample", "grids": [4], "max_macs": 3000, "time": "1m", "out": tmp_path})
    workers, unused = finding.workers()
    with closing(workers):
        assert workers.engine.name == finding.planner.local.engine.name == "cpu" and unused == card_trial.WRONG_BITS
