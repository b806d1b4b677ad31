"""A model reads new images on the scale that they are on, or refuses them."""

import json
from functools import cache

import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.data.dataset import Dataset
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.pixels import standard_pixels
from depthlaw.deploy.predict import open_model, predict
from depthlaw.errors import DepthlawError
from tests.helpers.formats import npz
from tests.helpers.images import COLOUR, GREY, NAMES, QUICK, photos

STORED = {
    "8 bits": lambda x: x,
    "0 to 1": lambda x: x / 255,
    "-1 to 1": lambda x: x / 127.5 - 1,
    "standardised": lambda x: (x / 255 - 0.286) / 0.353,
    "centred": lambda x: x / 255 - 0.13,
    "12 bits": lambda x: np.round(x * (4095 / 255)).astype(np.uint16),
    "16 bits": lambda x: x * np.uint16(257),
    "0 to 16": lambda x: np.round(x * (16 / 255)).astype(np.uint8),
}
UNCERTAIN = ("standardised", "centred", "0 to 16")
NEW, NEW_NAMES = GREY[1::30], NAMES[1::30]
SETTINGS = QUICK | {"grids": [7], "n_test": 100, "split": "pooled"}


@pytest.fixture(scope="module")
def trained_on(tmp_path_factory):
    @cache
    def model(scale):
        folder = tmp_path_factory.mktemp("model")
        results = depthlaw.run_sweep(data=(STORED[scale](GREY[::8]), NAMES[::8]), out=folder, **SETTINGS)
        return open_model(results.export(folder / "m.onnx"))

    return model


def accuracy(model, images, **options):
    return predict(model, (images, NEW_NAMES), **options).accuracy()[0]


@pytest.mark.parametrize("given", STORED)
@pytest.mark.parametrize("trained", STORED)
def test_images_on_another_scale_are_converted_if_that_is_certain_and_otherwise_refused(trained_on, trained, given):
    model, images = trained_on(trained), STORED[given](NEW)
    right = accuracy(model, STORED[trained](NEW))
    assert right > 0.6
    if given != trained and given in UNCERTAIN:
        with pytest.raises(DepthlawError, match="scale"):
            accuracy(model, images)
    else:
        assert accuracy(model, images) == pytest.approx(right, abs=0.02)
    assert accuracy(model, images, scale=STORED[given](np.uint8([0, 255]))) == pytest.approx(right, abs=0.02)


@pytest.mark.parametrize("trained", STORED)
def test_one_image_is_never_misread_and_is_accepted_on_the_models_own_scale(trained_on, trained):
    model = trained_on(trained)
    for image in NEW[:25]:
        expected = predict(model, STORED[trained](image)).probabilities
        for given in STORED.values():
            try:
                found = predict(model, given(image)).probabilities
            except DepthlawError as error:
                assert "scale" in str(error)
            else:
                assert found == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(("trained", "given"), [("12 bits", "8 bits"), ("0 to 16", "8 bits"), ("8 bits", "16 bits")])
def test_photos_of_another_depth_are_converted_with_a_note(trained_on, tmp_path, trained, given):
    model = trained_on(trained)
    found = predict(model, photos(tmp_path, STORED[given](NEW[:40])))
    assert found.classes == predict(model, NEW[:40] / 255).classes and "converted from a scale" in found.notes[-1]


@pytest.mark.parametrize(("trained", "given"), [("standardised", "-1 to 1"), ("0 to 1", "centred")])
def test_photos_that_seldom_reach_black_or_white_are_not_taken_for_the_models_scale(trained, given):
    soft = np.random.default_rng(0).normal(140, 25, (40, 16, 16, 1)).clip(0, 255).astype(np.uint8)
    soft[0, 0, :2, 0] = 0, 255
    pixels, value_range = standard_pixels("", STORED[trained](soft))
    scale = PixelScale.measure(Dataset("", pixels, np.zeros(40), (), value_range=value_range))
    assert scale.range_for("", STORED[trained](soft[1:2]), False) == scale.range
    with pytest.raises(DepthlawError, match="scale"):
        scale.range_for("", STORED[given](soft if given == "centred" else soft[1:2]), False)


