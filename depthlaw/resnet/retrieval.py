"""Builds an index of embeddings, stores it, and searches it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from pydantic import ConfigDict
from safetensors import SafetensorError, safe_open

from depthlaw.data.dataset import Dataset
from depthlaw.data.formats.listing import File, list_folder
from depthlaw.data.formats.photos import fit_pixels, is_photo, read_photo
from depthlaw.data.sources import is_builtin, load_dataset
from depthlaw.engines.pytorch.precision import true_fp32
from depthlaw.errors import DepthlawError
from depthlaw.resnet.devices import batch_for, choose_device
from depthlaw.resnet.fold import Embedder
from depthlaw.resnet.inputs import Scaler, channels_first
from depthlaw.resnet.neighbours import top_k
from depthlaw.resnet.pretrained import Encoder
from depthlaw.settings.reading import AS_FOUND, Reading
from depthlaw.store.records import DamagedFileError, Record, parse_record
from depthlaw.support.files import write_atomically
from depthlaw.support.terminal import printable

MARK = "depthlaw-index"


class IndexRecord(Record, Reading):
    model_config = ConfigDict(extra="ignore")

    format: int = 1
    model: str
    fingerprint: str
    source: str
    """A built-in dataset's name, or an absolute path."""
    data_sha256: str | None
    """None for a folder of images."""


@dataclass(frozen=True, eq=False)
class Index:
    record: IndexRecord
    names: list[str]
    """Paths within the folder, or each image's number and class."""
    embeddings: np.ndarray

    def save(self, path: Path) -> None:
        names = np.frombuffer("\0".join(self.names).encode(errors="surrogateescape"), np.uint8)
        tensors = {"embeddings": self.embeddings, "names": names}
        write_atomically(path, safetensors.numpy.save(tensors, {MARK: self.record.model_dump_json()}))


class Neighbour(NamedTuple):
    row: int
    name: str
    score: float


def load_index(path: Path) -> Index:
    not_one = DepthlawError(f"{path} is not a whole index. Give a file that `depthlaw resnet embed` wrote.")
    if not path.is_file():
        raise not_one
    try:
        with safe_open(path, "np") as file:
            record = parse_record(IndexRecord, (file.metadata() or {})[MARK], path)
            names = file.get_tensor("names").tobytes().decode(errors="surrogateescape").split("\0")
            index = Index(record, names, file.get_tensor("embeddings"))
    except (SafetensorError, KeyError) as error:
        raise not_one from error
    if len(names) != len(index.embeddings):
        raise DamagedFileError(path, "its names do not match its embeddings")
    return index


def check_replaceable(path: Path) -> None:
    """Only an index may be overwritten by another."""
    if path.exists():
        try:
            load_index(path)
        except DepthlawError:
            raise DepthlawError(f"{path} exists and is not an index. Choose another --out.") from None


@torch.inference_mode()
@true_fp32()
def embed(encoder: Encoder, pictures: Iterable[np.ndarray], device: str | torch.device = "auto") -> np.ndarray:
    """Pictures are [row, column, channel] pixels of any size. The encoder's own model is left as it is."""
    intake, target = encoder.intake, choose_device(device)
    embedder, scaler = Embedder(encoder.model, target), Scaler(intake, target)
    fitted = (fit_pixels(picture, intake.shape, intake.crop, intake.resampling) for picture in pictures)
    parts = [torch.empty(0, encoder.model.fc.in_features)]
    while batch := list(islice(fitted, batch_for(target, *intake.shape[:2]))):
        if len({picture.dtype for picture in batch}) > 1:
            batch = [picture * np.uint16(257) if picture.dtype == np.uint8 else picture for picture in batch]
        parts.append(embedder(channels_first(scaler(scaler.upload(np.stack(batch))))).cpu())
    return torch.cat(parts).numpy()


def build_index(
    encoder: Encoder,
    data: str,
    reading: Reading = AS_FOUND,
    device: str | torch.device = "auto",
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[Index, list[str]]:
    """Of a dataset, or of every image under a folder. Also gives sentences on what it left out."""
    folder = Path(data).expanduser()
    files = list(filter(is_photo, list_folder(folder))) if folder.is_dir() and not is_builtin(data) else []
    dataset = None if files else load_dataset(data, reading)
    names: list[str] = []
    unreadable: list[str] = []

    def photos() -> Iterator[np.ndarray]:
        for number, file in enumerate(files):
            progress(number / len(files))
            try:
                yield read_photo(file)
                names.append("/".join(file.route))
            except DepthlawError as error:
                unreadable.append(str(error))

    def rows(dataset: Dataset) -> Iterator[np.ndarray]:
        for number, label in enumerate(dataset.labels):
            progress(number / len(dataset))
            names.append(f"image {number} ({dataset.classes[label]})")
            yield dataset.images[number]

    embeddings = embed(encoder, rows(dataset) if dataset else photos(), device)
    if not names:
        raise DepthlawError(f"no image in {data} could be read. {unreadable[0]}")
    record = IndexRecord(
        model=printable(encoder.source),
        fingerprint=encoder.fingerprint(),
        source=data if is_builtin(data) else printable(folder.resolve()),
        data_sha256=dataset.sha256 if dataset else None,
        **reading.changed(),
    )
    return Index(record, names, embeddings), [
        *(dataset.notes if dataset else ()),
        *(f"Left out: {each}" for each in unreadable),
    ]


def search(
    index: Index, encoder: Encoder, queries: Sequence[Path], k: int, device: str | torch.device = "auto"
) -> list[list[Neighbour]]:
    """Each query image's nearest neighbours, best first."""
    if encoder.fingerprint() != index.record.fingerprint:
        raise DepthlawError(
            f"the index was made with other weights ({index.record.model}, as it was then) than {encoder.source} has. "
            "Give that --model, or embed again."
        )
    scores, rows = top_k(index.embeddings, embed(encoder, map(read_photo, map(File.at, queries)), device), k)
    return [
        [Neighbour(row, index.names[row], score) for row, score in zip(*found, strict=True)]
        for found in zip(rows.tolist(), scores.tolist(), strict=True)
    ]
