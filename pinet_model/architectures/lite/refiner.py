"""Time-specific refinement with visibility: the last learned stage of every route.

It is Super SloMo's second stage. PNet's frames pass through the same weights as INet's, so the
image does not change in sharpness where the route changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops import (
    compress_root,
    fast_blur,
    gaussian_blur,
    get_border_margins,
    get_gradient_magnitude,
    get_gradients,
    get_grid,
    get_norm,
    ramp,
    resize,
    sample,
    stack_as_channels,
    warp,
)
from ..blocks import Head, UNet, join
from .encoder import MEAN_LUMA
from .estimate import (
    CORRECTION_COUNT,
    GEOMETRY_CUE_COUNT,
    Estimate,
    Sources,
    compute_geometry_cues,
)

_LOCAL_BLUR_GAINS, _DIFFUSE_BLUR_GAINS, _DIFFUSE_SIGMA = (0.5, 0.25), (0.6, 1.35), 24.0
"""For the two learned blur weights: the gains of the weights themselves, those of their blurred
copies, and that blur's sigma in the fields' pixels.
"""
_IMAGE_CUE_COUNT = 75
_MAX_DISAGREEMENT = 3.0
"""In cells. Between flows further apart, any noise in selecting one would scatter the pixels."""
_FEATHER_FRACTION = 0.55
"""The width of the fade at a source's edge, as a fraction of the motion across that edge."""
_STATIC_DENSITY_RANGE = (0.5, 0.9)
"""Outside `overlay_mask`, the local mean over which static weights come to count."""
_STATIC_BIAS, _FINE_BLUR_BIAS, _WIDE_BLUR_BIAS = 5, 1.204, 4
"""Subtracted from the logits, so that an untrained refiner gives zero weights."""
_SMALL_DISCONTINUITY_RANGE, _LARGE_DISCONTINUITY_RANGE = (2, 4), (12, 24)
"""The flow gradients that are blurred where confidence is low, and those that always are."""
_MAX_DISCONTINUITY_BLUR = 0.9
"""The highest blur weight that a discontinuity gets."""
_UNCERTAINTY_OFFSET, _UNCERTAINTY_SLOPE = 1.1, 3
"""Small discontinuities are blurred below a confidence of offset / slope."""
_OFFSET_GAIN = 2
"""Converts the learned resampling offset to cells."""
_LUCAS_KANADE_DAMPING = 3e-4
"""Added to the squared gradient, so that a textureless area shows no misalignment."""
_ACTIVITY_GAIN = 8
"""A flow of 1 cell counts as a frame difference of this many 8-bit code values."""
_STATIC_DENSITY_SIGMA = 3.0
"""The window of `_STATIC_DENSITY_RANGE`, in the fields' pixels."""
_FINE_BLUR_SPAN, _MAX_SHARPENING = 1.3, 0.3
"""The fine blur's weight runs from -0.3 to 1 before its gains are applied."""
_HARD_SIGMOID_SPAN, _HARD_SIGMOID_MARGIN = 1.04, 0.02
"""A sigmoid within about this margin of 0 or 1 becomes exactly that."""


class Fields(NamedTuple):
    """The network's result, at half the analysis size. It applies to planes of any size."""

    time: Tensor
    flows: Tensor
    """[B, 4, h, w]: to the first source, then to the second."""
    weights: Tensor
    """[B, 4, h, w]: the second source's blend weight, the static weight (of a plain cross-fade, for
    overlays), and the weights of two blurs. The first blur's may be negative, which sharpens.
    """


