"""The balanced metric, on classes of very different sizes."""

import json
from dataclasses import replace

import numpy as np
import pytest

from depthlaw.analysis.noise import Arm, curve_of
from depthlaw.analysis.series import series_of
from depthlaw.data.builtin.fashion import load_sample
from depthlaw.model.scores import balanced_accuracy, unpack_labels
from depthlaw.search.tune import TUNING_SEED
from depthlaw.store.study import open_study
from depthlaw.sweep import sweep
from tests.helpers import in_process

FEW = {"grids": [7], "depths": [1], "seeds": [0, 1], "channels": 2, "epochs": 2, "batch": 32, "n_train": 300}
LABELS = np.repeat([0, 1, 3], [400, 60, 20])


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Has many T-shirts and few shirts, which look alike."""
    sample, path = load_sample(), tmp_path_factory.mktemp("uneven") / "uneven.npz"
    kept = np.concatenate([np.flatnonzero(sample.labels == label)[:count] for label, count in ((0, 550), (6, 50))])
    np.savez(path, images=sample.images[kept], labels=sample.labels[kept])
    return path


def arm_of(correct, labels):
    scores = [balanced_accuracy(each, labels) for each in correct]
    return Arm(7, 1, len(scores), np.mean(scores), np.std(scores), hits=correct.sum(axis=0), labels=labels)


def test_the_interval_is_as_wide_as_the_scores_scatter():
    rng, recalls, means, errors, covered = np.random.default_rng(0), np.array([0.97, 0.7, 0, 0.5])[LABELS], [], [], []
    for _ in range(400):
        chances = rng.beta(recalls, 1 - recalls)
        curve = curve_of([arm_of(rng.random((4, len(LABELS))) < chances, LABELS)], len(LABELS))
        means.append(curve.means[0])
        errors.append(np.sqrt(curve.shared_noise()[0, 0] + curve.seed_variance[0] / 4))
        covered.append(abs(curve.means[0] - np.mean([0.97, 0.7, 0.5])) <= curve.half_widths(0.05)[0])
    assert 1 <= np.mean(errors) / np.std(means) < 1.35
    assert np.mean(covered) >= 0.95


def test_a_rare_class_that_is_all_right_still_leaves_doubt():
    labels = np.repeat([0, 1], [500, 4])
    assert curve_of([arm_of(np.ones((3, 504), bool), labels)], 504).half_widths(0.05)[0] > 0.2


def test_luck_on_a_rare_class_does_not_beat_chance():
    arm = Arm(7, 1, 2, mean=0.42, sd=0, baseline=1 / 3)
    assert (arm.failure(len(LABELS)), replace(arm, labels=LABELS).failure(len(LABELS))) == (None, "chance")


def test_a_study_goes_by_the_metric_and_names_it(uneven, tmp_path):
    sweep(**FEW | {"epochs": 8}, data=uneven, lr=0.02, metric="balanced", balance=True, engine="dense", out=tmp_path)
    study = open_study(tmp_path)
    labels, runs = unpack_labels(study.manifest.held_out_labels), list(study.runs.values())
    for run in runs:
        correct = np.unpackbits(run.correct_bits(), count=len(labels))
        assert run.score == pytest.approx((correct[labels == 0].mean() + correct[labels == 1].mean()) / 2)
        assert run.acc == correct.mean() != run.score
    (arm,) = series_of(study)[0].arms()
    assert (arm.mean, arm.baseline) == (np.mean([run.score for run in runs]), 0.5)
    report = json.loads(in_process.run("report", tmp_path, "--json").output)
    assert (report["metric"], report["recommendation"]["acc"]) == ("balanced", arm.mean)
    assert f"{arm.mean:.1%} balanced accuracy" in report["headline"][0]
    exported = in_process.run("export", tmp_path, "--to", tmp_path / "m.onnx").output
    assert f"balanced accuracy {runs[0].score:.4f}" in exported
    found = json.loads(in_process.run("predict", tmp_path / "m.onnx", "--data", uneven, "--json").output)
    assert 0.6 < found["balanced_accuracy"] != found["accuracy"]


def test_tuning_by_each_metric_picks_what_that_metric_favours(uneven, tmp_path):
    flags = FEW | {"data": uneven, "lr": 0.01, "balance": [False, True], "tune": "balance", "engine": "dense"}
    for metric, winner in (("accuracy", False), ("balanced", True)):
        trials = sweep(**flags, metric=metric, out=tmp_path / metric)
        assert series_of(trials)[0].choices[7, 1].value is winner
    tuning = [study.runs[7, 1, TUNING_SEED] for name, study in trials.studies.items() if name.startswith("tuning/")]
    assert max(tuning, key=lambda run: run.acc).settings.balance is False


def test_a_run_without_its_balanced_scores_is_damaged(uneven, tmp_path):
    sweep(**FEW, data=uneven, metric="balanced", out=tmp_path)
    path = tmp_path / "runs" / "g7-d1-s0.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"balanced": None}))
    assert open_study(tmp_path).damaged == {path: "its scores do not fit the metric balanced"}
