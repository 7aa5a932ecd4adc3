"""Measures of how much two images differ. Each image is its (luma, chroma) planes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .filters import downsample, get_gradients

_BLOCK_SIZE, WIDE_BLOCK_SIZE = 8, 32
"""The side of the blocks in which a shift is fitted, at half the image's size."""
_RELATIVE_DAMPING, _ABSOLUTE_DAMPING = 0.01, 1e-7
"""Keep the fit finite along a straight edge, and in a flat block."""


def measure_block_difference(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Return the largest mean absolute difference of any 8x8 block."""
    block_count = first[0].shape[3] // 8
    means = [
        downsample((earlier - later).abs(), earlier.shape[3] // block_count)
        for earlier, later in zip(first, second, strict=True)
    ]
    return torch.cat(means, dim=1).amax()


def measure_cell_changes(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Return [h, w]: the mean absolute difference of each 4x4 cell, in its worst component."""
    difference = _stack_at_half_size(second) - _stack_at_half_size(first)
    return downsample(difference.abs())[0].amax(0)


def _stack_at_half_size(image: Sequence[Tensor]) -> Tensor:
    width = image[0].shape[3] // 2
    return torch.cat([downsample(plane, plane.shape[3] // width) for plane in image], dim=1)


def measure_change(
    first: Sequence[Tensor], second: Sequence[Tensor], block_size: int = _BLOCK_SIZE
) -> Tensor:
    """Return [overall RMS, largest block's RMS, shift fraction] of the difference without grain.

    Each block's difference is projected onto a change of level and a small shift (Lucas-Kanade),
    which keeps most of any motion and 3/64 of white noise's energy. The shift fraction is the
    part of the luma difference's energy that the shifts explain.
    """
    earlier, later = _stack_at_half_size(first), _stack_at_half_size(second)
    difference = later - earlier
    luma = difference[:, :1]
    x, y = get_gradients((earlier[:, :1] + later[:, :1]) / 2)
    products = [x * x, y * y, x * y, x * luma, y * luma, luma * luma, difference]
    means = downsample(torch.cat(products, dim=1), block_size)[0]
    (xx, yy, xy, xd, yd, total_energy), levels = means[:6].unbind(), means[6:]
    damping = _RELATIVE_DAMPING * (xx + yy) + _ABSOLUTE_DAMPING
    xx, yy = xx + damping, yy + damping
    shift_energy = ((yy * xd**2 - 2 * xy * xd * yd + xx * yd**2) / (xx * yy - xy**2)).clamp(min=0)
    energy = shift_energy.maximum(levels.square().amax(0))
    shift_fraction = shift_energy.sum() / (total_energy.sum() + 1e-12)
    return torch.stack([energy.mean().sqrt(), energy.amax().sqrt(), shift_fraction])
