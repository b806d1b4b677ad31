"""What `find` chooses for a user: the family, changes of light and the temperature, and what it says of mistakes."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import depthlaw
from depthlaw.analysis.temperature import fit_temperature
from depthlaw.deploy.mixups import mixup_notes
from depthlaw.find import plan
from depthlaw.find.allocation import Worth
from depthlaw.find.job import FindJob
from depthlaw.model.mobile import MobileFamily
from tests.helpers.formats import npz
from tests.helpers.in_process import run


def noise(count, side, channels):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, channels), np.uint8)


@pytest.mark.parametrize(
    ("side", "channels", "flags", "model"),
    [
        (32, 3, {"max_macs": 2e6}, "mobile"),
        (32, 3, {"max_flash": "64k"}, "mobile"),
        (32, 3, {"max_macs": 2e6, "time": "20s"}, "convnet"),
        (32, 3, {"time": "1m"}, "convnet"),
        (32, 3, {"max_macs": 2e6, "images": 60}, "convnet"),
        (32, 3, {"max_ram": "5k"}, "convnet"),
        (32, 1, {"max_macs": 2e6}, "convnet"),
        (16, 3, {"max_macs": 2e6}, "convnet"),
        (16, 1, {"model": "mobile"}, "mobile"),
    ],
)
def test_the_family_suits_the_images_the_budget_and_the_time(tmp_path, monkeypatch, side, channels, flags, model):
    monkeypatch.setattr(plan.Planner, "_pace", lambda self, group, alone: 5e-11 * group.network.macs)
    guide, flags = MobileFamily.guide, dict(flags)
    monkeypatch.setattr(MobileFamily, "guide", replace(guide, lead=guide.lead._replace(images=80)))
    count = flags.pop("images", 120)
    data = npz(tmp_path, x=noise(count, side, channels), y=np.arange(count) % 3)
    job = FindJob({"data": data, "out": tmp_path / "f"} | flags)
    assert (job.search.setup.training.model, job.search.setup.training.light) == (model, channels == 3)


def test_a_stored_search_goes_on_with_its_family_unless_another_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Worth, "most_seeds", 2)
    flags = {"data": npz(tmp_path, x=noise(60, 8, 1), y=np.arange(60) % 3), "max_macs": 2e4, "epochs": 2}
    flags |= {"grids": [8], "time": "1h", "out": tmp_path / "f"}
    found = [depthlaw.find(**flags, model=model).to_dict()["final"]["model"] for model in ("mobile", None, "convnet")]
    assert found == ["mobile", "mobile", "convnet"]


def test_light_is_dropped_where_it_is_the_label_and_mistakes_have_their_files(tmp_path, monkeypatch):
    monkeypatch.setattr(Worth, "most_seeds", 2)
    for number, image in enumerate(noise(600, 8, 3)):
        is_bright = number % 2
        path = (
            tmp_path / "photos" / ("test" if number >= 500 else "train") / ("dim", "lit")[is_bright != (number == 599)]
        )
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image // 3 + 70 + 14 * is_bright).save(path / f"={number}.png")
    (tmp_path / "f").mkdir()
    (tmp_path / "f/mistakes.csv").write_text("mine")
    flags = ("--grids", 4, "--max-macs", 1e4, "--epochs", 20, "--time", "1h", "--out", tmp_path / "f")
    assert "without changes of light, which did harm" in " ".join(
        run("find", "--data", tmp_path / "photos", *flags).stdout.split()
    )
    rows = list(csv.DictReader((tmp_path / "f/mistakes-1.csv").open()))
    assert (rows[0]["name"], rows[0]["label"], rows[0]["class"]) == ("test/dim/=599.png", "dim", "lit")
    assert (tmp_path / "f/mistakes.csv").read_text() == "mine"
    run("report", tmp_path / "f", "--html", tmp_path / "page.html")
    assert "test/dim/=599.png" in (tmp_path / "page.html").read_text()
    found = depthlaw.load(tmp_path / "f").predict(tmp_path / "photos/test")
    assert found.probability.mean() == pytest.approx(1 - len(rows) / 100, abs=0.025)


def test_the_temperature_undoes_overconfidence_and_makes_no_model_certain():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    labels = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((4000, 1))).sum(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    faultless = np.eye(2)[np.arange(99) % 2]
    chances = softmax(faultless / fit_temperature(faultless, faultless.argmax(axis=1)), axis=1)
    assert chances.max() == pytest.approx(0.99, abs=0.001)


def test_a_batch_that_is_inverted_or_in_bgr_is_noticed_and_a_right_one_is_not():
    def logits_of(images):  # it is sure of bright, red images
        return np.stack([8 * images[:, 0].mean(axis=(1, 2)) * images.mean(axis=(1, 2, 3)), np.zeros(len(images))], 1)

    def notes(images):
        return " ".join(mixup_notes(logits_of, [images], [logits_of(images)]))

    right = np.float32(noise(40, 2, 3).transpose(0, 3, 1, 2) / 1000 + np.reshape([0.7, 0.7, 0.45], (3, 1, 1)))
    assert not notes(right) and not notes(1 - right[:5])
    assert "inverted" in notes(1 - right) and "BGR" in notes(right[:, ::-1])
