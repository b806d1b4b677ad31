"""`make gpu-check` without a card: its steps run on the CPU, and one that fails or hangs does not stop the rest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import gpu_check
from scripts.gpu_check import Step
from tests.helpers.engines import gpu

TINY_STUDY = "data: sample\ngrids: [4]\ndepths: [1]\nseeds: [0]\nn_train: 300\nn_test: 50\nepochs: 2\nchannels: 2\n"


def statuses(folder: Path) -> dict[str, str]:
    results = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {result["step"]: result["status"] for result in results}


def python(code: str) -> list[str]:
    return [sys.executable, "-c", code]


def test_a_step_that_fails_or_hangs_does_not_stop_the_rest(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    steps = [
        Step("fails", 60, python("raise SystemExit('the cause')")),
        Step("hangs", 1, ["sh", "-c", f"sleep 600 > {pipe} & echo begun; wait"]),
        Step("no program", 60, [str(tmp_path / "absent")]),
        Step("no module", 60, python("pass"), "a_module_that_is_absent"),
        Step("reads the results so far", 60, python(f"print(open('{tmp_path}/results.jsonl').read().count('step'))")),
    ]
    assert gpu_check.run_steps(steps, tmp_path) == ["fails", "hangs"]
    assert list(statuses(tmp_path).values()) == ["failed", "timed out", "skipped", "skipped", "passed"]
    said = capsys.readouterr().out
    assert "    the cause\n" in said and "    begun\n" in said and said.endswith("    4\n")
    # A read waits for as long as the hung step's child has the pipe open.
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_every_step_runs_on_the_cpu(cli, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The suite runs the tests of the pytest steps anyway, so here those steps only collect them."""
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny").write_text(TINY_STUDY)
    assert cli("sweep", "--config", "./tiny", "--out", "results/published/tiny", "--publish").returncode == 0
    (sanitizer := tmp_path / "compute-sanitizer").write_text('#!/bin/sh\nshift 4\nexec "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    steps = gpu_check.list_steps("cpu", "tiny", "sample", tmp_path)
    shorter = {"find": ["--time", "10s", "--grids", "4", "--epochs", "2"], "peers": ["--only", "dense"]}
    steps = [step._replace(command=step.command + shorter.get(step.name, []), limit=600) for step in steps]
    gpu_check.run_steps(steps, tmp_path)
    assert statuses(tmp_path) == {step.name: "passed" for step in steps}
    assert "tiny: 1 run, all the same bits" in (tmp_path / "reproduce.log").read_text()


@pytest.mark.skipif(bool(gpu()), reason="there is a GPU")
def test_with_no_card_the_gpu_tests_fail_and_are_not_skipped(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "scripts.gpu_check", "golden", "--out", str(tmp_path)]
    result = subprocess.run(command, cwd=gpu_check.ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and "no GPU" in result.stdout and "did not pass: golden" in result.stderr
    assert statuses(tmp_path / "1") == {"golden": "failed"}


def test_an_unknown_step_is_refused(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit):
        gpu_check.main(["goldn", "--out", str(tmp_path)])
    assert "no step is named goldn. Give some of: golden," in capsys.readouterr().err and not list(tmp_path.iterdir())
