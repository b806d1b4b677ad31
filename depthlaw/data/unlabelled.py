"""Images for a trained model: every one of them, in order and by name, with labels only where they have them."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthlaw.data.formats.photo_sets import decode_photos
from depthlaw.data.formats.photos import fit_pixels
from depthlaw.data.formats.reading import read_path
from depthlaw.data.labels import label_names
from depthlaw.data.names import Role
from depthlaw.data.pieces import Ledger, Piece, same_role
from depthlaw.data.pixels import pixels_like
from depthlaw.data.sources import as_array, check_exists, is_builtin, load_dataset
from depthlaw.settings.reading import Reading

Shape = tuple[int, int, int]


class NamedImages(NamedTuple):
    names: list[str]
    pixels: np.ndarray
    """[image, row, column, channel] in the model's shape, as uint8 or uint16."""
    labels: list[str]
    notes: list[str]


def read_images(
    data: Any, reading: Reading, shape: Shape, value_range: tuple[float, float], classes: Sequence[str]
) -> NamedImages:
    """`data` is a name, a path, an array of images, or (images, labels). The rest describes the model's own data."""
    ledger = Ledger(classes)
    with ExitStack() as stack:
        if not isinstance(data, str | Path):
            images, labels = data if isinstance(data, tuple) else (data, None)
            images = as_array("the images", images)
            images = images[None] if images.shape in (shape, shape[:2]) else images
            names = (
                np.full(len(images), "", object)
                if labels is None
                else label_names("the labels", as_array("the labels", labels))
            )
            pieces = [Piece("the array", images, names, same_role(Role.TEST, len(names)))]
        elif is_builtin(str(data)):
            dataset = load_dataset(str(data), reading)
            names = np.array(dataset.classes, object)[dataset.labels]
            pieces = [Piece(dataset.name, dataset.images, names, same_role(Role.TEST, len(names)))]
        else:
            pieces = read_path(check_exists(Path(data).expanduser()), reading, ledger, stack)
        named, pixels, given = [], [], []
        for piece in pieces:
            files = piece.images.tolist() if piece.images.dtype == object else []
            values = decode_photos(piece.source, files, ledger, shape[:2]) if files else piece.images
            pixels += [fit_pixels(each, shape) for each in pixels_like(piece.source, values, value_range)]
            prefix = f"{Path(piece.source.partition(' with ')[0]).name} " if pieces[1:] else ""
            named += ["/".join(file.route) for file in files] or [f"{prefix}{row}" for row in range(len(piece))]
            given += [piece.titles.get(label, label) for label in piece.labels]
    if len({each.dtype for each in pixels}) > 1:
        pixels = [each * np.uint16(257) if each.dtype == np.uint8 else each for each in pixels]
    return NamedImages(named, np.stack(pixels), given, ledger.notes)
