"""Data and models that are given as Python objects, and photos that are read for large grids."""

import functools
import inspect
import pydoc
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.find.allocation import Outlook
from depthlaw.find.plan import ShortRuns
from depthlaw.model.fingerprint import fingerprint
from depthlaw.settings.find import FindConfig
from depthlaw.settings.sweep import SweepConfig
from docs.generate import STUB, stub

SAMPLE = load_dataset("sample")
X, Y = SAMPLE.images[::30, ..., 0], SAMPLE.labels[::30]
CLASSES = [name.replace("/", " ") for name in SAMPLE.classes]
NAMES = np.array(CLASSES)[Y]
QUICK = {"grids": [7], "depths": [1], "seeds": [0], "epochs": 3, "channels": 4, "batch": 16, "lr": 0.01}

NOTEBOOK = """
from torch import nn
KERNEL = 3
class Block(nn.Sequential):
    def __init__(self, inputs, channels):
        super().__init__(nn.Conv2d(inputs, channels, KERNEL, padding="same"), nn.ReLU())
def build(grid, depth, channels, inputs, classes):
    blocks = [Block(channels if at else inputs, channels) for at in range(depth)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(channels * grid**2, classes))
"""


def in_a_notebook(source=NOTEBOOK, cell="<cell 1>"):
    pytest.importorskip("torch")
    names = {"__name__": "__main__"}
    exec(compile(source, cell, "exec"), names)
    return names["build"]


def test_a_function_is_known_by_what_it_does_and_not_by_where_it_is_written():
    known = fingerprint(in_a_notebook())
    assert fingerprint(in_a_notebook("\n# a remark\nUNUSED = 1" + NOTEBOOK, "<cell 9>")) == known
    program = NOTEBOOK + "import sys, depthlaw.model.fingerprint as f; sys.stdout.buffer.write(f.fingerprint(build))"
    assert subprocess.check_output([sys.executable, "-c", program]) == known
    for old, new in (("KERNEL = 3", "KERNEL = 5"), ("ReLU", "GELU"), ("range(depth)", "range(2 * depth)")):
        assert fingerprint(in_a_notebook(NOTEBOOK.replace(old, new))) != known

    bare = [{}, {}]
    for names, source in zip(bare, (NOTEBOOK, NOTEBOOK.replace("ReLU", "GELU")), strict=True):
        exec(source, names)
    assert fingerprint(bare[0]["build"]) != fingerprint(bare[1]["build"])

    def with_values(value):
        return lambda: value

    values = [
        1,
        2,
        {"a": [1]},
        {"a": [2]},
        np.zeros(2),
        np.ones(2),
        np.sin,
        np.cos,
        *(functools.partial(max, at) for at in (1, 2)),
    ]
    assert len({fingerprint(with_values(each)) for each in values}) == len(values)


def test_a_function_sweeps_resumes_and_exports_and_an_edit_starts_another_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = depthlaw.run_sweep(data=(X, Y), model=in_a_notebook(), **QUICK)
    again = depthlaw.run_sweep(data=(X, Y), model=in_a_notebook(), **QUICK)
    edited = in_a_notebook(NOTEBOOK.replace("KERNEL = 3", "KERNEL = 5"))
    assert (
        again.studies[0].runs == first.studies[0].runs
        and depthlaw.run_sweep(data=(X, Y), model=edited, **QUICK).folder != first.folder
    )
    assert (first.predict((X, Y))["class"] == Y.astype(str)).mean() > 0.5

    later = depthlaw.load(first.folder)
    with pytest.raises(DepthlawError, match="Give that function from Python"):
        later.export("m.safetensors", data=(X, Y))
    later.export("m.safetensors", data=(X, Y), model=in_a_notebook())
    assert len(depthlaw.load("m.safetensors", model=in_a_notebook()).classes) == 10
    with pytest.raises(DepthlawError, match="is not the function:build that was trained"):
        depthlaw.load("m.safetensors", model=edited)


def test_a_faulty_function_is_named_with_its_line(tmp_path):
    with pytest.raises(DepthlawError, match=r"function:build failed at grid 7 and depth 1 at line 6, with NameError"):
        depthlaw.run_sweep(data=(X, Y), model=in_a_notebook(NOTEBOOK.replace("KERNEL = 3", "")), **QUICK, out=tmp_path)
    with pytest.raises(DepthlawError, match="has one depth"):
        depthlaw.run_sweep(data=(X, Y), model=in_a_notebook()(7, 1, 4, 1, 10), **QUICK, out=tmp_path)


