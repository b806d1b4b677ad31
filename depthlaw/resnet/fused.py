"""A folded model's features on an x86 CPU, with each ReLU and shortcut done inside oneDNN's convolution.

These are the operators that `torch.compile` would choose. Calling them directly saves its minute of compiling, and
its need for a C++ compiler.
"""

import platform

import torch
from torch import Tensor, nn

from depthlaw.resnet.model import ResNet, ThinProjection


def can_fuse(device: torch.device) -> bool:
    return device.type == "cpu" and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


class FusedFeatures:
    def __init__(self, folded: ResNet) -> None:
        self.model = folded
        self._packed: dict[nn.Conv2d, Tensor] = {}

    def _convolve(self, conv: nn.Conv2d, x: Tensor, then: str = "relu", onto: Tensor | None = None) -> Tensor:
        """With `onto`, the result is added to that in place before the ReLU."""
        operators, geometry = torch.ops.mkldnn, (conv.padding, conv.stride, conv.dilation, conv.groups)
        if isinstance(conv, ThinProjection):
            return conv(x)
        if conv not in self._packed:
            self._packed[conv] = operators._reorder_convolution_weight(conv.weight, *geometry, x.shape)
        arguments = (x, self._packed[conv], conv.bias, *geometry)
        if onto is None:
            return operators._convolution_pointwise(*arguments, then, [], "")
        return operators._convolution_pointwise_.binary(onto, *arguments, "add", 1.0, then, [], "")

    def __call__(self, images: Tensor) -> Tensor:
        x = self.model.maxpool(self._convolve(self.model.conv1, images))
        for block in self.model.blocks():
            *first, last = (getattr(block, f"conv{number + 1}") for number in range(block.steps))
            y = x
            for conv in first:
                y = self._convolve(conv, y)
            for projection in list(block.downsample.children())[:1]:
                x = self._convolve(projection, x, "none")  # type: ignore[arg-type]
            x = self._convolve(last, y, onto=None if block.plain else x)
        return x.mean(dim=(2, 3))
