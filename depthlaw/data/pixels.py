"""Brings pixels of any layout and type to one form, so that the same images are the same data in every format."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from depthlaw.data.bounds import MAX_SIDE, check_at_most
from depthlaw.errors import DepthlawError

CHUNK = 1 << 22
NEAR_WHOLE = 0.15
"""Eight-bit pixels that were divided by 255 and saved with three decimals come back within this of a whole number."""
MOST_RANGE_RATIO = 12
"""Parts of one dataset whose ranges differ more than this are on different scales: 8 against 12 bits gives 16."""


class Encoding(NamedTuple):
    """How stored values map to whole pixels from 0 to `top`."""

    zero: float
    unit: float
    top: int

    def apply(self, chunk: np.ndarray) -> np.ndarray:
        return (chunk.astype(np.float64) - self.zero) / self.unit


def flat_shape(count: int) -> tuple[int, int] | None:
    """The side and channels of a square image of that many values."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side > 1 and side * side * channels == count:
            return side, channels
    return None


def check_one_scale(parts: Mapping[str, np.ndarray]) -> None:
    """Refuses parts that were scaled apart from each other, such as one from 0 to 1 beside one from 0 to 255."""
    numeric = {name: images for name, images in parts.items() if images.dtype.kind in "buif"}
    if len(numeric) < 2:
        return
    ranges = {name: (float(images.min()), float(images.max())) for name, images in numeric.items()}
    ranges = {name: (low, high) for name, (low, high) in ranges.items() if 0 < high - low < math.inf}
    if len(set(ranges.values())) < 2:
        return
    narrow, *_, wide = sorted(ranges, key=lambda name: ranges[name][1] - ranges[name][0])
    (low, high), (wide_low, wide_high) = ranges[narrow], ranges[wide]
    apart = wide_high - wide_low > MOST_RANGE_RATIO * (high - low) or low > wide_high or high < wide_low
    if not apart and numeric[narrow].dtype.kind + numeric[wide].dtype.kind not in ("uu", "ii"):
        # Each may be 8-bit pixels by itself, while no one scale makes them so together.
        both = min(low, wide_low), max(high, wide_high)
        alone = [_encoding_of([numeric[name]], *ranges[name]).top for name in (narrow, wide)]
        apart = alone == [255, 255] and _encoding_of([numeric[narrow], numeric[wide]], *both).top > 255
    if apart:
        raise DepthlawError(
            f"the pixels are on two scales: {low:g} to {high:g} in {narrow}, and {wide_low:g} to {wide_high:g} in "
            f"{wide}. Save them on one scale."
        )


