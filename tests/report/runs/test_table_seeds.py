"""Which rows of a table count as seeds."""

import json
import shlex

import numpy as np
import pandas
import pytest

import depthlaw
from depthlaw.errors import DepthlawError
from tests.helpers.run_tables import RUNS, SCORES, as_text, report_on, scores_of, without


def beside_worse_runs(column, value, other):
    return [run | {column: value} for run in RUNS] + [run | {column: other, "acc": run["acc"] - 0.1} for run in RUNS]


@pytest.mark.parametrize(
    ("column", "value", "other"),
    [
        ("dataset", "easy", "hard"),
        ("dataset_name", "easy", "hard"),
        ("params.lr", 0.001, 0.01),
        ("augment", "", "mixup"),
        ("k", 3, 5),
        ("loss", "ce", "mse"),
        ("precision", 32, 16),
        ("per_device_train_batch_size", 8, 16),
        ("pooling", "max", "mean"),
        ("Name", "resnet", "vit"),
        ("Tags", "new", "old"),
    ],
)
def test_a_setting_that_varies_is_named_and_where_chooses_its_rows(column, value, other):
    rows = beside_worse_runs(column, value, other)
    with pytest.raises(
        DepthlawError, match=rf"differ in {column.lower()} \(.*{other}.*\)\.\n.*--where {column.lower()}="
    ):
        report_on(rows)
    assert scores_of(report_on(rows, where={column: value})) == SCORES


def test_the_flags_in_the_refusal_work_and_so_does_python(cli, tmp_path):
    rows = [run | {"lr": lr} for lr in (0.001, 0.01) for run in beside_worse_runs("data set", "my own", "hard")]
    (tmp_path / "runs.csv").write_text(as_text(rows))
    refused = cli("report", "runs.csv", "--size", "width")
    flags = shlex.split(next(line for line in refused.stderr.splitlines() if "as with" in line).split("as with")[1])
    assert refused.returncode == 1 and flags == ["--where", "data set=my own", "--where", "lr=0.001"]
    found = json.loads(cli("report", *flags, "runs.csv", "--size", "width", "--json").stdout)
    assert found["arms"]["16/1"]["acc"] == pytest.approx(np.mean(SCORES[:3]))
    for where in ({"data set": "My own", "lr": 1e-3}, ["data set=my own", "lr=1e-3"]):
        assert depthlaw.analyse(pandas.DataFrame(rows), size="width", where=where).to_dict()["arms"] == found["arms"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"where": "dataset"}, "must be COLUMN=VALUE"),
        ({"where": "dataset=eazy"}, "no row with dataset=eazy. Give `where` one of: easy, hard"),
        ({"where": "data=easy"}, "no column named data"),
        ({"ignore": "data"}, "no column named data. Give `ignore`"),
    ],
)
def test_a_condition_that_cannot_hold_says_why(flags, message):
    with pytest.raises(DepthlawError, match=message):
        depthlaw.analyse(pandas.DataFrame(beside_worse_runs("dataset", "easy", "hard")), size="width", **flags)


def test_a_row_for_each_epoch():
    rows = [
        run | {"epoch": epoch, "step": 50 * epoch, "acc": run["acc"] - 0.1 * (3 - epoch)}
        for run in RUNS
        for epoch in (1, 2, 3)
    ]
    with pytest.raises(DepthlawError, match=r"epoch \(1, 2, 3\); step .*\n.*--where epoch=3\n.*--where epoch=last"):
        report_on(rows)
    assert scores_of(report_on(rows, where="epoch=3")) == scores_of(report_on(rows, where="epoch=last")) == SCORES

    stopped_early = rows[:2] + rows[3:]
    with pytest.raises(DepthlawError, match="--ignore epoch --ignore step"):
        report_on(stopped_early, where="epoch=last")
    found = report_on(stopped_early, where="epoch=last", ignore=["epoch", "step"])
    assert scores_of(found) == [SCORES[0] - 0.1, *SCORES[1:]]


@pytest.mark.parametrize("counter", ["epochs", "training_iteration", "trainer/global_step", "_step", "metrics.epoch"])
def test_a_trial_that_was_cut_short(counter):
    rows = [run | {counter: 40} for run in RUNS] + [RUNS[0] | {counter: 2, "seed": 9, "acc": 0.3}]
    with pytest.raises(DepthlawError, match=f"--where {counter}=40"):
        report_on(rows)
    assert scores_of(report_on(rows, where={counter: 40})) == SCORES


