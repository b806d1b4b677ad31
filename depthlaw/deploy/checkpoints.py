"""Reads the checkpoint of `depthlaw resnet train` as a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from depthlaw.data.averaging import averaging_shares
from depthlaw.deploy.card import Card, Model, TrainedResNet
from depthlaw.deploy.examples import made_up_images, make_examples
from depthlaw.deploy.trained import classes_on
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.errors import DepthlawError, require_torch
from depthlaw.model.weights import ModuleState
from depthlaw.resnet.checkpoint import load_checkpoint
from depthlaw.settings.recipe import Recipe


def of_checkpoint(path: Path) -> Model:
    """Reads the model in a ResNet's checkpoint, and refuses one whose training has not finished."""
    checkpoint = load_checkpoint(path)
    record = checkpoint.record
    if (done := len(record.history)) < record.recipe.epochs:
        raise DepthlawError(
            f"{path} has trained for only {done} of its {record.recipe.epochs} epochs. To finish it, run its "
            "`depthlaw resnet train` command again."
        )
    used = record.pixels.share_of(record.value_range) if record.pixels else 1
    moments = {name: tuple(each / used for each in getattr(record.intake, name)) for name in ("mean", "sd")}
    card = Card(
        format=4 if record.data.fit else 2,
        fit=record.data.fit,
        shape=record.data.shape,
        classes=record.data.classes,
        value_range=record.pixels.range if record.pixels else record.value_range,
        pixels=record.pixels,
        acc=record.test_acc,
        origin=TrainedResNet(architecture=record.architecture, preprocessing=record.intake.model_copy(update=moments)),
    )
    model, images = Model(card, ModuleState(checkpoint.weights)), made_up_images(3, card.shape)
    if layers := model.layers():
        rows, columns = (averaging_shares(size, layers.network.grid) for size in card.shape[:2])
        mean, sd = (np.reshape(each, (-1, 1, 1)) for each in (record.intake.mean, record.intake.sd))
        inputs = np.ascontiguousarray((rows @ (used * images) @ columns.T - mean) / sd, np.float32)
        examples = make_examples(images, inputs, classes_on(CpuEngine(), layers.network, Recipe(), layers.weights))
    else:
        require_torch("this ResNet")
        from depthlaw.deploy.torch_modules import examples_of

        examples = examples_of(checkpoint, images, used)
    return replace(model, examples=examples)
