"""PNet's frame decoder (Eq. 7 and 8): propagates from the anchor, with the reference as a guide."""

import torch
from torch import Tensor, nn

from ...ops import downsample, resize, splat, warp
from ..blocks import Dense, Head, join, upsample_to
from .estimate import CORRECTION_COUNT, MATCH_CUE_COUNT, Estimate, Sources, compute_match_cues
from .m2fnet import Trajectories

_EARLIER_FRACTIONS = (1 / 3, 2 / 3)
"""The earlier steps attended to besides the anchor, as fractions of the time since the anchor."""
_HOLE_WEIGHT = 0.01
"""Forecast features fade to zero in cells that receive less splatted weight than this."""


class FrameDecoder(nn.Module):
    """Corrects an estimate whose anchor is the first source. For the second, reverse time."""

    def __init__(self, *, features: int, width: int) -> None:
        super().__init__()
        # The paper's attention is the fixed vector alone. A query lets it differ by pixel.
        self.attention = nn.Parameter(torch.ones(1 + len(_EARLIER_FRACTIONS)))
        self.query = nn.Conv2d(features, features, 1)
        inputs = MATCH_CUE_COUNT + 4 * features
        self.coarse = Dense(inputs, 3 * width // 2)
        self.fine = Dense(inputs + 3 * width // 2, width)
        self.correct = Head(width, CORRECTION_COUNT)

    def forward(self, estimate: Estimate, trajectories: Trajectories, sources: Sources) -> Estimate:
        cues, warped = compute_match_cues(estimate, sources)
        anchor, reference = warped.chunk(2)
        to_anchor = downsample(estimate.flows[:, :2]) / 2
        current = _splat_forecast(trajectories, estimate.time)
        past = torch.stack(
            [
                anchor,
                *(
                    warp(
                        _splat_forecast(trajectories, fraction * estimate.time),
                        (1 - fraction) * to_anchor,
                    )
                    for fraction in _EARLIER_FRACTIONS
                ),
            ],
            dim=1,
        )
        scores = (self.query(current).float()[:, None] * past).sum(2, keepdim=True)
        attended = (torch.softmax(scores + self.attention[:, None, None, None], dim=1) * past).sum(
            1
        )

        fine = join(cues, 2 * current, 2 * attended, 2 * anchor, 2 * reference)
        hidden = self.fine(join(fine, upsample_to(self.coarse(downsample(fine)), fine)))
        return estimate.apply_correction(resize(self.correct(hidden), estimate.flows.shape[2:]))


def _splat_forecast(trajectories: Trajectories, time: Tensor) -> Tensor:
    """Return the anchor's forecast features, splatted along its trajectories to `time`."""
    anchor = Trajectories(*(field[: len(time)] for field in trajectories))
    displacement, weight = (
        downsample(anchor.get_displacement(time)) / 2,
        downsample(anchor.weight),
    )
    splatted = splat(torch.cat([anchor.forecast * weight, weight], dim=1), displacement)
    return splatted[:, :-1] / (splatted[:, -1:] + _HOLE_WEIGHT)
