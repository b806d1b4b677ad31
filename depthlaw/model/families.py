"""From a study's settings to the network that it trains at a grid and depth."""

from dataclasses import replace

from depthlaw.model.code import ModelCode
from depthlaw.model.stack import Counts, Stack
from depthlaw.settings.sweep import Recipe


def is_measured(recipe: Recipe) -> bool:
    """Whether the model's costs have to be counted from a PyTorch module, and stored."""
    return recipe.model != "stack"


def network_of(
    recipe: Recipe,
    grid: int,
    depth: int,
    inputs: int,
    classes: int,
    code: ModelCode | None = None,
    counts: Counts | None = None,
) -> Stack:
    """`code` is a user's model, and `counts` are the costs of a model that `is_measured`."""
    stack = Stack.of(recipe, grid, depth, inputs, classes)
    if not is_measured(recipe):
        return stack
    return replace(stack, code=code, counts=counts, channels=counts.channels if counts else stack.channels)
