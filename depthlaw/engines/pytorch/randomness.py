"""Gives each run its own random numbers, although PyTorch, NumPy and Python each have one generator for all threads."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from depthlaw.engines.pytorch.devices import one_thread

_GENERATORS = threading.RLock()
"""This lock is held by the thread whose states are in the global generators."""


class RandomStream:
    """The states that the global generators have whenever one run draws from them."""

    def __init__(self, seed: int, device: torch.device | None = None) -> None:
        self.getters: list[Callable[[], Any]] = [torch.get_rng_state, np.random.get_state, random.getstate]
        self.setters: list[Callable[[Any], object]] = [torch.set_rng_state, np.random.set_state, random.setstate]
        self.states: list[Any] = [
            torch.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed % 2**32).get_state(),
            random.Random(seed).getstate(),
        ]
        if device and device.type == "cuda":
            self.getters.append(partial(torch.cuda.get_rng_state, device=device))
            self.setters.append(partial(torch.cuda.set_rng_state, device=device))
            self.states.append(torch.Generator(device).manual_seed(seed).get_state())

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within this, draws come from the stream and other streams wait. The generators are then left as they were."""
        # A worker builds its module in here, and `nn.init.orthogonal_` rounds differently on more threads.
        in_worker = threading.current_thread() is not threading.main_thread()
        with _GENERATORS, one_thread() if in_worker else nullcontext():
            others = self._exchange(self.states)
            try:
                yield
            finally:
                self.states = self._exchange(others)

    def position(self) -> object:
        """Returns a value that changes whenever a number has been drawn from the stream on the CPU."""
        of_torch, (_, key, *of_numpy), of_python = self.states[:3]
        return of_torch.numpy().tobytes(), key.tobytes(), of_numpy, of_python

    def _exchange(self, states: list[Any]) -> list[Any]:
        before = [get_state() for get_state in self.getters]
        for set_state, state in zip(self.setters, states, strict=True):
            set_state(state)
        return before