def standard_pixels(source: object, images: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """[image, row, column, channel] as uint8 if that loses nothing and otherwise uint16, and what black and white were.

    Grey has one channel.
    """
    low, high = range_of(source, images)
    if low == high:
        raise DepthlawError(f"{source}: every pixel is {low:g}. Check that the file holds the images.")
    encoding = Encoding(0, 1, 255) if images.dtype == np.uint8 and high > 1 else _encoding_of([images], low, high)
    whole = whole_numbers(images, encoding)
    if encoding.unit not in (1, 257):
        _check_nothing_is_crushed(source, images, whole, low, high)
    return grey_or_rgb(source, whole), (encoding.zero, encoding.zero + encoding.unit * encoding.top)


def grey_or_rgb(source: object, images: np.ndarray) -> np.ndarray:
    """[image, row, column, channel], with one channel if the colours are equal and otherwise three."""
    images = channels_last(source, images)
    check_at_most(source, max(images.shape[1:3]), MAX_SIDE, "pixels along a side", "Shrink the images")
    if images.shape[3] == 4:
        alpha = images[..., 3]
        if alpha.min() != alpha.max():
            raise DepthlawError(f"{source}: the images have a fourth channel that varies. Save them as grey or RGB.")
        images = images[..., :3]
    if images.shape[3] == 3 and all((chunk == chunk[..., :1]).all() for chunk in chunks(images)):
        images = images[..., :1]
    return images


def chunks(images: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive images, few enough at a time to be held as floats."""
    step = max(1, CHUNK // images[0].size)
    return (images[start : start + step] for start in range(0, len(images), step))


def range_of(source: object, images: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest pixel. Refuses any that are not finite numbers."""
    if images.dtype.kind not in "buif":
        raise DepthlawError(f"{source}: the images hold {images.dtype}, not numbers. Save them as integers or floats.")
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(high - low):
        first = next(number for number, image in enumerate(images) if not np.isfinite(image).all() or high > 1e307)
        raise DepthlawError(f"{source}: image {first} has a pixel that is NaN or infinite. Mend that image.")
    return low, high


def whole_numbers(images: np.ndarray, encoding: Encoding) -> np.ndarray:
    dtype = np.uint8 if encoding.top == 255 else np.uint16
    if images.dtype == dtype and encoding[:2] == (0, 1):
        return images
    return np.concatenate(
        [np.round(encoding.apply(chunk)).clip(0, encoding.top).astype(dtype) for chunk in chunks(images)]
    )


def _encoding_of(arrays: list[np.ndarray], low: float, high: float) -> Encoding:
    """The first common way of storing whole pixels that fits all of `arrays`, or else 16 bits over their range."""
    floats = any(images.dtype.kind == "f" for images in arrays)
    common = [(0, 1 / 255, 255), (0, 1, 255), (0, 257, 255), (0, 1, 65535), (low, (high - low) / 255, 255)]
    for encoding in (Encoding(*each) for each in common):
        # A step that is exact allows no rounding.
        tolerance = 0 if encoding.unit in (1, 257) else NEAR_WHOLE if floats else 1e-6
        in_range = low >= encoding.zero and 1 <= (high - encoding.zero) / encoding.unit <= encoding.top + tolerance
        values = (encoding.apply(chunk) for images in arrays for chunk in chunks(images))
        if in_range and all(np.abs(each - np.round(each)).max() <= tolerance for each in values):
            return encoding
    return Encoding(low, (high - low) / 65535, 65535)


def _check_nothing_is_crushed(source: object, images: np.ndarray, whole: np.ndarray, low: float, high: float) -> None:
    """Refuses pixels that rounding left with few levels, as one wild value such as a code for "missing" would."""
    before, after = (len(np.unique(next(chunks(array)).ravel()[:100_000])) for array in (images, whole))
    if after < 32 and before > 4 * after + 32:
        raise DepthlawError(
            f"{source}: pixels run from {low:g} to {high:g}, far beyond most of them. Mend the outliers."
        )


def channels_last(source: object, images: np.ndarray) -> np.ndarray:
    """A view of images in any layout as [image, row, column, channel]."""
    if images.ndim == 2 and (found := flat_shape(images.shape[1])):
        images = _unflatten(source, images, *found)
    elif images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and images.shape[1] in (1, 3, 4) and images.shape[1] < images.shape[3] != 1:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or min(images.shape[1:3]) < 2:
        raise DepthlawError(
            f"{source}: an image has shape {images.shape[1:]}. Give rows x columns, with 1 or 3 channels first or "
            "last, or a flat square."
        )
    return images


def _unflatten(source: object, images: np.ndarray, side: int, channels: int) -> np.ndarray:
    """Reshapes flat rows into images. Colours may go by pixel or by plane, and the smoother reading is taken."""
    by_pixel = images.reshape(-1, side, side, channels)
    by_plane = images.reshape(-1, channels, side, side).transpose(0, 2, 3, 1)
    if channels == 1:
        return by_pixel

    def roughness(pictures: np.ndarray) -> float:
        some = pictures[:: max(1, len(pictures) // 200)].astype(np.float32)
        return sum(float(np.abs(np.diff(some, axis=axis)).mean()) for axis in (1, 2))

    smooth, rough = sorted((by_pixel, by_plane), key=roughness)
    if roughness(rough) < 1.1 * roughness(smooth):
        raise DepthlawError(
            f"{source}: cannot tell whether each row lists its colours pixel by pixel or plane by plane. "
            f"Save the images in an .npz with shape [n, {side}, {side}, 3]."
        )
    return smooth
