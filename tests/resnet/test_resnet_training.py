import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import depthlaw
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_with_test_set
from depthlaw.deploy.onnx_files import as_function
from depthlaw.deploy.predict import open_model
from depthlaw.errors import DepthlawError
from tests.helpers.formats import npz
from tests.helpers.in_process import run

torch = pytest.importorskip("torch")

from depthlaw.resnet.checkpoint import CHECKPOINT, load_checkpoint, weights_sha256
from depthlaw.resnet.evaluate import evaluate
from depthlaw.resnet.train import Job, train

QUICK = {"data": "sample", "n_train": 641, "batch": 32, "epochs": 4, "base_width": 6, "layers": "1,1", "device": "cpu"}
FLAGS = [word for key, value in QUICK.items() for word in (f"--{key.replace('_', '-')}", str(value))]


def weights_in(folder):
    return weights_sha256(load_checkpoint(folder).weights)


@pytest.fixture(scope="module", params=["muon", "sgd"])
def whole(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "net"
    train(**QUICK, optimizer=request.param, out=folder)
    return folder


def test_it_learns_and_eval_agrees(whole):
    record = load_checkpoint(whole).record
    found = json.loads(run("resnet", "eval", whole, "--json").stdout)
    assert found["accuracy"] == record.test_acc > 0.4 and record.history[-1].loss < record.history[0].loss
    assert found["classes"][1]["name"] == "Trouser" and [each["images"] for each in found["classes"]] == [100] * 10
    assert np.mean([each["accuracy"] for each in found["classes"]]) == pytest.approx(found["accuracy"])
    assert run("report", whole.parent).stdout == f"net: {record.summary()}\n"


def test_an_exported_resnet_keeps_its_accuracy(whole, tmp_path):
    sample = load_dataset("sample")
    data = npz(tmp_path, x=sample.images[sample.official_test], y=sample.labels[sample.official_test])
    run("export", whole, "--to", tmp_path / "net.onnx")
    for model in (whole, tmp_path / "net.onnx"):
        found = json.loads(run("predict", model, "--data", data, "--json").stdout)
        assert found["accuracy"] == pytest.approx(load_checkpoint(whole).record.test_acc, abs=0.002)


def test_a_killed_run_resumes_to_the_same_weights(whole, tmp_path):
    """The second command names no optimizer, as one does that goes on with a checkpoint of an earlier release."""
    optimizer = load_checkpoint(whole).record.recipe.optimizer
    command = [sys.executable, "-m", "depthlaw", "resnet", "train", *FLAGS, "--out", tmp_path / "net"]
    with subprocess.Popen([*command, "--optimizer", optimizer], stdout=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("[1/4]") for line in child.stdout)
        child.kill()
    stopped = load_checkpoint(tmp_path / "net").record
    assert len(stopped.history) < 4 and stopped.test_acc is None
    run(*command[3:], *["--jobs", 1] * (optimizer == "muon"))
    assert weights_in(tmp_path / "net") == weights_in(whole)
    assert (tmp_path / "net/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("shape", [{}, {"block": "bottleneck"}, {"plain": True}])
def test_pytorch_gives_the_logits_of_a_checkpoint_that_the_engine_trained(tmp_path, shape):
    sample = load_dataset("sample")
    images, data = sample.images[::40, 2:, 5:22], tmp_path / "data.npz"
    np.savez(data, x=images, y=sample.labels[::40])
    train(data=data, epochs=2, base_width=4, layers="1,2", out=tmp_path / "net", **shape)
    inputs = np.float32(images.transpose(0, 3, 1, 2) / 255)
    with torch.no_grad():
        wanted = depthlaw.load(tmp_path / "net")(torch.tensor(inputs))
    np.testing.assert_allclose(as_function(open_model(tmp_path / "net"))(inputs), wanted, atol=1e-4)


def test_what_needs_pytorch_cannot_have_muon(tmp_path):
    with pytest.raises(DepthlawError, match="precision bf16 needs PyTorch"):
        train(**QUICK, optimizer="muon", precision="bf16", out=tmp_path)


def test_other_settings_and_damage_are_refused(whole, tmp_path):
    with pytest.raises(DepthlawError, match="epochs is 4 there and 5 here"):
        train(**QUICK | {"epochs": 5}, out=whole)
    content = (whole / CHECKPOINT).read_bytes()
    for damaged in (content[:-9], content[:-9] + b"123456789"):
        (tmp_path / CHECKPOINT).write_bytes(damaged)
        with pytest.raises(DepthlawError, match="is damaged"):
            evaluate(tmp_path)


def test_no_file_is_unpickled(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / CHECKPOINT)
    with pytest.raises(DepthlawError, match="not a whole safetensors file"):
        evaluate(tmp_path)


def own_data(folder, spoil_test=False):
    """With 2x2 pixels, some noise would be near a test image by chance, and be left out of training."""
    x, y = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8), np.arange(60) % 3
    return npz(folder, x_train=x[:48], y_train=y[:48], x_test=255 - x[48:] if spoil_test else x[48:], y_test=y[48:])


def test_a_last_batch_of_one_image_and_a_test_set_that_chooses_nothing(tmp_path):
    """These images shrink to one position, where BatchNorm cannot train on a single image."""
    for spoiled in (False, True):
        data = own_data(tmp_path, spoiled)
        job = Job(data=data, n_train=33, batch=16, epochs=2, optimizer="sgd", device="cpu", out=tmp_path / str(spoiled))
        assert job.record.split == "separated" and job.dataset.pool("separated").like_test == 0
        assert [share for epoch, share in job.train() if not epoch] == [0.25, 0.5, 0.75, 1]
    assert weights_in(tmp_path / "False") == weights_in(tmp_path / "True")
    assert evaluate(tmp_path / "True", str(tmp_path / "data.npz")).images == 12


def test_a_resume_keeps_its_precision(tmp_path):
    flags = {"data": own_data(tmp_path), "epochs": 2, "batch": 16, "layers": "1,1,1", "device": "cpu"}
    flags["out"] = tmp_path / "net"
    with closing(Job(**flags, precision="bf16").train()) as updates:
        next(epoch for epoch, _ in updates if epoch)
    with pytest.raises(DepthlawError, match="precision is bf16 there and fp32 here"):
        train(**flags, precision="fp32")
    assert (
        train(**flags).precision == train(**flags | {"out": tmp_path / "whole"}, precision="bf16").precision == "bf16"
    )
    assert weights_in(tmp_path / "net") == weights_in(tmp_path / "whole")


def test_embedding_with_a_half_trained_model_says_so(whole, tmp_path):
    data = own_data(tmp_path)
    with closing(Job(data=data, epochs=3, layers="1", out=tmp_path / "net").train()) as updates:
        next(epoch for epoch, _ in updates if epoch)
    half, finished = (
        run("resnet", "embed", "--model", model, "--data", data, "--out", tmp_path / "index")
        for model in (tmp_path / "net", whole)
    )
    assert "has not finished training: it has 2 epochs to go" in " ".join(half.stderr.split())
    assert "Indexed 60 images" in half.stdout and not finished.stderr


def test_no_figure_replaces_a_users_file(tmp_path):
    (tmp_path / "curves.png").write_text("mine")
    for flags in (["gradflow", "--plot", tmp_path / "curves.png"], ["train", *FLAGS, "--out", tmp_path]):
        with pytest.raises(DepthlawError, match="would be overwritten"):
            run("resnet", *flags)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_jobs_sets_the_threads_and_is_no_part_of_a_checkpoints_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags, before = (
        {"data": own_data(tmp_path), "epochs": 2, "layers": "1", "optimizer": "sgd"},
        torch.get_num_threads(),
    )
    with closing((job := Job(**flags, jobs=before + 1)).train()) as updates:
        next(updates)
        assert torch.get_num_threads() == before + 1
        next(epoch for epoch, _ in updates if epoch)
    again = Job(**flags, jobs=1)
    assert torch.get_num_threads() == before and (again.folder, len(again.record.history)) == (job.folder, 1)
    with pytest.raises(DepthlawError, match="jobs"):
        run("resnet", "train", "--jobs", 0)


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(DepthlawError, match="diverged in epoch 1"):
        train(data=own_data(tmp_path), lr=1e30, batch=8, out=tmp_path / "net")


def test_data_without_parts_holds_out_a_sixth(tmp_path):
    parts = split_with_test_set(
        load_dataset(str(npz(tmp_path, x=np.arange(288).reshape(72, 2, 2), y=np.arange(72) % 2))), "official"
    )
    assert (len(parts.train), len(parts.held_out), len(parts.test)) == (55, 5, 12)
    assert sorted([*parts.train, *parts.held_out, *parts.test]) == list(range(72))


def test_gradflow_prints_a_table_and_draws(tmp_path):
    result = run("resnet", "gradflow", "--model", "resnet20", "--batch", 4, "--plot", tmp_path / "flow.svg")
    assert "chain residual" in result.stdout and "1.00e-09" in result.stdout
    drawn = (tmp_path / "flow.svg").read_text()
    assert ">0.0001<" in drawn and "$" not in drawn
