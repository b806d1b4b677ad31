"""Images for a trained model: every one of them, in order and by name, with labels only where they have them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthlaw.data.bounds import MAX_IMAGES, check_at_most
from depthlaw.data.formats.photo_sets import decode_photos
from depthlaw.data.formats.photos import fit_pixels
from depthlaw.data.formats.reading import read_path
from depthlaw.data.framing import Framing, fit_for
from depthlaw.data.labels import label_names
from depthlaw.data.names import Role
from depthlaw.data.objects import are_photos, as_array, is_dataset, is_photo, pieces_of, stacked
from depthlaw.data.pieces import Ledger, Piece, same_role
from depthlaw.data.pixel_scale import BYTE, PixelScale, Range
from depthlaw.data.pixels import Encoding, channels_last, flat_shape, grey_or_rgb, range_of, whole_numbers
from depthlaw.data.sources import check_exists, is_builtin, load_dataset
from depthlaw.settings.reading import Fit, Reading

Shape = tuple[int, int, int]
BATCH_VALUES = 1 << 19
DECODED_VALUES = 1 << 25
"""Photos are decoded about this many values at a time, so that memory does not grow with their number."""


class Intake(NamedTuple):
    """How images are brought to a model."""

    shape: Shape
    pixels: PixelScale
    given: Range | None
    """The images' black and white, if the user has named them."""


@dataclass(frozen=True)
class NamedImages:
    pieces: list[Piece]
    ledger: Ledger

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def names(self) -> list[str]:
        names: list[str] = []
        for piece in self.pieces:
            prefix = f"{Path(piece.images_source or piece.source).name} " if self.pieces[1:] else ""
            files = piece.images.tolist() if piece.images.dtype == object else []
            names += ["/".join(file.route) for file in files] or [f"{prefix}{row}" for row in range(len(piece))]
        return names

    def labels(self) -> list[str]:
        return [piece.titles.get(label, label) for piece in self.pieces for label in piece.labels]

    def notes(self) -> list[str]:
        """What was changed or left out. The list is complete only once every batch has been read."""
        return list(dict.fromkeys(self.ledger.notes))

    def batches(self, intake: Intake) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields some images' numbers, and those images as float32 [image, channel, row, column] from 0 to 1."""
        start = 0
        for piece in self.pieces:
            photos = piece.images.dtype == object
            blocks = math.ceil(len(piece) * math.prod(intake.shape) / DECODED_VALUES) if photos else 1
            # A block takes every nth photo, so that it shows the scale of the whole and not that of one class.
            for first in range(min(blocks, len(piece))):
                values = piece.images[first::blocks]
                if photos:
                    values = decode_photos(piece.source, values.tolist(), self.ledger)
                numbers = start + np.arange(first, len(piece), blocks)
                for rows, batch in self._converted(piece.source, values, photos, intake):
                    yield numbers[rows], batch
            start += len(piece)

    def _converted(
        self, source: str, values: np.ndarray, photos: bool, intake: Intake
    ) -> Iterator[tuple[slice, np.ndarray]]:
        range_of(source, values)  # refuses values that are not finite numbers
        values, own = channels_last(source, values), intake.pixels.range
        # A fourth channel is opacity, which says nothing of the scale.
        found = intake.given or intake.pixels.range_for(source, values[..., :3], photos)
        if found != own:
            self.ledger.note(f"The pixels were converted from a scale of {found} to the model's {own}.")
        if values.shape[1:3] != intake.shape[:2]:
            self.ledger.note(self.ledger.framing.note(intake.shape[:2]))
        top = 255 if found == BYTE and values.dtype.kind != "f" else 65535
        step = max(1, BATCH_VALUES // max(values[0].size, math.prod(intake.shape)))
        for rows in (slice(at, at + step) for at in range(0, len(values), step)):
            whole = grey_or_rgb(source, whole_numbers(values[rows], Encoding(found.black, found.span / top, top)))
            fitted = [fit_pixels(each, intake.shape, self.ledger.framing.fit) for each in whole]
            batch = np.stack(fitted) / np.float32(np.iinfo(fitted[0].dtype).max)
            yield rows, np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)


@contextmanager
def open_images(
    data: Any, reading: Reading, shape: Shape, classes: Sequence[str], fit: Fit | None
) -> Iterator[NamedImages]:
    """Opens a name, a path, a dataset, some images or (images, labels), for a model with these facts in its card."""
    ledger = Ledger(classes, framing=Framing(fit_for(reading.fit, fit), size=shape[:2]))
    with ExitStack() as stack:
        if is_dataset(data) and not is_photo(data):
            pieces = pieces_of("the dataset", data, reading, ledger)
        elif not isinstance(data, str | Path):
            pieces = [_piece_of_images(data, shape, ledger)]
        elif is_builtin(str(data)):
            dataset = load_dataset(str(data), reading)
            names = np.array(dataset.classes, object)[dataset.labels]
            pieces = [Piece(dataset.name, dataset.images, names, same_role(Role.TEST, len(names)))]
        else:
            pieces = read_path(check_exists(Path(data).expanduser()), reading, ledger, stack)
        images = NamedImages(pieces, ledger)
        check_at_most(data if isinstance(data, str | Path) else "the array", len(images), MAX_IMAGES, "images")
        yield images


def _piece_of_images(data: Any, shape: Shape, ledger: Ledger) -> Piece:
    images, labels = data if isinstance(data, tuple) and len(data) == 2 and not is_photo(data[1]) else (data, None)
    names = None if labels is None else label_names("the labels", np.atleast_1d(as_array("the labels", labels)))
    if is_photo(images) or are_photos(images):
        images = stacked("the images", [images] if is_photo(images) else images, ledger)
    else:
        images = as_array("the images", images)
        if images.ndim in (1, 2, 3) and images.dtype.kind in "buif" and images.size:
            is_one = _is_one_image(images, shape) if names is None else len(names) == 1 < len(images)
            images = images[None] if is_one else images
    if names is None:
        names = np.full(images.shape[:1] or 0, "", object)
    return Piece("the array", images, names, same_role(Role.TEST, len(names)))


def _is_one_image(array: np.ndarray, shape: tuple[int, int, int]) -> bool:
    if array.ndim == 1 or array.shape in (shape, shape[:2]):
        return True
    if array.ndim == 2:
        return not _has_flat_images(array, shape)
    if array.shape[2] in (1, 3, 4) and array.shape[1:] != shape[:2]:
        return True
    # Three planes are the colours of one image, or three grey images.
    return len(array) == 3 and (shape[2] == 3 or (array.shape[1:] != shape[:2] and _planes_share_edges(array)))


def _has_flat_images(array: np.ndarray, shape: tuple[int, int, int]) -> bool:
    """Whether each row is an image. A picture is rougher when it is read the wrong way."""
    if not (flat := flat_shape(array.shape[1])):
        return False
    side, channels = flat
    if len(array) == 1 or ((side, side) == shape[:2] and len(array) != array.shape[1]):
        return True
    rows = array[:1000].astype(np.float32)
    as_rows = min(np.abs(rows[:, step:] - rows[:, :-step]).mean() for step in (side, side * channels))
    return bool(as_rows < np.abs(np.diff(rows, axis=0)).mean())


def _planes_share_edges(planes: np.ndarray) -> bool:
    edges = np.diff(planes.astype(np.float32), axis=2).reshape(3, -1)
    with np.errstate(all="ignore"):
        return bool(np.corrcoef(edges).min() > 0.7)
