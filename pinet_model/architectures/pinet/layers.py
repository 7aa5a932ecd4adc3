"""The U-Net that every stage of `pinet` is built from, and its input and output conventions."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks import Conv, upsample_to

_CHANNEL_ALIGNMENT = 8
"""Tensor cores need channel counts that are multiples of this."""


class ResidualConv(nn.Conv2d):
    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count, channel_count, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input + super().forward(input), 0.2)


def make_stack(channel_count: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualConv(channel_count) for _ in range(depth)))


def _align(channel_count: int) -> int:
    return channel_count + -channel_count % _CHANNEL_ALIGNMENT


def concatenate(*parts: Tensor) -> Tensor:
    """Return a layer's input: channels last, in the autocast type, zero-padded to alignment."""
    first = parts[0]
    is_autocast = torch.is_autocast_enabled(first.device.type)
    dtype = torch.get_autocast_dtype(first.device.type) if is_autocast else torch.float32
    channel_count = sum([part.shape[1] for part in parts])
    if padding := _align(channel_count) - channel_count:
        parts += (first.new_zeros(1, padding, 1, 1),)
    shape = (len(first), -1, *first.shape[2:])
    expanded = [part.to(dtype).expand(shape).permute(0, 2, 3, 1) for part in parts]
    return torch.cat(expanded, dim=3).permute(0, 3, 1, 2)


def rms_normalize(features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        normalized = F.rms_norm(features.permute(0, 2, 3, 1), (features.shape[1],), eps=1e-2)
    return normalized.permute(0, 3, 1, 2)


class UNet(nn.Module):
    """`depths[i]` residual layers at level i, on the way down and again on the way up.

    `side_channels` further inputs join at the second level. With `normalizes_levels`, the coarser
    levels cannot grow until they outweigh the finer ones, or overflow in float16.
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        depths: Sequence[int],
        side_channels: int = 0,
        *,
        normalizes_levels: bool = False,
    ) -> None:
        super().__init__()
        self._normalizes_levels = normalizes_levels
        self.stem = Conv(_align(in_channels), widths[0], size=1)
        self.side = Conv(_align(side_channels), widths[1], size=1) if side_channels else None
        self.down = nn.ModuleList(Conv(a, b, stride=2) for a, b in pairwise(widths))
        self.lateral = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.encoder = nn.ModuleList(map(make_stack, widths, depths))
        self.decoder = nn.ModuleList(map(make_stack, widths[:-1], [max(n, 1) for n in depths]))

    def _normalize(self, x: Tensor) -> Tensor:
        return rms_normalize(x) if self._normalizes_levels else x

    def forward(self, x: Tensor, side: Tensor | None = None) -> Tensor:
        levels = [self.encoder[0](self.stem(x))]
        for index, down in enumerate(self.down):
            x = down(self._normalize(levels[-1]))
            if index == 0 and self.side is not None:
                x = x + self.side(side)
            levels.append(self.encoder[index + 1](x))
        x = levels.pop()
        for index in reversed(range(len(levels))):
            skip, x = levels[index], self._normalize(x)
            x = self.decoder[index](skip + upsample_to(self.lateral[index](x), skip))
        return rms_normalize(x)
