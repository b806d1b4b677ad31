"""Gives a Python caller the embeddings of some images as arrays. Importing this needs no torch."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthlaw.data.formats.photos import read_photo
from depthlaw.data.pieces import Piece
from depthlaw.data.pixels import Encoding, grey_or_rgb, range_of, whole_numbers
from depthlaw.data.unlabelled import open_images
from depthlaw.errors import DepthlawError, require_resnet
from depthlaw.settings.keywords import errors_name_keywords
from depthlaw.settings.reading import AS_FOUND


class Embeddings(NamedTuple):
    embeddings: np.ndarray
    """This is float32 [image, feature], and each row has unit length."""
    names: np.ndarray
    """Each image is named by its path within the folder, or by its row in the array or the file."""


@errors_name_keywords()
def embed(model: str | Path, data: Any, device: str = "auto") -> Embeddings:
    """Returns the embeddings of some images and their names, in the images' own order. No labels are needed.

    `model` is a folder that `depthlaw resnet train` wrote, or a name such as timm/resnet18.a1_in1k. `data` is the path
    of an image, a folder or a file of images, or an array of images. A photo in a folder that cannot be read is left
    out with a warning.
    """
    require_resnet()
    from depthlaw.resnet import encoder as encoding
    from depthlaw.resnet.retrieval import build_index, photos_in

    encoder = encoding.load_encoder(str(model))
    notes = [f"{model} has not finished training, so its embeddings will change."] if encoder.epochs_left else []
    if isinstance(data, str | Path) and photos_in(str(data)):
        index, left_out = build_index(encoder, str(data), device=device)
        rows, names, notes = index.embeddings, index.names, notes + left_out
    else:
        # Images with no labels are kept only for a model that has some class.
        with open_images(data, AS_FOUND, encoder.preprocessing.shape, ["any"], encoder.fit) as images:
            pictures = (picture for piece in images.pieces for picture in _pictures(piece))
            rows, names = encoding.embed(encoder, pictures, device), images.names()
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Embeddings(rows, np.array(names))


def _pictures(piece: Piece) -> Iterator[np.ndarray]:
    """Yields each image as whole pixels. White is an unsigned type's own, or else the first usual one that fits."""
    if piece.images.dtype == object:
        return map(read_photo, piece.images)
    low, high = range_of(piece.source, piece.images)
    if low < 0 or high > 65535:
        raise DepthlawError(
            f"{piece.source}: pixels run from {low:g} to {high:g}. Give them unstandardised, from 0 to 1 or to 255."
        )
    whites = [np.iinfo(piece.images.dtype).max] if piece.images.dtype in (np.uint8, np.uint16) else [1, 255, 65535]
    white = next(each for each in whites if high <= each * 1.001)
    top = max(255, white)
    return iter(whole_numbers(grey_or_rgb(piece.source, piece.images), Encoding(0, white / top, top)))
