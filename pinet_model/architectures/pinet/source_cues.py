"""What INet reads of both source frames. It is computed once per pair."""

from typing import NamedTuple

import torch
from torch import Tensor

from ... import ops
from .m2fnet import BACK_MOTION, Trajectories
from .projection import spread_sums

COLOUR_CHANNELS, MOVING_CUE_COUNT, STATIC_CUE_COUNT = 3, 4, 5
_BACKGROUND_WINDOW = 7
"""In cells at 1/4: how far the back layer's flow is searched for."""


class SourceCues(NamedTuple):
    """[2B, ...] at half the size of the images."""

    moving: Tensor
    """Y'CbCr and `MOVING_CUE_COUNT` cues, which INet reads where each layer's flow ends."""
    static: Tensor
    """Cues that it reads at the output pixel, to find overlays. The last is the error of the
    pixel's own flow."""


def compress_difference(difference: Tensor) -> Tensor:
    """Return a difference of colours, where 1 is the whole range, as a layer's input."""
    return ops.compress_log(40 * difference)


def _get_detail(images: Tensor) -> Tensor:
    return images[:, :1] - ops.low_pass(images[:, :1], 2)


def _find_shared_detail(detail: Tensor, difference: Tensor) -> Tensor:
    return ops.downsample((torch.minimum(*detail.abs().chunk(2)) - difference).relu())


def measure_shared_detail(first: Tensor, second: Tensor) -> Tensor:
    """Return the detail that two Y'CbCr images have at the same position, at half their size.

    Over a moving scene it marks an overlay.
    """
    difference = (first - second).abs().sum(1, keepdim=True)
    return _find_shared_detail(_get_detail(torch.cat([first[:, :1], second[:, :1]])), difference)


@torch.no_grad()
def compute_source_cues(
    images: Tensor, trajectories: Trajectories, outer_detail: Tensor
) -> SourceCues:
    """`images` [2B, 3, H, W] is Y'CbCr at the analysis size or twice it.

    `outer_detail` is what each shares with its neighbour outside the pair: a subtitle that changes
    within the pair shows only there.
    """
    detail, colour = _get_detail(images), ops.downsample(images)

    def measure_error(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
        flow = ops.resize(flow * (image.shape[3] / flow.shape[3]), image.shape[2:])
        return (image - ops.warp(ops.swap_directions(image), flow, mode)).abs().sum(1, keepdim=True)

    flow, weight = trajectories.flow, trajectories.importance[:, BACK_MOTION, None].exp()
    sums = spread_sums(torch.cat([flow * weight, weight], dim=1), _BACKGROUND_WINDOW)
    background_flow = sums[:, :2] / sums[:, 2:]
    difference = (images - ops.swap_directions(images)).abs().sum(1, keepdim=True)
    overlay = _find_shared_detail(detail, difference.chunk(2)[0]).repeat(2, 1, 1, 1)
    detail_error = ops.downsample(measure_error(detail, flow, "bicubic"))
    # Detail at rest in an outer pair counts over a moving background, unless the flow explains it.
    is_moving = ops.get_norm(background_flow).square().clamp(max=1)
    outer = ops.resize(outer_detail, colour.shape[2:]) * ops.resize(is_moving, colour.shape[2:])
    overlay = overlay.maximum(outer.minimum(2 * detail_error - outer))
    # A pixel that its own flow explains, and the background's does not, is part of an object.
    errors = [measure_error(colour, x) for x in (flow, background_flow)]
    moving = compress_difference(torch.cat([*errors, 3 * detail_error, 2 * overlay], dim=1))
    static = [difference, 3 * detail.abs(), 3 * (detail - ops.swap_directions(detail)).abs()]
    static = [ops.downsample(torch.cat(static, dim=1)), 2 * overlay, errors[0]]
    return SourceCues(torch.cat([colour, moving], 1), compress_difference(torch.cat(static, 1)))
