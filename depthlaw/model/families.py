"""Lists the families, and finds the one that a `model` setting names."""

from depthlaw.model.code import ModelCode
from depthlaw.model.convnet import ConvnetFamily
from depthlaw.model.family import Family
from depthlaw.model.mobile import MobileFamily
from depthlaw.model.module_network import UsersFamily
from depthlaw.model.network import Counts, Network
from depthlaw.model.pretrained import PretrainedFamily
from depthlaw.model.resnet import PlainFamily, ResNetFamily
from depthlaw.model.stack import StackFamily
from depthlaw.settings.recipe import Recipe

FAMILIES: tuple[type[Family], ...] = (
    StackFamily,
    ConvnetFamily,
    MobileFamily,
    ResNetFamily,
    PlainFamily,
    PretrainedFamily,
    UsersFamily,
)
USUAL_FAMILIES = (MobileFamily, ConvnetFamily)
"""Unless it is told, `find` takes the first of these whose final run would have the `lead` of its guide."""


def family_of(model: str) -> Family:
    """Returns the family of a model. Raises ValueError, in the words of a setting's validator, if it has none."""
    for kind in FAMILIES:
        if kind.has(model):
            owners = {key: other.name for other in reversed(FAMILIES) for key in other.own_settings}
            return kind(model, {key: owner for key, owner in owners.items() if key not in kind.own_settings})
    *others, last = (kind.name for kind in FAMILIES)
    raise ValueError(f"must be {', '.join(others)} or {last}")


def network_of(
    recipe: Recipe,
    grid: int,
    depth: int,
    inputs: int,
    classes: int,
    code: ModelCode | None = None,
    counts: Counts | None = None,
    revision: str | None = None,
) -> Network:
    """Returns the recipe's network. `Network.with_sources` describes the last three arguments."""
    return recipe.family.network(recipe, grid, depth, inputs, classes).with_sources(code, counts, revision)
