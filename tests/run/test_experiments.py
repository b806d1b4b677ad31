import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import depthlaw
from depthlaw.analysis.series import series_of
from depthlaw.compute import workers
from depthlaw.compute.training import train_group
from depthlaw.data.splits import split_for
from depthlaw.errors import DepthlawError
from depthlaw.report.advice import advise
from depthlaw.report.as_json import describe_set
from depthlaw.report.collect import collect
from depthlaw.run.sweep import Sweep
from depthlaw.search.tune import TUNING_SEED, decide
from depthlaw.store.study import open_study, pack_bits
from depthlaw.sweep import sweep
from tests.helpers import SMALL, TINY, edit, hashes, scoring_studies
from tests.helpers.formats import npz
from tests.helpers.images import X, Y

LISTS = SMALL | {"lr": [1e-3, 4e-3], "channels": [4, 8]}
TUNED = SMALL | {"lr": [0.01, 0.02, 0.04], "tune": "lr", "n_test": 400}
CONTROL = SMALL | {"lr": None, "n_test": 400}


def described(*folders):
    return describe_set(collect(folders))


def test_a_repeated_setting_takes_its_later_values_and_grids_gather(cli, tmp_path):
    again = ("--lr", 0.5, 0.6, "--residual", "--grids", 4, "--lr=0.01", "--no-residual", "--grids", 7)
    assert cli("sweep", *TINY, *again, "--depths", 1, "--seeds", 0, "--out", "s").returncode == 0
    study = open_study(tmp_path / "s")
    assert (study.settings.lr, study.settings.residual) == (0.01, False)
    assert sorted(key.grid for key in study.runs) == [4, 7]


def test_each_variant_has_the_bits_of_its_own_sweep_even_after_a_kill(tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps(SMALL))
    command = [
        sys.executable,
        "-m",
        "depthlaw",
        "sweep",
        "--config",
        "c.yaml",
        *["--lr", "1e-3", "4e-3", "--channels", "4", "8"],
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("[3/32]") for line in child.stdout)
        child.kill()
    experiment = sweep(**LISTS, out=tmp_path / "results/c_by-lr-channels")
    assert [list(each.values.values()) for each in experiment.experiment.variants] == [
        [1e-3, 4],
        [1e-3, 8],
        [4e-3, 4],
        [4e-3, 8],
    ]
    for variant in experiment.experiment.variants:
        alone = sweep(**SMALL | variant.values, out=tmp_path / variant.folder)
        assert hashes(experiment.studies[variant.folder]) == hashes(alone) and len(alone.runs) == 8


def test_new_values_extend_an_experiment_and_other_settings_are_refused(cli, tmp_path):
    sweep(**LISTS, out=tmp_path / "e")
    more = sweep(**LISTS | {"lr": 0.02}, out=tmp_path / "e")
    assert more.experiment.axes == {"lr": (1e-3, 4e-3, 0.02), "channels": (4, 8)} and len(more.studies) == 6
    assert "48 runs gave the stored bits" in cli("verify", "e", "--all").stdout
    for change, message in (({"epochs": 2}, "epochs is 6 there"), ({"batch": [8, 9]}, "the list of axes")):
        with pytest.raises(DepthlawError, match=message):
            sweep(**LISTS | change, out=tmp_path / "e")
    with pytest.raises(DepthlawError, match="holds one study"):
        sweep(**LISTS, out=tmp_path / "e/lr-0.02_channels-4")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--epochs 1 2 3 4 5 --batch 1 2 3 4 --channels 1 2 3 4", "80 variants"),
        ("--jobs 1 2", "takes one value"),
        ("--tune lr", "needs a list"),
        ("--tune lr --lr 1e-3 0.001", "needs a list"),
        ("--tune n_train --n-train 10 20", "cannot take n_train"),
        ("--lr 1e-3 fast", "got fast"),
        ("--branch-gain scaled", "needs shortcuts"),
        ("--channels 4 --macs-target 1e6", "both set the width"),
        ("--macs-target 10", "Raise the target"),
        ("--channels 4 100000", "the limit is 4,096"),
    ],
)
def test_a_bad_experiment_is_refused_before_anything_trains(cli, tmp_path, flags, message):
    result = cli("sweep", "--data", "sample", *flags.split())
    assert result.returncode == 1 and message in result.stderr and not list(tmp_path.iterdir())


