"""INet: a light Super SloMo."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops import stack_as_channels, swap_directions, warp
from ..blocks import Head, UNet, join
from .config import PaperConfig


class Interpolated(NamedTuple):
    frame: Tensor
    warped: Tensor
    """[2B, 3, H, W]: each end, brought to the frame's time by the unrefined flows."""


class SloMo(nn.Module):
    """Pairs are [2B, 3, H, W] RGB: first frames, then second frames."""

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.compute = nn.Sequential(UNet(6, config.widths), Head(config.channels, 4))
        self.refine = nn.Sequential(UNet(20, config.widths), Head(config.channels, 5))

    def estimate_flows(self, pair: Tensor) -> Tensor:
        """[2B, 2, H, W]: from each frame to the other."""
        return torch.cat(self.compute(join(stack_as_channels(4 * pair - 2))).chunk(2, dim=1))

    def forward(self, pair: Tensor, flows: Tensor, time: float) -> Interpolated:
        forward, backward = flows.chunk(2)
        velocity = (1 - time) * forward - time * backward
        linear_flows = torch.cat([-time * velocity, (1 - time) * velocity])
        warped = warp(pair, linear_flows)
        cues = torch.cat([4 * pair - 2, 4 * warped - 2, flows, linear_flows], dim=1)
        *change, visible = self.refine(join(stack_as_channels(cues))).split([2, 2, 1], dim=1)
        weights = torch.cat([(1 - time) * visible.sigmoid(), time * (-visible).sigmoid()])
        parts = (
            weights
            / (weights + swap_directions(weights))
            * warp(pair, linear_flows + torch.cat(change))
        )
        return Interpolated(torch.add(*parts.chunk(2)), warped)