def test_find_fills_a_budget_with_a_module_that_takes_only_some_widths(tmp_path, monkeypatch):
    monkeypatch.setattr(ShortRuns, "epochs", (1, 1))
    monkeypatch.setattr(Outlook, "next_pick", lambda *_: None)
    build = in_a_notebook(
        NOTEBOOK.replace("nn.ReLU()", "nn.GroupNorm(4, channels), nn.ReLU()").replace(
            "    blocks =", "    assert grid > 2\n    blocks ="
        )
    )
    results = depthlaw.find((X, Y), model=build, grids=[7], max_macs=40_000, epochs=2, time="1h", out=tmp_path)
    widths = {arm.depth: arm.channels for arm in results.report_set.reports[0].arms}
    assert (
        (widths[1], widths[2], widths[3]) == (40, 8, 4)
        and results.final.macs <= 40_000
        and (tmp_path / "model.onnx").exists()
    )


class Photos:
    """Has what torchvision's ImageFolder has."""

    classes = CLASSES

    def __len__(self):
        return len(X)

    def __getitem__(self, at):
        return Image.fromarray(X[at % len(X)]), int(Y[at % len(X)])


def from_hugging_face(**more):
    datasets = pytest.importorskip("datasets")
    features = {"photo": datasets.Image(), "kind": datasets.ClassLabel(names=CLASSES)} | dict.fromkeys(
        more, datasets.Value("int64")
    )
    return datasets.Dataset.from_dict(
        {"photo": list(map(Image.fromarray, X)), "kind": Y} | more, datasets.Features(features)
    )


def from_pytorch():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(X)[:, None], torch.tensor(Y))
    dataset.classes = CLASSES
    return torch.utils.data.DataLoader(torch.utils.data.Subset(dataset, range(len(X))), 16, shuffle=True)


@pytest.mark.parametrize(
    "make", [Photos, from_hugging_face, from_pytorch, lambda: (list(map(Image.fromarray, X)), NAMES)]
)
def test_a_dataset_object_gives_the_same_study_as_its_arrays(tmp_path, make):
    expected = depthlaw.run_sweep(data=(X, NAMES), **QUICK, out=tmp_path / "a")
    results = depthlaw.run_sweep(data=make(), **QUICK, out=tmp_path / "b")
    assert results.studies[0].manifest == expected.studies[0].manifest
    if not isinstance(make(), tuple):
        assert results.predict(make()).label.tolist() == NAMES.tolist()


def test_hugging_faces_parts_and_columns_are_understood_or_asked_about():
    dataset = from_hugging_face(patient=np.arange(len(X)) // 2)
    with pytest.raises(DepthlawError, match=r"may be in kind or patient\. Name one with `label_column`"):
        depthlaw.run_sweep(data=dataset, **QUICK)
    reading = SweepConfig(group_column="patient").reading()
    parts = load_dataset(dataset.train_test_split(40, seed=0), reading)
    assert (
        parts.is_test.sum() == 40 and len(np.unique(parts.groups)) == len(X) // 2 and set(parts.classes) == set(CLASSES)
    )


def test_loaders_that_sample_one_dataset_keep_to_their_parts():
    data = pytest.importorskip("torch.utils.data")
    dataset = Photos()
    dataset.features, dataset.classes = X, 10  # names that mean something else in a dataset of one's own
    loaders = [
        data.DataLoader(dataset, sampler=data.SubsetRandomSampler(np.flatnonzero((np.arange(200) % 4 == 0) == side)))
        for side in (False, True)
    ]
    read = load_dataset(loaders[0], test=loaders[1])
    assert (len(read), read.is_test.sum(), read.classes) == (200, 50, tuple("0123456789"))


@pytest.mark.parametrize("test", [(X[1::2], Y[1::2]), (X[::2], NAMES[::2])], ids=["other labels", "the same images"])
def test_a_test_set_that_could_score_nothing_is_refused(test):
    with pytest.raises(DepthlawError, match="test has no images of its own"):
        load_dataset((X[::2], NAMES[::2]), test=test)


@pytest.mark.parametrize("saved", [False, True])
def test_a_test_set_is_scored_but_never_trained_on(tmp_path, saved):
    data, test = (X[::2], NAMES[::2]), (X[1::2], NAMES[1::2])
    if saved:
        for name, (x, y) in (("a.npz", data), ("b.npz", test)):
            np.savez(tmp_path / name, x=x, y=y)
    given = {"data": tmp_path / "a.npz", "test": tmp_path / "b.npz"} if saved else {"data": data, "test": test}
    study = depthlaw.run_sweep(**given, **QUICK, out=tmp_path / "s").studies[0]
    assert study.settings.n_train + study.settings.n_test <= 100 == study.manifest.data.official_test
    later = depthlaw.load(tmp_path / "s")
    if not saved:
        with pytest.raises(DepthlawError, match="give the same objects as data= and any test="):
            later.export(tmp_path / "m.onnx")
    found = later.predict(test, all_classes=True, **({} if saved else given))
    assert (found["class"] == found.label).mean() == study.runs[7, 1, 0].test_acc
    assert found.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 100, abs=1e-4)
    with pytest.raises(DepthlawError, match="would train on the test set"):
        depthlaw.run_sweep(**given, **QUICK, split="pooled")


