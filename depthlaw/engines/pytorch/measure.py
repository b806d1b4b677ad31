"""Checks a module before it trains, and counts what it costs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from depthlaw.engines.pytorch.modules import build_module, head_of, users_code, where
from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.errors import DepthlawError
from depthlaw.model.stack import Counts, Stack
from depthlaw.settings.sweep import Recipe

MOST_FITTED_CHANNELS = 512
TRIED_STEPS = 3


class Draws(NamedTuple):
    """Whether a module uses the global random generators in each kind of pass."""

    forward: bool = False
    backward: bool = False
    predicting: bool = False


def _made_up_batch(stack: Stack, images: int) -> torch.Tensor:
    return torch.randn(images, stack.inputs, stack.grid, stack.grid, generator=torch.Generator().manual_seed(0))


@cache
def find_draws(stack: Stack) -> Draws:
    """Tries a user's module for a few steps. The built-in models draw nothing once they are built."""
    if not stack.code:
        return Draws()
    module, batch, stream, found = build_module(stack, 0), _made_up_batch(stack, 2), RandomStream(0), set()

    @contextmanager
    def watching(name: str) -> Iterator[None]:
        before = stream.position()
        with users_code(stack.code, where(stack)), stream.active():
            yield
        if stream.position() != before:
            found.add(name)

    for _ in range(TRIED_STEPS):
        with watching("forward"):
            loss = module.train()(batch.clone()).sum()
        # Activation checkpointing repeats a forward pass here, and rewinds the generator to do so.
        with watching("backward"), ExitStack() as hooks:
            for layer in module.modules():
                if not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda *_: found.add("backward")))
            loss.backward()
    with watching("predicting"), torch.no_grad():
        module.eval()(batch)
    return Draws(**dict.fromkeys(found, True))


@cache
def count_module(stack: Stack) -> Counts:
    """Refuses a module that cannot take a training step, or that gives other than a logit for each class."""
    module, images = build_module(stack, 0), 2 if stack.classes == 3 else 3
    batch = _made_up_batch(stack, images)
    with users_code(stack.code, where(stack)), RandomStream(0).active():
        with FlopCounterMode(display=False) as counter:
            logits = module(batch)
        if not isinstance(logits, torch.Tensor) or logits.shape != (images, stack.classes):
            found = f"shape {list(logits.shape)}" if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
            raise DepthlawError(
                f"{stack.model} {where(stack)} gives {found} for {images} images. It must give logits of shape "
                f"[{images}, {stack.classes}], one for each class."
            )
        logits.sum().backward()
    head, values = head_of(module), sum(each.numel() for each in module.parameters())
    macs = max(1, counter.get_total_flops() // (2 * images))
    return Counts(channels=stack.channels, values=values, macs=macs, features=1 if head is None else head[0].numel())


def measure(stack: Stack, recipe: Recipe) -> Counts:
    """With a target for values or multiplies, this finds the most channels that fit, which may be none."""
    if not (target := recipe.values_target or recipe.macs_target):
        return count_module(stack)

    def fits(channels: int) -> bool:
        counts = count_module(replace(stack, channels=channels))
        return (counts.values if recipe.values_target else counts.macs) <= target

    # Doubling first, so that no module far past the target is built.
    low, high = 0, 1
    while high <= MOST_FITTED_CHANNELS and fits(high):
        low, high = high, 2 * high
    while high <= MOST_FITTED_CHANNELS and high - low > 1:
        low, high = ((low + high) // 2, high) if fits((low + high) // 2) else (low, (low + high) // 2)
    return count_module(replace(stack, channels=low)) if low else Counts(channels=0, values=0, macs=0, features=1)
