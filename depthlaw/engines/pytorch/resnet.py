"""ResNets whose parameters have the names that timm and torchvision use, so that those checkpoints load as they are."""

import copy
from collections.abc import Mapping
from itertools import pairwise

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.settings.resnet import LARGEST_SMALL_IMAGE, Architecture


class ThinProjection(nn.Conv2d):
    """A 1x1 convolution of stride 2 that skips the positions itself.

    With fewer input channels than a vector has lanes, oneDNN's own strided kernel overruns its buffer in the backward
    pass, and crashes or gives wrong gradients: https://github.com/uxlfoundation/oneDNN/issues/6035
    """

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[:, :, ::2, ::2])


class Convolution(nn.Conv2d):
    """A convolution that stays in float32 on a CPU where the image is smaller than the kernel.

    There oneDNN's bf16 kernels give garbage for the weights' gradient, as with stride 2 on a 1x1 image.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and min(input.shape[2:]) < self.kernel_size[0] and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float())
        return super().forward(input)


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv: nn.Conv2d
    if (size, stride) == (1, 2) and inputs < 16:
        conv = ThinProjection(inputs, outputs, 1, bias=False)
    else:
        conv = Convolution(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


class Block(nn.Module):
    """Computes relu(branch(x) + shortcut(x)), where the branch is `conv1`, `bn1`, ReLU, `conv2`, `bn2` and so on."""

    def __init__(self, architecture: Architecture, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        if architecture.block == "basic":
            convs = [_conv(inputs, width, 3, stride), _conv(width, width, 3)]
        else:
            convs = [_conv(inputs, width, 1), _conv(width, width, 3, stride), _conv(width, 4 * width, 1)]
        self.steps, self.outputs, self.plain = len(convs), convs[-1].out_channels, architecture.plain
        for number, conv in enumerate(convs, 1):
            norm = nn.BatchNorm2d(conv.out_channels)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
        # The block starts as its shortcut. Without one, a zero gain would let nothing through.
        if architecture.zero_init and not self.plain:
            nn.init.zeros_(norm.weight)
        self.downsample: nn.Module = nn.Identity()
        if not self.plain and (stride, inputs) != (1, self.outputs):
            self.downsample = nn.Sequential(_conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.steps + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu_() if number > 1 else y))
        return (y if self.plain else y.add_(self.downsample(x))).relu_()


class ResNet(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        channels, small = architecture.base_width, architecture.side <= LARGEST_SMALL_IMAGE
        self.conv1 = _conv(architecture.inputs, channels, 3) if small else _conv(architecture.inputs, channels, 7, 2)
        self.bn1 = nn.BatchNorm2d(channels)
        self.maxpool = nn.Identity() if small else nn.MaxPool2d(3, 2, 1)
        for stage, count in enumerate(architecture.layers):
            blocks = []
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(Block(architecture, channels, architecture.base_width << stage, stride))
                channels = blocks[-1].outputs
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(channels, architecture.classes)

    def blocks(self) -> list[Block]:
        return [block for stage in self.children() if isinstance(stage, nn.Sequential) for block in stage]  # type: ignore[misc]

    def stem(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected [image, channel, row, column]; got shape {tuple(x.shape)}")
        return self.maxpool(self.bn1(self.conv1(x))).relu_()  # the same as ReLU first, on a quarter of the values

    def features(self, x: Tensor) -> Tensor:
        """Returns each channel's mean after the last block, in float32."""
        x = self.stem(x)
        for block in self.blocks():
            x = block(x)
        return x.float().mean(dim=(2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.features(x))


class FrozenResNet(ResNet):
    """Takes grey or colour images from 0 to 1, enlarges them to the grid, and normalises them as it was trained to."""

    def __init__(self, architecture: Architecture, grid: int) -> None:
        super().__init__(architecture)
        self.grid = grid
        self.register_buffer("mean", torch.zeros(architecture.inputs, 1, 1))
        self.register_buffer("sd", torch.ones(architecture.inputs, 1, 1))

    def _prepared(self, images: Tensor, grid: int) -> Tensor:
        if images.shape[2] != grid:
            images = nn.functional.interpolate(images, (grid, grid), mode="bicubic")
        return (images - self.get_buffer("mean")) / self.get_buffer("sd")

    def block_means(self, images: Tensor, grid: int) -> Tensor:
        """Returns [image, feature] at any grid, with the channel means of one block after another."""
        x, means = self.stem(self._prepared(images, grid).contiguous(memory_format=torch.channels_last)), []
        for block in self.blocks():
            x = block(x)
            means.append(x.mean(dim=(2, 3)))
        return torch.cat(means, dim=1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self._prepared(x, self.grid))


def seeded_model(architecture: Architecture, seed: int) -> ResNet:
    """Builds a ResNet with the initial weights of a seed, and leaves the global random generators as they were."""
    with RandomStream(seed).active():
        return ResNet(architecture)


def model_with(architecture: Architecture, weights: Mapping[str, ArrayLike]) -> ResNet:
    """Builds a ResNet in eval mode around these weights, without copying them."""
    with torch.device("meta"):
        model = ResNet(architecture)
    model.load_state_dict({name: torch.as_tensor(each) for name, each in weights.items()}, assign=True)
    return model.float().eval()


def folded(model: nn.Module, device: str | torch.device = "cpu") -> nn.Module:
    """Returns a copy for inference, in eval mode and channels-last, with each BatchNorm folded into its convolution."""
    model = copy.deepcopy(model).eval()
    for module in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, nn.Identity())
    return model.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def count_parameters(architecture: Architecture) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in ResNet(architecture).parameters())