def test_depths_that_trained_for_less_are_pointed_out():
    found = report_on([run | {"epoch": 5 if run["depth"] == 16 else 40} for run in RUNS])
    assert "differ in epoch" in found.assumptions[0]


@pytest.mark.parametrize("state", ["PRUNED", "WAITING", "out of time"])
def test_a_run_that_did_not_finish_is_left_out(state):
    rows = [run | {"state": "COMPLETE"} for run in RUNS] + [RUNS[0] | {"state": state, "depth": 32}]
    found = report_on(rows)
    assert scores_of(found) == SCORES and found.assumptions == (f"Left out 1 row whose state is {state} (line 47).",)


def test_a_random_search_can_be_averaged_over():
    rng = np.random.default_rng(0)
    rows = [without(run, "seed") | {"params_lr": rng.random(), "params_mix": rng.random()} for run in RUNS]
    with pytest.raises(DepthlawError, match=r"random search.* --ignore params_lr --ignore params_mix") as refusal:
        report_on(rows)
    assert "--where" not in str(refusal.value)
    for ignore in (["lr", "mix"], "params_*"):
        found = report_on(rows, ignore=ignore)
        assert scores_of(found) == SCORES and "differ in params_lr, params_mix count as seeds" in found.assumptions[0]


def test_a_column_of_unknown_meaning_whose_values_do_not_repeat_is_named():
    found = report_on([run | {"sharpness": at / 7} for at, run in enumerate(RUNS)])
    assert scores_of(found) == SCORES and found.assumptions[0].endswith("seldom repeat: sharpness.")


def test_a_rate_for_each_depth_is_fine_however_it_is_spelled():
    found = report_on([run | {"lr": f"{0.1 / run['depth']:{'efg'[run['seed']]}}"} for run in RUNS])
    assert scores_of(found) == SCORES and not found.assumptions


EXPORTS = {
    "Weights & Biases": "Name:id State=finished Notes:note User:few Tags:few Created:date Runtime:count Sweep:few "
    "ID:id epoch=9 trainer/global_step=900 train_loss_epoch:real train_loss_step:real best_epoch:count _runtime:real "
    "_timestamp:real grad_norm:real output_dir:id",
    "MLflow": "run_id:id experiment_id=1 status=FINISHED artifact_uri:id start_time:date end_time:date "
    "metrics.kl:real metrics.lr:real metrics.stopped_epoch:count params.random_state:large params.model_dir:id "
    "tags.mlflow.user:few tags.mlflow.runName:id tags.mlflow.source.git.commit:few Duration:count",
    "Optuna": "number:count datetime_start:date datetime_complete:date duration:date user_attrs_kl:real "
    "system_attrs_grid_id:count params_seed:large state=COMPLETE",
    "Ray Tune": "timestamp:real checkpoint_dir_name:few done=True training_iteration=10 trial_id:id date:date "
    "time_this_iter_s:real time_total_s:real pid:count hostname:few node_ip:few time_since_restore:real "
    "iterations_since_restore=10 experiment_tag:id config/lr=0.1 config/seed:large logdir:id",
    "Lightning": "version:count epoch=9 step=900 train_loss:real val_f1:real lr-Adam=0.001",
    "pandas": ":count repeat:large gpu:few train_time_sec:count comment:note top5:real",
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("dropped", ["seed", None])
def test_outcomes_and_bookkeeping_are_no_settings(export, dropped):
    rng = np.random.default_rng(1)
    kinds = {
        "id": lambda: f"x{rng.integers(1 << 40):x}",
        "few": lambda: rng.choice(["ada", "bo", "cy"]),
        "note": lambda: rng.choice(["", "", "rerun; slow, hot"]),
        "date": lambda: f"2025-03-0{rng.integers(1, 4)}",
        "count": lambda: rng.integers(5, 9),
        "large": lambda: rng.integers(1 << 30),
        "real": rng.random,
    }
    fixed = dict(word.split("=") for word in EXPORTS[export].split() if "=" in word)
    drawn = dict(word.split(":") for word in EXPORTS[export].split() if ":" in word)
    found = report_on([{k: kinds[kind]() for k, kind in drawn.items()} | fixed | without(run, dropped) for run in RUNS])
    assert scores_of(found) == SCORES and not found.assumptions


def test_a_seed_that_was_run_again_is_pointed_out():
    assert "come again in 1 row" in report_on([*RUNS, RUNS[0] | {"acc": 0.88}]).assumptions[0]


def test_a_run_that_is_listed_twice_counts_once():
    found = report_on(RUNS + RUNS[:2])
    assert scores_of(found) == SCORES and "2 rows that repeated" in found.assumptions[0]
