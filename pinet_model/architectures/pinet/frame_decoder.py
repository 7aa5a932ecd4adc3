"""PNet's frame decoder (Eq. 7 and 8), and what INet starts from on each route of Algorithm 1.

Its result at one time is one tensor at 1/4: the correction of the layers, then its hidden state.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from ..blocks import Head
from .costs import get_cost_cues
from .encoder import Features
from .layers import UNet, concatenate
from .m2fnet import MOTION_COUNT, Trajectories
from .projection import (
    CORRECTION_CHANNELS,
    Projection,
    count_motion_cues,
    get_motion_cues,
    get_velocity,
)
from .source_cues import compress_difference

HIDDEN_CHANNELS = 24
_FINE_RADIUS, _COARSE_RADIUS = 1, 2


class Ends(NamedTuple):
    """The frame decoder's results at the furthest propagated times, `reach` and 1 - `reach`."""

    reach: Tensor
    """[B, 1, 1, 1], below 1/2."""
    decoded: Tensor
    """[2B, ...]."""


def _correlate_sources(features: Tensor, flows: Tensor, radius: int) -> list[Tensor]:
    first, second = ops.warp(features, flows).chunk(2)
    return get_cost_cues(ops.correlate(first, second, radius), radius)


class FrameDecoder(nn.Module):
    """Corrects the projected flows from the propagated features: the routes `pnet_*ward`."""

    def __init__(self) -> None:
        super().__init__()
        fine_count, coarse_count = ((2 * x + 1) ** 2 + 3 for x in (_FINE_RADIUS, _COARSE_RADIUS))
        in_channels = count_motion_cues(MOTION_COUNT) + 11 * MOTION_COUNT + fine_count + 1
        widths = (HIDDEN_CHANNELS, 48, 64, 96)
        self.unet = UNet(in_channels, widths, (1, 1, 1, 1), coarse_count, normalizes_levels=True)
        self.head = Head(HIDDEN_CHANNELS, CORRECTION_CHANNELS)

    def forward(
        self, projection: Projection, trajectories: Trajectories, features: Features, time: Tensor
    ) -> Tensor:
        with torch.no_grad():
            flows, coverage = projection
            first, second = ops.warp_each(features.colour, flows).chunk(2)
            velocity = get_velocity(flows)
            vectors = [
                2 * ops.high_pass(velocity[:, 0]),
                *(velocity[:, 1:] - velocity[:, :1]).unbind(1),
            ]
            inputs = concatenate(
                get_motion_cues(flows, coverage, trajectories)[0],
                compress_difference(first - second).flatten(1, 2),
                compress_difference((first - second).abs().sum(2)),
                (2 * (first + second) - 1).flatten(1, 2),
                ops.compress_log(torch.cat(vectors, dim=1)),
                *_correlate_sources(features.fine, flows[:, 0], _FINE_RADIUS),
                4 * time - 2,
            )
            side = _correlate_sources(features.coarse, flows[:, 0, :, ::2, ::2] / 2, _COARSE_RADIUS)
        hidden = self.unet(inputs, concatenate(*side))
        decoded = torch.cat([self.head(hidden), hidden.float()], dim=1)
        # A correction is local: the camera's path is M2FNet's.
        return decoded - decoded.mean((2, 3), keepdim=True)


def skip_decoder(projection: Projection) -> Tensor:
    """The route `inet`: the closed-form projection goes straight to INet."""
    source_count, _, height, width = projection.coverage.shape
    channel_count = CORRECTION_CHANNELS + HIDDEN_CHANNELS
    return projection.coverage.new_zeros(source_count // 2, channel_count, height, width)


def carry_decoded(projection: Projection, ends: Ends, time: Tensor) -> Tensor:
    """The route `pnet_inet`: move the decoder's results along the motion to `time`, and mix them.

    At either end's own time the result equals the decoder's, so the image is continuous where the
    route changes.
    """
    reach, velocity = ends.reach, get_velocity(projection.flows[:, 0]).detach()
    flows = torch.cat([(reach - time) * velocity, (1 - reach - time) * velocity])
    first, second = ops.warp(ends.decoded, flows).chunk(2)
    return torch.lerp(first, second, (time - reach) / (1 - 2 * reach))
