"""Layers that several architectures use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv(nn.Conv2d):
    """A convolution with a leaky ReLU."""

    def __init__(self, inputs: int, outputs: int, *, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2)
        nn.init.kaiming_uniform_(self.weight, a=0.5)

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(super().forward(input), 0.1, inplace=True)


class Head(nn.Conv2d):
    """A last layer, in float32. It starts at zero, so an untrained stage changes nothing."""

    def __init__(self, inputs: int, outputs: int, *, size: int = 3) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float().contiguous()


class Dense(nn.Module):
    """Three densely connected 3x3 layers (the paper's decoders), after a 1x1 inlet."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        growth = width // 2
        self.inlet = Conv(inputs, width, size=1)
        self.first = Conv(width, growth)
        self.second = Conv(width + growth, growth)
        self.third = Conv(width + 2 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.inlet(x)
        x = torch.cat([x, self.first(x)], dim=1)
        x = torch.cat([x, self.second(x)], dim=1)
        out: Tensor = self.third(x)
        return out


class UNet(nn.Module):
    """A light U-Net with one level per width. The output has the first width."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.inlet = nn.Sequential(Conv(inputs, widths[0], size=1), Conv(widths[0], widths[0]))
        steps = list(pairwise(widths))
        self.down = nn.ModuleList(nn.Sequential(Conv(a, b, stride=2), Conv(b, b)) for a, b in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(steps))
        self.merge = nn.ModuleList(Conv(a, a) for a, _ in reversed(steps))

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = [self.inlet(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for narrow, merge in zip(self.narrow, self.merge, strict=True):
            skip = levels.pop()
            x = skip + merge(skip + upsample_to(narrow(x), skip))
        return x


def upsample_to(features: Tensor, like: Tensor) -> Tensor:
    """Double the size by nearest neighbour, cropped to `like`. Autocast keeps the sample type."""
    batch_size, channel_count, height, width = features.shape
    cells = features.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    doubled = cells.reshape(batch_size, 2 * height, 2 * width, channel_count).permute(0, 3, 1, 2)
    return doubled[..., : like.shape[2], : like.shape[3]]


def join(*parts: Tensor) -> Tensor:
    """Concatenate a layer's inputs in the layout that convolutions run fastest on.

    A part of shape [B, C, 1, 1] is spread over the grid of the first part.
    """
    size = parts[0].shape[2:]
    joined = torch.cat([part.expand(-1, -1, *size) for part in parts], dim=1)
    return joined.contiguous(memory_format=torch.channels_last)
