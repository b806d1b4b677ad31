"""Stores all that a ResNet needs to resume in one safetensors file, which is thus never half old and half new."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open

from depthlaw.errors import DepthlawError
from depthlaw.resnet.record import ResNetRecord
from depthlaw.store.study import RESNET
from depthlaw.support.files import write_atomically
from depthlaw.support.records import DamagedFileError, parse_record

CHECKPOINT = "checkpoint.safetensors"
MOMENTUM = "momentum."


class Checkpoint(NamedTuple):
    record: ResNetRecord
    weights: dict[str, np.ndarray]
    """This is a `state_dict` of PyTorch's ResNet, whichever engine trained it."""
    momentum: dict[str, np.ndarray]
    """This has the optimizer's state. The names of the fast engines' two moments start with `0.` and `1.`."""

    def save(self, folder: Path) -> None:
        tensors = self.weights | {MOMENTUM + name: tensor for name, tensor in self.momentum.items()}
        tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
        metadata = {"depthlaw": self.record.model_dump_json(), "sha256": weights_sha256(tensors)}
        write_atomically(folder / CHECKPOINT, safetensors.numpy.save(tensors, metadata))
        write_record(self.record, folder)


def write_record(record: ResNetRecord, folder: Path) -> None:
    """Writes a copy of the checkpoint's record, for people and for `depthlaw report`."""
    write_atomically(folder / RESNET, record.model_dump_json(indent=2) + "\n")


def load_checkpoint(path: Path) -> Checkpoint:
    """Loads and checks the checkpoint at `path`, which is its file or the folder that holds it."""
    path = path / CHECKPOINT if path.is_dir() else path
    if not path.is_file():
        raise DepthlawError(f"there is no checkpoint at {path}. Give a folder that `depthlaw resnet train` wrote.")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:  # NumPy lacks some of the types that a file may hold
        raise DamagedFileError(path, "it is not a whole safetensors file") from error
    if "depthlaw" not in metadata:
        raise DepthlawError(f"{path} is not a depthlaw checkpoint. Give a folder that `depthlaw resnet train` wrote.")
    record = parse_record(ResNetRecord, metadata["depthlaw"], path)
    if metadata.get("sha256") != weights_sha256(tensors):
        raise DamagedFileError(path, "its weights do not match their hash")
    momentum = {name.removeprefix(MOMENTUM): tensors.pop(name) for name in list(tensors) if name.startswith(MOMENTUM)}
    return Checkpoint(record, tensors, momentum)


def weights_sha256(tensors: Mapping[str, ArrayLike]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(np.asarray(tensor).tobytes())
    return digest.hexdigest()
