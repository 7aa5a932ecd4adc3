"""INet, which every route ends in: it weighs each motion layer's colours from both sources."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Head, upsample_to
from .frame_decoder import HIDDEN_CHANNELS
from .layers import UNet, concatenate
from .m2fnet import Trajectories
from .projection import (
    CORRECTION_CHANNELS,
    LAYER_COUNT,
    Projection,
    count_motion_cues,
    get_layer_norm,
    get_motion_cues,
    get_velocity,
    resize_flows,
)
from .source_cues import (
    COLOUR_CHANNELS,
    MOVING_CUE_COUNT,
    STATIC_CUE_COUNT,
    SourceCues,
    compress_difference,
)
from .uncertainty import UncertaintyBlur

_SAMPLE_COUNT = 2 * LAYER_COUNT
_WIDTHS, _DEPTHS = (24, 40, 56, 72), (0, 1, 1, 1)
_REST_SPEED = 0.25
"""In cells of the fields, per pair."""


class Fields(NamedTuple):
    """The network's result at half the image's size. It applies to planes of any size and depth."""

    time: Tensor
    """[B, 1, 1, 1]."""
    flows: Tensor
    """[2B, K, 2, h, w]: each layer's flow to the first sources, then to the second ones."""
    visibility: Tensor
    """[2B, K, h, w]: the logit of each of those samples, apart from time and the frame's border."""
    static: Tensor
    """Bias and slope of the logit of a plain cross-fade, over the sources' absolute difference."""
    sharpening: Tensor
    """A weight of the narrow blur, mostly negative, that keeps the sources' sharpness."""
    uncertainty_blur: Tensor
    """Further weights of both blurs, which lower the squared error on an uncertain trajectory."""
    correction: Tensor
    """The frame decoder's part of `flows`, at 1/4."""

    def get_logits(self) -> Tensor:
        """Return `visibility` with time and the frame's border applied."""
        inside = ops.get_inside_mask(self.flows.detach().flatten(0, 1)).view_as(self.visibility)
        prior = (inside + 1e-3) * (torch.cat([1 - self.time, self.time]) + 1e-6)
        return self.visibility + prior.log()


def get_filter_envelope(time: Tensor) -> Tensor:
    """Return the gain of sharpening and blur, which is 0 at a source's own time."""
    return 2 * (time * (1 - time)).sqrt()


@torch.no_grad()
def _get_pixel_cues(sources: SourceCues, flows: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Return cues [B, C, h, w] about the warped sources, each layer's mismatch, and their luma."""
    samples = ops.warp_each(sources.moving, flows)
    colours, moving_cues = samples.split([COLOUR_CHANNELS, MOVING_CUE_COUNT], dim=2)
    first, second = colours.chunk(2)
    mismatch = compress_difference((first - second).abs().sum(2))
    contrast = colours[:, 1] - colours[:, 0]
    contrast = torch.cat([contrast[:, :1], contrast.abs().sum(1, keepdim=True)], dim=1)
    per_source = [compress_difference(contrast), moving_cues.flatten(1, 2), sources.static]
    mean = (first[:, 0] + second[:, 0]) / 2
    cues = [4 * mean - 1, compress_difference(first - second).flatten(1, 2), mismatch]
    return [*cues, *(part for x in per_source for part in x.chunk(2))], mismatch, mean[:, :1]


class INet(nn.Module):
    """Reads only pixels and motion, so `sources` may be of twice the analysis size."""

    def __init__(self) -> None:
        super().__init__()
        per_source = 2 + LAYER_COUNT * (MOVING_CUE_COUNT + 1) + STATIC_CUE_COUNT
        in_channels = COLOUR_CHANNELS * (1 + LAYER_COUNT) + LAYER_COUNT + 2 * per_source + 3
        side_channels = count_motion_cues(LAYER_COUNT) + HIDDEN_CHANNELS
        self.unet = UNet(in_channels, _WIDTHS, _DEPTHS, side_channels)
        self.head = Head(_WIDTHS[0], _SAMPLE_COUNT + 3)
        self.blur = UncertaintyBlur(_WIDTHS[0])

    def forward(
        self,
        projection: Projection,
        decoded: Tensor,
        trajectories: Trajectories,
        sources: SourceCues,
        time: Tensor,
    ) -> Fields:
        correction, hidden = decoded.split([CORRECTION_CHANNELS, HIDDEN_CHANNELS], dim=1)
        coarse_flows, size = projection.get_layer_flows(correction, time), sources.static.shape[2:]
        motion_cues, visibility = get_motion_cues(coarse_flows, projection.coverage, trajectories)
        flows, visibility = resize_flows(coarse_flows, size), ops.resize(visibility, size)
        cues, mismatch, luma = _get_pixel_cues(sources, flows)
        is_enlarged = size[1] > 2 * hidden.shape[3]
        scalars = 4 * time - 2, torch.full_like(time, float(is_enlarged))
        speed = get_layer_norm(get_velocity(flows.detach())).amax(1, keepdim=True)
        at_rest = (-speed / _REST_SPEED).exp()
        inputs = concatenate(*cues, *visibility.chunk(2), *scalars, 3 * at_rest)
        visibility = visibility - ops.box_filter(mismatch).repeat(2, 1, 1, 1)
        side = concatenate(motion_cues, hidden)
        if is_enlarged:
            side = upsample_to(side, flows[:, 0, :, ::2, ::2])
        features = self.unet(inputs, side)
        logits, bias, slope, sharpening = self.head(features).split([_SAMPLE_COUNT, 1, 1, 1], dim=1)
        # A cross-fade suits a pixel at rest, and an overlay, which the flow explains in no source.
        flow_error = ops.dilate(torch.minimum(*sources.static[:, -1:].chunk(2)))
        static_prior = 8 * at_rest + 1.5 * flow_error - 6
        blur = self.blur(features, luma, coarse_flows[:, -1], trajectories, time)
        envelope = get_filter_envelope(time)
        return Fields(
            time,
            flows,
            visibility + 2 * torch.cat(logits.chunk(2, dim=1)),
            static=torch.cat([3 * bias + static_prior, -40 * F.softplus(slope + 1)], dim=1),
            sharpening=0.6 * envelope * (0.5 * sharpening).tanh(),
            uncertainty_blur=envelope * blur,
            correction=correction,
        )
