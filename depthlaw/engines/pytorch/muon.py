"""Gives Muon the form of a PyTorch optimiser."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from depthlaw.model.muon import muon_step


def takes_muon(parameter: nn.Parameter) -> bool:
    """Says whether a parameter is the matrix of a linear layer or the kernel of a convolution."""
    return parameter.dim() in (2, 4)


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[nn.Parameter], weight_decay: float) -> None:
        super().__init__([{"params": list(kernels)}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is not None:
                    if not (state := self.state[kernel]):
                        state["momentum"] = torch.zeros_like(kernel)
                    rate = group["lr"]
                    muon_step(kernel, kernel.grad, state["momentum"], rate, -rate * group["weight_decay"])
