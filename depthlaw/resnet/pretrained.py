"""A model to embed with: a checkpoint, or one of timm's ResNets on the Hugging Face Hub."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError

from depthlaw.errors import DepthlawError
from depthlaw.resnet.checkpoint import load_checkpoint, model_with, weights_sha256
from depthlaw.resnet.config import Architecture
from depthlaw.resnet.model import ResNet
from depthlaw.resnet.record import Intake

EXAMPLE = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class Encoder:
    source: str
    """A Hub name, or an absolute path."""
    model: ResNet
    intake: Intake

    def fingerprint(self) -> str:
        """Equal for two encoders exactly when their embeddings can be compared."""
        return hashlib.sha256(
            (weights_sha256(self.model.state_dict()) + self.intake.model_dump_json()).encode()
        ).hexdigest()


def load_encoder(source: str) -> Encoder:
    path = Path(source)
    # A folder under results/ looks like a Hub name, but is never one.
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not path.exists() and path.parts[0] != "results":
        return _from_hub(source)
    checkpoint = load_checkpoint(path)
    record = checkpoint.record
    return Encoder(str(path.resolve()), model_with(record.architecture, checkpoint.weights), record.intake)


def _download(name: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the Hub's client raises its HTTP library's errors, which differ between versions
        raise DepthlawError(
            f"{name} is not a folder here, and its {file} could not be had from Hugging Face ({type(error).__name__}). "
            f"Check the name, such as {EXAMPLE}, and the network."
        ) from error


def _from_hub(name: str) -> Encoder:
    unsupported = DepthlawError(f"{name} is not a timm ResNet-18, 34, 50, 101 or 152. Try {EXAMPLE}.")
    try:
        config = json.loads(_download(name, "config.json").read_bytes())
        if not re.fullmatch("resnet(18|34|50|101|152)", config["architecture"]):
            raise unsupported
        card = config["pretrained_cfg"]
        channels, height, width = card["input_size"]
        intake = Intake(
            shape=(height, width, channels),
            mean=card["mean"],
            sd=card["std"],
            crop=card["crop_pct"],
            resampling=card["interpolation"],
        )
        architecture = Architecture.named(config["architecture"], classes=config["num_classes"], inputs=channels)
        model = model_with(architecture, safetensors.torch.load_file(_download(name, "model.safetensors")))
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise unsupported from error
    return Encoder(name, model, intake)
