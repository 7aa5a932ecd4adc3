"""The rematcher: estimates the residual flow between the two warped sources.

A body that rotates or bends has no true correspondence. A smooth flow still aligns its two
outlines, so that it morphs instead of ghosting.
"""

import torch
from torch import Tensor, nn

from ...ops import compress_root, downsample, gaussian_blur, get_gradients, get_norm, resize, warp
from ..blocks import Conv, Head, join
from .estimate import Estimate, Sources, get_linear_flows
from .m2fnet import TRAJECTORY_CUE_COUNT

_ITERATION_COUNTS = (1, 2, 2)
"""Lucas-Kanade iterations on the motion grid, and on each coarser level."""
_DAMPING = 3e-4
"""Regularises each solution towards `_COARSE_FLOW_WEIGHT` times the previous one."""
_COARSE_FLOW_WEIGHT = 0.7
_WINDOW_SIGMA, _MAX_UPDATE = 2.5, 1.5
"""In cells of each level: the Lucas-Kanade window, and the limit of one iteration's change."""
_OUTLIER_GAIN = 20
"""A cell's Lucas-Kanade weight is 1 / sqrt(1 + this * its squared colour error)."""
_ERROR_SIGMA, _ERROR_FLOOR, _MAX_GAIN = 2.0, 0.02, 0.5
"""Of the relative fall in colour error: its window in cells, its divisor's floor, and its limit."""
_GAIN_PRIOR, _MAGNITUDE_PRIOR, _CONFIDENCE_PRIOR, _PRIOR_BIAS = 12, 2, 5, 1.5
"""Untrained, it applies a residual that lowers the error, is large, and replaces uncertain flow."""
_MAX_MAGNITUDE = 1.5
"""A compressed magnitude above this does not raise that prior further."""
_CHOICE_GAIN = 3
"""Scales the network's correction to that prior."""


class Rematcher(nn.Module):
    """Learns where to apply the residual flow, which is coarser than a correct estimate."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            Conv(6 + 2 * (1 + TRAJECTORY_CUE_COUNT), 16, size=1), Conv(16, 16)
        )
        self.choose = Head(16, 1, size=1)

    def forward(self, estimate: Estimate, sources: Sources) -> Tensor:
        """Return the velocity to add to `estimate`."""
        colour, covisibility = (
            warp(sources.colour, estimate.get_source_flows()),
            estimate.get_covisibility(),
        )
        residual = _estimate_residual_flow(colour, covisibility, estimate.time)

        pairs = colour, _warp_linearly(colour, residual, estimate.time)
        errors = [torch.sub(*pair.chunk(2)).abs().sum(1, keepdim=True) for pair in pairs]
        before, after = gaussian_blur(covisibility * torch.cat(errors, dim=1), _ERROR_SIGMA).split(
            1, dim=1
        )
        gain = ((before - after) / (before + _ERROR_FLOOR)).clamp(-_MAX_GAIN, _MAX_GAIN)
        confidence = estimate.get_confidence()
        magnitude = compress_root(3 * get_norm(residual))
        prior = (
            _GAIN_PRIOR * gain
            + _MAGNITUDE_PRIOR * magnitude.clamp(max=_MAX_MAGNITUDE)
            - _CONFIDENCE_PRIOR * confidence
            - _PRIOR_BIAS
        )
        cues = join(
            magnitude,
            compress_root(10 * before),
            4 * gain,
            covisibility,
            confidence,
            prior / 4,
            estimate.cues,
        )
        return residual * torch.sigmoid(prior + _CHOICE_GAIN * self.choose(self.hidden(cues)))


def _warp_linearly(colour: Tensor, velocity: Tensor, time: Tensor) -> Tensor:
    return warp(colour, get_linear_flows(velocity, time))


def _estimate_residual_flow(colour: Tensor, covisibility: Tensor, time: Tensor) -> Tensor:
    """Return the flow between two images [2B, ...] on the grid at `time`: coarse-to-fine LK."""
    levels = [(colour, covisibility)]
    for _ in _ITERATION_COUNTS[1:]:
        levels.append((downsample(levels[-1][0]), downsample(levels[-1][1])))
    flow = torch.zeros_like(levels[-1][1]).repeat(1, 2, 1, 1)
    for (colour, covisibility), iteration_count in zip(
        levels[::-1], _ITERATION_COUNTS[::-1], strict=True
    ):
        flow = 2 * resize(flow, covisibility.shape[2:])
        for _ in range(iteration_count):
            first, second = _warp_linearly(colour, flow, time).chunk(2)
            x, y = get_gradients((first + second) / 4)
            error = first - second
            weight = (
                covisibility * (1 + _OUTLIER_GAIN * error.square().sum(1, keepdim=True)).rsqrt()
            )
            error = error + x * flow[:, :1] + y * flow[:, 1:]
            sums = torch.stack([x * x, y * y, x * y, x * error, y * error], dim=1).sum(2)
            squares, xy, products = gaussian_blur(weight * sums, _WINDOW_SIGMA).split(
                [2, 1, 2], dim=1
            )
            # In textureless areas, the flow keeps most of the coarser level's value.
            squares, products = squares + _DAMPING, products + _COARSE_FLOW_WEIGHT * _DAMPING * flow
            solved = (squares.flip(1) * products - xy * products.flip(1)) / (
                squares[:, :1] * squares[:, 1:] - xy * xy
            )
            flow = flow + (solved - flow).clamp(-_MAX_UPDATE, _MAX_UPDATE)
    return flow
