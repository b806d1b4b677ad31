"""Trains a ResNet, with a checkpoint each epoch."""

import math
import time
from collections.abc import Generator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthlaw import __version__
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.sources import load_dataset
from depthlaw.engines.pytorch.resnet import count_parameters, seeded_model
from depthlaw.errors import DepthlawError
from depthlaw.model.limits import MAX_VALUES
from depthlaw.resnet.augment import augment, draw
from depthlaw.resnet.checkpoint import CHECKPOINT, Checkpoint, load_checkpoint, write_record
from depthlaw.resnet.devices import COMPILE_FROM_STEPS, choose_device, device_name, usual_precision
from depthlaw.resnet.evaluate import classify
from depthlaw.resnet.inputs import Scaler, measure_preprocessing, split_for_resnet
from depthlaw.resnet.pretrained import from_hub
from depthlaw.resnet.record import Epoch, ResNetRecord
from depthlaw.resnet.stepper import Stepper, rate_at
from depthlaw.settings.options import CONFIGS, stored_config, valid_part
from depthlaw.settings.reading import Reading
from depthlaw.settings.resnet import ResNetConfig, load_resnet_config
from depthlaw.store.folders import check_same_settings, default_folder, exclusive
from depthlaw.store.records import DataInfo
from depthlaw.store.study import MANIFEST, RESNET

MIRRORED = ("fashion-mnist", "sample", "cifar10", "cifar100")
NOT_IN_NAMES = {"data", "split", *Reading.model_fields, "device", "precision", "compile", "out"}


def batch_edges(images: int, batch: int) -> list[int]:
    """A last batch of one image joins the one before, since BatchNorm cannot train on it."""
    return [*range(0, images - 1, batch), images]


