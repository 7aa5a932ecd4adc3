"""The weights of the blurs that lower the squared error where the trajectory is uncertain.

Detail at a wrong position has twice the squared error of detail that is filtered out.
"""

import torch
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, Head
from .layers import concatenate
from .m2fnet import Trajectories, get_error_envelope

_MIN_LOG_ERROR = -0.6
"""Below it, the predicted error is mostly that of the flow targets, and the blurs fade out."""
_MIN_CONTRAST = 0.012
"""Of luma at 1/4. The blurs fade out below it too, so that grain on a plain surface is kept."""


class UncertaintyBlur(nn.Module):
    """Its inputs are detached, so that its loss gives the other stages no gradient."""

    def __init__(self, feature_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Conv(feature_channels + 8, 16, size=1), Head(16, 2, size=1))

    def forward(
        self,
        features: Tensor,
        luma: Tensor,
        flows: Tensor,
        trajectories: Trajectories,
        time: Tensor,
    ) -> Tensor:
        """Return the weights of both blurs at the size of INet's `features` and of `luma`.

        `flows` [2B, 2, h, w] lead to both sources, at the size of `trajectories`.
        """
        with torch.no_grad():
            first, second = ops.warp(trajectories.log_error, flows).chunk(2)
            log_error = (first + second) / 2 + (get_error_envelope(time) + 1e-6).log()
            smoothed = ops.low_pass(log_error, 4)
            factor = features.shape[3] // flows.shape[3]
            contrast = ops.low_pass(ops.high_pass(ops.downsample(luma, factor)).abs(), 2)
            log_contrast = (contrast / _MIN_CONTRAST + 0.05).log()
            cues = 2 * torch.cat([log_error, smoothed, log_contrast], dim=1)
            inputs = concatenate(ops.downsample(features, factor), cues)
            gate = (3 * log_contrast).sigmoid() * (4 * (smoothed - _MIN_LOG_ERROR)).sigmoid()
        narrow, wide = self.layers(inputs).chunk(2, dim=1)
        weights = torch.cat([0.6 * narrow.tanh(), (2 * wide + smoothed - 2.5).sigmoid()], dim=1)
        return ops.resize(gate * weights, features.shape[2:])
