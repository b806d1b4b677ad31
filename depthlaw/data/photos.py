"""Image files as people have them, as pixels."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from depthlaw.errors import DepthlawError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC is listed so that a phone's photos are named as unreadable, not passed over in silence.
SUFFIXES = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pgb]m|avif|hei[cf])$", re.IGNORECASE)
JUNK = ("__MACOSX", "@eaDir", "__pycache__")


def is_stray(name: str) -> bool:
    """What an operating system or a tool leaves behind, such as `.DS_Store` and `._photo.jpg`."""
    return name.startswith(".") or name in JUNK


def list_photos(folder: Path) -> list[Path]:
    """Every image file under `folder`, sorted."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(n for n in folders if not is_stray(n) and os.path.realpath(Path(parent, n)) not in seen)
        found += [Path(parent, name) for name in files if not is_stray(name) and SUFFIXES.search(name)]
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error


def _unreadable(path: Path, error: Exception) -> DepthlawError:
    reason = "not a JPEG, PNG or other common format" if isinstance(error, Image.UnidentifiedImageError) else error
    return DepthlawError(
        f"{path} cannot be read as an image ({getattr(error, 'strerror', None) or reason}). Replace or remove it."
    )


def _open(path: Path) -> Image.Image:
    Image.init()
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of large photos, and refuses larger ones
        return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])


PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def photo_size(path: Path) -> tuple[int, int]:
    """Height and width when upright, without decoding a JPEG's pixels."""
    try:
        with _open(path) as image:
            sideways = image.format != "TIFF" and image.getexif().get(0x0112, 1) in (5, 6, 7, 8)
            return image.size if sideways else (image.height, image.width)
    except PILLOW_ERRORS as error:
        raise _unreadable(path, error) from error


def read_photo(path: Path) -> np.ndarray:
    """[row, column, channel], upright, grey or RGB, on white where it is transparent. 16-bit grey stays uint16."""
    try:
        with _open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode == "F":
            values = np.nan_to_num(np.asarray(image))
            return np.round(np.clip(values * (65535 if values.max() <= 1 else 257), 0, 65535)).astype(np.uint16)[
                ..., None
            ]
        if image.mode.startswith("I"):
            return np.clip(np.asarray(image), 0, 65535).astype(np.uint16)[..., None]
        grey = image.mode in ("1", "L", "LA")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
    except PILLOW_ERRORS as error:
        raise _unreadable(path, error) from error


def as_image(pixels: np.ndarray) -> Image.Image:
    """With eight bits."""
    pixels = pixels if pixels.dtype == np.uint8 else np.round(pixels / 257).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def fit_pixels(
    pixels: np.ndarray, shape: tuple[int, int, int], crop: float = 1, resampling: str = "bicubic"
) -> np.ndarray:
    """Scale to cover height x width, enlarged by 1/`crop`, then cut out the centre, in that many channels."""
    height, width, channels = shape
    if pixels.shape == shape and crop == 1:
        return pixels
    scale = max(int(height / crop) / pixels.shape[0], int(width / crop) / pixels.shape[1])
    scaled = [int(side * scale + 1e-6) for side in pixels.shape[:2]]
    top, left = round((scaled[0] - height) / 2), round((scaled[1] - width) / 2)
    down, across = pixels.shape[0] / scaled[0], pixels.shape[1] / scaled[1]
    # Only the part that is kept is resampled, so a very long strip costs no more than a square.
    box = (
        left * across,
        top * down,
        min(pixels.shape[1], (left + width) * across),
        min(pixels.shape[0], (top + height) * down),
    )
    method = Image.Resampling[resampling.upper()]
    if pixels.dtype == np.uint16 and pixels.shape[2] == 1:
        deep = Image.fromarray(pixels[..., 0].astype(np.float32)).resize((width, height), method, box)
        return np.clip(np.round(np.asarray(deep)), 0, 65535).astype(np.uint16)[..., None].repeat(channels, axis=2)
    image = as_image(pixels).resize((width, height), method, box)
    return np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
