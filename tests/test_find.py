import json
import signal
import subprocess
import sys
from contextlib import closing
from itertools import accumulate

import numpy as np
import pytest

from depthlaw.analysis.series import series_of
from depthlaw.data.sources import load_dataset
from depthlaw.report.advice import advise
from depthlaw.report.subject import of_study
from depthlaw.run.find import Find
from depthlaw.store.trials import Trials
from tests.formats import npz

SAMPLE = load_dataset("sample")


@pytest.fixture
def data(tmp_path):
    return npz(tmp_path, x=SAMPLE.images[::8, ::2, ::2], y=SAMPLE.labels[::8])


def searched(runs=10**9, **flags):
    """A search that is left after so many new runs."""
    job = Find(**flags)
    workers, _ = job.workers()
    with closing(workers), job.writing():
        job.dropped = job.choose_grids(workers)
        with closing(job.train(workers)) as updates:
            next((count for count in accumulate(len(each.runs) for each in updates) if count >= runs), None)
    return job


def test_it_leaves_an_ordinary_experiment_and_a_model_within_the_budget(cli, data, tmp_path):
    result = cli("find", "--data", data, "--time", "1h", "--grids", 4, "--max-macs", 45_000, "--out", "f")
    assert result.returncode == 0 and "best depth: 4x4" in result.stdout and "time was up" not in result.stdout
    found = json.loads(cli("report", "f", "--json").stdout)
    assert max(arm["macs"] for arm in found["arms"].values()) <= 45_000 and len(found["arms"]) >= 3
    assert found["tuned"] == "lr" and found["missing_runs"] == 0 and found["recommendation"]["acc"] > 0.5
    assert f"Use depth {found['recommendation']['depth']} at 4x4" in result.stdout
    # Its search stopped by itself, so the same search advises no more time.
    assert (
        json.loads((tmp_path / "f/experiment.json").read_text())["stopped"] in ("flat", "tight") and not found["next"]
    )
    assert cli("verify", "f", "--data", data).returncode == 0
    assert json.loads(cli("predict", "f", "--data", data, "--json").stdout)["accuracy"] > 0.5


def test_it_goes_on_where_it_stopped_and_spends_runs_unevenly(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = searched(10, data=data, time="1h", grids=[4])
    before = {path: path.read_bytes() for path in first.folder.rglob("runs/*")}
    second = searched(25, data=data, time="1h", grids=[4])
    assert first.folder == second.folder and all(path.read_bytes() == old for path, old in before.items())
    assert len(list(second.folder.rglob("runs/*"))) >= len(before) + 25
    assert len({arm.seeds for arm in second.answer().arms()}) > 1


@pytest.mark.parametrize("grid", [4, 7], ids=["unusual", "the smallest usual"])
def test_its_advice_keeps_the_grids_and_the_goal(data, tmp_path, grid):
    search = searched(
        25, data=data, grids=[grid], max_macs=10**6, margin=0.02, engine="cpu", jobs=1, out=tmp_path / "f"
    )
    (stored,) = series_of(Trials(search.folder))
    words = advise(of_study(stored, goal=search.config)).command
    assert words.startswith("depthlaw find") and f"--max-macs 1000000 --margin 0.02 --grids {grid} --time" in words
    assert "--engine cpu --jobs 1" in words


@pytest.mark.parametrize(("grids", "named"), [(None, "data.npz --time"), ([7, 14], "--grids 7 14 --time")])
def test_its_advice_gives_a_dropped_grid_its_turn(data, tmp_path, monkeypatch, grids, named):
    monkeypatch.setattr("depthlaw.run.find.FIRST_SHARE", 0)
    search = searched(25, data=data, grids=grids, out=tmp_path / "f")
    assert search.dropped == [14] and named in advise(of_study(search.answer())).command


def test_with_too_little_time_the_largest_grid_is_dropped_and_the_clock_ends_it(data, tmp_path, monkeypatch):
    clock = iter(np.arange(0, 10**4, 0.25))
    monkeypatch.setattr(Find, "time_left", lambda self: 8 - next(clock))
    monkeypatch.setattr(
        "depthlaw.compute.workers.time_groups", lambda _, groups: [each.network.grid // 14 * 99 for each in groups]
    )
    search = searched(data=data, out=tmp_path / "f")
    assert (list(search.search.choices.depths), search.dropped, Trials(search.folder).experiment.stopped) == (
        [7, 14],
        [14],
        "time",
    )
    assert not list(tmp_path.rglob("runs/g14*"))


def test_ctrl_c_gives_the_answer_so_far(data, tmp_path):
    command = [sys.executable, "-m", "depthlaw", "find", "--data", data, "--time", "1h"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert any("best depth: 7x7" in line for line in child.stdout)
        child.send_signal(signal.SIGINT)
        said, errors = child.stdout.read(), child.stderr.read()
    assert child.returncode == 130 and "Use depth" in said and errors.strip().endswith("same command to go on.")


@pytest.mark.parametrize(("flags", "message"), [("--time 10", "needs a unit"), ("--max-macs 5", "within the budget")])
def test_what_cannot_work_is_refused(cli, tmp_path, flags, message):
    assert message in cli("find", "--data", "sample", *flags.split()).stderr and not list(tmp_path.iterdir())
