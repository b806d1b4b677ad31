"""Nothing replaces, or advises deleting, a file that depthlaw did not write."""

import json
import shlex
from pathlib import Path

import pytest

from depthlaw.errors import DepthlawError
from depthlaw.report.advice import advise
from depthlaw.report.subject import of_study
from depthlaw.run.sweep import Sweep
from depthlaw.store.study import open_study
from depthlaw.sweep import sweep
from tests.helpers import SMALL
from tests.helpers.formats import kaggle_rows, table
from tests.helpers.images import X, Y


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_an_export_replaces_only_an_earlier_one_of_its_kind(cli, tmp_path):
    sweep(**SMALL | {"grids": [4]}, out=tmp_path / "s")
    flags = ("--csv", "runs.csv", "--html", "page.html", "--figures", "figures", "--latex", "t.tex")
    assert [cli("report", "s", *flags).returncode for _ in range(2)] == [0, 0]
    table(tmp_path, kaggle_rows(X, Y))
    (tmp_path / "link").symlink_to("data.csv")
    (tmp_path / "figures/pareto.png").write_bytes(b"\x89PNG of my own")
    before = contents(tmp_path)
    for flag, target in [("--csv", "data.csv"), ("--html", "link"), ("--latex", "page.html"), ("--figures", "figures")]:
        result = cli("report", "s", flag, target)
        assert result.returncode == 1 and "would be overwritten" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["study.json", "runs/g1-d1-s1.json", "depth_law.json", ".lock"])
def test_a_folder_with_another_programs_files_is_left_alone(tmp_path, name):
    (tmp_path / "runs").mkdir()
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(DepthlawError) as refusal:
        sweep(**SMALL, out=tmp_path)
    assert "delete" not in str(refusal.value) and contents(tmp_path) == before


def test_a_run_with_a_newer_setting_is_not_called_damaged(tmp_path):
    sweep(**SMALL, out=tmp_path)
    path = tmp_path / "runs/g7-d1-s0.json"
    path.write_text(path.read_text().replace('"split":', '"momentum":0.5,"split":'))
    with pytest.raises(DepthlawError, match=r"momentum.*Upgrade depthlaw"):
        sweep(**SMALL, out=tmp_path)
    assert "momentum" in path.read_text()


def test_the_advised_command_trains_on_the_same_data_from_anywhere(tmp_path, monkeypatch):
    (tmp_path / "my data").mkdir()
    monkeypatch.chdir(tmp_path / "my data")
    table(Path(), [[*row, other] for row, other in zip(kaggle_rows(X, Y), ["coarse", *Y // 2], strict=True)])
    study = sweep(
        data="data.csv", label_column="coarse", grids=[4], depths=[1, 2], epochs=9, jobs=1, out=tmp_path / "s"
    )
    words = shlex.split(advise(of_study(open_study(study.folder))).command)
    assert words[words.index("--data") + 1] == str(tmp_path / "my data/data.csv")
    assert words[words.index("--label-column") + 1] == "coarse" and words[words.index("--jobs") + 1] == "1"
    (tmp_path / "s/source.json").unlink()
    assert "--data PATH/TO/data.csv" in advise(of_study(open_study(study.folder))).command


def test_a_published_study_changes_only_with_publish(tmp_path):
    folder = tmp_path / "results/published/mine"
    study = sweep(**SMALL, out=folder)
    before = contents(folder)
    assert "published" not in advise(of_study(study)).command
    assert len(sweep(**SMALL | {"seeds": [0]}, out=folder).runs) == 8
    with pytest.raises(DepthlawError, match="is published"):
        sweep(**SMALL | {"seeds": [2]}, out=folder)
    assert contents(folder) == before
    assert len(sweep(**SMALL | {"seeds": [2]}, out=folder, publish=True).runs) == 12


def test_the_next_sweep_forgets_a_mistyped_one(tmp_path):
    sweep(**SMALL, out=tmp_path)
    request = Sweep(**SMALL | {"seeds": range(500)}, out=tmp_path)
    with request.writing():
        next(updates := request.train(request.workers()[0]))
        updates.close()
    assert open_study(tmp_path).missing()
    assert not sweep(**SMALL | {"seeds": [0]}, out=tmp_path).missing()
    (tmp_path / "runs/g7-d1-s1.json").unlink()
    assert open_study(tmp_path).missing() == [(7, 1, 1)]


def test_a_flag_overrides_a_bad_value_in_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(json.dumps(SMALL | {"epochs": "many", "hidden_target": 9, "n_train": 10**6}))
    assert sweep("c.yaml", epochs=2, channels=3, n_train=50).settings.epochs == 2