class Refiner(nn.Module):
    """Reads both sources warped at the analysis size, and doubles the estimate's resolution."""

    def __init__(self, *, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(_IMAGE_CUE_COUNT + GEOMETRY_CUE_COUNT + 3, widths)
        self.correct = Head(widths[0], 4 * (CORRECTION_COUNT + 2))

    def forward(self, estimate: Estimate, sources: Sources, residual: Tensor) -> Estimate:
        """`residual` is the velocity that the rematcher has added to `estimate`."""
        residual_cues = compress_root(torch.cat([residual, get_norm(residual)], dim=1))
        hidden = self.unet(
            join(
                *_compute_image_cues(estimate, sources),
                *compute_geometry_cues(estimate),
                residual_cues,
            )
        )
        correction, offset = _upsample_cells(self.correct(hidden)).split(
            [CORRECTION_COUNT, 2], dim=1
        )
        # Resampling at a learned offset moves a motion boundary onto the object's outline.
        position = (get_grid(offset) + 0.5) / 2 - 0.5 + _OFFSET_GAIN * offset
        flows, logits = sample(
            torch.cat([2 * estimate.flows, estimate.logits], dim=1), position
        ).chunk(2, dim=1)
        disagreement = estimate.disagreement * (
            _MAX_DISAGREEMENT / get_norm(estimate.disagreement)
        ).clamp(max=1)
        disagreement = F.interpolate(2 * disagreement, scale_factor=2.0)
        return estimate._replace(
            flows=flows, logits=logits, disagreement=disagreement
        ).apply_correction(correction)


def _upsample_cells(cells: Tensor) -> Tensor:
    """Shuffle four channels to 2x2 pixels, then apply a [1, 2, 1] filter along each axis.

    Without the filter the network learns to dither, which scores as sharp and looks like a mesh.
    """
    padded = F.pad(F.pixel_shuffle(cells, 2), (1, 1, 1, 1), mode="replicate")
    kernel = padded.new_tensor([0.25, 0.5, 0.25])
    channels = padded.shape[1]
    with torch.autocast(cells.device.type, enabled=False):
        return F.conv2d(
            padded, (kernel * kernel[:, None]).expand(channels, 1, 3, 3), groups=channels
        )


def _compute_image_cues(estimate: Estimate, sources: Sources) -> list[Tensor]:
    luma, chroma = sources.image
    flows = estimate.get_source_flows()
    first, second = warp(luma, resize(4 * flows, luma.shape[2:])).chunk(2)
    mean, difference = (first + second) / 2, first - second
    planes = torch.cat([chroma, sources.static_cues.repeat(2, 1, 1, 1)], dim=1)
    small = warp(planes, resize(2 * flows, chroma.shape[2:]))
    first_chroma, second_chroma = small[:, :2].chunk(2)

    # One Lucas-Kanade step per axis: the sub-pixel misalignment, which convolutions learn slowly.
    gradient = torch.cat(get_gradients(mean), dim=1)
    sums = F.avg_pool2d(
        torch.cat([gradient * difference, gradient.square(), difference.abs()], dim=1), 4
    )
    step = (3 * sums[:, :2] / (sums[:, 2:4] + _LUCAS_KANADE_DAMPING)).clamp(-3, 3)

    full = torch.cat([4 * (mean - MEAN_LUMA), compress_root(16 * difference)], dim=1)
    half = [
        3 * (first_chroma + second_chroma),
        12 * (first_chroma - second_chroma),
        sources.static_cues,
        stack_as_channels(small[:, 2:]),
    ]
    return [
        F.pixel_unshuffle(full, 4),
        F.pixel_unshuffle(torch.cat(half, dim=1), 2),
        step,
        compress_root(40 * sums[:, 4:]),
    ]


def compute_fields(estimate: Estimate, coarse: Estimate, sources: Sources) -> Fields:
    """Convert the logits of `estimate`, which was refined from `coarse`, to weights."""
    time = estimate.time
    blend, static, fine, wide = estimate.logits.split(1, dim=1)
    # Unsmoothed, the blend dithers between sources that disagree, which looks mottled.
    blend = gaussian_blur(blend.sigmoid(), 1.0).logit(1e-5)
    inside = _compute_feathered_mask(estimate)
    # Near its edge a source cannot be preferred, which would undo the fade.
    first_limit, second_limit = (2 * inside / (1.001 - inside)).chunk(2)
    blend = blend.clamp(-first_limit, second_limit)
    first_inside, second_inside = (inside + 1e-3).log().chunk(2)
    blend = (blend + torch.logit(time, 1e-6) + second_inside - first_inside).sigmoid()

    # Where nothing moves and nothing changes, the output is the source, whatever was learned.
    activity = _ACTIVITY_GAIN * get_norm(coarse.flows) + sources.frame_difference
    unchanged = resize((2 - activity).clamp(0, 1), blend.shape[2:])
    static = _apply_hard_sigmoid(static - _STATIC_BIAS) * resize(
        1 - sources.motion_mask, blend.shape[2:]
    )
    # Away from static detail, isolated static weights are noise and not an overlay.
    static = torch.lerp(
        ramp(fast_blur(static, _STATIC_DENSITY_SIGMA), *_STATIC_DENSITY_RANGE),
        static,
        sources.overlay_mask,
    )
    static = torch.lerp(static, torch.ones_like(unchanged), unchanged)

    blur_weights = torch.cat(
        [
            _FINE_BLUR_SPAN * (fine - _FINE_BLUR_BIAS).sigmoid() - _MAX_SHARPENING,
            _apply_hard_sigmoid(wide - _WIDE_BLUR_BIAS),
        ],
        dim=1,
    )
    # A limb that is blurred alone looks like a ghost. A diffuse blur scores nearly as well.
    local_gains, diffuse_gains = blur_weights.new_tensor([_LOCAL_BLUR_GAINS, _DIFFUSE_BLUR_GAINS])[
        ..., None, None
    ]
    blur_weights = (
        local_gains * blur_weights + diffuse_gains * fast_blur(blur_weights, _DIFFUSE_SIGMA)
    ).clamp(max=1)
    blur_weights = estimate.get_time_weight().sqrt() * (
        blur_weights + _compute_discontinuity_mask(estimate, blend) * (1 - blur_weights)
    )
    return Fields(time, estimate.flows, torch.cat([blend, static, blur_weights], dim=1))


def _compute_discontinuity_mask(estimate: Estimate, blend: Tensor) -> Tensor:
    """Return a mask of the flow discontinuities to blur.

    Their pixels sample everything between the two flows' ends. That gives a thin line, whose loss
    is too small for training to remove it.
    """
    first, second = get_gradient_magnitude(estimate.get_source_flows()).chunk(2)
    flow_gradient = torch.lerp(first, second, blend)
    uncertainty = resize(
        (_UNCERTAINTY_OFFSET - _UNCERTAINTY_SLOPE * estimate.get_confidence()).clamp(
            0, _MAX_DISCONTINUITY_BLUR
        ),
        flow_gradient.shape[2:],
    )
    lines = torch.cat(
        [
            ramp(flow_gradient, *_SMALL_DISCONTINUITY_RANGE),
            ramp(flow_gradient, *_LARGE_DISCONTINUITY_RANGE),
        ],
        dim=1,
    )
    short, long = (2 * gaussian_blur(lines, 1.0)).clamp(max=1).split(1, dim=1)
    return torch.maximum(uncertainty * short, _MAX_DISCONTINUITY_BLUR * long)


def _compute_feathered_mask(estimate: Estimate) -> Tensor:
    """Return each source's inside mask, feathered in proportion to the motion.

    Lenses darken towards the edge, so an abrupt change of source would be a seam.
    """
    flows = estimate.get_source_flows()
    first, second = flows.chunk(2)
    fade = 1 + _FEATHER_FRACTION * (second - first).abs().repeat(2, 1, 1, 1)
    return (get_border_margins(flows) / fade).clamp(0, 1).amin(1, keepdim=True)


def _apply_hard_sigmoid(logit: Tensor) -> Tensor:
    """A sigmoid that reaches 0 and 1 exactly."""
    return (_HARD_SIGMOID_SPAN * logit.sigmoid() - _HARD_SIGMOID_MARGIN).clamp(0, 1)