@pytest.mark.parametrize(("side", "enlarged"), [(300, False), (150, True)])
def test_photos_are_read_at_the_size_that_the_grids_need(cli, tmp_path, side, enlarged):
    for at in (*range(12), *range(20, 32)):
        (tmp_path / "photos" / NAMES[at]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[at]).resize((side + at, side)).save(tmp_path / "photos" / NAMES[at] / f"{at}.png")
    flags = QUICK | {"data": tmp_path / "photos", "model": "convnet", "channels": 2, "depths": [3], "batch": 4}
    small, large = (
        depthlaw.run_sweep(**flags | {"grids": [16, grid]}, out=tmp_path / str(grid)) for grid in (128, 224)
    )
    assert small.studies[0].settings.data == load_dataset(str(flags["data"])).identity("stratified")
    assert [each.studies[0].manifest.data.shape for each in (small, large)] == [(128, 128, 1), (224, 224, 1)]
    assert ("so they were enlarged" in " ".join(large.to_dict()["cautions"])) == enlarged
    assert len(depthlaw.run_sweep(**flags | {"grids": [8]}, out=large.folder).studies[0].runs) == 3
    assert cli("verify", "224", "--data", "photos").returncode == 0


@pytest.mark.parametrize(("function", "options"), [("run_sweep", SweepConfig), ("find", FindConfig)])
def test_help_and_editors_are_shown_every_keyword(function, options):
    function = getattr(depthlaw, function)
    assert {*options.model_fields, "test"} <= inspect.signature(function).parameters.keys()
    assert all(f"{key}: " in pydoc.render_doc(function) for key in options.model_fields)
    assert STUB.read_text() == stub(), "run make findings"


def test_a_loader_gives_the_items_that_its_sampler_can_draw():
    torch = pytest.importorskip("torch")
    data, kept = torch.utils.data, list(range(150))

    def endless():
        while True:
            yield from np.random.default_rng().choice(kept, 7)

    class Endless:
        __iter__ = staticmethod(endless)

    weights = [1 + 9 * (at % 2) for at in kept] + [0] * 50
    expected = load_dataset((X[:150], NAMES[:150])).sha256
    for options in (
        {"sampler": range(150)},
        {"sampler": data.RandomSampler(kept, num_samples=20)},
        {"sampler": data.WeightedRandomSampler(weights, 200)},
        {"sampler": Endless()},
        {"batch_sampler": [kept[:70], kept[70:]]},
        {"sampler": data.BatchSampler(kept, 16, False), "batch_size": None},
        {"sampler": torch.arange(150), "batch_size": 16, "drop_last": True},
    ):
        assert load_dataset(data.DataLoader(Photos(), **options)).sha256 == expected, options


def test_joined_datasets_keep_their_own_names_and_minus_one_is_a_label():
    data = pytest.importorskip("torch.utils.data")

    def part(chosen, labels, classes):
        dataset = data.StackDataset(X[chosen], labels)
        dataset.classes = classes
        return dataset

    backwards = part(slice(100, None), 9 - Y[100:], CLASSES[::-1])
    joined = data.ConcatDataset([part(slice(100), Y[:100], CLASSES), data.Subset(backwards, range(100))])
    found, expected = load_dataset(data.DataLoader(joined)), load_dataset((X, NAMES))
    assert (found.sha256, found.classes) == (expected.sha256, expected.classes)
    signs = load_dataset(part(slice(None), Y % 2 * 2 - 1, ["no", "yes"]))
    assert (len(signs), signs.classes) == (200, ("-1", "1"))


def test_undecoded_rows_are_read_and_a_corrupt_one_is_named():
    datasets = pytest.importorskip("datasets")
    raw = from_hugging_face().cast_column("photo", datasets.Image(decode=False))
    assert load_dataset(raw).sha256 == load_dataset((X, NAMES)).sha256
    spoiled = raw.map(lambda _, at: {"photo": {"bytes": b"<html>", "path": None}} if at == 7 else _, with_indices=True)
    for each in (spoiled, spoiled.cast_column("photo", datasets.Image())):
        with pytest.raises(DepthlawError, match=r"(item|image) 7 of data cannot be read"):
            load_dataset(each)