def test_a_dry_run_names_the_variants_and_the_arms_that_cannot_fit(cli, tmp_path):
    flags = "--data sample --grids 7 28 --depths 1 9 --macs-target 2e4 --residual true false --branch-gain scaled"
    said = " ".join(cli("sweep", *flags.split(), "--dry-run").stdout.split())
    assert "Left out 28x28 depth 9" in said and "residual true false: 2 variants" in said
    assert "12 to train" in said and "estimated at" in said and not list(tmp_path.iterdir())


def test_training_sets_are_nested_and_share_the_largest_ones_held_out_images(tmp_path):
    for sizes in ([30, 60], [90]):
        request = Sweep(**SMALL | {"n_train": sizes}, out=tmp_path / "e")
        studies = [series.studies[0] for series in series_of(request.finish())]
        parts = [split_for(request.search.setups[0].dataset, each.settings) for each in studies]
        largest = max(parts, key=lambda each: len(each.train))
        assert len(largest.train) == sizes[-1] and len(parts) == sizes[-1] // 30
        for each in parts:
            assert (each.held_out == largest.held_out).all() and (each.train == largest.train[: len(each.train)]).all()
    assert hashes(studies[0]) == hashes(sweep(**SMALL | {"n_train": 30}, out=tmp_path / "alone"))


def test_data_is_an_axis_and_its_variants_are_not_paired(cli, tmp_path):
    path = npz(tmp_path, x=X, y=Y)
    sweep(**SMALL | {"data": ["sample", path], "n_train": 25, "n_test": 15}, out=tmp_path / "e")
    found = described(tmp_path / "e")
    assert [each["variant"] for each in found["studies"]] == [{"data": "sample"}, {"data": "data.npz"}]
    assert not found["studies"][1]["difference"]["paired"] and found["recommendation"] is None
    assert "16 runs gave" in cli("verify", "e", "--all", "--data", path).stdout


@pytest.mark.parametrize("names", [("my set.npz", "my-set.npz"), ("x" * 130 + "a.npz", "x" * 130 + "b.npz")])
@pytest.mark.parametrize("tuning", [{}, {"lr": [0.01, 0.02], "tune": "lr"}], ids=["plain", "tuned"])
def test_datasets_with_like_names_each_get_their_own_study(tmp_path, names, tuning):
    paths, flags = (
        [tmp_path / name for name in names],
        {"grids": [4], "depths": [1], "epochs": 1, "channels": 2} | tuning,
    )
    np.savez(paths[0], x=X, y=Y), np.savez(paths[1], x=X, y=Y[::-1])
    for order in (paths, paths[::-1]):
        sweep(**flags, data=order, out=tmp_path / "e")
        found = {each["variant"]["data"]: each for each in described(tmp_path / "e")["studies"]}
        for path in paths:
            sweep(**flags, data=path, out=(alone := tmp_path / path.stem[-6:]))
            assert found[path.name]["arms"] == described(alone)["arms"]
            assert found[path.name]["settings"]["data"] == described(alone)["settings"]["data"]


def test_two_files_of_the_same_content_train_once(cli, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y), np.savez(tmp_path / "b.npz", x=X[::-1], y=Y[::-1])
    words = "sweep --data a.npz b.npz --grids 4 --depths 1 --epochs 1 --channels 2 --out e"
    assert ["Trained 2 runs" in cli(*words.split()).stdout for _ in range(2)] == [True, False]
    assert [each["arms"]["4/1"]["seeds"] for each in described(tmp_path / "e")["studies"]] == [2, 2]


@pytest.mark.parametrize(
    "damage",
    [
        {"tune": "nothing"},
        {"tune": "channels"},
        {"axes": {}},
        {"axes": {"lr": []}},
        {"axes": {"colour": [1]}},
        {"tune": "lr"},
    ],
    ids=str,
)
def test_an_experiment_file_that_contradicts_itself_is_called_damaged(tmp_path, damage):
    sweep(**SMALL | {"lr": [0.01, 0.02], "grids": [4]}, out=tmp_path)
    edit(tmp_path / "experiment.json", lambda content: content.update(damage))
    for attempt in (lambda: described(tmp_path), lambda: sweep(**SMALL | {"lr": [0.01, 0.02]}, out=tmp_path)):
        with pytest.raises(DepthlawError, match=r"experiment\.json is damaged"):
            attempt()


def test_a_rate_beside_tuned_from_is_refused_and_one_in_the_config_is_overridden(tmp_path):
    sweep(**TUNED, out=tmp_path / "parent")
    with pytest.raises(DepthlawError, match="tuned_from chooses lr, so lr cannot be given"):
        sweep(**SMALL, tuned_from=tmp_path / "parent", out=tmp_path / "c")
    (tmp_path / "c.yaml").write_text(json.dumps(SMALL | {"lr": 0.5}))
    control = sweep(tmp_path / "c.yaml", tuned_from=tmp_path / "parent", out=tmp_path / "c")
    assert 0.5 not in {study.settings.lr for study in control.studies.values()}


