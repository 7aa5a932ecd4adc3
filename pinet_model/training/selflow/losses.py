"""SelFlow's losses, for one sequence of frames. Flows are in pixels."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import get_norm, swap_directions, warp
from ...ops.flow import stack_pairs

CENSUS_RADIUS = 3


def apply_robust_penalty(values: Tensor) -> Tensor:
    """Return SelFlow's psi of `values`."""
    robust: Tensor = (values.abs() + 0.01) ** 0.4
    return robust


def _average(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / (mask.sum() + 1)


def compute_census_distance(first: Tensor, second: Tensor) -> Tensor:
    """The soft Hamming distance between 7x7 census transforms of luma, without the border."""
    both, radius = 255 * torch.cat([first, second], dim=1), CENSUS_RADIUS
    height, width = (side - 2 * radius for side in both.shape[2:])
    centres, total = both[..., radius:-radius, radius:-radius], both.new_zeros(())
    for y, x in product(range(2 * radius + 1), repeat=2):
        difference = both[..., y : y + height, x : x + width] - centres
        mismatch = (difference * (0.81 + difference.square()).rsqrt()).diff(dim=1).square()
        total = total + mismatch / (0.1 + mismatch)
    return total


def compute_photometric_loss(luma: Tensor, flows: Tensor, occlusion: Tensor) -> Tensor:
    """L_p: the census distance after warping, where the pixel is not occluded."""
    first = stack_pairs(luma)
    distance = compute_census_distance(first, warp(swap_directions(first), flows))
    return _average(apply_robust_penalty(distance), F.pad(1 - occlusion, (-CENSUS_RADIUS,) * 4))


def compute_self_supervision_loss(
    flows: Tensor, occlusion: Tensor, teacher_output: Tensor
) -> Tensor:
    """L_o. `teacher_output` is the teacher's flow and occlusion, for the frames without noise."""
    mask = (occlusion - teacher_output[:, 2:]).clamp(0, 1)
    return _average(apply_robust_penalty(flows - teacher_output[:, :2]).sum(1, keepdim=True), mask)


def compute_supervised_loss(flows: Tensor, target_flow: Tensor) -> Tensor:
    """Return the logarithm of the mean endpoint error, so that all scenes weigh the same."""
    return (_average(get_norm(flows - target_flow[:, :2]), target_flow[:, 2:3]) + 0.05).log()
