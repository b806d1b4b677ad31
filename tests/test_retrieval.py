import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.errors import DepthlawError
from tests.formats import photo, save_every_kind
from tests.in_process import run

torch = pytest.importorskip("torch")

import safetensors.torch

import depthlaw
from depthlaw.engines.pytorch.resnet import folded, seeded_model
from depthlaw.report.neighbours_page import neighbours_page
from depthlaw.resnet.encoder import embed, load_encoder
from depthlaw.resnet.retrieval import build_index, load_index, search
from depthlaw.resnet.train import train
from depthlaw.settings.resnet import Architecture


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("net") for _ in range(2)]
    for seed, folder in enumerate(folders):
        train(data="sample", n_train=256, epochs=1, layers=[1, 1], base_width=8, seed=seed, out=folder)
    return folders


def test_a_dataset_finds_its_own_image_and_refuses_another_model(models, tmp_path):
    encoder, other = (load_encoder(str(folder)) for folder in models)
    build_index(encoder, "sample")[0].save(tmp_path / "index")
    index = load_index(tmp_path / "index")
    assert index.embeddings.dtype == np.float32 and index.embeddings.shape == (6000, 16)
    np.testing.assert_allclose(np.linalg.norm(index.embeddings, axis=1), 1, atol=1e-6)
    Image.fromarray(load_sample().images[4321, ..., 0]).convert("RGB").save(tmp_path / "query.png")
    results = search(index, encoder, [tmp_path / "query.png"], 3)
    assert results[0][0] == (4321, "image 4321 (Sneaker)", pytest.approx(1))
    assert neighbours_page(index, [tmp_path / "query.png"], results).count("data:image/png") == 4
    with pytest.raises(DepthlawError, match="made with other weights"):
        search(index, other, [tmp_path / "query.png"], 3)
    with pytest.raises(DepthlawError, match="is not a search index"):
        index.save(models[0] / "checkpoint.safetensors")
    for path in (tmp_path / "missing", tmp_path, tmp_path / "query.png", models[0] / "checkpoint.safetensors"):
        with pytest.raises(DepthlawError, match="is not a whole index"):
            load_index(path)


def test_a_folder_of_photos_from_the_command_line(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_every_kind(tmp_path / "photos")
    photo().rotate(180).resize((99, 300)).save(tmp_path / "photos/<b>odd.png")
    (tmp_path / "photos/broken.jpg").write_bytes(b"not a picture")
    result = run("resnet", "embed", "--model", models[0], "--data", "photos", "--out", "index")
    assert "Indexed 10 images" in result.stdout and "broken.jpg" in result.stderr
    result = run("resnet", "search", "index", "photos/<b>odd.png", "-k", 99, "--json", "--html", "page.html")
    found = json.loads(result.stdout)[0]["neighbours"]
    assert len(found) == 10 and found[0]["name"] == "<b>odd.png"
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 11 and "&lt;b&gt;odd.png" in page and "<b>" not in page


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_hub_checkpoints_give_timms_logits(name):
    """timm_logits.json has every 40th logit that timm's own ResNet gives for this input."""
    try:
        encoder = load_encoder(name)
    except DepthlawError as error:
        if "could not be had" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    expected = json.loads(Path(__file__).with_name("timm_logits.json").read_text())[name]
    images = (
        torch.tensor(np.asarray(photo().resize((224, 224), Image.Resampling.NEAREST))).permute(2, 0, 1)[None] / 64 - 2
    )
    with torch.inference_mode():
        for model in (encoder.model, folded(encoder.model)):
            np.testing.assert_allclose(model(images)[0, ::40], expected, atol=1e-4, rtol=0)
    wanted = encoder.preprocessing
    assert (wanted.shape, wanted.crop, wanted.resampling) == ((224, 224, 3), 0.95, "bicubic")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Loads a small ResNet as if it were on the Hub, with changes to its config."""
    weights = seeded_model(Architecture.named(18, layers=[1, 1, 1, 1], classes=7), 0).state_dict()
    card = {"input_size": [3, 64, 64], "mean": [0] * 3, "std": [1] * 3, "crop_pct": 1, "interpolation": "bicubic"}
    monkeypatch.setattr("depthlaw.engines.pytorch.hub.hf_hub_download", lambda name, file: tmp_path / file)

    def load(num_classes=7, global_pool="avg", **arguments):
        config = {"architecture": "resnet18", "num_classes": num_classes, "global_pool": global_pool}
        config |= {"pretrained_cfg": card, "model_args": {"layers": [1, 1, 1, 1], "drop_rate": 0.1} | arguments}
        (tmp_path / "config.json").write_text(json.dumps(config))
        kept = {name: each for name, each in weights.items() if num_classes or not name.startswith("fc.")}
        safetensors.torch.save_file(kept, tmp_path / "model.safetensors")
        return load_encoder("someone/model")

    return load


def test_fine_tuning_starts_from_the_hubs_weights_at_its_size(hub, tmp_path):
    start = hub().model.state_dict()
    flags = {
        "pretrained": "someone/model",
        "data": "sample",
        "n_train": 64,
        "epochs": 1,
        "lr": 1e-9,
        "out": tmp_path / "net",
    }
    record = train(**flags)
    assert (record.format, record.intake.shape, record.recipe.batch, record.architecture.classes) == (
        2,
        (64, 64, 3),
        32,
        10,
    )
    tuned = depthlaw.load(tmp_path / "net")
    torch.testing.assert_close(tuned.network.conv1.weight, start["conv1.weight"])
    sample = load_sample().only(load_sample().official_test)
    with torch.no_grad():
        guesses = tuned(torch.tensor(sample.images).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert (guesses == sample.labels).mean() == pytest.approx(record.test_acc, abs=0.003)
    with pytest.raises(DepthlawError, match="size is 64 there and 32 here"):
        train(**flags, size=32)


def test_a_hub_model_is_the_network_that_its_config_describes(hub):
    pixels = [np.asarray(photo())]
    np.testing.assert_array_equal(embed(hub(num_classes=0), pixels), embed(hub(output_stride=32), pixels))
    for change in ({"global_pool": "max"}, {"output_stride": 8}, {"act_layer": "silu"}, {"unheard_of": 1}):
        with pytest.raises(DepthlawError, match=f"built with {next(iter(change))}="):
            hub(**change)