def test_a_difference_is_paired_on_shared_images_and_several_paths_compare_too(cli, tmp_path):
    experiment = sweep(**SMALL | {"lr": [0.02, 0.0201], "n_test": 500, "seeds": range(8)}, out=tmp_path / "e")
    first, second = described(tmp_path / "e")["studies"]
    gap = second["difference"]["arms"]["7/1"]
    assert gap["difference"] == pytest.approx(second["arms"]["7/1"]["acc"] - first["arms"]["7/1"]["acc"])
    assert second["difference"]["paired"] and gap["low"] < 0 < gap["high"]
    assert gap["high"] - gap["low"] < np.ptp(first["arms"]["7/1"]["interval"])
    folders = [study.folder for study in scoring_studies(experiment)]
    assert described(*folders)["studies"][1]["difference"]["arms"] == second["difference"]["arms"]
    result = cli("report", *folders, "--figures", "f", "--html", "p.html")
    assert (
        "paired on the held-out images" in " ".join(result.stdout.split()) and (tmp_path / "f/comparison.png").exists()
    )


@pytest.mark.parametrize(
    ("listed", "best", "tried", "winner", "at_end"),
    [
        ([1.0, 2.0, 4.0], 2, 3, 2, False),
        ([4.0, 1.0, 2.0], 8, 5, 8, False),
        ([1.0, 3.0], 1000, 5, 81, True),
        ([4, 8], 0.1, 4, 1, True),
        ([0.0, 0.1], 0.001, 2, 0, False),
    ],
)
def test_a_winner_at_the_end_extends_the_list_up_to_three_times(listed, best, tried, winner, at_end):
    scores = {}
    while (found := decide(listed, scores.get, lambda value: value > 0)).needed:
        scores |= {value: -abs(np.log((value or 0.001) / best)) for value in found.needed}
    assert (len(scores), found.winner, found.at_end) == (tried, winner, at_end)


@pytest.mark.parametrize("n_test", [400, 5940])
def test_tuning_has_its_own_seed_and_images_and_reports_as_one_curve(cli, tmp_path, n_test):
    request = Sweep(**TUNED | {"n_test": n_test}, out=tmp_path / "t")
    experiment, dataset = request.finish(), request.search.setups[0].dataset
    tuning = [open_study(folder) for folder in (tmp_path / "t/tuning").iterdir()]
    scoring = scoring_studies(experiment)[0]
    assert {key.seed for study in tuning for key in study.runs} == {TUNING_SEED}
    picking, scored = split_for(dataset, tuning[0].settings), split_for(dataset, scoring.settings)
    assert not set(picking.held_out) & {*scored.held_out, *scored.train} and len(picking.held_out) >= n_test / 5

    found = described(tmp_path / "t")
    assert sum(len(study.runs) for study in scoring_studies(experiment)) == 8 and found["missing_runs"] == 0
    for arm, entry in found["arms"].items():
        key = (*map(int, arm.split("/")), TUNING_SEED)
        scores = {study.settings.lr: study.runs[key].acc for study in tuning if key in study.runs}
        assert scores[entry["lr"]] == max(scores.values()) and entry["seeds"] == 2
    command = shlex.split(advise(collect([tmp_path / "t"]).reports[0]).command)
    assert cli(*command[1:]).returncode == 0 and len(described(tmp_path / "t")["arms"]) > 4


def test_a_control_borrows_its_parents_rates_and_says_so(cli, tmp_path):
    sweep(**TUNED, out=tmp_path / "parent")
    flags = CONTROL | {"tuned_from": tmp_path / "parent", "residual": True}
    sweep(**flags, out=tmp_path / "control")
    parent, control = described(tmp_path / "parent", tmp_path / "control")["studies"]
    assert [each["lr"] for each in parent["arms"].values()] == [each["lr"] for each in control["arms"].values()]
    assert "The lr was chosen in parent." in control["cautions"] and control["difference"]["paired"]
    with pytest.raises(DepthlawError, match="has chosen no lr for 4x4 depth 3"):
        sweep(**flags | {"depths": [3]}, out=tmp_path / "control")
    next((tmp_path / "control").glob("*/runs/*")).unlink()
    assert (
        "is missing" in cli("verify", "control", "--all").stdout
        and described(tmp_path / "control")["missing_runs"] == 1
    )


