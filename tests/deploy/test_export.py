"""Exported stacks, and predictions. Nothing here needs PyTorch."""

import csv
import json

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import depthlaw
from depthlaw.data.splits import split_for
from depthlaw.deploy.calibration import loss_caution
from depthlaw.deploy.predict import open_model, predict
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Reading
from tests.helpers import SMALL, edit
from tests.helpers.formats import flat, idx_bytes, kaggle_rows, npz, table
from tests.helpers.images import COLOUR, GREY, NAMES, QUICK, SAMPLE, photos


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


UNLABELLED = {
    "photos": lambda f: photos(f, X),
    "colour photos": lambda f: photos(f, X[..., None].repeat(3, 3)),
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


def test_wider_photos_are_squeezed_unless_their_centre_is_asked_for(model, tmp_path):
    expected = predicted(model, X)
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    assert predicted(model, photos(tmp_path / "a", X.repeat(4, 2))).classes == expected.classes
    padded = photos(tmp_path / "b", np.pad(X, ((0, 0), (0, 0), (5, 5))))
    found = predict(open_model(model), padded, Reading(fit="crop"))
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)


def test_inverted_images_get_a_note_and_the_models_own_get_none(model):
    assert "inverted" in " ".join(predicted(model, 255 - X).notes)
    for label in range(10):
        assert not predicted(model, GREY[SAMPLE.labels == label][:50]).notes


def test_hot_pixels_do_not_spoil_int8(tmp_path):
    pixels = 1000 + GREY[::15].astype(np.uint16)
    pixels[np.random.default_rng(0).random(pixels.shape) < 2e-4] = 65535
    flags = {"grids": [14], "depths": [3], "seeds": [0], "macs_target": 2e5, "epochs": 10, "batch": 32}
    results = depthlaw.run_sweep("convnet", data=(pixels, NAMES[::15]), **flags, out=tmp_path / "s")
    small = open_model(results.export(tmp_path / "m.onnx", int8=True)).card
    assert small.acc > results.recommendation.acc - 0.04 > 0.3
    assert "loses 5.0 points" in loss_caution(small.model_copy(update={"acc": small.acc + 0.05}), small)