class Job:
    """A checked request. Making one reads the data and any checkpoint, and writes nothing."""

    def __init__(self, config: str | Path | None = None, **flags: Any) -> None:
        self.config = request = load_resnet_config(config, **flags)
        self.device = choose_device(request.device)
        self.start = from_hub(request.pretrained) if request.pretrained else None
        side = request.size or self.start.intake.shape[0] if self.start else None
        self.dataset = dataset = load_dataset(request.data, request.reading(), side)
        begun = load_checkpoint(request.out).record if request.out and (request.out / CHECKPOINT).exists() else None
        split = request.split or (begun.split if begun else "official" if dataset.builtin else "stratified")
        if request.group_column and split != "stratified":
            raise DepthlawError(f"the {split} split would ignore group_column. Give --split stratified.")
        self.parts = split_for_resnet(dataset, split, request.n_train)
        _, height, width, channels = dataset.images.shape
        if self.start:
            inputs = self.start.intake.shape[2]
            if channels > inputs:
                raise DepthlawError(
                    f"{request.pretrained} takes grey images, and these are colour. Give another model."
                )
            architecture = self.start.model.architecture.model_copy(update={"classes": len(dataset.classes)})
            preprocessing = self.start.intake.model_copy(update={"shape": (side, side, inputs), "crop": 1.0})
        else:
            architecture = request.architecture(len(dataset.classes), channels, min(height, width))
            preprocessing = measure_preprocessing(dataset, self.parts.train)
        self.parameters = count_parameters(architecture)
        if self.parameters > MAX_VALUES:
            raise DepthlawError(
                f"the model has {self.parameters:,} parameters; the limit is {MAX_VALUES:,}. "
                "Lower --base-width or --layers."
            )
        self.record = ResNetRecord(
            format=3 if split == "stratified" else 2 if self.start else 1,
            split=split,
            pretrained=request.pretrained,
            value_range=dataset.value_range,
            pixels=PixelScale.measure(dataset),
            architecture=architecture,
            recipe=request.recipe(flip=dataset.builtin and dataset.name in MIRRORED),
            data=DataInfo.of(dataset),
            data_sha256=dataset.identity(split),
            n_train=len(self.parts.train),
            intake=preprocessing,
            precision=usual_precision(self.device) if request.precision == "auto" else request.precision,
            hardware=device_name(self.device),
            versions={"depthlaw": __version__, "torch": str(torch.__version__)},
        )
        self.folder = request.out or self._default_folder(config)
        self._resume()

    def _default_folder(self, config: str | Path | None) -> Path:
        base = valid_part(ResNetConfig, stored_config(config, CONFIGS / "resnet"))
        changed: dict[str, Any] = {"data": self.dataset.name} if self.config.data != base.data else {}
        changed |= {key: value for key, value in self.config if value != getattr(base, key) and key not in NOT_IN_NAMES}
        name = f"resnet-{Path(config).stem}" if config else "resnet"
        return default_folder(name, changed, self.record.settings(), self._stored_settings)

    def _stored_settings(self, folder: Path) -> dict[str, Any] | None:
        """With precision `auto`, a checkpoint of either precision fits, and goes on in its own."""
        if (folder / CHECKPOINT).exists():
            either = {"precision": self.record.precision} if self.config.precision == "auto" else {}
            return load_checkpoint(folder).record.settings() | either
        if folder.is_file() or (folder / MANIFEST).exists() or (folder / RESNET).exists():
            raise DepthlawError(f"{folder} holds other results, and no checkpoint to resume. Choose another --out.")
        return None

    def _resume(self) -> Checkpoint | None:
        check_same_settings(self.folder, self._stored_settings(self.folder), self.record.settings())
        if not (self.folder / CHECKPOINT).exists():
            return None
        checkpoint = load_checkpoint(self.folder)
        self.record = checkpoint.record
        return checkpoint

    def train(self) -> Generator[tuple[Epoch | None, float], None, None]:
        """Yields after each step: the epoch if one has just been stored, and the share of this call that is done."""
        with exclusive(self.folder):
            checkpoint = self._resume()
            recipe, first = self.record.recipe, len(self.record.history)
            if checkpoint and first == recipe.epochs:
                write_record(self.record, self.folder)
                return
            edges = batch_edges(self.record.n_train, recipe.batch)
            steps = len(edges) - 1
            stepper = self._stepper(checkpoint, steps * recipe.epochs)
            scaler = Scaler(self.record.intake, self.device)
            images = scaler.upload(self.dataset.images[self.parts.train])
            labels = torch.tensor(self.dataset.labels[self.parts.train], dtype=torch.long, device=self.device)

            for epoch in range(first, recipe.epochs):
                started = time.perf_counter()
                # Each epoch has a generator of its own, so a resume needs no random state.
                seed = int(np.random.SeedSequence([recipe.seed, epoch]).generate_state(1)[0])
                generator = torch.Generator().manual_seed(seed)
                order = torch.randperm(len(labels), generator=generator).to(self.device)
                chance = draw(len(labels), generator).to(self.device)
                totals = torch.zeros(2, device=self.device)
                for step, (start, end) in enumerate(pairwise(edges), epoch * steps):
                    batch = augment(scaler(images[order[start:end]]), chance[start:end], recipe)
                    rate = rate_at(step, steps * recipe.epochs, recipe.lr)
                    totals += stepper(scaler.for_model(batch), labels[order[start:end]], rate)
                    share = (step + 1 - first * steps) / ((recipe.epochs - first) * steps)
                    yield None, share
                yield self._store_epoch(stepper, scaler, (totals / len(labels)).tolist(), started), share

    def _stepper(self, checkpoint: Checkpoint | None, steps: int) -> Stepper:
        record, compiled = self.record, self.config.compile
        if compiled is None:
            compiled = self.device.type == "cuda" and steps >= COMPILE_FROM_STEPS
        model = seeded_model(record.architecture, record.recipe.seed)
        if self.start:  # all but the head, which starts at zero so that the first steps spoil no features
            body = {name: each for name, each in self.start.model.state_dict().items() if not name.startswith("fc.")}
            model.load_state_dict(body | {f"fc.{name}": 0 * each for name, each in model.fc.state_dict().items()})
        stepper = Stepper(model, record.recipe, self.device, record.precision == "bf16", compiled)
        if checkpoint:
            model.load_state_dict(checkpoint.weights)
            for name, tensor in stepper.momentum.items():
                tensor.copy_(checkpoint.momentum[name])
        return stepper

    def _store_epoch(self, stepper: Stepper, scaler: Scaler, means: list[float], started: float) -> Epoch:
        def accuracy(part: np.ndarray) -> float:
            return float(
                np.mean(classify(stepper.model, scaler, self.dataset.images[part]) == self.dataset.labels[part])
            )

        (loss, train_acc), number = means, len(self.record.history) + 1
        weights = stepper.model.state_dict()
        if not (math.isfinite(loss) and all(tensor.isfinite().all() for tensor in weights.values())):
            raise DepthlawError(f"training diverged in epoch {number}: the loss is not finite. Lower --lr.")
        val_acc = accuracy(self.parts.held_out) if len(self.parts.held_out) else None
        test_acc = accuracy(self.parts.test) if number == self.record.recipe.epochs else None
        epoch = Epoch(loss=loss, train_acc=train_acc, val_acc=val_acc, seconds=round(time.perf_counter() - started, 2))
        self.record = self.record.model_copy(update={"history": (*self.record.history, epoch), "test_acc": test_acc})
        Checkpoint(self.record, weights, stepper.momentum).save(self.folder)
        return epoch


def train(config: str | Path | None = None, **flags: Any) -> ResNetRecord:
    """What `depthlaw resnet train` does, without the display."""
    job = Job(config, **flags)
    for _ in job.train():
        pass
    return job.record
