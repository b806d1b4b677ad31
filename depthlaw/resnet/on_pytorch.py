"""Trains and scores a ResNet on PyTorch, with SGD: a pretrained one, one with the 7x7 stem, or one that began there."""

from collections.abc import Generator
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from depthlaw import __version__
from depthlaw.data.dataset import Dataset
from depthlaw.data.splits import Split
from depthlaw.engines.pytorch.augment import draw_epoch
from depthlaw.engines.pytorch.devices import COMPILE_FROM_STEPS, choose_device, device_name, threads, usual_precision
from depthlaw.engines.pytorch.inputs import Scaler
from depthlaw.engines.pytorch.resnet import ResNet, folded, model_with, seeded_model
from depthlaw.engines.pytorch.trainer import Method, ModuleTrainer, classify
from depthlaw.model.linear_head import fit_head
from depthlaw.model.schedule import GROUPS, batch_sizes, learning_rate
from depthlaw.resnet.checkpoint import Checkpoint
from depthlaw.resnet.encoder import features_of
from depthlaw.resnet.learner import Part
from depthlaw.resnet.record import ResNetRecord
from depthlaw.settings.resnet import ResNetConfig
from depthlaw.support.terminal import counted

WARMUP = 0.2


def classes_by(checkpoint: Checkpoint, images: np.ndarray, device: str) -> np.ndarray:
    scaler = Scaler(checkpoint.record.intake, choose_device(device))
    model = folded(model_with(checkpoint.record.architecture, checkpoint.weights), scaler.device)
    return classify(model, scaler.batches(images))


class PyTorchLearner:
    unused_gpu: str | None = None

    def __init__(self, dataset: Dataset, parts: Split, request: ResNetConfig, pretrained: ResNet | None) -> None:
        self.dataset, self.parts, self.request, self.pretrained = dataset, parts, request, pretrained
        self.device = choose_device(request.device)

    def provenance(self) -> dict[str, Any]:
        jobs, precision = self.request.jobs or torch.get_num_threads(), self.request.precision
        return {
            "precision": usual_precision(self.device) if precision == "auto" else precision,
            "hardware": device_name(self.device) + f", {counted(jobs, 'thread')}" * (self.device.type == "cpu"),
            "versions": {"depthlaw": __version__, "torch": str(torch.__version__)},
        }

    def start(self, record: ResNetRecord, checkpoint: Checkpoint | None) -> None:
        self.recipe = recipe = record.recipe
        self._scaler, compiled = Scaler(record.intake, self.device), self.request.compile
        self._sizes = batch_sizes(record.n_train, recipe.batch, join_lone_image=True)
        if compiled is None:
            compiled = self.device.type == "cuda" and recipe.epochs * len(self._sizes) >= COMPILE_FROM_STEPS
        shared = recipe.model_dump(include={"weight_decay", "label_smoothing", "shift", "flip", "erase"})
        method = Method(
            "sgd", **shared, bf16=record.precision == "bf16", compiled=compiled, fixed_moments=record.fitted_head
        )
        model = seeded_model(record.architecture, recipe.seed)
        images, labels = self.dataset.images[self.parts.train], self.dataset.labels[self.parts.train]
        if self.pretrained and not checkpoint:
            # With a head that is right already, the first steps spoil no features.
            with threads(self.request.jobs), threadpool_limits(torch.get_num_threads(), "blas"):
                features = features_of(self.pretrained, self._scaler, images).numpy()
                head = fit_head(
                    features, labels, record.architecture.classes, draw_epoch(recipe.seed, 0, len(labels))[0]
                )
            fitted = {"fc.weight": torch.tensor(head.weight), "fc.bias": torch.tensor(head.bias)}
            model.load_state_dict(self.pretrained.state_dict() | fitted)
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._trainer = ModuleTrainer(model, method, self._scaler.upload(images), labels, self._scaler)
        if checkpoint:
            self._trainer.resume(
                *({name: torch.tensor(each) for name, each in part.items()} for part in checkpoint[1:])
            )

    def epoch(self, number: int) -> Generator[float, None, None]:
        recipe, steps, images = self.recipe, len(self._sizes), len(self.parts.train)
        order, draws = draw_epoch(recipe.seed, number, images)
        rates = [
            [learning_rate(recipe.lr, step, recipe.epochs * steps, "triangle", WARMUP)] * GROUPS
            for step in range(number * steps, (number + 1) * steps)
        ]
        with threads(self.request.jobs):
            for step, _ in enumerate(self._trainer.epoch(order, self._sizes, rates, draws), 1):
                yield step / steps
        loss, accuracy = (self._trainer.totals / images).tolist()
        self.outcome = loss, accuracy

    def guesses(self, part: Part) -> np.ndarray:
        images = self.dataset.images[getattr(self.parts, part)]
        with threads(self.request.jobs):
            return classify(folded(self._trainer.module, self.device), self._scaler.batches(images))

    def checkpoint(self, record: ResNetRecord) -> Checkpoint:
        parts = self._trainer.module.state_dict(), self._trainer.momentum()
        return Checkpoint(record, *({name: each.numpy(force=True) for name, each in part.items()} for part in parts))
