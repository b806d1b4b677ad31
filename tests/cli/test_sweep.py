import json
import subprocess
import sys

import numpy as np
import pytest

from depthlaw import __version__
from depthlaw.data.grids import grid_data
from depthlaw.engines import choice
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.engines.cuda import device as gpu
from depthlaw.errors import DepthlawError
from depthlaw.run.sweep import Sweep
from depthlaw.settings.sweep import RunKey
from depthlaw.store.study import open_study
from depthlaw.sweep import sweep
from tests.helpers import SMALL, TINY, hashes, train
from tests.helpers.engines import gpu as real_gpu
from tests.helpers.host import cupy_on_host


def test_a_sweep_ends_in_the_report_and_keeps_the_scripts_json(cli, tmp_path):
    result = cli("sweep", *TINY, "--grids", 7, 4, "--depths", "1-2", "--seeds=0", 1, "--out", "s")
    assert result.returncode == 0
    assert "[8/8]" in result.stdout and "Best depth" in result.stdout and "bundled sample" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr
    summary = json.loads((tmp_path / "s/depth_law.json").read_text())
    assert list(summary) == ["4/1", "4/2", "7/1", "7/2"]
    arm = summary["7/2"]
    assert list(arm) == ["acc", "sd", "K", "macs", "reach", "chan", "head", "values", "runs"]
    accuracies = [run["acc"] for run in arm["runs"]]
    assert (arm["acc"], arm["sd"]) == (np.mean(accuracies), np.std(accuracies))
    assert (arm["K"], arm["macs"], arm["reach"], arm["chan"], arm["head"], arm["values"]) == (
        1046,
        3626,
        5,
        2,
        990,
        1438,
    )


def test_a_rerun_trains_only_what_is_missing(tmp_path):
    first = sweep(**SMALL, out=tmp_path)
    more = sweep(**SMALL | {"seeds": [1, 2], "depths": [2, 3]}, out=tmp_path)
    assert len(more.runs) == len(first.runs) + 6 and not more.missing()
    assert all(more.runs[key] == run for key, run in first.runs.items())


def test_jobs_and_the_cuda_driver_change_no_bit(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "load_cupy", lambda: real_gpu() or cupy_on_host)
    one, two = (sweep(**SMALL, engine="cpu", jobs=jobs, out=tmp_path / str(jobs)) for jobs in (1, 2))
    packed = sweep(**SMALL, out=tmp_path / "cuda")
    assert {run.engine for run in packed.runs.values()} == {"cuda"}
    assert hashes(one) == hashes(two) == hashes(packed)
    assert all(
        (run.loss, run.correct) == (one.runs[key].loss, one.runs[key].correct) for key, run in packed.runs.items()
    )


def test_default_folders_are_named_after_what_differs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(Sweep("demo", grids=[7], epochs=4).folder) == "results/demo"
    assert str(Sweep("demo", epochs=2, residual=True).folder) == "results/demo_epochs-2_residual"
    assert (
        str(Sweep(data="sample", n_test=10, n_train=4000, engine="dense").folder)
        == "results/original_data-sample_n_test-10_engine-dense"
    )


def test_an_edited_config_begins_a_study_beside_the_old_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = []
    for rate in (0.01, 0.02, 0.02):
        (tmp_path / "mine.yaml").write_text(json.dumps(SMALL | {"lr": rate}))
        folders.append(sweep("mine.yaml").folder)
    assert folders[0].name == "mine" and folders[0] != folders[1] == folders[2]


def test_an_out_that_holds_other_things_is_refused(tmp_path):
    sweep(**SMALL, out=tmp_path / "s")
    with pytest.raises(DepthlawError, match="epochs is 6 there and 2 here"):
        sweep(**SMALL | {"epochs": 2}, out=tmp_path / "s")
    with pytest.raises(DepthlawError, match="arithmetic is 1 there and dense here"):
        sweep(**SMALL, engine="dense", out=tmp_path / "s")
    (tmp_path / "depth_law.json").write_text("{}")
    with pytest.raises(DepthlawError, match="not a depthlaw study"):
        sweep(**SMALL, out=tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--depths 0", "--depths"),
        ("--depths 1 -1", "--depths"),
        ("--grids 0", "--grids"),
        ("--batch 0", "--batch"),
        ("--epochs 0", "--epochs"),
        ("--lr nan", "--lr"),
        ("--n-train 65000", "n_train 65,000"),
        ("--grids 29", "grid 29 is larger"),
        ("--channels 100000", "the limit is 4,096"),
        ("--config nowhere", "one of: budgets, cifar10, convnet, "),
    ],
)
def test_bad_flags_are_refused_before_any_training(cli, tmp_path, flags, message):
    result = cli("sweep", "--data", "sample", *flags.split())
    assert result.returncode == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_cuda_by_name_never_falls_back(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    result = cli("sweep", *TINY, "--engine", "cuda")
    assert result.returncode == 1 and "engine cuda cannot run here" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("wheels", "failure", "reason"),
    [
        ([], None, "CuPy is not installed"),
        (["cupy-cuda12x", "cupy-cuda13x"], None, "both installed"),
        (["cupy-cuda13x"], "cudaErrorInsufficientDriver: too old", "driver is too old"),
        (["cupy-cuda13x"], "Failure finding libnvrtc.so", "cannot use NVRTC"),
        (["cupy-cuda13x"], "cudaErrorNoDevice", "no NVIDIA GPU"),
    ],
)
def test_auto_says_why_a_gpu_goes_unused(monkeypatch, wheels, failure, reason):
    def broken_import(name):
        raise RuntimeError(failure)

    monkeypatch.setattr(gpu.shutil, "which", lambda name: name)
    monkeypatch.setattr(gpu, "find_spec", lambda name: wheels or None)
    monkeypatch.setattr(gpu.metadata, "packages_distributions", lambda: {"cupy": wheels})
    monkeypatch.setattr(gpu, "import_module", broken_import)
    engine, unused = choice.choose_engine("auto")
    assert engine.name == "cpu" and reason in unused


