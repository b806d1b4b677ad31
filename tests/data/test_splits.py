"""A score comes from images that the model has not seen, in any form."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.data import copies
from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_dataset, split_for, split_notes
from depthlaw.errors import DepthlawError
from depthlaw.find.job import FindJob
from depthlaw.run.sweep import Sweep
from depthlaw.settings.reading import Reading
from depthlaw.store.study import open_study
from depthlaw.sweep import sweep
from tests.helpers import scoring_studies
from tests.helpers.formats import kaggle_rows, npz, table

SAMPLE = load_dataset("sample")
X, Y = SAMPLE.images[::20, ..., 0], SAMPLE.labels[::20]
NOISE = np.random.default_rng(0).integers(0, 256, (300, 8, 8), np.uint8)
RANDOM = np.random.default_rng(0).integers(0, 10, 300)
MEMORISE = {"grids": [14], "depths": [1], "seeds": [0], "channels": 8, "epochs": 30, "batch": 32, "lr": 5e-3}
BRIEF = {"grids": [4], "depths": [1], "seeds": [0], "channels": 2, "epochs": 1}


def own(images, labels, **more):
    return Dataset("own", images[..., None], labels.astype(np.int32), tuple(map(str, range(labels.max() + 1))), **more)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_the_tree_finds_the_groups_that_comparing_all_pairs_does():
    images = SAMPLE.images[600:1200]  # trousers, many of which are alike
    images = np.concatenate([images, images[:50, :, ::-1] // 2, 0 * images[:2]])
    found = copies.NearCopies(images)
    flat, mirrored = (
        each.reshape(len(images), -1).astype(int) for each in (found.thumbnails, found.thumbnails[..., ::-1])
    )
    squares, dots = (flat**2).sum(1), np.maximum(flat @ flat.T, flat @ mirrored.T)
    near = (squares[:, None] + squares - 2 * dots <= copies.NEAR) & (dots > 0)
    firsts = np.full(len(images), -1)
    for image in range(len(images)):
        if firsts[image] < 0:
            firsts[near[image] & (firsts < 0)], firsts[image] = image, image
    assert found.first_members(np.arange(len(images))).tolist() == firsts.tolist()
    assert (firsts != np.arange(len(images))).sum() > 50 and firsts[-1] != firsts[-2]
    assert found.near_any(np.arange(400), np.arange(400, 652)).tolist() == near[:400, 400:].any(1).tolist()
    plain = np.corrcoef(
        np.array([Image.fromarray(each[..., 0]).resize((112, 112), 0).reduce(7) for each in images[:600]]).reshape(
            600, -1
        )
    )
    assert near[:600, :600][plain > 0.9905].all() and near[:600, :600][plain < 0.97].mean() < 1e-3


def test_many_copies_of_one_image_are_not_compared_in_pairs(monkeypatch):
    compared, are_near = [], copies.NearCopies._are_near
    monkeypatch.setattr(
        copies.NearCopies, "_are_near", lambda self, a, b: compared.append(len(a)) or are_near(self, a, b)
    )
    images = (X[:1, ..., None] // 2 + np.random.default_rng(0).integers(0, 2, (3000, 28, 28, 1))).astype(np.uint8)
    assert not copies.NearCopies(images).first_members(np.arange(3000)).any() and sum(compared) < 6000


@pytest.mark.parametrize("seed", range(8))
def test_groups_stay_on_one_side_and_classes_keep_their_shares(seed):
    rng = np.random.default_rng(seed)
    groups = np.sort(rng.integers(0, 150, 300))
    labels, test = rng.choice(3, 150, p=[0.6, 0.3, 0.1])[groups], rng.random(300) < 0.1 * (seed % 2)
    dataset = own(NOISE, labels, groups=np.searchsorted(groups, groups), official_test=test if test.any() else None)
    sizes = [(None, None), (int(rng.integers(60, 120)), None), (None, 50), (90, 60)][seed // 2]
    parts = split_dataset(dataset, "stratified", *sizes)
    train, held_out, tested = (set(groups[each]) for each in (parts.train, parts.held_out, parts.test))
    assert (
        not (train & held_out or train & tested or held_out & tested)
        and parts.test.tolist() == np.flatnonzero(test).tolist()
    )
    assert all(size in (None, len(part)) for size, part in zip(sizes, (parts.train, parts.held_out), strict=True))
    shares = np.bincount(labels[dataset.pool("stratified").order]) / len(dataset.pool("stratified"))
    for part in (parts.train, parts.held_out):
        assert np.bincount(labels[part]) == pytest.approx(shares * len(part), abs=5)


def test_images_of_a_few_pixels_are_not_called_near_copies():
    assert not split_notes(own(NOISE[:, :2, :2], RANDOM, official_test=np.arange(300) < 100), "stratified")


@pytest.mark.parametrize("metric", ["accuracy", "balanced"])
def test_copies_of_the_held_out_images_do_not_narrow_an_interval(tmp_path, metric):
    def half_width(images, labels, **flags):
        found = depthlaw.run_sweep(data=(images, labels), metric=metric, **MEMORISE | flags).to_dict()["arms"]["14/1"]
        return np.ptp(found["interval"]) / np.sqrt(found["acc"] * (1 - found["acc"]))

    copied = np.concatenate([X // 8 * brightness for brightness in (5, 6, 7, 8)])
    flags = {"seeds": range(6), "epochs": 8}
    once = half_width(X, Y, out=tmp_path / "a", **flags)
    assert half_width(copied, np.tile(Y, 4), out=tmp_path / "b", **flags) == pytest.approx(once, rel=0.25)


def test_a_rare_class_is_on_both_sides():
    labels = np.r_[np.zeros(295, int), 1, 1, 2, 2, 2]
    parts = split_dataset(own(NOISE, labels), "stratified")
    assert [np.bincount(labels[each]).tolist() for each in (parts.train, parts.held_out)] == [[197, 1, 2], [98, 1, 1]]


@pytest.mark.parametrize("kind", ["brighter", "mirrored", "Roboflow"])
def test_versions_of_a_photo_do_not_raise_the_score_of_random_labels(tmp_path, kind):
    versions = {
        "brighter": lambda x: [x, x // 10 * 9, x // 5 * 4],
        "mirrored": lambda x: [x, x[:, ::-1], x[:, ::-1] // 2],
        "Roboflow": lambda x: [x, np.roll(x, 1, 0), np.roll(x, 1, 1)],
    }[kind]
    for at, image in enumerate(X):
        for number, version in enumerate(versions(image)):
            name = f"{at}_png.rf.{number}f{at}" if kind == "Roboflow" else str(3 * at + number)
            save(tmp_path / f"in/{RANDOM[at]}/{name}.png", version)
    fair, mixed = (
        sweep(data=tmp_path / "in", split=each, out=tmp_path / str(each), **MEMORISE) for each in (None, "pooled")
    )
    assert fair.runs[14, 1, 0].acc < 0.2 < 0.3 < mixed.runs[14, 1, 0].acc


def test_the_test_folder_and_its_near_copies_are_never_trained_on(cli, tmp_path):
    for at, image in enumerate(X):
        save(tmp_path / f"in/{'train' if at % 5 else 'test'}/{RANDOM[at]}/{at}.png", image)
        if not at % 10:
            save(tmp_path / f"in/train/{RANDOM[at]}/{at}.png", image // 2)
    results = depthlaw.run_sweep(data=tmp_path / "in", out=tmp_path / "s", **MEMORISE)
    found = results.predict(tmp_path / "in/test", depth=1)
    assert (found["class"] == found["label"]).mean() == pytest.approx(
        open_study(tmp_path / "s").runs[14, 1, 0].test_acc
    )
    assert (found["class"] == found["label"]).mean() < 0.25
    said = " ".join(
        cli("sweep", "--data", "in", "--grids", 7, "--dry-run", "--preview", "in/figures/p.png").stdout.split()
    )
    assert "Left out 3" in said and "near a test image" in said and "Split separated" in said and "60 to test" in said
    assert f"Classes 0 ({(RANDOM == 0).sum() + (RANDOM[::10] == 0).sum()}), 1 (" in said
    assert "that depthlaw wrote: figures/p.png" in " ".join(load_dataset(str(tmp_path / "in")).notes)
    for data in (tmp_path / "in", "sample"):
        assert FindJob({"data": data, "out": tmp_path / "f"}).search.setups[0].settings.split == "separated"


def patients(folder, form):
    who = np.array([f"p{at // 6}" for at in range(300)])
    if form == "npz":
        return npz(folder, x=NOISE, y=RANDOM, patient=who)
    if form == "csv":
        return table(
            folder, ([*row, each] for row, each in zip(kaggle_rows(NOISE, RANDOM), ["patient", *who], strict=True))
        )
    for at, image in enumerate(NOISE):
        save(folder / f"{RANDOM[at]}/im{at}.png", image)
    return table(folder, [["file", "Patient"], *([f"im{at}.png", each] for at, each in enumerate(who))]).parent


@pytest.mark.parametrize("form", ["npz", "csv", "photos"])
def test_a_group_column_keeps_each_patient_on_one_side_in_tuning_too(cli, tmp_path, form):
    (tmp_path / "in").mkdir()
    path, patient_of = patients(tmp_path / "in", form), {bytes(image): at // 6 for at, image in enumerate(NOISE)}
    request = Sweep(
        data=path, group_column="patient", lr=[0.01, 0.02], tune="lr", n_train=151, out=tmp_path / "e", **BRIEF
    )
    (scoring,) = scoring_studies(request.finish())
    dataset = scoring.dataset
    scored, tuned = (split_for(dataset, each.settings) for each in (scoring, open_study(tmp_path / "e/tuning/lr-0.01")))
    sides = [
        {patient_of[bytes(dataset.images[at])] for at in each}
        for each in (scored.train, scored.held_out, tuned.held_out)
    ]
    assert all(sides) and sum(map(len, sides)) == len(set.union(*sides)) == 50
    assert cli("verify", "e", "--data", path, "--group-column", "patient").returncode == 0
    with pytest.raises(DepthlawError, match="would ignore group_column"):
        sweep(data=path, group_column="patient", split="pooled", out=tmp_path / "p", **BRIEF)
    assert form != "csv" or "give --group-column patient" in " ".join(load_dataset(str(path)).notes)


def test_near_copies_do_not_chain_named_groups_into_one():
    images = np.concatenate([NOISE[:150], NOISE[:150] // 2])
    groups = np.r_[np.arange(150) // 3, (np.arange(150) + 1) // 3 % 50]  # each is near one in the next group
    dataset = own(images, RANDOM, groups=np.unique(groups, return_index=True)[1][groups])
    parts = split_dataset(dataset, "stratified")
    assert not set(parts.train % 150) & set(parts.held_out % 150) and not set(groups[parts.train]) & set(
        groups[parts.held_out]
    )
    assert "Left out 50 images near an image of another group." in split_notes(dataset, "stratified")


def test_identical_images_join_their_groups(tmp_path):
    who = np.arange(301) // 3
    path = npz(tmp_path, x=np.r_[NOISE, NOISE[:1]], y=np.r_[RANDOM, RANDOM[0]], patient=np.r_[who[:-1], 1])
    assert np.bincount(load_dataset(str(path), Reading(group_column="patient")).groups).max() == 6


def test_data_that_cannot_be_split_fairly_is_refused():
    alike = (X[RANDOM % 4 * 70] // 2 + np.random.default_rng(0).integers(0, 2, X.shape)).astype(np.uint8)
    for dataset, message in (
        (own(alike, RANDOM % 4), "all the images of the class 0, 1, 2, 3 are near-copies.*--split pooled"),
        (own(alike[RANDOM % 4 == 0], RANDOM[RANDOM % 4 == 0] // 4), "cannot be divided fairly"),
        (
            own(alike, RANDOM % 4, official_test=np.arange(300) > 250),
            "near-copies of its test images.*--split official",
        ),
    ):
        with pytest.raises(DepthlawError, match=message):
            split_dataset(dataset, "stratified")


def test_a_pooled_study_of_your_own_data_is_found_extended_and_advised_as_pooled(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = npz(tmp_path, x=X, y=Y)
    pooled = sweep(data=path, split="pooled", **BRIEF)
    assert "split" not in pooled.folder.name and pooled.manifest.format == 1
    assert len(sweep(data=path, out=pooled.folder, **BRIEF | {"seeds": [1]}).runs) == 2
    fair = sweep(data=path, **BRIEF)
    assert (fair.settings.split, fair.manifest.format) == ("separated", 4) and fair.folder != pooled.folder
    first, second = (json.loads(cli("report", each.folder, "--json").stdout) for each in (pooled, fair))
    assert "pooled" in shlex.split(first["next"]["command"]) and "--split" not in second["next"]["command"]
    assert "near-copies" in " ".join(first["cautions"]) and "near-copies" not in " ".join(second["cautions"])


def test_a_resnets_test_set_has_no_version_of_a_training_image(tmp_path):
    train = pytest.importorskip("depthlaw.resnet.train")
    job = train.Job(data=npz(tmp_path, x=np.r_[NOISE, NOISE // 2], y=np.r_[RANDOM, RANDOM]), out=tmp_path / "r")
    original = {bytes(each): at % 300 for at, each in enumerate(np.r_[NOISE, NOISE // 2])}
    sides = [{original[bytes(job.dataset.images[at])] for at in each} for each in vars(job.parts).values()]
    assert list(map(len, sides)) == [229, 21, 50] and len(set.union(*sides)) == 300


def test_own_predictions_are_no_labels_and_one_class_folder_is(cli, tmp_path):
    depthlaw.run_sweep(data=(X, np.array(list("abcdefghij"))[Y]), out=tmp_path / "s", **MEMORISE).export(
        tmp_path / "m.onnx"
    )
    for at in range(30, 40):
        save(tmp_path / f"new/im{at}.png", X[at]), save(tmp_path / f"one/b/im{at}.png", X[at])

    def accuracy(*words):
        return json.loads(cli("predict", "m.onnx", "--json", "--data", *words).stdout)["accuracy"]

    assert accuracy("new", "--csv", "new/p.csv") is None and accuracy("new") is None and accuracy("one") > 0.8
    (saved := tmp_path / "new/p.csv").write_text(saved.read_text().replace(",", ";"), "utf-16")
    assert accuracy("new") is None
