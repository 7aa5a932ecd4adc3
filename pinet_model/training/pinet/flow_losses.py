"""The losses for FFNet's flow: supervised (Eq. 9), and SelFlow's census loss."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from ...architectures.pinet.costs import MATCH_LOGIT_SCALE, correlate_all_pairs, look_up
from ...architectures.pinet.ffnet import FlowEstimate
from ...architectures.pinet.residual_matching import KeypointMatches, gather_cells
from ...architectures.pinet.selection import OWN_INDEX, Selection
from ...data.device.rendering import SURFACE_COUNT

_SOFT_MINIMUM_GAIN = 0.5
_MIN_CHAIN_CONFIDENCE = 0.3
_MIN_FLOW_ERROR, _KEYPOINT_TOLERANCE = 1.2, 0.7
"""In cells: the flow error that the detector should mark, and that of a good keypoint match."""
_UNMATCHED_REWARD = 0.1
"""For leaving a keypoint unmatched. That of an exact match is 1, and of a wrong one 0."""
_OCCLUSION_WEIGHT = 4.0
"""Of an occluded cell in the losses of the keypoints and the selection, relative to `FlowTarget`'s.
A false match there crosses the occluding object, and renders as a hole in it."""
_CENSUS_RADIUS = 2
_CENSUS_OFFSETS = ((1, 0), (-1, 0), (0, 1), (0, -1), (2, 2), (-2, 2), (2, -2), (-2, -2))


class FlowTarget(NamedTuple):
    """At 1/4 of the analysis size."""

    flow: Tensor
    visibility: Tensor
    weight: Tensor


def get_weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).mean() / (weight.expand_as(values).mean() + 1e-3)


def penalize_error(error_in_pixels: Tensor) -> Tensor:
    """Concave, so that an ambiguous pixel takes one motion and not the mean of two."""
    return (ops.get_norm(error_in_pixels) + 0.3) ** 0.6


def compute_surface_weight(surface: Tensor) -> Tensor:
    """Return 1 for the background and ground, and more for objects, by area to the power -1/2."""
    index = surface.flatten(1)
    ones = torch.ones_like(index, dtype=torch.float32)
    areas = ones.new_zeros(len(index), SURFACE_COUNT).scatter_add(1, index, ones)
    weight = (36 * areas.gather(1, index).rsqrt()).clamp(2, 14).view_as(surface)
    return torch.where(surface > 1, weight, 1)


def make_exact_target(flow: Tensor, surface: Tensor, end_surface: Tensor) -> FlowTarget:
    """Occluded pixels count less, and least outside the frame."""
    inside = ops.get_inside_mask(flow)
    visibility = inside * (ops.warp(end_surface.float(), flow, "nearest") == surface)
    weight = compute_surface_weight(surface) * (0.2 + 0.3 * inside + 0.5 * visibility)
    return FlowTarget(flow, visibility, weight)


def chain_flows(first: Tensor, second: Tensor) -> FlowTarget:
    """Return the composition of two estimates (flow and confidence) as a target.

    What moves against the camera weighs up to three times as much as the background.
    """
    nearest, blended = (ops.warp(second, first[:, :2], mode) for mode in ("nearest", "bilinear"))
    # Across a motion boundary, the blend is neither side's flow.
    second = torch.where(ops.get_norm((nearest - blended)[:, :2]) < 0.5, blended, nearest)
    flow, confidence = first[:, :2] + second[:, :2], first[:, 2:] * second[:, 2:]
    is_reliable = (confidence > _MIN_CHAIN_CONFIDENCE) * ops.get_inside_mask(first[:, :2])
    camera_flow = ops.evaluate_affine(ops.fit_affine(flow, confidence + 0.01), ops.get_grid(flow))
    emphasis = 1 + ops.get_norm(flow - camera_flow).clamp(max=2)
    weight = is_reliable * confidence.sqrt() * emphasis
    return FlowTarget(flow, is_reliable * ops.get_inside_mask(flow), weight)


def emphasize_occlusions(target: FlowTarget, is_exact: Tensor) -> FlowTarget:
    is_occluded = is_exact * ops.get_inside_mask(target.flow) * (1 - target.visibility)
    weight = target.weight * (1 + (_OCCLUSION_WEIGHT - 1) * is_occluded)
    return FlowTarget(target.flow, target.visibility, weight)  # torch 2.11 miscompiles `_replace`


def compute_selection_loss(selection: Selection, target: FlowTarget) -> Tensor:
    """A soft minimum of the candidates' penalties, which also teaches an improbable candidate."""
    errors = 4 * (selection.candidates - target.flow[:, None])
    penalty = penalize_error(errors.flatten(0, 1)).view_as(selection.logits)
    scores = selection.logits.log_softmax(1) - _SOFT_MINIMUM_GAIN * penalty
    return get_weighted_mean(-scores.logsumexp(1) / _SOFT_MINIMUM_GAIN, target.weight)


