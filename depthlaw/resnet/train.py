"""Trains a ResNet as `depthlaw resnet train` does, and stores a checkpoint after each epoch."""

import math
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from depthlaw import __version__
from depthlaw.data.info import DataInfo
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.sources import load_dataset
from depthlaw.data.splits import split_with_test_set
from depthlaw.engines.pytorch.augment import draw_epoch
from depthlaw.engines.pytorch.devices import COMPILE_FROM_STEPS, choose_device, device_name, threads, usual_precision
from depthlaw.engines.pytorch.hub import from_hub
from depthlaw.engines.pytorch.inputs import Scaler, measure_preprocessing
from depthlaw.engines.pytorch.resnet import count_parameters, folded, seeded_model
from depthlaw.engines.pytorch.trainer import Method, ModuleTrainer, classify
from depthlaw.errors import DepthlawError
from depthlaw.model.limits import MAX_VALUES
from depthlaw.model.linear_head import fit_head
from depthlaw.model.schedule import GROUPS, batch_sizes, learning_rate
from depthlaw.resnet.checkpoint import CHECKPOINT, Checkpoint, load_checkpoint, write_record
from depthlaw.resnet.encoder import features_of
from depthlaw.resnet.record import Epoch, ResNetRecord
from depthlaw.settings.options import CONFIGS, stored_config, valid_part
from depthlaw.settings.reading import Reading
from depthlaw.settings.resnet import Preprocessing, ResNetConfig, load_resnet_config
from depthlaw.store.folders import check_same_settings, default_folder
from depthlaw.store.study import MANIFEST, RESNET
from depthlaw.support.files import exclusive
from depthlaw.support.terminal import counted

SETS_TO_FLIP = ("fashion-mnist", "sample", "cifar10", "cifar100")
NOT_IN_NAMES = {"data", "split", *Reading.model_fields, "device", "precision", "compile", "jobs", "out"}
WARMUP = 0.2
MOST_ENLARGED, LEAST_SIZE = 4, 64
"""By default, images are enlarged for a pretrained model by at most this factor, but to at least this side."""


