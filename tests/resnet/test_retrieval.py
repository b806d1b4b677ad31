import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.errors import DepthlawError
from tests.helpers.formats import photo, save_every_kind
from tests.helpers.in_process import run

torch = pytest.importorskip("torch")

import safetensors.torch

import depthlaw
from depthlaw.engines.pytorch.resnet import folded, seeded_model
from depthlaw.report.neighbours_page import neighbours_page
from depthlaw.resnet import embeddings
from depthlaw.resnet.checkpoint import load_checkpoint
from depthlaw.resnet.encoder import embed, load_encoder
from depthlaw.resnet.retrieval import build_index, load_index, search
from depthlaw.resnet.train import Job, train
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


def test_search_takes_a_folder_of_queries(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos/inner", "empty"):
        Path(folder).mkdir(parents=True)
    for turn, name in enumerate(("a.png", "inner/b.png")):
        photo().rotate(90 * turn).save(f"photos/{name}")
    Path("photos/notes.txt").write_text("not a query")
    run("resnet", "embed", "--model", models[0], "--data", "photos", "--out", "index")
    found = json.loads(run("resnet", "search", "index", "photos", "photos/a.png", "--json", "--html", "p.html").stdout)
    pairs = [(each["query"], each["neighbours"][0]["name"]) for each in found]
    assert pairs == [(f"photos/{name}", name) for name in ("a.png", "inner/b.png", "a.png")]
    with pytest.raises(DepthlawError, match="empty has no image files"):
        run("resnet", "search", "index", "empty")


def test_embed_gives_arrays_in_the_order_of_the_images(models, tmp_path):
    images = load_sample().images[[5000, 7, 7, 3000], ..., 0]
    expected = embed(load_encoder(str(models[0])), images[..., None])
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"photos/{number}.png")
    np.savez(tmp_path / "x.npz", x=images)
    for data in (images, images / 255, images.astype(int), torch.tensor(images)[:, None], tmp_path / "x.npz"):
        rows, names = embeddings.embed(models[0], data)
        np.testing.assert_allclose(rows, expected, atol=1e-5)
        assert names.tolist() == ["0", "1", "2", "3"]
    for one in (images[3], tmp_path / "photos/3.png"):
        np.testing.assert_allclose(embeddings.embed(models[0], one).embeddings, expected[3:], atol=1e-5)
    (tmp_path / "photos/1.png").write_bytes(b"not a picture")
    with pytest.warns(UserWarning, match=r"1\.png"):
        rows, names = embeddings.embed(models[0], tmp_path / "photos")
    np.testing.assert_allclose(rows, expected[[0, 2, 3]], atol=1e-5)
    assert names.tolist() == ["0.png", "2.png", "3.png"]
    for bad in (images - 100.0, images[:0], np.full((2, 8, 8), np.nan), [["a"]], None, tmp_path / "missing"):
        with pytest.raises(DepthlawError):
            embeddings.embed(models[0], bad)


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
    monkeypatch.setattr("depthlaw.engines.pytorch.hub.hf_hub_download", lambda name, file, revision: tmp_path / file)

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
        3,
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
    # At this rate nothing but the fitted head can have learned, and chance is 0.1.
    assert record.test_acc > 0.3
    torch.testing.assert_close(tuned.network.bn1.running_mean, start["bn1.running_mean"])


def test_small_images_are_enlarged_at_most_fourfold_and_the_export_agrees(hub, tmp_path):
    hub()
    config = json.loads((tmp_path / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 224, 224]
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.savez(tmp_path / "few.npz", x=load_sample().images[::100], y=load_sample().labels[::100])
    flags = {"pretrained": "someone/model", "data": str(tmp_path / "few.npz"), "epochs": 1, "out": tmp_path / "net"}
    assert Job(**flags, size=40).record.intake.resizing == "bilinear"
    intake = train(**flags).intake
    assert (intake.shape, intake.resizing) == ((112, 112, 3), "bicubic")
    run("export", tmp_path / "net", "--to", tmp_path / "net.onnx")
    assert "resizing" not in hub().preprocessing.model_dump_json()  # which stored indexes have hashed


def test_fine_tuning_that_began_without_a_fitted_head_goes_on_as_it_began(hub, tmp_path, monkeypatch):
    hub()
    monkeypatch.chdir(tmp_path)
    flags = {"pretrained": "someone/model", "data": "sample", "n_train": 32, "epochs": 2, "size": 32}
    job = Job(**flags)
    with closing(job.train()) as updates:
        next(epoch for epoch, _ in updates if epoch)
    begun = load_checkpoint(job.folder)
    recipe = begun.record.recipe.model_copy(update={"lr": 0.05, "label_smoothing": 0.1})
    earlier = {key: value for key, value in begun.record if key != "fitted_head"} | {"format": 2, "recipe": recipe}
    begun._replace(record=type(begun.record)(**earlier)).save(job.folder)
    with pytest.raises(DepthlawError, match="holds other settings"):
        train(**flags, lr=0.01, out=job.folder)
    record, ended = train(**flags), load_checkpoint(job.folder)
    assert (record.recipe, record.fitted_head, len(record.history)) == (recipe, False, 2) and ended.record == record
    assert not np.array_equal(ended.weights["bn1.running_mean"], begun.weights["bn1.running_mean"])


def test_a_hub_model_is_the_network_that_its_config_describes(hub):
    pixels = [np.asarray(photo())]
    np.testing.assert_array_equal(embed(hub(num_classes=0), pixels), embed(hub(output_stride=32), pixels))
    for change in ({"global_pool": "max"}, {"output_stride": 8}, {"act_layer": "silu"}, {"unheard_of": 1}):
        with pytest.raises(DepthlawError, match=f"built with {next(iter(change))}="):
            hub(**change)