@pytest.mark.parametrize("engine_name", ["cpu", "dense"])
def test_a_huge_rate_gives_diverged_runs_and_no_best_depth(cli, tmp_path, engine_name):
    result = cli(
        "sweep", *TINY, "--grids", 4, 7, "--depths", 1, 2, "--lr", "1e30", "--engine", engine_name, "--out", "s"
    )
    assert result.returncode == 0 and result.stderr == ""
    assert "every run diverged" in result.stdout and "Best depth" not in result.stdout
    summary = json.loads((tmp_path / "s/depth_law.json").read_text(), parse_constant=pytest.fail)
    assert all(arm["acc"] is None and arm["runs"][0]["status"] == "diverged" for arm in summary.values())


def test_a_dry_run_estimates_and_writes_nothing(cli, tmp_path):
    result = cli("sweep", "--config", "demo", "--dry-run")
    assert "6,000 images of 28x28x1, 10 classes" in result.stdout and "Time    estimated at" in result.stdout
    assert not list(tmp_path.iterdir())


def test_each_accuracy_is_of_its_own_images(tmp_path):
    study = sweep(**SMALL | {"split": "official", "epochs": 9}, out=tmp_path)
    data = grid_data(study.dataset, study.settings, 7)
    trainer, _ = train(CpuEngine(), study.manifest.network(7, 1), study.settings, data)
    right, run = trainer.predict()[0] == data.labels, study.runs[RunKey(7, 1, 0)]
    assert (run.train_acc, run.acc, run.test_acc) == (right[:60].mean(), right[60:100].mean(), right[100:].mean())
    assert len({run.train_acc, run.acc, run.test_acc}) == 3 and len(right) == 1100
    assert np.unpackbits(run.correct_bits()).tolist() == right[60:100].tolist()
    assert study.manifest.commonest == np.bincount(data.labels[60:100]).max() / 40


def test_a_damaged_run_is_set_aside_and_trained_again(tmp_path):
    before = hashes(sweep(**SMALL, out=tmp_path))
    (tmp_path / "runs/g7-d1-s0.json").write_text("{")
    (tmp_path / "study.json").unlink()
    assert hashes(sweep(**SMALL, out=tmp_path)) == before
    assert (tmp_path / "runs/g7-d1-s0.damaged").read_text() == "{"


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    sweep(**SMALL, out=tmp_path)
    (tmp_path / "runs/g7-d1-s0.json").write_text('{"format": 5}')
    for read in (lambda: open_study(tmp_path), lambda: sweep(**SMALL, out=tmp_path)):
        with pytest.raises(DepthlawError, match="Upgrade depthlaw"):
            read()


def test_version(cli):
    assert cli("--version").stdout == f"depthlaw {__version__}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "depthlaw", "resnet", "train", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert imported.isdisjoint({"numpy", "rich", "torch", "cupy", "tensorflow", "distributed", "matplotlib"})


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("torch", "resnet train --data sample --optimizer sgd", "resnet"),
        ("tensorflow", "sweep --data mnist", "tensorflow"),
        ("torch", "sweep --data sample --model plain --norm batch", "resnet"),
        ("distributed", "sweep --data sample --scheduler tcp://127.0.0.1:1", "cluster"),
    ],
)
def test_a_missing_extra_prints_its_install_line(tmp_path, monkeypatch, module, command, extra):
    monkeypatch.setenv("DEPTHLAW_CACHE", str(tmp_path))
    program = f"import sys; sys.modules['{module}'] = None; from depthlaw.__main__ import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, *command.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1 and f'pip install ".[{extra}]"' in result.stderr
