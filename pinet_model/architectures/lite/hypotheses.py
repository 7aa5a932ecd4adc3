"""Flow hypotheses for FFNet to choose from: global matches, refined by OpenCV's DIS."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import (
    dilate,
    downsample,
    evaluate_affine,
    fill_holes,
    fit_affine,
    gaussian_blur,
    get_grid,
    get_inside_mask,
    get_norm,
    resize,
    swap_directions,
    warp,
)
from ...ops.flow import DIS_ALL_SCALES, estimate_dis_flow, get_consistency_error
from ..analysis import AnalysisImage
from .matching import CELL_SIZE, find_best_matches

HYPOTHESES = (
    "best",
    "from subject",
    "from camera",
    "from matches",
    "filled",
    "camera",
    "match",
    "zero",
)
"""The hypotheses, in the order that `generate_hypotheses` stacks them."""

_DIS_FINE_SCALES, _DIS_FINEST_SCALES = (2, 1), (1, 0)
"""DIS's coarsest and finest pyramid level, for hypotheses that are already close."""
_MATCH_TOLERANCE, _MIN_SUPPORT = 1.5, 6
"""A match is reliable if its reverse, and this many of 5x5 matches, agree within so many cells."""
_MIN_FOREGROUND_ERROR = 0.06
"""A cell is foreground if the background's flow leaves more warping error than this."""
_MAX_ERROR, _OUTSIDE_ERROR = 0.25, 0.04
"""The limit of the warping error, and its value where a flow leaves the frame."""
_CONSISTENCY_COST, _BACKGROUND_COST = 0.004, 0.03
"""Added to the warping error: per pixel of inconsistency, and for the subject's flow on the
background."""
_FUSION_LOGIT_SCALE, _FUSION_SIGMA = 400, 1.7
"""The sharpness of the softmax over the hypotheses' costs, and the size of its window."""
_MAX_CONSISTENCY_ERROR = 5
"""In pixels. Larger inconsistencies add no further cost."""
_RANSAC_THRESHOLD, _MIN_CAMERA_MATCH_COUNT = 1.0, 6
"""The camera fit's inlier distance, in cells, and the fewest reliable matches that it needs."""
_MIN_AREA_SCALE, _MAX_AREA_SCALE = 0.25, 4
"""A camera fit whose determinant is outside these limits is discarded."""
_COLOUR_FREQUENCIES, _COLOUR_WEIGHT = [4, 8, 8], 0.8
"""The subject's colour descriptor: radians per unit of luma and of chroma, and its amplitude."""
_SUBJECT_TOLERANCE = 2.5
"""In cells. Matches within a deforming subject support each other if they are this close."""
_SUBJECT_PEAK_FRACTION = 0.6
"""A subject's match is kept if it has this fraction of the highest support in a 5x5 window."""
_SUBJECT_MAJORITY, _SUFFICIENT_SUPPORT = 0.6, 4
"""It also needs this fraction of the foreground cells in a 7x7 window, or else this many."""
_HOLE_WEIGHT = 0.1
"""Cells whose reliability or confidence is below this are filled from their neighbours."""
_CONFIDENCE_ERROR_GAIN = 15
"""The best hypothesis's confidence falls exponentially with its warping error, at this rate."""


def _refine_flow(
    luma: Tensor, hypothesis: Tensor, scales: tuple[int, int], mask: Tensor | None = None
) -> Tensor:
    """Warp by `hypothesis`, add the residual flow that DIS finds, and return that at half size."""
    full = resize(hypothesis * (luma.shape[3] / hypothesis.shape[3]), luma.shape[2:])
    # Outside the frame and `mask`, both inputs are equal, so DIS finds no motion there.
    valid = (
        get_inside_mask(full)
        if mask is None
        else get_inside_mask(full) * resize(mask, luma.shape[2:])
    )
    residual = (
        downsample(
            estimate_dis_flow(
                luma, torch.lerp(luma, warp(swap_directions(luma), full), valid), scales
            )
        )
        / 2
    )
    return residual + warp(downsample(full) / 2, residual)


def _fit_camera_flow(matches: Tensor, reliable: Tensor) -> Tensor:
    """Return the affine flow that RANSAC fits to the `reliable` matches of one direction."""
    grid = get_grid(matches)
    start, end = (p[0].flatten(1).T[reliable.flatten()].numpy() for p in (grid, grid + matches))
    affine = (
        cv2.estimateAffine2D(start, end, ransacReprojThreshold=_RANSAC_THRESHOLD)[0]
        if len(start) >= _MIN_CAMERA_MATCH_COUNT
        else None
    )
    if affine is None or not _MIN_AREA_SCALE < np.linalg.det(affine[:, :2]) < _MAX_AREA_SCALE:
        return torch.zeros_like(matches)
    positions = cv2.transform(grid[0].permute(1, 2, 0).numpy(), affine)
    return torch.from_numpy(positions).permute(2, 0, 1).contiguous() - grid


def _count_support(matches: Tensor, mask: Tensor, radius: int, tolerance: float) -> Tensor:
    """Return how many matches under `mask` within `radius` cells agree with each match."""
    neighbours = F.unfold(torch.cat([matches, mask], dim=1), 2 * radius + 1, padding=radius)
    neighbours = neighbours.view(2, 3, -1, *matches.shape[2:])
    is_similar = (neighbours[:, :2] - matches[:, :, None]).abs().amax(1) < tolerance
    return (is_similar * neighbours[:, 2]).sum(1, keepdim=True)


