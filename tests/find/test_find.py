"""`find` from end to end. Its searches have time to spare and end by themselves, so no outcome rests on a clock."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.cli.find_progress import closing_lines
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_for
from depthlaw.deploy.predict import open_model
from depthlaw.errors import DepthlawError
from depthlaw.find.allocation import Worth
from depthlaw.find.job import FindJob, Watcher
from depthlaw.find.plan import LongRun, ShortRuns
from depthlaw.report.advice import advise
from depthlaw.store.final import final_in
from depthlaw.store.trials import Trials
from tests.helpers.formats import npz

SAMPLE = load_dataset("sample")
X, Y = SAMPLE.images[::10, ::2, ::2, 0], np.array(SAMPLE.classes)[SAMPLE.labels[::10]]
QUICK = {"model": "convnet", "time": "1h", "grids": [7], "max_macs": 40_000, "epochs": 6}


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key.replace('_', '-')}", *np.ravel(value))]


@pytest.fixture(autouse=True, scope="module")
def few_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShortRuns, "epochs", (4, 5))
        patch.setattr(Worth, "most_seeds", 2)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return npz(tmp_path_factory.mktemp("data"), x=X, y=Y)


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    return depthlaw.find(data, **QUICK, out=tmp_path_factory.mktemp("find") / "f")


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first.folder, tmp_path / "f")


def test_the_command_ends_briefly_with_a_model_whose_score_is_the_printed_one(cli, data, tmp_path):
    result = cli("find", "--data", data, *flags(QUICK), "--out", "f")
    report = json.loads(cli("report", "f", "--json").stdout)
    final, ending = report["final"], " ".join(result.stdout.partition("\n\n")[2].split())
    assert result.returncode == 0 and len(result.stdout.partition("\n\n")[2].splitlines()) <= 25
    assert f"Use depth {final['depth']} at 7x7" in ending and f"{final['test_acc']:.1%} (95% interval" in ending
    assert "too few to say more" in ending and final["low"] < final["test_acc"] < final["high"] and final["epochs"] == 6
    assert (
        all(34_000 <= each["macs"] <= 40_000 for each in (final, *report["arms"].values())) and len(report["arms"]) > 2
    )
    assert report["recommendation"]["acc"] == final["test_acc"] > 0.5 and list(final["recall"]) == sorted(set(Y))

    stored, dataset = final_in(Trials(tmp_path / "f")), load_dataset(str(data))
    test = dataset.only(split_for(dataset, stored.run.settings).held_out)
    np.savez(tmp_path / "test.npz", x=test.images, y=np.array(test.classes)[test.labels])
    predicted = json.loads(cli("predict", "f", "--data", "test.npz", "--json").stdout)
    assert [predicted[key] for key in ("accuracy", "recall", "confusion")] == [
        final[key] for key in ("test_acc", "recall", "confusion")
    ]
    assert cli("verify", "f/final", "--all", "--data", data).returncode == 0


@pytest.mark.parametrize("model", ["convnet", "stack"])
@pytest.mark.parametrize("own_test", [False, True])
def test_only_the_final_run_sees_the_test_images_and_it_trains_on_all_the_others(tmp_path, own_test, model):
    parts = (
        {"x_train": X[::2], "y_train": Y[::2], "x_test": X[1::6], "y_test": Y[1::6]} if own_test else {"x": X, "y": Y}
    )
    results = depthlaw.find(npz(tmp_path, **parts), **QUICK | {"model": model}, out=tmp_path / "f")
    trials, dataset = Trials(results.folder), results.studies[0].dataset
    final = final_in(trials)
    last = split_for(dataset, final.run.settings)
    assert sorted([*last.train, *last.held_out]) == sorted(
        {*dataset.pool("stratified").order, *np.flatnonzero(dataset.is_test)}
    )
    assert dataset.is_test[last.held_out].all() if own_test else len(last.held_out) == len(dataset) // 6
    others = [study for study in trials.studies.values() if study is not final.study]
    for seen in (split_for(dataset, study.settings) for study in others):
        assert {*seen.train, *seen.held_out, *seen.test} <= set(last.train)
    assert len(others) > 1 and 30_000 < results.final.macs <= 40_000


def test_flips_are_dropped_only_where_they_do_harm(first, tmp_path):
    trousers = SAMPLE.images[SAMPLE.labels == 1, ::2, ::2, 0][::2].copy()
    trousers[:, :, :4] //= 4
    mirrored = np.concatenate([trousers[::2], trousers[1::2, :, ::-1]]), np.arange(len(trousers)) * 2 // len(trousers)
    results = depthlaw.find(mirrored, **QUICK | {"epochs": 20}, split="pooled", out=tmp_path)
    assert not results.trained().card.run().settings.flip and results.final.test_acc > 0.9
    assert first.trained().card.run().settings.flip


def test_the_flags_override_its_choices(data, tmp_path):
    given = {"flip": False, "shift": 2, "metric": "balanced", "epochs": 3}
    results = depthlaw.find(data, **QUICK | given, out=tmp_path)
    for study in Trials(tmp_path).studies.values():
        assert study.settings.model_dump(include=set(given)) | {"flip": study.settings.flip} == given
    assert results.recommendation.acc == results.final.balanced


def test_uneven_classes_are_balanced_and_the_plan_says_so(cli, tmp_path):
    kept = np.flatnonzero(np.isin(Y, ["Coat", "Shirt"]) | ((Y == "Pullover") & (np.arange(len(Y)) % 5 == 0)))
    said = " ".join(
        cli("find", "--data", npz(tmp_path, x=X[kept], y=Y[kept]), *flags(QUICK), "--out", "f").stdout.split()
    )
    assert "chosen by balanced accuracy" in said and "Its balanced accuracy is" in said and "Plain accuracy" in said
    assert all(study.settings.balance for study in Trials(tmp_path / "f").studies.values())


def test_both_budgets_hold_for_the_exported_graph(data, tmp_path):
    results = depthlaw.find(data, **QUICK | {"grids": [5, 7], "max_values": 1500}, out=tmp_path / "f")
    assert all(
        arm.values <= 1500 and arm.macs + arm.resizing_macs <= 40_000 for arm in results.report_set.reports[0].arms
    )
    results = depthlaw.find(data, **QUICK | {"grids": [5]}, out=tmp_path / "f")
    assert results.trained().card.network().macs + 14 * 5 * 4 + 5 * 5 * 4 == results.final.macs <= 40_000


def run_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("runs/*")}


def test_more_time_improves_on_the_model_and_less_keeps_it(data, tmp_path, monkeypatch):
    def found(most_epochs):
        monkeypatch.setattr(LongRun, "most_epochs", most_epochs)
        results = depthlaw.find(data, **QUICK | {"epochs": None}, out=tmp_path)
        assert open_model(tmp_path / "model.onnx").card.run().settings.epochs == results.final.epochs
        return results.final.epochs, run_files(tmp_path)

    (short, before), (long, after), (again, last) = found(6), found(18), found(9)
    assert (short, long, again) == (6, 18, 18) and before.items() < after.items() and last == after
    assert len(after) == len(before) + 1  # the search had ended, and was not done again


def test_each_budget_keeps_its_own_model(cli, data, first, folder):
    smaller = depthlaw.find(data, **QUICK | {"max_macs": 15_000}, out=folder)
    assert depthlaw.load(folder).recommendation == smaller.recommendation
    assert open_model(folder).card.network().macs == smaller.final.macs <= 15_000
    before = run_files(folder)
    assert depthlaw.find(data, **QUICK, out=folder).final == first.final and run_files(folder) == before
    assert (folder / "model.onnx").read_bytes() == (first.folder / "model.onnx").read_bytes()


def test_export_takes_the_final_model_as_it_is_or_trains_it_again(cli, folder, tmp_path):
    assert "Took the stored model" in cli("export", "f", "--to", "a.onnx").stdout
    assert "Trained again 7x7 depth 6 seed 0" in cli("export", "f", "--grid", 7, "--depth", 6).stdout
    (final_in(Trials(folder)).folder / "model.safetensors").unlink()
    assert "to the bit" in cli("export", "f", "--to", "b.onnx").stdout
    assert (
        (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes() == (folder / "model.onnx").read_bytes()
    )


@pytest.mark.parametrize("model", ["convnet", "stack"])
@pytest.mark.parametrize("moment", ["begun", "searching", "chosen", "training"])
def test_an_interrupt_at_any_moment_leaves_a_model_and_the_same_command_goes_on(
    data, tmp_path, monkeypatch, moment, model
):
    watcher, pending = Watcher(), [KeyboardInterrupt]

    def interrupt_once(*_):
        if pending:
            raise pending.pop()

    monkeypatch.setattr("depthlaw.compute.lone_run.TICK", 1e-4)
    monkeypatch.setattr(watcher, moment, interrupt_once)
    final = FindJob(QUICK | {"data": data, "model": model, "out": tmp_path}).carry_out(watcher)
    assert not pending and open_model(tmp_path / "model.onnx").card.acc == final.scores.test_acc
    results = depthlaw.load(tmp_path)
    assert results.final == final.scores and "Use depth" in repr(results)
    assert ("a guess" in " ".join(closing_lines(results.report_set.reports[0]))) == (moment in ("begun", "searching"))


def test_ctrl_c_cuts_the_final_run_short_and_it_still_trains_again_to_the_same_bits(cli, data, tmp_path):
    command = [
        sys.executable,
        "-m",
        "depthlaw",
        "find",
        "--data",
        data,
        *flags(QUICK | {"epochs": 90_000, "time": "100h"}),
        "--out",
        "f",
    ]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **options) as child:
        assert any(line.startswith("Final") for line in child.stdout)
        child.send_signal(signal.SIGINT)
        said, errors = child.stdout.read(), child.stderr.read()
    assert child.returncode == 130 and "Use depth" in said and errors.strip().endswith("same command to go on.")
    settings = open_model(tmp_path / "f").card.run().settings
    assert settings.horizons[0] == (0, 90_000) and settings.horizons[-1][1] == settings.epochs < 90_000
    assert cli("verify", "f/final", "--all", "--data", data).returncode == 0


def test_after_a_killed_find_the_earlier_model_is_used_and_a_short_run_is_named_as_one(cli, data, first, folder):
    job = FindJob(QUICK | {"data": data, "grids": [7, 14], "out": folder})
    with job.writing():
        job.trials.describe()
    said = [" ".join(cli(*words).stdout.split()) for words in (["predict", "f", "--data", data], ["export", "f"])]
    assert all("an earlier find left" in each for each in said) and "Accuracy 0." in said[0]
    assert "Took the stored model" in said[1]
    other = next(arm.depth for arm in first.report_set.reports[0].arms if arm.depth != first.final.depth)
    assert "one of find's short runs" in " ".join(cli("export", "f", "--depth", other).stdout.split())


def test_a_renamed_class_gets_a_model_that_gives_the_new_name(first, folder):
    renamed = np.char.replace(Y, "Coat", "Cloak")
    results = depthlaw.find((X, renamed), **QUICK, out=folder)
    assert results.studies[0].settings.data == first.studies[0].settings.data
    assert set(depthlaw.load(folder).predict(X)["class"]) == set(renamed) == set(results.final.recall)


def test_its_advice_keeps_the_request_and_ends_when_time_would_not_help(data, first, tmp_path):
    assert "would not help" in advise(first.report_set.reports[0]).why
    job = FindJob(QUICK | {"data": data, "model": "stack", "flip": False, "margin": 0.02, "jobs": 1, "out": tmp_path})
    job.hurry()
    job.carry_out(Watcher())
    words = advise(depthlaw.load(tmp_path).report_set.reports[0]).command
    for part in (
        "--max-macs 40000 --margin 0.02",
        "--jobs 1",
        "--grids 7 --model stack",
        "--epochs 6 --no-flip --time 180m",
    ):
        assert part in words


def test_the_page_has_the_confusion_matrix_and_the_surest_mistakes(cli, first, folder, tmp_path):
    cli("report", "f", "--html", "r.html")
    page, mistakes = (tmp_path / "r.html").read_text(), first.final.mistakes
    assert page.count("data:image/png") == len(mistakes) == 12 and 'class="confusion"' in page
    assert [each.probability for each in mistakes] == sorted((each.probability for each in mistakes), reverse=True)
    strip = np.asarray(Image.open(final_in(Trials(folder)).folder / "mistakes.png"))[..., 0]
    pictured = first.predict(np.stack(np.split(strip, 12, axis=1)))
    assert list(pictured["class"]) == [each.guess for each in mistakes]
    assert pictured.probability.tolist() == pytest.approx([each.probability for each in mistakes], abs=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--time 10", "needs a unit"),
        ("--max-macs 5", "within the budget"),
        ("--max-macs 900 --grids 9", "resizing the images to 9x9 takes"),
        ("--time 1s", "no time to train"),
        ("--time 30s --max-macs 1e7 --epochs 90000", "or fewer --epochs"),
        ("--grids 32", "larger than the images"),
    ],
)
def test_what_cannot_work_is_refused(cli, tmp_path, words, message):
    assert message in cli("find", "--data", "sample", *words.split()).stderr and not list(tmp_path.iterdir())


def test_photos_that_would_take_too_long_are_refused_before_they_are_read(tmp_path, monkeypatch):
    for at, (image, label) in enumerate(zip(X[::2], Y[::2], strict=True)):
        (tmp_path / label[:3]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / label[:3] / f"{at}.png")
    monkeypatch.setattr("depthlaw.data.formats.photo_sets._read_each", lambda *_: pytest.fail("they were read"))
    with pytest.raises(DepthlawError, match=r"reading the 300 images .* would take at least"):
        depthlaw.find(tmp_path, time=2.001, out=tmp_path / "f")


def test_a_shift_in_pixels_leaves_out_the_grids_that_it_does_not_fit(data, tmp_path):
    assert FindJob({"data": data, "shift": 8, "out": tmp_path}).search.plan.grids == (14,)


def test_find_and_sweep_keep_out_of_each_others_folders(cli, data, folder):
    assert "holds the results of find" in cli("sweep", "--data", data, "--grids", 7, "--out", "f").stderr
    assert "holds the results of a sweep" in cli("find", "--data", data, "--out", "f/final").stderr
