"""Trains a ResNet as `depthlaw resnet train` does, and stores a checkpoint after each epoch."""

import math
import time
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from depthlaw.data.info import DataInfo
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_with_test_set
from depthlaw.errors import DepthlawError, require_resnet, require_torch
from depthlaw.model.limits import MAX_VALUES
from depthlaw.resnet.as_layers import layered
from depthlaw.resnet.checkpoint import CHECKPOINT, Checkpoint, load_checkpoint, write_record
from depthlaw.resnet.learner import Learner, Part
from depthlaw.resnet.on_engine import EngineLearner, muon_recipe, square_intake
from depthlaw.resnet.record import Epoch, ResNetRecord
from depthlaw.settings.options import CONFIGS, stored_config, valid_part
from depthlaw.settings.reading import Reading
from depthlaw.settings.resnet import (
    FINE_TUNING,
    FINE_TUNING_FROM_ZERO,
    Architecture,
    Preprocessing,
    ResNetConfig,
    load_resnet_config,
)
from depthlaw.store.folders import check_same_settings, default_folder
from depthlaw.store.study import MANIFEST, RESNET
from depthlaw.support.files import exclusive

SETS_TO_FLIP = ("fashion-mnist", "sample", "cifar10", "cifar100")
NOT_IN_NAMES = {"data", "split", *Reading.model_fields, "device", "precision", "compile", "jobs", "out"}
MOST_ENLARGED, LEAST_SIZE = 4, 64
"""By default, images are enlarged for a pretrained model by at most this factor, but to at least this side."""


