"""A folder with a subfolder of images for each class, or `train/` and `test/` folders like that."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from depthlaw import machine
from depthlaw.data.assemble import Part
from depthlaw.data.bounds import MAX_BYTES, MAX_IMAGES, check_at_most
from depthlaw.data.photos import fit_pixels, list_photos, photo_size, read_photo
from depthlaw.errors import DepthlawError

TEST = ("test", "testing")
PARTS = ("train", "training", "val", "valid", "validation", *TEST)
LARGEST_KEPT = 256
RESIZED = 128


def read_folder(folder: Path) -> list[Part]:
    files = list_photos(folder)
    if not files:
        raise DepthlawError(
            f"{folder} has no images and no IDX files. Give a folder with a subfolder for each class, or a file in it."
        )
    check_at_most(folder, len(files), MAX_IMAGES, "images")
    routes = [path.relative_to(folder).parts for path in files]
    in_parts = all(route[0].lower() in PARTS for route in routes)
    for path, route in zip(files, routes, strict=True):
        if len(route) < 2 + in_parts:
            raise DepthlawError(f"{path} is in no class's subfolder. Move it into one, or remove it.")
    labels = np.array([route[in_parts] for route in routes])
    tops = np.array([route[0].lower() for route in routes])
    # With only train/ and val/, as in ImageNet, val/ is the test set.
    test = in_parts & (np.isin(tops, TEST) if np.isin(tops, TEST).any() else np.char.startswith(tops, "val"))

    pool = ThreadPoolExecutor(machine.cores())
    try:
        height, width = _common_size(list(pool.map(photo_size, files)))
        check_at_most(folder, 3 * len(files) * height * width, MAX_BYTES, "pixel values")
        pictures = list(pool.map(lambda path: _fitted(path, height, width), files))
    finally:
        pool.shutdown(cancel_futures=True)
    deep = any(picture.dtype == np.uint16 for picture in pictures)
    channels = max(picture.shape[2] for picture in pictures)
    images = np.empty((len(files), height, width, channels), np.uint16 if deep else np.uint8)
    for at, picture in enumerate(pictures):
        images[at] = picture * np.uint16(257) if deep and picture.dtype == np.uint8 else picture
    return [Part(folder, images[test == side], labels[test == side], side) for side in (False, True) if side in test]


def _common_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    """Small images of one size are kept. Others become squares of their typical shorter side, up to `RESIZED`."""
    if len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_KEPT:
        return sizes[0]
    side = min(RESIZED, sorted(map(min, sizes))[len(sizes) // 2])
    return side, side


def _fitted(path: Path, height: int, width: int) -> np.ndarray:
    pixels = read_photo(path)
    return fit_pixels(pixels, (height, width, pixels.shape[2]))
