"""Loads one of timm's ResNets from the Hugging Face Hub."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from depthlaw.engines.pytorch.resnet import ResNet, model_with
from depthlaw.errors import DepthlawError
from depthlaw.model.pretrained import EXAMPLE, TIMM_RESNETS, unsupported
from depthlaw.settings.resnet import Architecture, Preprocessing

WEIGHTS = "model.safetensors"
STANDARD = {
    "global_pool": "avg",
    "output_stride": 32,
    "cardinality": 1,
    "base_width": 64,
    "stem_width": 64,
    "stem_type": "",
    "replace_stem_pool": False,
    "block_reduce_first": 1,
    "down_kernel_size": 1,
    "avg_down": False,
    "channels": [64, 128, 256, 512],
    "act_layer": "relu",
    "aa_layer": None,
    "block_args": None,
}
"""With these values of its arguments, timm builds the same network as `ResNet`."""
FOLLOWED = {"layers", "in_chans", "num_classes", "drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}
"""These arguments may have any value, since the network is built to fit them or they act only in training."""


class Pretrained(NamedTuple):
    model: ResNet
    preprocessing: Preprocessing
    revision: str | None


def _download(name: str, file: str, revision: str | None) -> Path:
    """A model's file, at a commit or else at its main branch. The Hub is asked only if the cache lacks it."""
    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision))
    except Exception as error:  # the Hub's client raises its HTTP library's errors, which differ between versions
        raise DepthlawError(
            f"the {file} of {name} could not be had from Hugging Face ({type(error).__name__}). "
            f"Check the name, such as {EXAMPLE}, and the network."
        ) from error


def _revision_of(path: Path) -> str | None:
    """The cache keeps each commit's files in a folder that is named by its hash."""
    return path.parent.name if re.fullmatch(r"[0-9a-f]{40}", path.parent.name) else None


def weights_identity(name: str, revision: str | None = None) -> tuple[str, str | None]:
    """Returns the hash of a model's weights, as the Hub shows it, and their commit. They are downloaded if need be."""
    with (path := _download(name, WEIGHTS, revision)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), _revision_of(path)


def _check_standard(name: str, arguments: dict[str, Any]) -> None:
    """Refuses timm's other arguments, many of which change what a network computes but no shape of its weights."""
    for key, value in arguments.items():
        if key not in FOLLOWED and (key, value) not in STANDARD.items():
            raise DepthlawError(
                f"{name} was built with {key}={str(value)[:40]}, which depthlaw's ResNet lacks. Try {EXAMPLE}."
            )


def from_hub(name: str, revision: str | None = None) -> Pretrained:
    try:
        config = json.loads((path := _download(name, "config.json", revision)).read_bytes())
        if not re.fullmatch(TIMM_RESNETS, config["architecture"]):
            raise unsupported(name)
        card, arguments = config["pretrained_cfg"], config.get("model_args") or {}
        _check_standard(name, {"global_pool": config.get("global_pool", "avg")} | arguments)
        channels, height, width = card["input_size"]
        preprocessing = Preprocessing(
            shape=(height, width, channels),
            mean=card["mean"],
            sd=card["std"],
            crop=card["crop_pct"],
            resampling=card["interpolation"],
        )
        weights = safetensors.torch.load_file(_download(name, WEIGHTS, revision := _revision_of(path)))
        shape = {"inputs": weights["conv1.weight"].shape[1], "layers": arguments.get("layers")}
        architecture = Architecture.named(config["architecture"], classes=len(weights.get("fc.bias", [0])), **shape)
        if "fc.bias" not in weights:  # a model with no head gives embeddings, and logits of zero
            features = 512 if architecture.block == "basic" else 2048
            weights |= {"fc.weight": torch.zeros(1, features), "fc.bias": torch.zeros(1)}
        model = model_with(architecture, weights)
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise unsupported(name) from error
    return Pretrained(model, preprocessing, revision)