@pytest.mark.parametrize("changes", [{}, {"model": "convnet"}, {"model": "convnet", "downsample": False}])
def test_every_convolution_states_its_kernel_and_no_session_picks_its_own_threads(tmp_path, monkeypatch, changes):
    threads, session = [], onnxruntime.InferenceSession

    def counted(model, options=None, **more):
        threads.append((options or more["sess_options"]).intra_op_num_threads)
        return session(model, options, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", counted)
    monkeypatch.setattr("depthlaw.support.machine.cores", lambda: 1)
    results = depthlaw.run_sweep(data="sample", **QUICK | {"grids": [14], "n_test": 99} | changes, out=tmp_path / "s")
    for int8 in (False, True):
        nodes = onnx.load(results.export(tmp_path / "m.onnx", int8)).graph.node
        stated = [{each.name for each in node.attribute} for node in nodes if node.op_type == "Conv"]
        assert len(stated) >= 2 and all("kernel_shape" in each for each in stated)  # which OpenCV needs
    results.predict(X)
    assert set(threads) == {1}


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


def graph_multiplies(path):
    """Counts the multiplies of an ONNX file's operators for one image, from the shapes in the file alone."""
    proto = onnx.load(path)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    shapes = {
        each.name: [dim.dim_value or 1 for dim in each.type.tensor_type.shape.dim]
        for each in (*graph.value_info, *graph.output)
    }
    shapes |= {each.name: list(each.dims) for each in graph.initializer}
    for_an_output = {
        "Mul": lambda node: 1,
        "Conv": lambda node: np.prod(shapes[node.input[1]][1:]),
        "Gemm": lambda node: shapes[node.input[0]][-1],
        "MatMul": lambda node: shapes[node.input[0]][-1],
    }
    counted = [node for node in graph.node if node.op_type in for_an_output]
    return sum(np.prod(shapes[node.output[0]]) * for_an_output[node.op_type](node) for node in counted)


@pytest.mark.parametrize("model", ["convnet", "resnet"])
@pytest.mark.parametrize(("grid", "resizing"), [(2, 0), (13, 3 * 13 * 13 * 4), (9, 3 * (9 * 4 * 28 + 9 * 9 * 4))])
def test_a_budget_holds_for_the_whole_graph(tmp_path, model, grid, resizing):
    if model == "resnet":
        pytest.importorskip("torch")
    sizes = {"grids": [grid], "n_test": 100, "model": model, "channels": 4}
    results = depthlaw.run_sweep(data=(COLOUR[::9], NAMES[::9]), **QUICK | sizes, out=tmp_path / "s")
    macs = results.report_set.reports[0].arms[0].macs + resizing
    assert graph_multiplies(results.export(tmp_path / "m.onnx", depth=2, max_macs=macs)) == macs
    with pytest.raises(DepthlawError, match="fits that choice and budget"):
        results.export(tmp_path / "m.onnx", depth=2, max_macs=macs - 1)


@pytest.mark.parametrize("model", ["convnet", "stack"])
def test_int8_is_smaller_and_says_the_accuracy_that_its_file_has(cli, tmp_path, model):
    sizes = {"grids": [14], "n_test": 1000, "model": model, "channels": 32}
    study = depthlaw.run_sweep(data="sample", **QUICK | sizes, out=tmp_path / "s").studies[0]
    results = [cli("export", "s", "--to", name, *more) for name, *more in (["a.onnx"], ["b.onnx", "--int8"])]
    plain, small = (" ".join(each.stdout.split()) for each in results)
    sizes = [(tmp_path / name).stat().st_size for name in ("a.onnx", "b.onnx")]
    assert (
        f"{sizes[0]:,} bytes" in plain
        and f"{sizes[1]:,} bytes" in small
        and sizes[1] < sizes[0]
        and not results[1].stderr
    )
    held_out = SAMPLE.only(split_for(SAMPLE, study.settings).held_out)
    left, _ = predicted(tmp_path / "b.onnx", (held_out.images, held_out.labels)).accuracy()
    assert f"accuracy is {left:.4f} in int8" in small and abs(left - study.runs[14, 2, 0].acc) < 0.015
    if model == "convnet":  # the first convolution's output, and its maxima
        activations = 32 * (14 * 14 + 3 * 3)
        assert (
            f"are {4 * activations:,} bytes" in plain
            and f"are {activations:,} bytes" in small
            and sizes[1] < sizes[0] / 2
        )
    assert "must end in .onnx" in cli("export", "s", "--to", "m.safetensors", "--int8").stderr


def test_predict_gives_recalls_a_confusion_matrix_and_every_probability(cli, model, tmp_path):
    data, classes = npz(tmp_path, x=GREY[::60], y=NAMES[::60]), sorted(SAMPLE.classes)
    found = json.loads(cli("predict", model, "--data", data, "--all-classes", "--json").stdout)
    pairs = [(each["label"], each["class"]) for each in found["images"]]
    assert found["confusion"] == [[pairs.count((label, given)) for given in classes] for label in classes]
    assert found["recall"] == {name: pairs.count((name, name)) / 10 for name in classes}
    for each in found["images"]:
        assert sum(each["probabilities"].values()) == pytest.approx(1, abs=1e-4)
        assert each["probabilities"][each["class"]] == each["probability"]
    for _ in range(2):
        said = cli("predict", model, "--data", data, "--all-classes", "--csv", "p.csv").stdout
        assert ["Trouser", "(10)", f"{found['recall']['Trouser']:.1%}", *map(str, found["confusion"][9])] in map(
            str.split, said.splitlines()
        )
    with (tmp_path / "p.csv").open() as file:
        assert float(next(csv.DictReader(file))["probability_Bag"]) == found["images"][0]["probabilities"]["Bag"]
