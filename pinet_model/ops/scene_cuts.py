"""Measures of whether two frames show different shots."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .filters import dilate, downsample, gaussian_blur, resize
from .flow import get_consistency_error
from .letterbox import find_letterbox
from .sampling import get_inside_mask, warp
from .vectors import swap_directions

NOISE_LEVEL = 2 / 255
"""A difference below this may be rounding or faint noise."""
CUT_MATCHED_FRACTION = 0.015
"""Of the training clips, unrelated frames match under 0.01, and frames 8 apart over 0.1."""
UNCERTAIN_MATCHED_FRACTION = 10 * CUT_MATCHED_FRACTION
"""The limit for weak evidence: a very small image, or a flow that no network has judged."""
FLASH_MATCHED_FRACTION = 5 * CUT_MATCHED_FRACTION
"""An apparent cut is a flash if this much matches after `equalize_tones`."""
_SPURIOUS_MATCH_PIXELS = 512
"""Unrelated frames can have one patch of this area that matches, whatever their size."""
_MIN_MATCH_CONFIDENCE = 0.2
"""Most spurious matches of unrelated frames have less confidence."""
_MAX_OVERLAY_FRACTION = 0.15
"""Overlays cover at most this fraction of a frame with detail."""
_MIN_BLOCK_CONTRAST = 4 / 255
"""Grain makes neighbouring 8x8 blocks of a plain frame differ by less than this."""


def get_cut_threshold(pixel_count: int) -> float:
    """Return the matched fraction below which analysis images of `pixel_count` show a cut."""
    return min(
        max(_SPURIOUS_MATCH_PIXELS / pixel_count, CUT_MATCHED_FRACTION), FLASH_MATCHED_FRACTION
    )


def measure_luma_statistics(luma: Tensor) -> Tensor:
    """Return [B, 3]: the mean, standard deviation and fraction with detail of the 8x8 blocks."""
    blocks = downsample(luma, 8)
    mixed_difference = blocks.diff(dim=2).diff(dim=3)  # 0 along the edge of a letterbox
    has_detail = (mixed_difference.abs() > _MIN_BLOCK_CONTRAST).float()
    values = blocks.flatten(1)
    return torch.stack([values.mean(1), values.std(1), has_detail.mean((1, 2, 3))], dim=1)


def measure_matched_fraction(
    pair_luma: Tensor, flow: Tensor, confidence: Tensor | None = None
) -> Tensor:
    """Return the fraction of the frames' detail that `flow`, at 1/4, finds in the other frame.

    Detail is compared by its shape alone, so a flash or a fade still matches. Plain colours have
    none, and give NaN. Cells of low `confidence` count as unmatched.
    """
    luma = downsample(pair_luma)
    detail = luma - gaussian_blur(luma, 1.0)
    warped = warp(swap_directions(detail), resize(2 * flow, luma.shape[2:]))
    products = torch.cat([detail**2, warped**2, detail * warped], dim=1)
    own, other, cross = gaussian_blur(downsample(products), 2.0).split(1, dim=1)
    is_consistent = get_consistency_error(flow, swap_directions(flow)) < 1
    matched = (cross > 0.6 * (own * other).sqrt()) * is_consistent * get_inside_mask(flow)
    if confidence is not None:
        matched = matched * (confidence > _MIN_MATCH_CONFIDENCE)
    weight = own / (own + 1e-4)
    is_plain = weight.mean() < 1e-4
    weight = weight * _get_image_mask(pair_luma, weight.shape[2:])

    # Logos and captions outlast a cut. Leave out what stays exactly as it was,
    # unless there is so much of it that it must be the scene itself.
    change = (luma[:1] - luma[1:]).abs()
    static_detail = (change < NOISE_LEVEL) * detail.amin(0).abs()
    static = (F.max_pool2d(change, 2) < NOISE_LEVEL) | (F.max_pool2d(static_detail, 2) > 0.2)
    moving = weight * (1 - dilate(static.float(), 13))
    is_overlay = (static * weight).mean() < _MAX_OVERLAY_FRACTION
    weight = moving.where(is_overlay & (moving.sum() > 0.2 * weight.sum()), weight)
    fractions: Tensor = (matched * weight).sum((1, 2, 3)) / (weight.sum((1, 2, 3)) + 1e-6)
    return fractions.amax().masked_fill(is_plain, torch.nan)


def _get_image_mask(luma: Tensor, size: Sequence[int]) -> Tensor:
    """Return a mask of `size` without the letterbox and the 4 cells that its edges affect."""
    letterbox = find_letterbox(luma[:, 0], NOISE_LEVEL)
    masks: list[Tensor] = []
    for fractions, side in ((letterbox[:2], size[1]), (letterbox[2:], size[0])):
        near, far = ((fractions * side).round() + 4).clamp(max=(side - 2) // 2) * (fractions > 0)
        index = torch.arange(side, device=luma.device)
        masks.append((index >= near) & (index < side - far))
    return masks[0] & masks[1][:, None]


def equalize_tones(pair_luma: Tensor) -> Tensor:
    """Return the pair with the darker frame given the brighter one's histogram, as by a flash."""
    tones, order = pair_luma.flatten(1).sort(stable=True)
    brighter = tones.index_select(0, tones.mean(1).argmax()[None])[0]
    # Equal tones stay equal: each takes its middle rank.
    ranks = (torch.searchsorted(tones, tones) + torch.searchsorted(tones, tones, right=True)) // 2
    equalized = brighter[ranks.clamp(max=len(brighter) - 1)]
    return torch.empty_like(tones).scatter_(1, order, equalized).view_as(pair_luma)
