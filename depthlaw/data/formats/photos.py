"""Image files as people have them, as pixels."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from depthlaw.data.formats.listing import DAMAGE, File
from depthlaw.errors import DepthlawError
from depthlaw.settings.reading import Fit

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA")
# HEIC is listed so that a phone's photos are named as unreadable.
SUFFIXES = re.compile(r"\.(jp(e?g|e|2)|jfif|png|bmp|gif|tiff?|webp|p[pgbnf]m|avif|tga|hei[cf])$", re.IGNORECASE)
LIGHTEST_ON_WHITE = 200
"""A transparent picture whose visible pixels are lighter than this on average is laid on black."""
DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError, *DAMAGE)


class UnreadablePhotoError(DepthlawError):
    def __init__(self, file: object, reason: object) -> None:
        super().__init__(f"{file} cannot be read as an image ({reason}). Save it again, or move it out of the data.")
        self.file, self.reason = file, reason


class Header(NamedTuple):
    """An image's size when upright, and the channels and type in which `read_values` gives it."""

    height: int
    width: int
    has_more_frames: bool
    channels: int
    dtype: np.dtype


def is_photo(file: File) -> bool:
    return SUFFIXES.search(file.name) is not None


@contextmanager
def opened(file: File) -> Iterator[Image.Image]:
    Image.init()
    try:
        with file.open() as stream:
            with warnings.catch_warnings(action="ignore"):  # Pillow warns of large photos, and refuses larger ones
                image = Image.open(stream, formats=[name for name in FORMATS if name in Image.OPEN])
            yield image
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhotoError(file, "not a JPEG, PNG or other common format") from error
    except DECODING_ERRORS as error:
        raise UnreadablePhotoError(file, getattr(error, "strerror", None) or error) from error


def header_of(image: Image.Image) -> Header:
    """Reads an image's size and type, without decoding a JPEG's pixels."""
    sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    height, width = image.size if sideways else (image.height, image.width)
    more = image.format != "MPO" and getattr(image, "is_animated", False)
    return Header(height, width, more, *_form_of(image.mode))


def _form_of(mode: str) -> tuple[int, np.dtype]:
    """The channels and the type that an image of this Pillow mode is read in. Deep grey keeps its type."""
    deep = np.uint16 if mode.startswith("I;16") else {"I": np.int32, "F": np.float32}.get(mode)
    return 1 if deep or mode in ("1", "L", "LA") else 3, np.dtype(deep or np.uint8)


def read_values(file: File, fit: Fit | None = "squeeze", note: Callable[[str], None] = lambda _: None) -> np.ndarray:
    with opened(file) as image:
        return values_of(image, fit, note)


def values_of(stored: Image.Image, fit: Fit | None, note: Callable[[str], None]) -> np.ndarray:
    """Any Pillow image as [row, column, channel]: upright, opaque, and grey or RGB. `note` is told of any change."""
    stored.load()  # which turns a TIFF upright
    image = ImageOps.exif_transpose(stored) if stored.getexif().get(ExifTags.Base.Orientation, 1) != 1 else stored
    channels, dtype = _form_of(image.mode)
    if dtype != np.uint8:
        values = np.asarray(image)[..., None]
        if not np.isfinite(values).all():
            raise ValueError("a pixel is NaN or infinite")
        return values.astype(dtype)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if background := _background_for(image, note) if fit else "white":
            image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _background_for(image: Image.Image, note: Callable[[str], None]) -> str | None:
    """The colour on which an RGBA image shows, or None if it is opaque or its fourth channel is not opacity.

    Real opacity is full or nothing at most pixels, unless it alone draws the picture. Infrared is neither.
    """
    counts = (opacity := image.getchannel("A")).histogram()
    if counts[255] == sum(counts):
        return None
    grey, is_drawn_by_opacity = image.convert("L"), len(image.convert("RGB").getcolors(2) or ()) > 0
    if not is_drawn_by_opacity and 2 * (counts[0] + counts[255]) < sum(counts):
        note("Left out the fourth channel of images in which it does not look like opacity, such as infrared.")
        return None
    weights = np.asarray(opacity, np.int64)
    is_light = (weights * np.asarray(grey)).sum() > LIGHTEST_ON_WHITE * weights.sum()
    note("Images with transparency were laid on white, or on black if they are themselves nearly white.")
    return "black" if is_light else "white"


def white_of(values: np.ndarray) -> int:
    """The value of white that is usual for pixels of this type and range."""
    if values.dtype.kind != "f":
        return 255 if values.dtype == np.uint8 else 65535
    return next((white for white in (1, 255) if values.max() <= white), 65535)


def read_photo(file: File) -> np.ndarray:
    """One picture by itself as uint8 or uint16. Values outside the usual black and white widen the scale."""
    values = read_values(file)
    if values.dtype.kind == "u":
        return values
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= 65535:
        low, high = 0, white_of(values)
    return np.round((values.astype(np.float64) - low) * 65535 / (high - low or 1)).astype(np.uint16)


def as_image(pixels: np.ndarray) -> Image.Image:
    """The pixels as an 8-bit Pillow image."""
    pixels = pixels if pixels.dtype == np.uint8 else np.round(pixels / 257).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_data_url(image: Image.Image) -> str:
    """The image as a PNG that a page can hold within itself."""
    image.save(file := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def fit_pixels(
    pixels: np.ndarray, shape: tuple[int, int, int], fit: Fit | None, crop: float = 1, resampling: str = "bicubic"
) -> np.ndarray:
    """Brings a picture to a height, width and number of channels. Unless it is squeezed, only its centre is kept."""
    height, width, channels = shape
    if pixels.shape == shape and crop == 1:
        return pixels
    box = None if fit == "squeeze" else _centre(pixels.shape, height, width, crop)
    method = Image.Resampling[resampling.upper()]
    if pixels.dtype != np.uint8 and pixels.shape[2] == 1:
        deep = np.asarray(Image.fromarray(pixels[..., 0].astype(np.float32)).resize((width, height), method, box))
        # The filter overshoots at edges, which would make 12 bits look like more.
        limits = (0, 65535) if pixels.dtype == np.uint16 and not fit else (pixels.min(), pixels.max())
        deep = np.clip(deep if pixels.dtype.kind == "f" else np.round(deep), *limits)
        return deep.astype(pixels.dtype)[..., None].repeat(channels, axis=2)
    image = as_image(pixels).resize((width, height), method, box)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))


def _centre(size: tuple[int, ...], height: int, width: int, crop: float) -> tuple[float, float, float, float]:
    """The box that is kept of a picture which is scaled to cover height x width, and then enlarged by 1 / `crop`."""
    scale = max(int(height / crop) / size[0], int(width / crop) / size[1])
    scaled = [int(side * scale + 1e-6) for side in size[:2]]
    top, left = round((scaled[0] - height) / 2), round((scaled[1] - width) / 2)
    down, across = size[0] / scaled[0], size[1] / scaled[1]
    return left * across, top * down, min(size[1], (left + width) * across), min(size[0], (top + height) * down)
