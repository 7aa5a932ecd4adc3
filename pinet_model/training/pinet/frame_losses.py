"""The losses for the interpolated frame (Eq. 10), and for the layers that lead to it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...architectures.pinet.compositing import get_blurs, get_layers, get_static_weight
from ...architectures.pinet.inet import Fields
from ...architectures.pinet.projection import resize_flows
from ...ops.compositing import apply_blurs, composite_planes
from .flow_losses import get_weighted_mean, penalize_error
from .perceptual import PerceptualDistance

_DETAIL_ENERGY_FLOOR = 1e-5
"""About eight times the energy of 8-bit quantisation."""
_COLOUR_TOLERANCE = 0.03
"""The scale of a sample's error in `_compute_selection_error`."""


class FrameTarget(NamedTuple):
    """For N target frames."""

    sources: Tensor
    """[2N, 3, H, W] RGB at full size."""
    oversampled_sources: Tensor
    frames: Tensor
    flows: Tensor
    """[2N, 2, h, w] at 1/4 of the analysis size: from the target frames to the sources."""
    flow_weight: Tensor
    is_guided: Tensor
    """[N]: 1 where the trajectories were corrected towards the truth."""


def _balance_samples(per_sample: Tensor, weight: Tensor) -> Tensor:
    """Return a scale-free mean, concave so that hard samples do not outweigh all easy ones."""
    relative = per_sample / (per_sample.detach().mean() + 1e-8)
    return 2 * get_weighted_mean((relative + 0.05).sqrt(), weight)


def _get_absolute_error(image: Tensor, target: Tensor) -> Tensor:
    return ((image - target).square() + 1e-5).sqrt().mean((1, 2, 3))


def _get_log_squared_error(image: Tensor, target: Tensor) -> Tensor:
    return ((image - target).square().mean((1, 2, 3)) + 2e-5).log()


def _get_log_detail_energy(rgb: Tensor) -> Tensor:
    luma = ops.rgb_to_ycbcr(rgb)[:, :1]
    detail = luma - F.avg_pool2d(F.pad(luma, (1, 1, 1, 1), mode="replicate"), 3, 1)
    # Two poolings, because Inductor does not fuse one with a 16x16 window.
    energy = ops.downsample(ops.downsample(detail.square(), 4), 4)
    return (energy + _DETAIL_ENERGY_FLOOR).log()


def compute_detail_error(image: Tensor, target: Tensor) -> Tensor:
    """Return each sample's mean absolute log ratio of high-pass luma energy in 16x16 cells."""
    return (_get_log_detail_energy(image) - _get_log_detail_energy(target)).abs().mean((1, 2, 3))


def _compute_selection_error(fields: Fields, target: FrameTarget) -> Tensor:
    """Return each sample's negative log likelihood of the target, relative to the best choice.

    Unlike the error of the mixed colour, it also teaches a layer that has almost no weight.
    """
    with torch.no_grad():
        factor = target.frames.shape[3] // fields.static.shape[3]
        colours = ops.warp_each(ops.downsample(target.sources, factor), fields.flows)
        expected = ops.downsample(target.frames, factor).repeat(2, 1, 1, 1)[:, None]
        errors = ops.stack_as_channels((colours - expected).abs().mean(2))
        scores = -2 * (errors / _COLOUR_TOLERANCE).log1p()
    log_weights = ops.stack_as_channels(fields.get_logits()).log_softmax(1)
    return (scores.amax(1) - (log_weights + scores).logsumexp(1)).mean((1, 2))


def _compute_flow_error(fields: Fields, target: FrameTarget) -> Tensor:
    """Return the error of the better layer's flows."""
    errors = 4 * (resize_flows(fields.flows, target.flows.shape[2:]) - target.flows[:, None])
    penalty = penalize_error(errors.flatten(0, 1)).view_as(errors[:, :, 0])
    return get_weighted_mean(penalty.amin(1, keepdim=True), target.flow_weight)


def _compute_blur_cost(image: Tensor, target: Tensor, perceptual: PerceptualDistance) -> Tensor:
    """Return each sample's log squared error, plus penalties for the perceptual cost of blur."""
    mean_distance, worst_distance = ((x + 1e-3).log() for x in perceptual(image, target))
    detail_error = compute_detail_error(image, target)
    visible_error: Tensor = 0.25 * (mean_distance + worst_distance) + 0.1 * detail_error
    return _get_log_squared_error(image, target) + visible_error


def compute_frame_losses(
    fields: Fields, target: FrameTarget, perceptual: PerceptualDistance
) -> tuple[dict[str, Tensor], Tensor]:
    """Return the weighted terms of the loss, and each sample's PSNR.

    Unguided samples reward blur, so they weigh half in all terms on the image but `squared_error`,
    which is what PSNR measures. They alone teach `fields.uncertainty_blur`.
    """
    weight, (first, second) = 0.5 + 0.5 * target.is_guided, target.sources.chunk(2)
    sharp = composite_planes(
        first,
        second,
        fields.time,
        get_layers(fields),
        get_blurs(fields.sharpening),
        get_static_weight(fields, (first - second).abs().mean(1, keepdim=True)),
        oversampled=target.oversampled_sources.chunk(2),
    )
    no_sharpening = torch.zeros_like(fields.sharpening)
    soft = apply_blurs(sharp.detach(), get_blurs(no_sharpening, fields.uncertainty_blur))
    blur_cost = _compute_blur_cost(soft, target.frames, perceptual)
    mean_distance, worst_distance = perceptual(sharp, target.frames)
    terms = {
        "colour": 0.2 * _balance_samples(_get_absolute_error(sharp, target.frames), weight),
        "squared_error": 0.4 * _get_log_squared_error(sharp, target.frames).mean(),
        "perceptual": _balance_samples(mean_distance, weight),
        "worst_region": 0.5 * _balance_samples(worst_distance, weight),
        "detail": 1.75 * get_weighted_mean(compute_detail_error(sharp, target.frames), weight),
        "blur": 0.3 * get_weighted_mean(blur_cost, 1 - target.is_guided),
        "selection": 0.3 * get_weighted_mean(_compute_selection_error(fields, target), weight),
        "target_flow": 0.3 * _compute_flow_error(fields, target),
    }
    return terms, -10 * ((sharp.detach() - target.frames).square().mean((1, 2, 3)) + 1e-6).log10()
