"""Describes a run that has just been trained as a model, with its card and its answers to some held-out images."""

from dataclasses import replace

import numpy as np

from depthlaw.compute.training import RunGroup
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, input_moments
from depthlaw.data.pixel_scale import PixelScale
from depthlaw.data.splits import split_for
from depthlaw.deploy.card import Card, Model, SweptRun
from depthlaw.deploy.examples import IMAGES, Function, make_examples
from depthlaw.engines.base import Engine, Progress
from depthlaw.model.network import Network
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.goal import Goal
from depthlaw.settings.recipe import Recipe
from depthlaw.store.study import Run


def trained_model(
    engine: Engine,
    group: RunGroup,
    dataset: Dataset,
    data: GridData,
    run: Run,
    state: Weights | ModuleState,
    goal: Goal,
) -> Model:
    """Returns a run as a model. `data` is the dataset as the run took it, and `goal` is what it was chosen for."""
    settings, network, parts = run.settings, group.network, split_for(dataset, run.settings)
    pixels, shape = PixelScale.measure(dataset), dataset.images.shape[1:]
    mean, sd = input_moments(dataset, settings, run.grid)
    origin = SweptRun(
        settings=settings,
        key=run.key,
        channels=network.channels,
        mean=mean,
        sd=sd,
        goal=Goal(**goal.model_dump(include=set(Goal.model_fields))),
        imports=dict(network.code.imports) if network.code else {},
    )
    card = Card(
        format=4 if dataset.fit else max(3 if origin.imports else 2, settings.format()),
        shape=shape,
        classes=dataset.classes,
        value_range=pixels.range,
        pixels=pixels,
        fit=dataset.fit,
        acc=run.acc,
        balanced_acc=run.balanced and run.balanced.acc,
        origin=origin,
    )
    shown = parts.held_out[:IMAGES]
    images = as_input(card, dataset, shown)
    inputs = data.take(data.n_train + np.arange(len(shown)))
    model = Model(card, state, network.code, make_examples(images, inputs, _answers(engine, group, state)))
    if not network.code:
        return model
    from depthlaw.deploy.torch_modules import fingerprint

    origin = origin.model_copy(update={"fingerprint": fingerprint(model)})
    return replace(model, card=card.model_copy(update={"origin": origin}))


def as_input(card: Card, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """Returns some images of the model's own dataset as it takes them: float32 [image, channel, row, column]."""
    white = np.iinfo(dataset.images.dtype).max * card.pixel_scale().share_of(dataset.value_range)
    return np.ascontiguousarray(dataset.images[indices].transpose(0, 3, 1, 2) / white, np.float32)


def _answers(engine: Engine, group: RunGroup, state: Weights | ModuleState) -> Function:
    """Returns a function that gives the trained network's logits on the torch engine, and its classes on any other."""
    if group.on_torch:
        from depthlaw.deploy.torch_modules import as_function
        from depthlaw.engines.pytorch.modules import module_with

        return as_function(module_with(group.network, state), group.network.code)
    return classes_on(engine, group.network, group.settings, state)


def classes_on(engine: Engine, network: Network, recipe: Recipe, state: Weights | ModuleState) -> Function:
    """Returns a function that gives each image's class, as the engine predicts it."""

    def classes(inputs: np.ndarray) -> np.ndarray:
        data = GridData(inputs, np.zeros(len(inputs), np.int32), len(inputs))
        return engine.trainer(network, recipe, data, [state], Progress()).predict()[0]

    return classes
