"""Exported stacks, and predictions. Nothing here needs PyTorch."""

import csv
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_for
from depthlaw.deploy.predict import open_model, predict
from depthlaw.errors import DepthlawError
from tests.formats import flat, idx_bytes, kaggle_rows, npz, table
from tests.helpers import SMALL
from tests.test_verify import edit

SAMPLE = load_dataset("sample")
GREY, NAMES = SAMPLE.images[..., 0], np.array(SAMPLE.classes)[SAMPLE.labels]
COLOUR = np.stack([GREY, GREY // 2, np.roll(GREY, 1, axis=1)], axis=3)[:, 2:]
QUICK = {
    "n_train": 500,
    "n_test": 5000,
    "epochs": 2,
    "batch": 32,
    "lr": 0.01,
    "channels": 9,
    "depths": [2],
    "seeds": [0],
}


@pytest.mark.parametrize(
    "changes",
    [
        {"grids": [7]},
        {"grids": [14], "head": "pooled", "residual": True, "channels": 5},
        {"grids": [9], "data": (COLOUR, NAMES), "residual": True},
        {"grids": [10], "data": (GREY * np.uint16(16), NAMES), "detail": 4, "outside": "zero"},
    ],
    ids=["dense", "pooled", "oblong colour", "twelve bits"],
)
def test_onnx_runtime_gives_the_stored_accuracy(tmp_path, changes):
    results = depthlaw.run_sweep(**{"data": "sample"} | QUICK | changes, out=tmp_path / "s")
    study = results.report_set.reports[0].series.studies[0]
    dataset, (run,) = study.dataset, study.runs.values()
    held_out = dataset.only(split_for(dataset, study.settings).held_out)
    path = results.export(tmp_path / "m.onnx", depth=2)
    images = held_out.images.transpose(0, 3, 1, 2) / np.float32(255 if held_out.images.dtype == np.uint8 else 4095)
    right = onnxruntime.InferenceSession(path).run(None, {"images": images})[0].argmax(1) == held_out.labels
    assert (right != np.unpackbits(run.correct_bits())).sum() <= 1 and run.acc > 0.2
    assert json.loads(onnx.load(path).metadata_props[0].value) == list(dataset.classes)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    results = depthlaw.run_sweep(data=(GREY, NAMES), grids=[7], out=folder, **QUICK)
    return results.export(folder / "m.safetensors")


def predicted(model, data):
    return predict(open_model(model), data)


X = GREY[::500]


def photos(folder, pixels=X):
    for at, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{at:02}.png")
    return folder


UNLABELLED = {
    "photos": photos,
    "wider colour photos": lambda f: photos(f, np.pad(X, ((0, 0), (0, 0), (5, 5)))[..., None].repeat(3, 3)),
    "npz": lambda f: npz(f, anything=X),
    "npy of floats": lambda f: np.save(f / "scans.npy", X / 255) or f / "scans.npy",
    "idx": lambda f: (f / "t10k-images-idx3-ubyte").write_bytes(idx_bytes(X)) and f,
    "csv": lambda f: table(f, (row[1:] for row in kaggle_rows(X, range(12)))),
    "csv with no header": lambda f: table(f, flat(X)),
}


@pytest.mark.parametrize("layout", UNLABELLED)
def test_unlabelled_images_in_any_layout_get_the_same_classes_in_order(model, tmp_path, layout):
    expected, found = predicted(model, X), predicted(model, UNLABELLED[layout](tmp_path))
    assert found.classes == expected.classes and len(set(found.classes)) > 3 and found.accuracy() is None
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)


def test_one_dim_image_keeps_the_scale_of_the_training_data(tmp_path):
    stored = GREY / 100 - 0.5
    results = depthlaw.run_sweep(data=(stored, NAMES), grids=[7], out=tmp_path, **QUICK)
    dim = int(GREY.max(axis=(1, 2)).argmin())
    assert results.predict(stored[dim]).probability[0] == pytest.approx(
        results.predict(stored).probability[dim], abs=1e-4
    )
    with pytest.raises(DepthlawError, match="Save them on that scale"):
        results.predict(stored * 1000)


def test_predict_keeps_copies_names_each_image_and_scores_those_with_labels(cli, model, tmp_path):
    for folder in ("in/Trouser", "in/bag", "in/unheard of", "in"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREY[700]).save(tmp_path / folder / "=a.png")
    result = cli("predict", model, "--data", "in", "--csv", "p.csv")
    assert "Accuracy 0.5000 on 2 labelled images" in result.stdout and "model lacks: unheard of" in result.stdout
    with (tmp_path / "p.csv").open() as file:
        rows = [(row["name"], row["class"], row["label"]) for row in csv.DictReader(file)]
    assert rows[:3] == [
        ("'=a.png", "Trouser", ""),
        ("Trouser/=a.png", "Trouser", "Trouser"),
        ("bag/=a.png", "Trouser", "Bag"),
    ]
    assert cli("predict", model, "--data", "in/=a.png", "--csv", "p.csv").returncode == 0
    assert "would be overwritten" in cli("predict", model, "--data", "in", "--csv", "in/=a.png").stderr


def test_export_chooses_checks_and_replaces_only_its_own(cli, tmp_path):
    results = depthlaw.run_sweep(**SMALL | {"data": npz(tmp_path, x=GREY[::20], y=NAMES[::20])}, out=tmp_path / "s")
    best = results.recommendation
    for name in ("m.onnx", "m.onnx", "m.safetensors", "m.safetensors"):
        assert f"{best.grid}x{best.grid} depth {best.depth} seed 0" in cli("export", "s", "--to", name).stdout
    (tmp_path / "theirs.onnx").write_bytes(onnx.ModelProto(ir_version=8, producer_name="other").SerializeToString())
    edit(tmp_path / "s/runs/g4-d2-s1.json", lambda run: run["hashes"].update(weights="0"))
    for words, message in (
        ("export s --to theirs.onnx", "would be overwritten"),
        ("export s --to m.pt", "must end in"),
        ("export s --depth 9", "The grids and depths are: 4/1"),
        ("export s --grid 4 --depth 2 --seed 1", "did not train again as stored"),
        ("predict theirs.onnx --data sample", "not a whole model from depthlaw"),
    ):
        assert message in cli(*words.split()).stderr
    assert not (tmp_path / "model.onnx").exists()
