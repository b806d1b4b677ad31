import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthlaw.data.fashion import load_sample
from depthlaw.errors import DepthlawError
from depthlaw.resnet import neighbours
from depthlaw.resnet.neighbours import top_k
from tests.formats import photo, save_every_kind

torch = pytest.importorskip("torch")

from depthlaw.report.gallery import gallery
from depthlaw.resnet.fold import folded
from depthlaw.resnet.pretrained import load_encoder
from depthlaw.resnet.retrieval import build_index, check_replaceable, load_index, search
from depthlaw.resnet.train import train


@pytest.mark.parametrize(("rows", "k"), [(1, 3), (50, 7), (9000, 2), (300, 300)])
def test_top_k_is_exact_stable_and_puts_nan_last(monkeypatch, rows, k):
    monkeypatch.setattr(neighbours, "CHUNK_SCORES", 3 * rows)
    rng = np.random.default_rng(rows)
    index, queries = (rng.integers(-2, 3, (count, 4)).astype(np.float32) for count in (rows, 10))
    index[::7] = np.nan
    expected = np.argsort(-(queries @ index.T), axis=1, stable=True)[:, :k]
    scores, found = top_k(index, queries, k)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(scores, np.take_along_axis(queries @ index.T, expected, 1))


def test_copies_of_an_image_tie_exactly():
    vectors = np.random.default_rng(0).standard_normal((3, 509), np.float32)
    assert top_k(vectors[np.arange(31) % 3], vectors[1:2], 10)[1].tolist() == [list(range(1, 31, 3))]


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
    assert gallery(index, [tmp_path / "query.png"], results).count("data:image/png") == 4
    with pytest.raises(DepthlawError, match="made with other weights"):
        search(index, other, [tmp_path / "query.png"], 3)
    with pytest.raises(DepthlawError, match="is not an index"):
        check_replaceable(models[0] / "checkpoint.safetensors")


def test_a_folder_of_photos_from_the_command_line(cli, models, tmp_path):
    save_every_kind(tmp_path / "photos")
    photo().rotate(180).resize((99, 300)).save(tmp_path / "photos/<b>odd.png")
    (tmp_path / "photos/broken.jpg").write_bytes(b"not a picture")
    result = cli("resnet", "embed", "--model", models[0], "--data", "photos", "--out", "index")
    assert result.returncode == 0 and "Indexed 10 images" in result.stdout and "broken.jpg" in result.stderr
    result = cli("resnet", "search", "index", "photos/<b>odd.png", "-k", 99, "--json", "--html", "page.html")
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
    assert (encoder.intake.shape, encoder.intake.crop, encoder.intake.resampling) == ((224, 224, 3), 0.95, "bicubic")
