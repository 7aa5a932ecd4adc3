"""The encoder (Eq. 1)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ..analysis import AnalysisImage
from ..blocks import Conv, join

MEAN_LUMA = 0.45
"""Centres the luma that the convolutions read."""


class Encoder(nn.Module):
    """Five blocks of two 3x3 convolutions, giving features at 1/2 to 1/32 of the image.

    The paper's first block works at full size. Ours reads each 2x2 block of luma as four
    channels, which loses nothing and costs a quarter.
    """

    def __init__(self, *, widths: Sequence[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(Conv(inputs, width, stride=2 if level else 1), Conv(width, width))
            for level, (inputs, width) in enumerate(zip([6, *widths], widths, strict=False))
        )

    def forward(self, image: AnalysisImage, depth: int = 5) -> list[Tensor]:
        x = 4 * join(F.pixel_unshuffle(image.luma - MEAN_LUMA, 2), image.chroma)
        levels = []
        for block in self.blocks[:depth]:
            x = block(x)
            levels.append(x)
        return levels