class Job:
    """One request to train. Making it checks the settings, reads the data and any checkpoint, and writes nothing."""

    def __init__(self, config: str | Path | None = None, **flags: Any) -> None:
        self.config = request = load_resnet_config(config, **flags)
        self.device = choose_device(request.device)
        self.start = from_hub(request.pretrained) if request.pretrained else None
        side = request.size or self.start.preprocessing.shape[0] if self.start else None
        begun = load_checkpoint(request.out).record if request.out and (request.out / CHECKPOINT).exists() else None
        self.dataset = dataset = load_dataset(
            request.data, request.reading(), side, stored=begun.data if begun else None
        )
        split = request.split or (begun.split if begun else "official" if dataset.builtin else "separated")
        request.check_groups_are_kept_by(split)
        self.parts = split_with_test_set(dataset, split, request.n_train)
        _, height, width, channels = dataset.images.shape
        if self.start:
            inputs = self.start.preprocessing.shape[2]
            if channels > inputs:
                raise DepthlawError(f"{request.pretrained} takes grey images, and these are colour. Use another model.")
            architecture = self.start.model.architecture.model_copy(update={"classes": len(dataset.classes)})
            preprocessing = self._pretrained_intake(self.start.preprocessing)
        else:
            architecture = request.architecture(len(dataset.classes), channels, min(height, width))
            preprocessing = measure_preprocessing(dataset, self.parts.train)
        self.parameters = count_parameters(architecture)
        if self.parameters > MAX_VALUES:
            raise DepthlawError(
                f"the model has {self.parameters:,} parameters; the limit is {MAX_VALUES:,}. "
                "Lower --base-width or --layers."
            )
        cores = f", {counted(request.jobs or torch.get_num_threads(), 'thread')}" if self.device.type == "cpu" else ""
        self._flips = dataset.builtin and dataset.name in SETS_TO_FLIP
        self.record = ResNetRecord(
            format=4 if split == "separated" else 3 if split == "stratified" or self.start else 1,
            split=split,
            pretrained=request.pretrained,
            revision=self.start.revision if self.start else None,
            fitted_head=bool(self.start),
            value_range=dataset.value_range,
            pixels=PixelScale.measure(dataset),
            architecture=architecture,
            recipe=request.recipe(self._flips),
            data=DataInfo.of(dataset),
            data_sha256=dataset.identity(split),
            n_train=len(self.parts.train),
            intake=preprocessing,
            precision=usual_precision(self.device) if request.precision == "auto" else request.precision,
            hardware=device_name(self.device) + cores,
            versions={"depthlaw": __version__, "torch": str(torch.__version__)},
        )
        self.folder = request.out or self._default_folder(config)
        self._resume()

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
        name = f"resnet-{Path(config).stem}" if config else "resnet"
        return default_folder(name, changed, self.record.settings(), self._stored_settings)

    def _stored_settings(self, folder: Path) -> dict[str, Any] | None:
        """Returns the settings of the folder's checkpoint, if any. With precision `auto`, either precision fits.

        A checkpoint that this request began without a fitted head fits too, and goes on as it began.
        """
        if (folder / CHECKPOINT).exists():
            either = {"precision": self.record.precision} if self.config.precision == "auto" else {}
            stored = load_checkpoint(folder).record.settings() | either
            return self.record.settings() if stored == self._settings_from_zero() else stored
        if folder.is_file() or (folder / MANIFEST).exists() or (folder / RESNET).exists():
            raise DepthlawError(f"{folder} holds other results, and no checkpoint to resume. Choose another --out.")
        return None

    def _settings_from_zero(self) -> dict[str, Any] | None:
        """Returns the settings that this request has in a fine-tuning checkpoint whose head was not fitted first."""
        if not self.start:
            return None
        others = {"fitted_head": None, "size": self.config.size or self.start.preprocessing.shape[0]}
        return self.record.settings() | dict(self.config.recipe(self._flips, fitted_head=False)) | others

    def _resume(self) -> Checkpoint | None:
        check_same_settings(self.folder, self._stored_settings(self.folder), self.record.settings())
        if not (self.folder / CHECKPOINT).exists():
            return None
        checkpoint = load_checkpoint(self.folder)
        self.record = checkpoint.record
        return checkpoint

    def train(self) -> Generator[tuple[Epoch | None, float], None, None]:
        """Yields after each step: the epoch if one has just been stored, and the share of this call that is done."""
        with exclusive(self.folder), threads(self.config.jobs):
            checkpoint = self._resume()
            recipe, first = self.record.recipe, len(self.record.history)
            if not self.record.epochs_left:
                write_record(self.record, self.folder)
                return
            sizes = batch_sizes(self.record.n_train, recipe.batch, join_lone_image=True)
            done, steps = first * len(sizes), recipe.epochs * len(sizes)
            scaler = Scaler(self.record.intake, self.device)
            trainer = self._trainer(checkpoint, scaler, steps)
            for epoch in range(first, recipe.epochs):
                started, its_steps = time.perf_counter(), range(epoch * len(sizes), (epoch + 1) * len(sizes))
                order, draws = draw_epoch(recipe.seed, epoch, self.record.n_train)
                rates = [[learning_rate(recipe.lr, step, steps, "triangle", WARMUP)] * GROUPS for step in its_steps]
                for step, _ in zip(its_steps, trainer.epoch(order, sizes, rates, draws), strict=True):
                    yield None, (share := (step + 1 - done) / (steps - done))
                yield self._store_epoch(trainer, scaler, started), share

    def _trainer(self, checkpoint: Checkpoint | None, scaler: Scaler, steps: int) -> ModuleTrainer:
        record, compiled = self.record, self.config.compile
        if compiled is None:
            compiled = self.device.type == "cuda" and steps >= COMPILE_FROM_STEPS
        shared = record.recipe.model_dump(include={"weight_decay", "label_smoothing", "shift", "flip", "erase"})
        method = Method(
            "sgd", **shared, bf16=record.precision == "bf16", compiled=compiled, fixed_moments=record.fitted_head
        )
        model = seeded_model(record.architecture, record.recipe.seed)
        images, labels = self.dataset.images[self.parts.train], self.dataset.labels[self.parts.train]
        if self.start and not checkpoint:
            # With a head that is right already, the first steps spoil no features.
            features = features_of(self.start.model, scaler, images).numpy()
            order, _ = draw_epoch(record.recipe.seed, 0, len(labels))
            with threadpool_limits(torch.get_num_threads(), "blas"):
                head = fit_head(features, labels, record.architecture.classes, order)
            fitted = {"fc.weight": torch.tensor(head.weight), "fc.bias": torch.tensor(head.bias)}
            model.load_state_dict(self.start.model.state_dict() | fitted)
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        trainer = ModuleTrainer(model, method, scaler.upload(images), labels, scaler)
        if checkpoint:
            trainer.resume(checkpoint.weights, checkpoint.momentum)
        return trainer

    def _store_epoch(self, trainer: ModuleTrainer, scaler: Scaler, started: float) -> Epoch:
        def accuracy(part: np.ndarray) -> float:
            guesses = classify(folded(trainer.module, self.device), scaler.batches(self.dataset.images[part]))
            return float(np.mean(guesses == self.dataset.labels[part]))

        loss, train_acc = (trainer.totals / self.record.n_train).tolist()
        weights, number = trainer.module.state_dict(), len(self.record.history) + 1
        if not (math.isfinite(loss) and all(tensor.isfinite().all() for tensor in weights.values())):
            raise DepthlawError(f"training diverged in epoch {number}: the loss is not finite. Lower --lr.")
        val_acc = accuracy(self.parts.held_out) if len(self.parts.held_out) else None
        test_acc = accuracy(self.parts.test) if number == self.record.recipe.epochs else None
        epoch = Epoch(loss=loss, train_acc=train_acc, val_acc=val_acc, seconds=round(time.perf_counter() - started, 2))
        self.record = self.record.model_copy(update={"history": (*self.record.history, epoch), "test_acc": test_acc})
        Checkpoint(self.record, weights, trainer.momentum()).save(self.folder)
        return epoch


def train(config: str | Path | None = None, **flags: Any) -> ResNetRecord:
    """Does what `depthlaw resnet train` does, and shows nothing."""
    job = Job(config, **flags)
    for _ in job.train():
        pass
    return job.record
