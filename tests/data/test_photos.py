import numpy as np
import pytest
from PIL import Image

import depthlaw
from depthlaw.data.formats.listing import File
from depthlaw.data.formats.photos import fit_pixels, header_of, opened, read_photo
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.sources import load_dataset
from depthlaw.settings.reading import Reading
from tests.helpers.formats import photo, save_every_kind


def test_every_kind_of_photo_reads_as_the_same_upright_picture(tmp_path):
    for path, grey in save_every_kind(tmp_path).items():
        expected = np.atleast_3d(photo().convert("L" if grey else "RGB"))
        pixels = read_photo(File.at(path))
        with opened(File.at(path)) as image:
            assert pixels.shape == expected.shape and header_of(image)[:2] == expected.shape[:2], path
        assert np.abs(pixels / np.iinfo(pixels.dtype).max - expected / 255).mean() < 0.03, path


def test_transparency_lies_on_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (read_photo(File.at(tmp_path / "clear.png")) == 255).all()


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (100, 90)])
def test_fitting_is_a_resize_and_a_centre_crop(size):
    image = photo().resize(size)
    scaled = image.resize([235 * side // min(size) for side in size], Image.Resampling.BICUBIC)
    left, top = (round((side - 224) / 2) for side in scaled.size)
    expected = np.asarray(scaled.crop((left, top, left + 224, top + 224)), int)
    assert np.abs(fit_pixels(np.asarray(image), (224, 224, 3), "crop", 0.95) - expected).max() <= 1


def test_a_folder_of_mixed_photos_is_a_dataset(tmp_path):
    save_every_kind(tmp_path / "cats")
    save_every_kind(tmp_path / "dogs", photo().rotate(180))
    photo().resize((300, 400)).save(tmp_path / "dogs/large.jpg")
    dataset = load_dataset(str(tmp_path))
    # In each class, the three grey files hold the same pixels, and so do the two lossless colour ones.
    assert dataset.images.shape == (13, 48, 64, 3) and dataset.classes == ("cats", "dogs")
    assert np.ptp(dataset.images.mean(axis=(1, 2, 3)) / 65535) < 0.1
    assert "Left out 6 duplicate images" in " ".join(dataset.notes) and "whole to 48x64" in " ".join(dataset.notes)


def test_a_signed_photo_by_itself_keeps_its_negative_values(tmp_path):
    Image.fromarray(np.int32([[-1000, -500], [0, 1000]])).save(tmp_path / "scan.tif")
    assert read_photo(File.at(tmp_path / "scan.tif")).ravel().tolist() == [0, 16384, 32768, 65535]


SAMPLE = load_dataset("sample")
X, Y = SAMPLE.images[::30, ..., 0], SAMPLE.labels[::30]


def saved(folder, images, suffix="png"):
    for at, image in enumerate(images):
        (folder / str(Y[at])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{Y[at]}/{at}.{suffix}")
    return str(folder)


def test_one_odd_file_changes_no_other(tmp_path):
    wide = list(X.repeat(3, axis=2))
    even, odd = (load_dataset(saved(tmp_path / str(n), [np.pad(wide[0], ((0, 0), (0, n))), *wide[1:]])) for n in (0, 1))
    assert odd.images.shape == (200, 28, 84, 1) and len({*map(bytes, odd.images)} - {*map(bytes, even.images)}) == 1


@pytest.mark.parametrize(("fit", "is_seen"), [(None, True), ("crop", False)])
def test_the_ends_of_a_long_strip_are_kept_unless_it_is_cropped(tmp_path, fit, is_seen):
    strips = [np.hstack([np.full((28, 20), 255, np.uint8), np.tile(x // 2, 10)]) for x in X]
    dataset = load_dataset(saved(tmp_path, strips), Reading(fit=fit))
    assert dataset.images.shape == (200, 28, 28, 1) and (dataset.images[:, :, 0].min() > 240) == is_seen


@pytest.mark.parametrize("ink", [0, 128, 255])
def test_icons_of_any_shade_show_on_their_transparency(tmp_path, ink):
    dataset = load_dataset(saved(tmp_path, [np.dstack([np.full_like(x, ink)] * 3 + [x]) for x in X]))
    assert len(dataset) == 200 and np.ptp(dataset.images, axis=(1, 2, 3)).min() > 100
    assert "transparency" in dataset.notes[0]


def test_a_fourth_band_that_is_not_opacity_is_left_out(tmp_path):
    bands = np.stack([X, X // 2, X // 3, 20 + X[::-1] // 4], axis=3)
    found, colour = (load_dataset(saved(tmp_path / str(n), bands[..., :n], "tif")) for n in (4, 3))
    assert found.sha256 == colour.sha256 and "fourth channel" in found.notes[0]


@pytest.mark.parametrize("fit", ["squeeze", "crop"])
def test_resized_12_bit_photos_keep_their_white(tmp_path, fit):
    deep = (X[:40] * (4095 / 255)).round().astype(np.uint16).repeat(10, 1).repeat(10, 2)
    assert PixelScale.measure(load_dataset(saved(tmp_path, deep), Reading(fit=fit))).range == (0, 4095)


@pytest.mark.parametrize("scale", [1, 6])
def test_a_path_an_opened_image_and_a_datasets_item_are_one_picture(tmp_path, scale):
    colours = np.stack([X, X // 2, X[::-1]], axis=3)
    flags = {"grids": [7], "depths": [1], "seeds": [0], "channels": 4, "epochs": 4, "batch": 16, "lr": 0.01}
    results = depthlaw.run_sweep(data=(colours, Y), **flags, out=tmp_path / "s")
    paths = list(save_every_kind(tmp_path / "new", Image.fromarray(colours[0]).resize((64 * scale, 48 * scale))))
    by_path = [results.predict(path).probability[0] for path in paths]
    assert [results.predict(Image.open(path)).probability[0] for path in paths] == by_path
    opened = dict(enumerate(map(Image.open, paths)))
    items = type("Items", (), {"__len__": lambda _: len(paths), "__getitem__": lambda _, at: (opened[at], 0)})
    for several in (list(opened.values()), items()):
        assert results.predict(several).probability.tolist() == pytest.approx(by_path, abs=2e-3)


def test_large_photos_are_the_same_data_from_files_and_from_pillow(tmp_path):
    large = [np.asarray(Image.fromarray(x).resize((400 + at, 300))) for at, x in enumerate(X[:40])]
    assert (
        load_dataset((list(map(Image.fromarray, large)), Y[:40])).sha256 == load_dataset(saved(tmp_path, large)).sha256
    )