def test_dim_data_from_minus_1_keeps_the_part_of_that_scale_that_it_was_trained_on():
    pixels, value_range = standard_pixels("", dim := STORED["-1 to 1"](NEW // 2))
    scale = PixelScale.measure(Dataset("", pixels, np.zeros(len(dim)), (), value_range=value_range))
    assert scale.range_for("", dim, False) == scale.range_for("", dim[:1], False) == value_range


def test_dim_and_noisy_images_stay_on_the_models_scale(trained_on, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.04, NEW.shape)
    assert not predict(trained_on("0 to 1"), NEW / 255 + noise).notes
    assert not predict(trained_on("8 bits"), NEW // 3).notes
    Image.fromarray(NEW[0] // 20).save(tmp_path / "night.png")
    assert not predict(trained_on("8 bits"), tmp_path / "night.png").notes


@pytest.mark.parametrize(("trained", "white"), [("0 to 16", 16), ("12 bits", 4095), ("8 bits", 255)])
def test_an_exported_model_takes_its_datas_black_as_0_and_white_as_1(trained_on, trained, white):
    model = trained_on(trained)
    guesses = model(np.float32(NEW[:, None] / 255)).argmax(axis=1)
    assert model.card.value_range == (0, white) and np.mean(np.array(model.card.classes)[guesses] == NEW_NAMES) > 0.6


def test_a_resnet_of_12_bit_data_takes_0_to_1_too(cli, tmp_path):
    torch = pytest.importorskip("torch")
    from depthlaw.resnet.train import train

    data = npz(tmp_path, x=STORED["12 bits"](GREY[::5]), y=NAMES[::5])
    train(data=str(data), epochs=6, batch=32, base_width=6, layers="1,1", device="cpu", out=tmp_path / "net")
    module = depthlaw.load(tmp_path / "net")
    guesses = np.array(module.classes)[module(torch.tensor(NEW[:, None] / 255).float()).argmax(1)]
    assert accuracy(open_model(tmp_path / "net"), NEW) == pytest.approx(np.mean(guesses == NEW_NAMES), abs=0.01)
    assert np.mean(guesses == NEW_NAMES) > 0.4 and "1 for 4095" in " ".join(cli("export", "net").stdout.split())


def test_the_command_names_the_flag_that_gives_the_scale(cli, trained_on, tmp_path):
    model, data = trained_on("8 bits"), npz(tmp_path, x=NEW / 85 - 1, y=NEW_NAMES)
    assert "--scale BLACK WHITE" in cli("predict", model.path, "--data", data).stderr
    found = json.loads(cli("predict", model.path, "--data", data, "--scale", -1, 2, "--json").stdout)
    assert found["accuracy"] == accuracy(model, NEW)
    with pytest.raises(DepthlawError, match="second is the larger"):
        predict(model, NEW, scale=(1, 1))


@pytest.fixture(scope="module", params=[GREY[..., None], COLOUR], ids=["grey model", "colour model"])
def results(request, tmp_path_factory):
    return depthlaw.run_sweep(data=(request.param[::8], NAMES[::8]), out=tmp_path_factory.mktemp("s"), **SETTINGS)


@pytest.mark.filterwarnings("ignore:Each image was cropped")
@pytest.mark.parametrize("size", [(28, 28), (28, 26), (64, 64), (48, 40), (100, 75), (16, 16)])
def test_one_image_of_any_size_and_layout_gets_one_row(results, size):
    grey = np.asarray(Image.fromarray(GREY[700]).resize(size))
    colour = np.dstack([grey, grey, grey // 2])
    layouts = [(grey, grey), (grey[..., None], grey), (grey[None], grey), (colour, colour)]
    if size != (28, 28):  # where three planes are three of a grey model's own images
        layouts.append((colour.transpose(2, 0, 1), colour))
    for given, image in layouts:
        assert results.predict(given).equals(results.predict(np.stack([image, image]))[:1])
    assert results.predict((colour.transpose(2, 0, 1), "Trouser")).label.tolist() == ["Trouser"]


def test_batches_are_still_batches_and_notes_reach_the_caller(results):
    with pytest.warns(UserWarning) as caught:
        frame = results.predict((GREY[::500, ::2, ::2].reshape(12, -1), ["Bag"] * 11 + ["Hat"]))
        assert len(results.predict(GREY[::500, ::2, ::2].reshape(12, -1))) == len(frame) == 12
    assert "model lacks: Hat" in frame.attrs["notes"][-1] and str(caught[0].message) == frame.attrs["notes"][0]


def test_photos_are_decoded_a_few_at_a_time_and_their_number_is_limited(trained_on, tmp_path, monkeypatch):
    from depthlaw.data import unlabelled

    model, folder, sizes, decode = trained_on("8 bits"), photos(tmp_path, NEW[:50]), [], unlabelled.decode_photos
    monkeypatch.setattr(unlabelled, "DECODED_VALUES", 10 * 784)
    monkeypatch.setattr(unlabelled, "decode_photos", lambda *given: sizes.append(len(given[1])) or decode(*given))
    assert predict(model, folder).classes == predict(model, NEW[:50]).classes and sizes == [10] * 5
    monkeypatch.setattr(unlabelled, "MAX_IMAGES", 49)
    for data in (folder, NEW[:50]):
        with pytest.raises(DepthlawError, match="has 50 images; the limit is 49"):
            predict(model, data)
