"""Finds the width that a recipe asks for, which it gives either outright or as a target for the cost."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from depthlaw.model.network import Counts, Network
from depthlaw.settings.recipe import HIDDEN_TARGET, Recipe

MOST_FITTED_CHANNELS = 1 << 30
REMEMBERED_NETWORKS = 1 << 14
CHANNEL_PARTS = 1 << 12
"""The step from one value of `channels` to the next is divided into this many parts."""

AnyNetwork = TypeVar("AnyNetwork", bound=Network)


def stated_channels(recipe: Recipe, grid: int) -> int:
    """Returns the channels that the recipe gives a grid, before any target for the cost is applied."""
    return recipe.channels or max(1, (recipe.hidden_target or HIDDEN_TARGET) // grid**2)


def most_channels(fits: Callable[[int], bool], limit: int) -> int:
    """Returns the most channels that fit, up to `limit`, which is a power of two. It returns 0 if one is too many.

    The search doubles before it bisects, so it never tries a network that is far too large.
    """
    fitting, too_many = 0, 1
    while fits(too_many):
        if too_many == limit:
            return limit
        fitting, too_many = too_many, 2 * too_many
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        if fits(middle):
            fitting = middle
        else:
            too_many = middle
    return fitting


def narrowest(network: AnyNetwork) -> AnyNetwork:
    """Returns the network with one channel in its first layer, and no `extra_parts` if it has those."""
    return replace(network, **dict[str, Any](channels=1, **dict.fromkeys(vars(network).keys() & {"extra_parts"}, 0)))


def share_of_targets(costs: Network | Counts, values_target: int | None, macs_target: int | None) -> float:
    """Returns the share that a network uses of whichever target it comes nearest to. It fits if that is at most 1."""
    return max(costs.values / values_target if values_target else 0, costs.macs / macs_target if macs_target else 0)


@lru_cache(REMEMBERED_NETWORKS)
def fitted(network: AnyNetwork, values_target: int | None, macs_target: int | None) -> AnyNetwork:
    """Returns the network with the most channels that the target allows, or as it is if there is no target.

    Plans and reports ask for the same network many times. They get one object, which adds up its costs once.
    """
    if not (values_target or macs_target):
        return network

    def fits(channels: int) -> bool:
        return share_of_targets(replace(network, channels=channels), values_target, macs_target) <= 1

    return replace(network, channels=most_channels(fits, MOST_FITTED_CHANNELS))


@lru_cache(REMEMBERED_NETWORKS)
def filled(network: AnyNetwork, values_target: int | None, macs_target: int | None) -> AnyNetwork:
    """Returns a fitted network with the most `extra_parts`, which widen its later layers, that the target allows."""
    if not (values_target or macs_target) or not network.channels:
        return network

    def widened(parts: int) -> AnyNetwork:
        return replace(network, **dict[str, Any](extra_parts=parts))

    def fits(parts: int) -> bool:
        return share_of_targets(widened(parts), values_target, macs_target) <= 1

    return widened(most_channels(fits, MOST_FITTED_CHANNELS))