@pytest.mark.parametrize("parents_depths", [[1, 2], [1, 2, 3, 4, 8]])
def test_the_advice_for_a_control_borrows_only_what_its_parent_has_tuned(cli, tmp_path, parents_depths):
    sweep(**TUNED | {"depths": parents_depths}, out=tmp_path / "parent")
    sweep(**CONTROL, tuned_from=tmp_path / "parent", residual=True, out=tmp_path / "control")
    command = shlex.split(advise(collect([tmp_path / "control"]).reports[0]).command)
    assert ("--tuned-from" in command) == ("--out" in command) == (8 in parents_depths)
    result = cli(*command[1:])
    assert result.returncode == 0 and "depth 8" in result.stdout


@pytest.mark.parametrize(
    ("parent", "cloned", "named"),
    [
        ("far/parent", False, "far/parent"),
        ("own/parent", True, "own/parent"),
        ("results/published/parent", True, "results/published/parent"),
        ("far/parent", True, "PATH/TO/parent"),
    ],
)
def test_the_advice_for_a_control_says_where_its_parent_is(tmp_path, monkeypatch, parent, cloned, named):
    monkeypatch.chdir(tmp_path)
    sweep(**TUNED | {"depths": [1, 2, 3, 4, 8]}, out=parent, publish="published" in parent)
    sweep(**CONTROL, tuned_from=parent, residual=True, out="own/control")
    for source in list(tmp_path.rglob("source.json")) if cloned else ():
        source.unlink()
    command = shlex.split(advise(collect([Path("own/control")]).reports[0]).command)
    assert Path(command[command.index("--tuned-from") + 1]).absolute() == tmp_path / named
    one_rate = next(Path("own/control").glob("lr-*"))
    assert "--tuned-from" not in advise(collect([one_rate]).reports[0]).command


def test_the_advice_to_train_longer_ends_the_tuning_of_epochs(cli, tmp_path):
    sweep(**SMALL | {"lr": 1e-9, "epochs": [1, 2], "tune": "epochs", "grids": [4], "depths": [1]}, out=tmp_path / "t")
    advice = advise(collect([tmp_path / "t"]).reports[0])
    assert "longer training" in advice.why and "--tune" not in advice.command
    assert cli(*shlex.split(advice.command)[1:]).returncode == 0


def test_the_tuned_accuracy_of_equal_arms_is_unbiased(tmp_path, monkeypatch):
    """Each rate has its own luck on each image and with each seed, and none is truly better than 0.5."""

    def lucky(engine, group, data, progress):
        (run,), settings = train_group(engine, group, data, progress), group.settings
        arm = [int(settings.lr * 1e6), *run.key[:2]]
        start = settings.held_out_from or settings.n_train
        luck = np.random.default_rng([*arm, 0]).normal(size=6000)[start : start + settings.n_test]
        right = luck + np.random.default_rng([*arm, 1, run.seed]).normal(0, 0.1) > 0
        return [run.model_copy(update={"acc": float(right.mean()), "correct": pack_bits(right)})]

    monkeypatch.setattr(workers, "train_group", lucky)
    sizes = {"grids": range(2, 10), "depths": range(1, 9), "seeds": [0], "n_train": 4, "n_test": 100, "epochs": 1}
    experiment = sweep(**TUNED | sizes | {"lr": [0.01, 0.02, 0.03, 0.04, 0.05]}, out=tmp_path)
    reported = [run.acc for study in scoring_studies(experiment) for run in study.runs.values()]
    chosen = [
        open_study(tmp_path / "tuning" / each.folder).runs[each.grid, each.depth, TUNING_SEED].acc
        for each in experiment.experiment.variants[0].choices[::4]
    ]
    assert len(reported) == 64 and abs(np.mean(reported) - 0.5) < 0.02 < 0.04 < np.mean(chosen) - 0.5


def test_advice_names_no_engine_that_would_move_a_stored_variant(tmp_path):
    pytest.importorskip("torch")
    flags = {"data": "sample", "n_train": 300, "n_test": 300, "grids": [7], "depths": [1, 2], "seeds": [0], "epochs": 1}
    for engine in ("auto", "torch"):
        results = depthlaw.run_sweep(
            "convnet", **flags, model=["convnet", "resnet"], channels=4, engine=engine, out=tmp_path / engine
        )
        assert ("--engine torch" in advise(results.report_set.reports[0]).command) == (engine == "torch")
