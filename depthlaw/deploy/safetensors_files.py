"""Writes models as safetensors files, and reads them back."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.model.code import ModelCode
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.support.outputs import MODEL_MARK
from depthlaw.support.records import DamagedFileError, parse_record


def as_safetensors(model: Model) -> bytes:
    packed = {name: np.array(array, order="C") for name, array in model.state.tensors.items()}
    card = model.card.model_copy(update={"weights_sha256": _sha256(packed)})
    return safetensors.numpy.save(packed, {MODEL_MARK: card.model_dump_json()})


def read_safetensors(path: Path, code: ModelCode | None) -> Model | None:
    """Reads an exported model. Returns None for a safetensors file that `depthlaw export` did not write."""
    try:
        with safe_open(path, "np") as file:
            if MODEL_MARK not in (metadata := file.metadata() or {}):
                return None
            card = parse_record(Card, metadata[MODEL_MARK], path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:  # NumPy lacks some of the types that a file may hold
        raise DamagedFileError(path, "it is not a whole safetensors file") from error
    card.check_weights(_sha256(tensors), path)
    if not ModuleState(tensors).finite():
        raise DamagedFileError(path, "some of its weights are NaN or infinite")
    is_described = isinstance(card.origin, SweptRun) and not card.origin.settings.family.needs_code
    if not (is_described and isinstance(network := card.network(), LayeredNetwork)):
        return Model(card, ModuleState(tensors), code)
    try:
        return Model(card, Weights.checked(tensors, network))
    except (KeyError, ValueError) as error:
        raise DamagedFileError(path, "its weights do not fit its description") from error


def _sha256(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
