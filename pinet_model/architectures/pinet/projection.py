"""The motion layers at one output time, and their closed-form first value from the trajectories.

Near a motion boundary, one flow per pixel is either the wrong side's or a mean of both. So every
pixel has two layers: a back one, in which what moves against the camera is eroded, and a front one,
in which it is dilated. Away from boundaries both are the mean motion.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import ops
from .m2fnet import MOTION_COUNT, Trajectories

LAYER_COUNT = MOTION_COUNT - 1
CORRECTION_CHANNELS = 4 * LAYER_COUNT + 1
"""Each layer's velocity and its shift from the straight path, then the logit of their gain.
Like the others it has zero mean over the frame, so it selects where to correct."""
_DILATION_SIZES, _DILATION_WEIGHT = (1, 5, 3), 0.1
"""Each motion's window in cells, and the weight of its mean relative to the centre cell."""
_MERGE_DISTANCE = 0.3
"""In cells: the difference of flows at which a layer is half merged with the mean motion."""


def get_layer_norm(vectors: Tensor) -> Tensor:
    """`ops.get_norm` of [B, K, C, h, w], as [B, K, h, w]."""
    return ops.get_norm(vectors.flatten(0, 1)).view(*vectors.shape[:2], *vectors.shape[3:])


def get_velocity(flows: Tensor) -> Tensor:
    """Return the motion from the first source to the second, of flows [2B, ...] to both."""
    first, second = flows.chunk(2)
    return second - first


def resize_flows(flows: Tensor, size: tuple[int, ...]) -> Tensor:
    resized = ops.resize(flows.flatten(1, 2) * (size[1] / flows.shape[4]), size)
    return torch.unflatten(resized, 1, (-1, 2))


class Projection(NamedTuple):
    """At 1/4 of the analysis size."""

    flows: Tensor
    """[2B, MOTION_COUNT, 2, h, w]: to the first sources, then to the second ones."""
    coverage: Tensor
    """[2B, 1, h, w]: how many cells of each anchor arrive here."""

    def get_layer_flows(self, correction: Tensor, time: Tensor) -> Tensor:
        """Return [2B, LAYER_COUNT, 2, h, w], with the frame decoder's `correction` applied."""
        correction, gain_logit = correction.split([CORRECTION_CHANNELS - 1, 1], dim=1)
        velocity, shift = torch.unflatten(correction, 1, (LAYER_COUNT, -1)).chunk(2, dim=2)
        mean, offsets = self.flows[:, :1], self.flows[:, 1:] - self.flows[:, :1]
        # Mixing the colours of nearly equal motions would blur them, so such layers coincide.
        squared_distance = torch.add(*offsets.detach().square().sum(2, keepdim=True).chunk(2))
        odds = (squared_distance / _MERGE_DISTANCE**2).square()
        gate = odds / (1 + odds)
        # The flow to a source keeps vanishing at that source's time.
        time = time[:, None]
        shift = time * (1 - time) * shift
        delta = torch.cat([shift - time * velocity, shift + (1 - time) * velocity])
        # Where the motions agree they are mostly exact, and a correction would be only noise.
        gain = (squared_distance.sum(1, keepdim=True).sqrt() / 2).log1p()
        gain = gain + F.softplus(3 * gain_logit[:, None] - 3)
        return mean + torch.cat([gate, gate]) * offsets + torch.cat([gain, gain]) * delta


def spread_sums(sums: Tensor, size: int) -> Tensor:
    """Spread weighted sums, so that a cell of much greater weight takes over its neighbours."""
    if size == 1:
        return sums
    return sums.add(ops.box_filter(sums, size), alpha=_DILATION_WEIGHT)


def project(trajectories: Trajectories, time: Tensor) -> Projection:
    """Softmax-splat both anchors' flows to `time` [B, 1, 1, 1], once for each motion."""
    displacement = trajectories.get_displacement(time)
    first, second = torch.cat([-displacement, trajectories.flow - displacement], dim=1).chunk(2)
    ones = torch.ones_like(displacement[:, :1])
    values = torch.cat([torch.cat([first, second.roll(2, dims=1)]), ones], dim=1)
    weights = trajectories.importance.exp() * torch.cat([1 - time, time])
    weighted = (weights[:, :, None] * values[:, None]).flatten(1, 2)
    sums = ops.splat(torch.cat([weighted, ones], dim=1), displacement)
    motions = torch.add(*sums[:, :-1].chunk(2)).chunk(MOTION_COUNT, dim=1)
    dilated = [spread_sums(x, size) for x, size in zip(motions, _DILATION_SIZES, strict=True)]
    means = torch.cat([x[:, :4] / (x[:, 4:] + 1e-12) for x in dilated], dim=1)
    coverage = sums[:, -1:].detach()
    support = torch.add(*coverage.chunk(2)).clamp(max=1).square()
    filled = torch.unflatten(ops.fill_holes(means * support, support, 2e-3), 1, (MOTION_COUNT, 4))
    return Projection(torch.cat(filled.chunk(2, dim=2)), coverage)


def count_motion_cues(layer_count: int) -> int:
    return 9 * layer_count + 2


@torch.no_grad()
def get_motion_cues(
    flows: Tensor, coverage: Tensor, trajectories: Trajectories
) -> tuple[Tensor, Tensor]:
    """Return cues [B, C, h, w] about `flows` [2B, K, 2, h, w], and their closed-form visibility."""
    at_source = ops.warp_each(torch.cat([trajectories.flow, trajectories.confidence], dim=1), flows)
    # A sample whose own flow is another belongs elsewhere at this time.
    to_other, confidence = ops.swap_directions(flows) - flows, at_source[:, :, 2]
    disagreement = (2 * get_layer_norm(at_source[:, :, :2] - to_other)).log1p()
    inside = ops.get_inside_mask(flows.flatten(0, 1)).view_as(confidence)
    per_source = torch.cat([disagreement, 2 * confidence - 1, inside, coverage.clamp(max=3) - 1], 1)
    velocity = get_velocity(flows)
    gradients = [x.view_as(velocity) for x in ops.get_gradients(velocity.flatten(1, 2))]
    vectors = [4 * (velocity - velocity.roll(1, dims=1)), 2 * torch.cat(gradients, 2), velocity / 2]
    cues = [ops.stack_as_channels(per_source), *(get_layer_norm(x).log1p() for x in vectors)]
    return torch.cat(cues, dim=1), -disagreement * (0.3 + confidence)
