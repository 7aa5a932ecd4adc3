"""INet's flow stage, and its initialisation from two propagated frames in a long gap."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...ops import resize, stack_as_channels, warp
from ..blocks import Head, UNet, join
from .estimate import (
    CORRECTION_COUNT,
    MATCH_CUE_COUNT,
    Estimate,
    Sources,
    compute_match_cues,
)

_FADE_GAIN = 6
"""INet's correction has its full strength from 21% to 79% of the way between propagated frames."""


class Propagated(NamedTuple):
    """PNet's result at `time`, as its correction to the projected estimate."""

    time: Tensor
    correction: Tensor
    """Flows, then logits."""

    @classmethod
    def from_estimates(cls, before: Estimate, after: Estimate) -> Propagated:
        return cls(
            before.time,
            torch.cat([after.flows - before.flows, after.logits - before.logits], dim=1),
        )


class INet(nn.Module):
    """Matches the two ends as the estimate aligns them, and corrects flow and visibility."""

    def __init__(self, *, features: int, width: int) -> None:
        super().__init__()
        self.unet = UNet(MATCH_CUE_COUNT + 2 * features, (width, 3 * width // 2))
        self.correct = Head(width, CORRECTION_COUNT)

    def forward(
        self,
        estimate: Estimate,
        sources: Sources,
        ends: tuple[Propagated, Propagated] | None = None,
    ) -> Estimate:
        strength = torch.ones_like(estimate.time)
        if ends is not None:
            start, stop = ends
            fraction = (estimate.time - start.time) / (stop.time - start.time)
            estimate = _compose(estimate, start, stop, fraction)
            # At either propagated frame INet's correction is 0, so the route change is seamless.
            strength = (_FADE_GAIN * fraction * (1 - fraction)).clamp(max=1)
        cues, features = compute_match_cues(estimate, sources)
        correction = self.correct(self.unet(join(cues, 2 * stack_as_channels(features))))
        return estimate.apply_correction(resize(strength * correction, estimate.flows.shape[2:]))


def _compose(estimate: Estimate, start: Propagated, stop: Propagated, fraction: Tensor) -> Estimate:
    """Compose the flows to the two propagated frames with those frames' flows to the sources.

    To first order that is the direct flow plus PNet's correction. This form keeps the occlusion
    boundaries of `estimate`.
    """
    to_first, to_second = estimate.flows.chunk(2, dim=1)
    from_start = warp(start.correction, to_first * (1 - start.time / estimate.time))
    from_stop = warp(stop.correction, to_second * (1 - (1 - stop.time) / (1 - estimate.time)))
    flows, logits = torch.lerp(from_start, from_stop, fraction).chunk(2, dim=1)
    return estimate._replace(flows=estimate.flows + flows, logits=estimate.logits + logits)
