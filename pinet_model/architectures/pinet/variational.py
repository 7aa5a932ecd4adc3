"""FFNet's last step: variational refinement on pixels, with weights that the network predicts.

Features at 1/4 match to about a quarter of a pixel. This minimises the linearised brightness
constancy error plus a smoothness term (Horn and Schunck), as in DIS (Kroeger et al., ECCV 2016).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops

WEIGHT_CHANNELS = 4
_CELL_SIZES = (2, 4, 4)
"""Pixels per flow cell of each linearisation: at half the image's size, then at its full size."""
_JACOBI_ITERATIONS = 10
_NOISE_LEVEL = 0.004
"""Of luma, where 1 is the whole range."""
_INLIER_DISTANCE = 0.5
"""In pixels: the scale of the Cauchy penalties on alignment error and on flow differences."""
_SMOOTHNESS_WEIGHT, _PRIOR_WEIGHT = 0.6, 0.02
"""Relative to a data term of at most 4, before the network's factors."""


@torch.no_grad()
def _linearise(detail: Tensor, flow: Tensor, cell_size: int) -> Tensor:
    """Return each cell's normal equations (xx, xy, yy, x, y), for a step in pixels of `detail`."""
    flow = ops.resize(cell_size * flow, detail.shape[2:])
    warped = ops.warp(ops.swap_directions(detail), flow, "bicubic")
    (x, y), residual = ops.get_gradients((detail + warped) / 4), detail - warped
    variance = _NOISE_LEVEL**2 + _INLIER_DISTANCE**2 * (x * x + y * y) + residual * residual
    weighted_x, weighted_y = x / variance, y / variance
    terms = weighted_x * x, weighted_x * y, weighted_y * y, weighted_x * residual
    return ops.downsample(torch.cat([*terms, weighted_y * residual], dim=1), cell_size)


def _get_neighbours(field: Tensor) -> Tensor:
    """Return [B, 4, C, h, w]: the right, lower, left and upper cell, and 0 beyond the border."""
    padded = F.pad(field, (1, 1, 1, 1))
    views = padded[..., 1:-1, 2:], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2]
    return torch.stack([*views, padded[..., :-2, 1:-1]], dim=1)


def _to_edges(right: Tensor, lower: Tensor, *, sign: int) -> Tensor:
    """Arrange values on the edges between cells as `_get_neighbours` does the cells."""
    edges = [F.pad(right, (0, 1)), F.pad(lower, (0, 0, 0, 1))]
    edges += [F.pad(sign * right, (1, 0)), F.pad(sign * lower, (0, 0, 1, 0))]
    return torch.stack(edges, dim=1)


@torch.no_grad()
def _measure_edges(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return `flow`'s differences apart from its local gradient, and their robust weights."""
    differences, weights = [], []
    for axis in (3, 2):
        difference = flow.diff(dim=axis)
        weight = 1 / (1 + difference.square().sum(1, keepdim=True))
        sums = ops.low_pass(torch.cat([weight * difference, weight], dim=1), 2)
        differences.append(difference - sums[:, :2] / sums[:, 2:])
        weights.append(1 / (1 + (ops.get_norm(differences[-1]) / _INLIER_DISTANCE).square()))
    return _to_edges(*differences, sign=-1), _to_edges(*weights, sign=1)


def refine_flow(flow: Tensor, confidence: Tensor, logits: Tensor, detail: Tensor) -> Tensor:
    """Return `flow` [2B, 2, h, w] aligned on `detail`, the high-pass luma at 4 times its size.

    `logits` [2B, WEIGHT_CHANNELS, h, w] scale the data term, the pull towards `flow`, and the
    horizontal and the vertical smoothness.
    """
    data, prior, horizontal, vertical = (4 * (logits / 4).tanh()).exp().split(1, dim=1)
    smoothness = _SMOOTHNESS_WEIGHT * _to_edges(horizontal[..., :-1], vertical[:, :, :-1], sign=1)
    for cell_size in _CELL_SIZES:
        terms = _linearise(ops.downsample(detail, 4 // cell_size), flow, cell_size)
        xx, xy, yy, x, y = (data * confidence * terms).split(1, dim=1)
        differences, edge_weights = _measure_edges(cell_size * flow)
        edge_weights = smoothness * edge_weights
        diagonal = _PRIOR_WEIGHT * prior + edge_weights.sum(1)
        determinant = (xx * yy - xy * xy).relu() + diagonal * (xx + yy + diagonal)
        inverse_diagonal = (torch.cat([yy, xx], dim=1) + diagonal) / determinant
        inverse_cross = -xy / determinant
        constant = torch.cat([x, y], dim=1) + (edge_weights * differences).sum(1)
        step = inverse_diagonal * constant + inverse_cross * constant.flip(1)
        for _ in range(_JACOBI_ITERATIONS - 1):
            total = constant + (edge_weights * _get_neighbours(step)).sum(1)
            step = inverse_diagonal * total + inverse_cross * total.flip(1)
        flow = flow + step / cell_size
    return flow