def _estimate_subject_flow(
    descriptors: Tensor, colour: Tensor, foreground: Tensor, background: Tensor
) -> Tensor:
    """Return the flow of the `foreground` cells, extended over their neighbourhood.

    A deforming subject matches poorly. But it is matched only against the few other foreground
    cells, and a loose majority suffices. Without one the flow is zero, as for a subject that the
    camera follows.
    """
    # Descriptors of a small object mostly describe its background, so its colour must count too.
    # The dot product of these waves falls with the difference in colour.
    angles = downsample(downsample(colour)) * colour.new_tensor(_COLOUR_FREQUENCIES)[:, None, None]
    extra = torch.cat(
        [foreground, _COLOUR_WEIGHT * angles.cos(), _COLOUR_WEIGHT * angles.sin()], dim=1
    )
    matches = find_best_matches(
        torch.cat([descriptors, extra.to(descriptors.device)], dim=1), foreground
    )
    foreground = foreground * (get_norm(matches - background) > _MATCH_TOLERANCE)
    support = _count_support(matches, foreground, radius=3, tolerance=_SUBJECT_TOLERANCE)
    is_local_peak = support >= _SUBJECT_PEAK_FRACTION * dilate(support * foreground, 5)
    min_support = (_SUBJECT_MAJORITY * F.avg_pool2d(foreground, 7, 1, 3, divisor_override=1)).clamp(
        max=_SUFFICIENT_SUPPORT
    )
    weight = foreground * is_local_peak * (support >= min_support)
    return fill_holes(
        gaussian_blur(weight * matches, 1.0), gaussian_blur(weight, 1.0), 1e-4, levels=2
    )


def _compute_robust_error(colour: Tensor, flow: Tensor) -> Tensor:
    """Return the clamped warping error. Leaving the frame costs as much as a moderate match."""
    error = (
        (colour - warp(swap_directions(colour), flow))
        .abs()
        .sum(1, keepdim=True)
        .clamp(max=_MAX_ERROR)
    )
    return torch.lerp(torch.full_like(error, _OUTSIDE_ERROR), error, get_inside_mask(flow))


def _fuse_flows(colour: Tensor, flows: list[Tensor], foreground: Tensor) -> Tensor:
    """Select, per pixel, the one of `flows` with the lowest local warping and consistency error.

    The first is the subject's, which is penalised outside `foreground`: it could match a
    textureless sky by chance.
    """
    costs = [
        _compute_robust_error(colour, flow)
        + _CONSISTENCY_COST
        * get_consistency_error(flow, swap_directions(flow)).clamp(max=_MAX_CONSISTENCY_ERROR)
        * get_inside_mask(flow)
        for flow in flows
    ]
    costs[0] = costs[0] + _BACKGROUND_COST * (1 - resize(foreground, colour.shape[2:]))
    choice = torch.softmax(
        -_FUSION_LOGIT_SCALE * gaussian_blur(torch.cat(costs, dim=1), _FUSION_SIGMA), dim=1
    )
    return (torch.stack(flows, dim=1) * choice[:, :, None]).sum(1)


def generate_hypotheses(pair: AnalysisImage, descriptors: Tensor) -> Tensor:
    """Return [2, len(HYPOTHESES), 2, H/4, W/4]: hypotheses for the flow in both directions."""
    device = descriptors.device
    with torch.autocast(device.type, enabled=False), torch.autocast("cpu", enabled=False):
        matches = find_best_matches(descriptors)
        luma, colour = pair.luma.cpu(), pair.colour().cpu()

        mutual = (
            get_consistency_error(matches, swap_directions(matches)) < _MATCH_TOLERANCE
        ).float()
        reliable = mutual * (
            _count_support(matches, mutual, radius=2, tolerance=_MATCH_TOLERANCE) >= _MIN_SUPPORT
        )
        camera = torch.cat([_fit_camera_flow(matches[[i]], reliable[i].bool()) for i in range(2)])
        dense = camera + fill_holes(reliable * (matches - camera), reliable, _HOLE_WEIGHT)
        refined = [_refine_flow(luma, hypothesis, DIS_ALL_SCALES) for hypothesis in (camera, dense)]

        foreground = (
            downsample(downsample(_compute_robust_error(colour, refined[0])))
            > _MIN_FOREGROUND_ERROR
        ).float()
        subject = _estimate_subject_flow(
            descriptors, colour, foreground, downsample(downsample(refined[0])) / 4
        )
        foreground = dilate(foreground)
        refined.insert(0, _refine_flow(luma, subject, _DIS_FINE_SCALES, mask=foreground))
        best = _refine_flow(luma, _fuse_flows(colour, refined, foreground), _DIS_FINEST_SCALES)

        confidence = torch.exp(
            -get_consistency_error(best, swap_directions(best)).square()
            - _CONFIDENCE_ERROR_GAIN * _compute_robust_error(colour, best)
        )
        confidence = downsample(confidence * get_inside_mask(best))
        best, *refined = (downsample(flow) / 2 for flow in (best, *refined))
        camera = evaluate_affine(fit_affine(best, confidence + 1e-3), get_grid(best))
        filled = camera + fill_holes(confidence * (best - camera), confidence, _HOLE_WEIGHT)
        match = F.interpolate(matches, scale_factor=CELL_SIZE / 4) * (CELL_SIZE / 4)
        hypotheses = [best, *refined, filled, camera, match, torch.zeros_like(best)]
    return torch.stack(hypotheses, dim=1).to(device)
