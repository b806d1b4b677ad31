import shutil

import numpy as np
import pytest

from depthlaw.data.sources import load_dataset
from depthlaw.sweep import sweep
from tests.helpers import SMALL, edit


@pytest.fixture
def study(tmp_path):
    return sweep(**SMALL, out=tmp_path / "results/published/original").folder


def test_an_honest_study_verifies(cli, study):
    few = cli("verify", "results")
    assert few.returncode == 0 and "3 runs gave the stored bits" in few.stdout and "depth 2" in few.stdout
    assert "8 runs gave" in cli("verify", study, "--all").stdout


def test_a_tuned_curve_shares_its_few_runs_and_has_every_file_checked(cli, study, tmp_path):
    tuned = SMALL | {"n_test": 400, "lr": [0.01, 0.02, 0.04], "tune": "lr", "residual": [False, True]}
    experiment = sweep(**tuned, out=tmp_path / "tuned")
    assert len(list(experiment.folder.glob("lr-*"))) > 2 and len(list(experiment.folder.glob("tuning/*"))) >= 6
    result = cli("verify", "tuned")
    assert result.returncode == 0 and "12 runs gave" in result.stdout and result.stdout.count("depth 2") == 4

    for path in experiment.folder.rglob("g7-d2-*.json"):
        path.write_text("{")
    result = cli("verify", "tuned")
    assert result.returncode == 1
    assert " ".join(result.stdout.split()).count("is damaged") == len(list(experiment.folder.rglob("g7-d2-*.json")))

    study.with_name("experiment.json").write_text("[]")
    assert "3 runs gave" in cli("verify", study).stdout


def test_each_cause_of_a_mismatch_is_told_apart(cli, study):
    causes = {"data": "different data", "initial": "different initial weights", "weights": "different arithmetic"}
    for key, name in zip(causes, ("g4-d1-s0", "g4-d2-s0", "g7-d1-s1"), strict=True):
        edit(study / f"runs/{name}.json", lambda run, key=key: run["hashes"].update({key: "0", "weights": "0"}))
    edit(study / "runs/g7-d2-s1.json", lambda run: run.update(train_acc=1.0))
    edit(study / "runs/g7-d2-s0.json", lambda run: run.update(loss=[run["loss"][0] + 1e-5, *run["loss"][1:]]))
    (study / "depth_law.json").unlink()
    result = cli("verify", study, "--all")
    assert result.returncode == 1 and "5 runs" in result.stderr
    for line in (
        "4x4 depth 1 seed 0: different data",
        "4x4 depth 2 seed 0: different initial weights",
        "7x7 depth 1 seed 1: different arithmetic",
        "7x7 depth 2 seed 1: different results",
        "7x7 depth 2 seed 0: different losses",
    ):
        assert line in result.stdout


def test_a_missing_run_or_an_edited_summary_fails(cli, study):
    edit(study / "depth_law.json", lambda summary: summary["7/2"].update(acc=0.99))
    assert "does not match the runs" in cli("verify", study).stdout
    (study / "runs/g7-d2-s1.json").unlink()
    assert "7x7 depth 2 seed 1 is missing" in cli("verify", study).stdout
    (study / "depth_law.json").unlink()
    assert [cli("verify", study, *flags).returncode for flags in ([], ["--all"])] == [0, 1]


def test_another_arithmetic_reports_but_is_not_verified(cli, study):
    for path in [study / "study.json", *study.glob("runs/*")]:
        edit(path, lambda record: record["settings"].update(arithmetic="0"))
    assert cli("report", study).returncode == 0
    result = cli("verify", study)
    assert result.returncode == 1 and "arithmetic version 0" in result.stderr


def test_reproduce_trains_afresh_each_time_and_shows_a_mismatch(cli, study, tmp_path):
    shutil.copytree(study, tmp_path / "results/original")
    result = cli("reproduce", "--engine", "cpu")
    assert result.returncode == 0 and "original: 8 runs, all the same bits" in result.stdout
    assert "agree with the dense engine" in result.stdout and "estimated at" in result.stdout

    edit(study / "runs/g7-d2-s0.json", lambda run: run["hashes"].update(weights="0"))
    result = cli("reproduce", "original")
    assert result.returncode == 1 and "0 stored, 8 to train" in result.stdout
    assert all(text in result.stdout for text in ("1 of 8 runs differ", "+0.0000", "Best depth"))


def test_reproduce_names_a_study_whose_data_it_lacks_and_goes_on(cli, study, tmp_path):
    sample = load_dataset("sample")
    np.savez(tmp_path / "own.npz", x=sample.images[::30], y=sample.labels[::30])
    own = SMALL | {"data": str(tmp_path / "own.npz"), "grids": [4], "lr": [0.01, 0.02], "tune": "lr"}
    parent = sweep(**own, out=study.with_name("own")).folder
    control = {key: value for key, value in own.items() if key not in ("lr", "tune")}
    sweep(**control, detail=2, tuned_from=parent, out=study.with_name("control"))

    result = cli("reproduce", "all")
    text = " ".join(result.stdout.split())
    assert result.returncode == 0 and "Passed over control and own: these results were made from own.npz" in text
    assert text.endswith("original: 8 runs, all the same bits control and own: passed over, for want of the data")
    assert "git clone" not in text and cli("reproduce", "own").returncode == 1

    text = " ".join(cli("verify", "results/published").stdout.split())
    assert text.count("cannot be verified") == 1 and " more cannot be" in text and "3 runs gave" in text

    result = cli("reproduce", "control", "own", "--data", "own.npz")
    assert result.returncode == 0 and result.stdout.count("all the same bits") == 2
    assert "assed over" not in result.stdout