class Job:
    """One request to train. Making it checks the settings, reads the data and any checkpoint, and writes nothing."""

    def __init__(self, config: str | Path | None = None, **flags: Any) -> None:
        self.config = request = load_resnet_config(config, **flags)
        self.start = None
        if request.pretrained:
            require_resnet()
            from depthlaw.engines.pytorch.hub import from_hub

            self.start = from_hub(request.pretrained)
        side = request.size or self.start.preprocessing.shape[0] if self.start else None
        begun = load_checkpoint(request.out).record if request.out and (request.out / CHECKPOINT).exists() else None
        self.dataset = dataset = load_dataset(
            request.data, request.reading(), side, stored=begun.data if begun else None
        )
        split = request.split or (begun.split if begun else "official" if dataset.builtin else "separated")
        request.check_groups_are_kept_by(split)
        self.parts = split_with_test_set(dataset, split, request.n_train)
        self._flips = dataset.builtin and dataset.name in SETS_TO_FLIP
        for_pytorch, train = request.needs_pytorch_for(min(dataset.images.shape[1:3])), self.parts.train
        if for_pytorch and request.optimizer == "muon":
            raise DepthlawError(f"{for_pytorch} needs PyTorch, which trains with sgd. Leave out --optimizer.")
        if for_pytorch:
            require_torch(for_pytorch)
            recipe = request.recipe(flip=self._flips, **FINE_TUNING if self.start else {})
        else:
            recipe = muon_recipe(request, len(train), self._flips)
        architecture, intake = self._model(bool(for_pytorch))
        self.record = ResNetRecord(
            format=4 if split == "separated" or not for_pytorch else 3 if split == "stratified" or self.start else 1,
            split=split,
            pretrained=request.pretrained,
            revision=self.start.revision if self.start else None,
            fitted_head=bool(self.start),
            value_range=dataset.value_range,
            pixels=PixelScale.measure(dataset),
            architecture=architecture,
            recipe=recipe,
            data=DataInfo.of(dataset),
            data_sha256=dataset.identity(split),
            n_train=len(train),
            intake=intake,
            precision="bf16" if request.precision == "bf16" else "fp32",
            hardware="",
            versions={},
        )
        self.folder = request.out or self._default_folder(config)
        is_new = not self._resume()
        self.learner = self._learner()
        self.provenance = self.learner.provenance()
        """Where this call trains. A checkpoint's record says where it began."""
        if is_new:
            self.record = self.record.model_copy(update=self.provenance)

    def _model(self, on_pytorch: bool) -> tuple[Architecture, Preprocessing]:
        """Returns the network and how images enter it, and counts its `parameters`."""
        dataset, (height, width, channels) = self.dataset, self.dataset.images.shape[1:]
        if not self.start:
            architecture = self.config.architecture(len(dataset.classes), channels, min(height, width))
        elif channels > self.start.preprocessing.shape[2]:
            raise DepthlawError(f"{self.config.pretrained} takes grey images, and these are colour. Use another model.")
        else:
            architecture = self.start.model.architecture.model_copy(update={"classes": len(dataset.classes)})
        if on_pytorch:
            from depthlaw.engines.pytorch.inputs import measure_preprocessing
            from depthlaw.engines.pytorch.resnet import count_parameters

            own = self.start and self._pretrained_intake(self.start.preprocessing)
            intake, self.parameters = (
                own or measure_preprocessing(dataset, self.parts.train),
                count_parameters(architecture),
            )
        else:
            network = layered(architecture, intake := square_intake(dataset, self.parts.train))
            assert network
            self.parameters = network.values
        if self.parameters > MAX_VALUES:
            raise DepthlawError(
                f"the model has {self.parameters:,} parameters; the limit is {MAX_VALUES:,}. "
                "Lower --base-width or --layers."
            )
        return architecture, intake

    def _learner(self) -> Learner:
        if self.record.recipe.optimizer == "muon":
            return EngineLearner(self.record, self.dataset, self.parts, self.config.device, self.config.jobs)
        require_torch("a checkpoint that PyTorch began")
        from depthlaw.resnet.on_pytorch import PyTorchLearner

        return PyTorchLearner(self.dataset, self.parts, self.config, self.start.model if self.start else None)

    def _pretrained_intake(self, own: Preprocessing) -> Preprocessing:
        """Returns how images enter a pretrained model. Small ones do best if enlarged smoothly, and not too far."""
        shorter = min(self.dataset.images.shape[1:3])
        side = self.config.size or min(own.shape[0], max(LEAST_SIZE, MOST_ENLARGED * shorter))
        resizing = "bicubic" if side >= 2 * shorter else "bilinear"
        return own.model_copy(update={"shape": (side, side, own.shape[2]), "crop": 1.0, "resizing": resizing})

    def _default_folder(self, config: str | Path | None) -> Path:
        base = valid_part(ResNetConfig, stored_config(config, CONFIGS / "resnet"))
        changed: dict[str, Any] = {"data": self.dataset.name} if self.config.data != base.data else {}
        changed |= {key: value for key, value in self.config if value != getattr(base, key) and key not in NOT_IN_NAMES}
        if self.config.optimizer == "sgd" and "optimizer" in self.config.model_fields_set - base.model_fields_set:
            changed["optimizer"] = "sgd"
        name = f"resnet-{Path(config).stem}" if config else "resnet"
        return default_folder(name, changed, self.record.settings(), self._stored_settings)

    def _stored_settings(self, folder: Path) -> dict[str, Any] | None:
        """Returns the settings of the folder's checkpoint, if any. With precision `auto`, either precision fits.

        A checkpoint that this request began under earlier defaults fits too, and goes on as it began.
        """
        if (folder / CHECKPOINT).exists():
            either = {"precision": self.record.precision} if self.config.precision == "auto" else {}
            stored = load_checkpoint(folder).record.settings() | either
            return self.record.settings() if stored == self._earlier_settings() else stored
        if folder.is_file() or (folder / MANIFEST).exists() or (folder / RESNET).exists():
            raise DepthlawError(f"{folder} holds other results, and no checkpoint to resume. Choose another --out.")
        return None

    def _earlier_settings(self) -> dict[str, Any]:
        """Returns the settings that this request has in a checkpoint of SGD, or of fine-tuning with no fitted head."""
        recipe = self.config.recipe(flip=self._flips, **FINE_TUNING_FROM_ZERO if self.start else {})
        size = self.start and (self.config.size or self.start.preprocessing.shape[0])
        return self.record.settings() | dict(recipe) | {"fitted_head": None, "size": size}

    def _resume(self) -> Checkpoint | None:
        check_same_settings(self.folder, self._stored_settings(self.folder), self.record.settings())
        if not (self.folder / CHECKPOINT).exists():
            return None
        checkpoint = load_checkpoint(self.folder)
        self.record = checkpoint.record
        return checkpoint

    def train(self) -> Generator[tuple[Epoch | None, float], None, None]:
        """Yields as it goes: the epoch if one has just been stored, and the share of this call that is done."""
        with exclusive(self.folder):
            checkpoint = self._resume()
            first, left = len(self.record.history), self.record.epochs_left
            if not left:
                write_record(self.record, self.folder)
                return
            self.learner.start(self.record, checkpoint)
            for done in range(left):
                started = time.perf_counter()
                with closing(self.learner.epoch(first + done)) as shares:
                    for share in shares:
                        yield None, (done + share) / left
                yield self._store_epoch(started), (done + 1) / left

    def _accuracy(self, part: Part) -> float | None:
        labels = self.dataset.labels[getattr(self.parts, part)]
        return float(np.mean(self.learner.guesses(part) == labels)) if len(labels) else None

    def _store_epoch(self, started: float) -> Epoch:
        (loss, train_acc), number = self.learner.outcome, len(self.record.history) + 1
        checkpoint = self.learner.checkpoint(self.record)
        if not (math.isfinite(loss) and all(np.isfinite(tensor).all() for tensor in checkpoint.weights.values())):
            raise DepthlawError(f"training diverged in epoch {number}: the loss is not finite. Lower --lr.")
        val_acc, test_acc = self._accuracy("held_out"), self._accuracy("test") if self.record.epochs_left == 1 else None
        epoch = Epoch(loss=loss, train_acc=train_acc, val_acc=val_acc, seconds=round(time.perf_counter() - started, 2))
        self.record = self.record.model_copy(update={"history": (*self.record.history, epoch), "test_acc": test_acc})
        checkpoint._replace(record=self.record).save(self.folder)
        return epoch


def train(config: str | Path | None = None, **flags: Any) -> ResNetRecord:
    """Does what `depthlaw resnet train` does, and shows nothing."""
    job = Job(config, **flags)
    for _ in job.train():
        pass
    return job.record
