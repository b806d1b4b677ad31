"""A file or a folder gives the model that was trained and named, or is refused."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import depthlaw
from depthlaw.deploy.export import write_model
from depthlaw.deploy.predict import open_model, predict
from depthlaw.errors import DepthlawError
from depthlaw.model.weights import Weights
from depthlaw.support.outputs import MODEL_MARK, PREDICTIONS, check_replaceable
from tests.helpers import SMALL, TESTS, edit
from tests.helpers.images import GREY

EARLIER = TESTS / "format2"
"""Its models have no hash."""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return depthlaw.run_sweep(**SMALL, out=tmp_path_factory.mktemp("s"))


def alter_weights(path, change):
    if path.suffix == ".onnx":
        proto = onnx.load(path)
        bias = proto.graph.initializer[-1]
        bias.raw_data = (onnx.numpy_helper.to_array(bias) + np.float32(change)).tobytes()
        onnx.save(proto, path)
    else:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata()
        tensors = safetensors.numpy.load(path.read_bytes())
        path.write_bytes(safetensors.numpy.save(tensors | {"head_bias": tensors["head_bias"] + change}, metadata))


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
def test_altered_weights_are_refused(results, tmp_path, name):
    alter_weights(results.export(tmp_path / name), 0.5)
    with pytest.raises(DepthlawError, match="do not match their hash"):
        open_model(tmp_path / name)
    alter_weights(Path(shutil.copy(EARLIER / name, tmp_path)), np.nan)
    with pytest.raises(DepthlawError, match="NaN or infinite"):
        predict(open_model(tmp_path / name), GREY[:3])


@pytest.mark.parametrize("where", ["graph", "card"])
def test_an_edited_shape_is_one_short_error(cli, tmp_path, where):
    proto = onnx.load(EARLIER / "model.onnx")
    if where == "graph":
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    else:
        (card,) = (each for each in proto.metadata_props if each.key == MODEL_MARK)
        card.value = json.dumps(json.loads(card.value) | {"shape": [14, 14, 1]})
    onnx.save(proto, tmp_path / "m.onnx")
    result = cli("predict", "m.onnx", "--data", "sample")
    assert result.returncode == 1 and "cannot run on images" in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("name", ["m.onnx", "m.safetensors"])
def test_a_stack_that_disagrees_with_its_engine_is_not_written(results, tmp_path, name):
    model = results.trained()
    negated = Weights(model.state.tensors | {"head": -model.state.tensors["head"]})
    with pytest.raises(DepthlawError, match="disagrees with the trained"):
        write_model(replace(model, state=negated), tmp_path / name, False, pytest.fail)
    assert not list(tmp_path.iterdir())


def test_a_place_that_cannot_be_written_is_refused_beforehand(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DepthlawError, match="is not a folder that you may write to"):
        check_replaceable(tmp_path / "file/new/p.csv", PREDICTIONS)


def test_a_folder_from_find_in_format_2_gives_its_model_unless_a_search_has_begun_since(cli, tmp_path):
    folder = shutil.copytree(EARLIER / "experiment", tmp_path / "f")
    edit(folder / "experiment.json", lambda manifest: manifest.update(found=True))
    results = depthlaw.load(folder)
    assert "--model stack" in results.to_dict()["next"]["command"]
    shutil.copy(EARLIER.with_name("format3") / "model.onnx", folder)
    os.utime(folder / "model.onnx", (0, 0))
    with pytest.raises(DepthlawError, match="Make that one with: depthlaw export"):
        open_model(folder)
    os.utime(folder / "experiment.json", (0, 0))
    assert open_model(folder).path == folder / "model.onnx"


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
@pytest.mark.parametrize("whose", ["another study's", "another program's"])
def test_find_refuses_to_replace_another_model_before_it_trains(results, tmp_path, name, whose):
    results.export(tmp_path / name) if whose == "another study's" else (tmp_path / name).write_text("mine")
    with pytest.raises(DepthlawError, match="would be overwritten"):
        depthlaw.find("sample", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_half_trained_resnet_is_refused_and_finishes_beside_a_users_figure(cli, tmp_path):
    pytest.importorskip("torch")
    from depthlaw.resnet.train import Job

    flags = {"data": "sample", "n_train": 64, "epochs": 2, "base_width": 2, "layers": "1", "out": tmp_path / "net"}
    with closing(Job(**flags).train()) as updates:
        next(epoch for epoch, _ in updates if epoch)
    for use in (open_model, depthlaw.load):
        with pytest.raises(DepthlawError, match="only 1 of its 2 epochs"):
            use(tmp_path / "net")
    (tmp_path / "net/curves.png").write_text("mine")
    result = cli("resnet", "train", *(f"--{key.replace('_', '-')}={value}" for key, value in flags.items()))
    assert "curves-1.png" in result.stdout and (tmp_path / "net/curves-1.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "net/curves.png").read_text() == "mine" and len(depthlaw.load(tmp_path / "net").classes) == 10


def test_predicting_leaves_no_device_identifier(tmp_path):
    """The child has none of this process's variables, since ONNX Runtime is also quiet where they show a CI job."""
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-m", "depthlaw", "predict", EARLIER / "model.onnx", "--data", "sample"]
    subprocess.run(command, env=kept | {"HOME": str(tmp_path)}, cwd=tmp_path, check=True, capture_output=True)
    assert list(tmp_path.rglob("*")) == []


def test_the_hubs_client_is_imported_with_its_telemetry_off():
    pytest.importorskip("huggingface_hub")
    program = "import depthlaw, huggingface_hub.constants as c; print(c.HF_HUB_DISABLE_TELEMETRY)"
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_DISABLE_TELEMETRY")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "True\n"