def compute_keypoint_loss(
    matches: KeypointMatches, flow: Tensor, target: FlowTarget, is_exact: Tensor
) -> Tensor:
    """Return the detector's loss for the errors of `flow`, plus that of the assignment."""
    has_error = target.visibility * (ops.get_norm(flow - target.flow) > _MIN_FLOW_ERROR)
    entropy = F.binary_cross_entropy_with_logits(
        matches.detection_logit, has_error, reduction="none"
    )
    # A keypoint's own cell can lie beside a small object, which then has the greater weight.
    weight = (has_error * target.weight) ** 4
    sums = ops.box_filter(torch.cat([target.flow * weight, weight], dim=1))
    sums, weight = gather_cells(sums, matches.cell_index)[..., None].split([2, 1], dim=1)
    squared_error = (matches.vectors - sums / (weight + 1e-6)).square().sum(1, keepdim=True)
    agreement = (weight > 0) / (1 + squared_error / _KEYPOINT_TOLERANCE**2).square()
    reward = (matches.probability * (agreement - _UNMATCHED_REWARD)).sum(3, keepdim=True)
    penalty = -2 * (1 + 2 * reward).log()
    detection_loss = 10 * get_weighted_mean(entropy, is_exact * target.weight)
    own_weight = gather_cells(target.weight, matches.cell_index)[..., None]
    return detection_loss + get_weighted_mean(penalty, is_exact * (own_weight + weight**0.25))


def compute_flow_loss(
    estimate: FlowEstimate, target: FlowTarget, is_exact: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the loss, and the endpoint error in pixels where `target` is exact and visible."""
    coarse_target, coarse_weight = target.flow[..., ::2, ::2] / 2, target.weight[..., ::2, ::2]
    loss = get_weighted_mean(penalize_error(4 * (estimate.flow - target.flow)), target.weight)
    for fine_flow in estimate.fine_flows:
        penalty = penalize_error(4 * (fine_flow - target.flow))
        loss = loss + 0.2 * get_weighted_mean(penalty, target.weight)
    emphasized = emphasize_occlusions(target, is_exact)
    for selection in estimate.selections:
        loss = loss + 0.25 * compute_selection_loss(selection, emphasized)
        if (matches := selection.matches) is not None:
            own_flow = selection.candidates[:, OWN_INDEX]
            loss = loss + 0.3 * compute_keypoint_loss(matches, own_flow, emphasized, is_exact)
    for coarse_flow in estimate.coarse_flows:
        penalty = penalize_error(8 * (coarse_flow - coarse_target))
        loss = loss + 0.25 * get_weighted_mean(penalty, coarse_weight)
    features = estimate.coarse_features
    volume = correlate_all_pairs(features, ops.swap_directions(features))
    cosine = look_up(volume, ops.get_grid(coarse_target) + coarse_target, 0)
    log_total = (MATCH_LOGIT_SCALE * volume.flatten(2)).logsumexp(2).view_as(cosine)
    match_weight = coarse_weight * target.visibility[..., ::2, ::2]
    loss = loss + 0.5 * get_weighted_mean(log_total - MATCH_LOGIT_SCALE * cosine, match_weight)
    error = 4 * ops.get_norm(estimate.flow.detach() - target.flow)
    tolerance = 1.5 + 0.12 * ops.get_norm(target.flow)
    label = target.visibility * torch.exp(-(error / tolerance).square())
    entropy = F.binary_cross_entropy_with_logits(estimate.confidence_logit, label, reduction="none")
    # Objects keep their larger weight, and occluded pixels regain theirs.
    loss = loss + get_weighted_mean(entropy, is_exact * target.weight / (1 + target.visibility))
    return loss, get_weighted_mean(error, target.visibility * is_exact)


def _compute_census(luma: Tensor) -> Tensor:
    """Return the soft sign of each offset's difference from the centre, in 8-bit steps."""
    (height, width), radius = luma.shape[2:], _CENSUS_RADIUS
    padded = F.pad(luma, (radius,) * 4, mode="replicate")
    neighbours = [
        padded.narrow(2, radius + y, height).narrow(3, radius + x, width)
        for x, y in _CENSUS_OFFSETS
    ]
    difference = 255 * (torch.cat(neighbours, dim=1) - luma)
    return difference * (0.81 + difference.square()).rsqrt()


def compute_census_loss(luma: Tensor, flow: Tensor, confidence: Tensor) -> Tensor:
    """Compare pairs' `luma` [2B, 1, H, W] at half its size, along `flow` at 1/4 of it."""
    luma = ops.downsample(luma)
    flow = 2 * ops.resize(flow, luma.shape[2:])
    warped = ops.warp(ops.swap_directions(luma), flow)
    squared = (_compute_census(luma) - _compute_census(warped)).square()
    distance = (squared / (0.1 + squared)).mean(1, keepdim=True)
    weight = ops.resize(confidence, luma.shape[2:]) * ops.get_inside_mask(flow)
    return get_weighted_mean((distance + 0.01) ** 0.4, weight.detach())
