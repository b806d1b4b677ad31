"""How groups share a card. The engines are the CPU's, with the limits of those on a GPU."""

import threading
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from depthlaw.compute import workers
from depthlaw.compute.training import train_group
from depthlaw.data.sources import load_dataset
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.find import allocation
from depthlaw.find.allocation import Worth
from depthlaw.find.job import FindJob
from depthlaw.report.advice import advise
from depthlaw.report.subject import of_study
from depthlaw.support.locks import SharedLock
from depthlaw.sweep import sweep
from tests.helpers import SMALL
from tests.helpers.formats import npz


def test_a_lock_is_shared_or_held_alone() -> None:
    lock, entered = SharedLock(), threading.Event()

    def enter_alone() -> None:
        with lock.hold(alone=True):
            entered.set()

    with lock.hold(alone=False):
        threading.Thread(target=enter_alone, daemon=True).start()
        assert not entered.wait(0.1)
        with lock.hold(alone=False):
            assert not entered.is_set()
    assert entered.wait(60)


def test_a_pytorch_group_has_the_card_to_itself(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("torch")
    monkeypatch.setattr("depthlaw.engines.pytorch.engine.TorchEngine.workers", lambda self, jobs: 1)
    training: list[str] = []
    seen: list[Counter[str]] = []

    def watched(engine: Any, *arguments: Any) -> Any:
        training.append(engine.name)
        time.sleep(0.1)
        seen.append(Counter(training))
        try:
            return train_group(engine, *arguments)
        finally:
            training.remove(engine.name)

    monkeypatch.setattr(workers, "train_group", watched)
    sweep(**SMALL | {"grids": [4], "epochs": 1}, kernel=[3, 5], jobs=16, out=tmp_path)
    assert [each for each in seen if "torch" in each] == [Counter(torch=1)] * 4


@pytest.mark.parametrize("most_runs", [1, 8])
def test_find_adds_as_many_seeds_at_once_as_an_engine_trains_together(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, most_runs: int
) -> None:
    sample, added = load_dataset("sample"), []
    monkeypatch.setattr(CpuEngine, "most_runs", lambda self: most_runs)
    monkeypatch.setattr(allocation, "_useful_seeds", lambda fit: [12] * len(fit.curve.depths))
    monkeypatch.setattr(Worth, "settled", 0)
    data = npz(tmp_path, x=sample.images[::8, ::2, ::2], y=sample.labels[::8])
    job = FindJob(
        {
            "data": data,
            "time": "1h",
            "grids": [4],
            "epochs": 4,
            "model": "stack",
            "engine": "cpu",
            "out": tmp_path / "f",
        }
    )

    class Seeds(dict[Any, int]):
        def __setitem__(self, place: Any, count: int) -> None:
            added.extend([count - self[place]] if count != self.get(place, count) else [])
            super().__setitem__(place, count)

    somewhere, _ = job.workers()
    with closing(somewhere), job.writing():
        job.search.seeds = Seeds(job.search.seeds)
        with closing(job.train(somewhere)) as updates:
            next(update for update in updates if len(added) >= 8)
    assert set(added) == {1} if most_runs == 1 else max(added) in (2, 4)


def test_advice_counts_groups_that_shared_a_gpu_once(tmp_path: Path) -> None:
    study = sweep(**SMALL, out=tmp_path)

    def advised_seconds(stagger: float) -> float:
        """Four groups of two runs take 10 s each, and start this many seconds apart."""
        for number, key in enumerate(sorted(study.runs)):
            finished = datetime.fromtimestamp(100 + stagger * (number // 2), UTC)
            study.runs[key] = study.runs[key].model_copy(update={"engine": "cuda", "seconds": 5, "finished": finished})
        return advise(of_study(study)).seconds

    assert advised_seconds(60) == pytest.approx(4 * advised_seconds(0.001), rel=0.01)
