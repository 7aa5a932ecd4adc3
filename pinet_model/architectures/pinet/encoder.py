"""The encoder (Eq. 1)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, upsample_to
from .layers import UNet, concatenate, make_stack


class Features(NamedTuple):
    fine: Tensor
    """32 channels at 1/4, of unit norm."""
    coarse: Tensor
    """64 channels at 1/8, of unit norm."""
    context: Tensor
    """64 channels at 1/8."""
    colour: Tensor
    """Y'CbCr and the magnitude of `detail`, at 1/4."""
    detail: Tensor
    """The high-pass luma, at full size."""


class Encoder(nn.Module):
    """Five blocks, from 1/2 to 1/32 of a Y'CbCr image whose sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(Conv(16, 24), Conv(24, 48, stride=2), make_stack(48, 2))
        self.down = Conv(48, 96, stride=2)
        self.coarse = UNet(96, (96, 128, 160), (1, 2, 2))
        self.fine_projection = nn.Conv2d(48, 32, 1)
        self.coarse_to_fine = nn.Conv2d(96, 32, 1)
        self.coarse_projection = nn.Conv2d(96, 128, 1)

    def forward(self, image: Tensor) -> Features:
        luma = image[:, :1]
        # Local contrast normalisation lets faint texture match too.
        detail = luma - ops.low_pass(luma, 4)
        detail = detail / (ops.low_pass(detail.abs(), 4) + 0.01)
        inputs = torch.cat([2 * luma - 0.9, 2 * image[:, 1:], detail], dim=1)
        fine = self.fine(concatenate(F.pixel_unshuffle(inputs, 2)))
        hidden = self.coarse(self.down(fine))
        coarse, context = self.coarse_projection(hidden).chunk(2, dim=1)
        fine = self.fine_projection(fine) + 0.3 * upsample_to(self.coarse_to_fine(hidden), fine)
        detail = luma - ops.low_pass(luma, 2)
        colour = ops.downsample(torch.cat([image, detail.abs()], dim=1), 4)
        return Features(ops.normalize(fine), ops.normalize(coarse), context, colour, detail)
