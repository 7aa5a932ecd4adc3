"""The intermediate estimate at time t: projected from the trajectories, then corrected."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ...ops import (
    compress_root,
    correlate,
    dilate,
    downsample,
    fill_holes,
    gaussian_blur,
    get_gradient_magnitude,
    get_inside_mask,
    get_norm,
    ramp,
    splat,
    stack_as_channels,
    swap_directions,
    warp,
)
from ..analysis import AnalysisImage
from .ffnet import COST_COUNT, COST_RADIUS, compute_motion_mask
from .m2fnet import TRAJECTORY_CUE_COUNT, Trajectories

CORRECTION_COUNT = 9
"""Channels of a correction: velocity (2), shift (2), choice of source, and the four logits."""
GEOMETRY_CUE_COUNT = 14 + 2 * TRAJECTORY_CUE_COUNT
MATCH_CUE_COUNT = COST_COUNT + 6 + GEOMETRY_CUE_COUNT

_CODING_NOISE = 0.004
"""The unit of `Sources.frame_difference`: one 8-bit code value."""
_OVERLAY_DETAIL_RANGE = (0.02, 0.08)
"""The amounts of static detail between which `Sources.overlay_mask` rises from 0 to 1."""
_MIN_VARIANCE, _VARIANCE_GAIN = 4, 0.3
"""A splatted flow may deviate from the local mean by a squared distance of about `_MIN_VARIANCE`
cells, plus `_VARIANCE_GAIN` times the local variance."""
_HOLE_WEIGHT = 2e-3
"""Cells that receive less splatted weight than this are filled from their neighbours."""
_COVERAGE_GAIN = 1.3
"""A source counts as fully visible in a cell that it covers by the inverse of this."""
_DETAIL_DIFFERENCE_GAIN, _DETAIL_NOISE = 3, 0.01
"""Luma detail is static where it exceeds this multiple of the frame difference, plus the noise."""
_CHROMA_EDGE_NOISE, _CHROMA_EDGE_GAIN = 0.02, 10
"""The noise floor of static chroma edges, and their weight relative to static luma detail."""
_OVERLAY_SIGMA = 2.0
"""Spreads static detail over the flat interior of a glyph, in the fields' pixels."""
_CONFIDENCE_SIGMA = 1.5
"""Smooths the splatted confidence, in cells."""
_COVISIBILITY_GAIN, _COVISIBILITY_OFFSET = 8, 0.6
"""Covisibility is 1 for blend weights from 0.28 to 0.72, and 0 within 0.08 of a single source."""
_LOGIT_GAIN = 3
"""Scales a network's correction to the logits."""
_FILL_LEVEL_COUNT = 6
"""The pyramid levels over which holes in the projected flows are filled."""
_MIN_VISIBILITY = 0.05
"""Limits the blend logit to about 3 where only one source covers a cell."""


class Sources(NamedTuple):
    """A pair's frames: [2B, ...], first frames then second frames."""

    image: AnalysisImage
    colour: Tensor
    """On the motion grid."""
    features: Tensor
    static_cues: Tensor
    """[B, 2, H/2, W/2], without warping: the difference between the two frames, and the fine
    detail that is static in both, such as a caption's."""
    frame_difference: Tensor
    """The largest difference in a 3x3 window of the motion grid. Coding noise stays below 1."""
    motion_mask: Tensor
    """On the motion grid: 1 where `compute_motion_mask` is 1 for both frames."""
    overlay_mask: Tensor
    """[B, 1, H/2, W/2]: 1 near luma detail or chroma edges that are static in both frames."""

    @classmethod
    def from_pair(cls, pair: AnalysisImage, features: Tensor, flow: Tensor) -> Sources:
        luma, chroma = (torch.sub(*planes.chunk(2)).abs() for planes in pair)
        difference = downsample(luma) + chroma.sum(1, keepdim=True)
        detail = torch.minimum(*(pair.luma - gaussian_blur(pair.luma, 1.0)).abs().chunk(2))
        static_detail = downsample((detail - _DETAIL_DIFFERENCE_GAIN * luma - _DETAIL_NOISE).relu())
        static_cues = torch.cat(
            [compress_root(60 * difference) - 1, compress_root(80 * static_detail)], dim=1
        )
        frame_difference = dilate(downsample(difference)) / _CODING_NOISE
        colour = pair.colour()
        motion_mask = torch.minimum(*compute_motion_mask(colour, flow).chunk(2))
        chroma_edges = torch.minimum(*get_gradient_magnitude(pair.chroma).chunk(2))
        static_chroma = (chroma_edges - difference - _CHROMA_EDGE_NOISE).relu()
        overlay_detail = gaussian_blur(
            static_cues[:, 1:] + _CHROMA_EDGE_GAIN * static_chroma, _OVERLAY_SIGMA
        )
        overlay_mask = ramp(overlay_detail, *_OVERLAY_DETAIL_RANGE)
        masks = motion_mask, overlay_mask
        return cls(pair, downsample(colour), features, static_cues, frame_difference, *masks)


class Estimate(NamedTuple):
    """The flows and logits that synthesise the frame at `time` from the two sources."""

    time: Tensor
    """[B, 1, 1, 1]."""
    flows: Tensor
    """[B, 4, h, w]: to the first source, then to the second."""
    logits: Tensor
    """[B, 4, h, w]: of the blend weight, the static weight and two blur weights."""
    disagreement: Tensor
    """The flows from the first source's trajectories, minus those from the second's."""
    cues: Tensor

    def get_time_weight(self) -> Tensor:
        """Return 4t(1 - t), which scales corrections to 0 at the source frames."""
        return 4 * self.time * (1 - self.time)

    def get_confidence(self) -> Tensor:
        """Return the higher of the two sources' flow confidences, blurred, on the motion grid."""
        confidences = (side[:, 1:2] for side in self.cues.chunk(2, dim=1))
        return gaussian_blur(torch.maximum(*confidences), _CONFIDENCE_SIGMA)

    def get_covisibility(self) -> Tensor:
        """Return 1 where a cell is neither occluded in a source nor outside its frame."""
        blend = self.logits[:, :1].sigmoid()
        inside = torch.minimum(*get_inside_mask(self.get_source_flows()).chunk(2))
        return inside * (_COVISIBILITY_GAIN * blend * (1 - blend) - _COVISIBILITY_OFFSET).clamp(
            0, 1
        )

    def get_source_flows(self) -> Tensor:
        """Return the flows as [2B, 2, h, w], in the order of `Sources`."""
        return torch.cat(self.flows.chunk(2, dim=1))

    def apply_correction(self, correction: Tensor) -> Estimate:
        velocity, shift, choice, logits = correction.split([2, 2, 1, 4], dim=1)
        offsets = shift.repeat(1, 2, 1, 1) + choice.tanh() * self.disagreement
        flows = self.add_velocity(velocity).flows + self.get_time_weight() * offsets
        return self._replace(flows=flows, logits=self.logits + _LOGIT_GAIN * logits)

    def add_velocity(self, velocity: Tensor) -> Estimate:
        linear_flows = stack_as_channels(get_linear_flows(velocity, self.time))
        return self._replace(flows=self.flows + linear_flows)

    def reverse_time(self) -> Estimate:
        logits = torch.cat([-self.logits[:, :1], self.logits[:, 1:]], dim=1)
        flows, disagreement = _swap_sources(self.flows), -_swap_sources(self.disagreement)
        return Estimate(1 - self.time, flows, logits, disagreement, _swap_sources(self.cues))


def _swap_sources(channels: Tensor) -> Tensor:
    return channels.roll(channels.shape[1] // 2, dims=1)


def get_linear_flows(velocity: Tensor, time: Tensor) -> Tensor:
    """Return the flows [2B, 2, h, w] from `time` to the sources, at a constant `velocity`."""
    return torch.cat([-time * velocity, (1 - time) * velocity])


def _compute_inlier_weight(flow: Tensor, displacement: Tensor, moments: Tensor) -> Tensor:
    """Return a weight that falls with the distance of `flow` from the mean at its destination.

    `moments` holds each source's splatted weighted flow, weighted squared flow and weight. The
    mean of two colliding trajectories is wrong for both: 1% of a fast background's flow tears a
    subject. So the distance is relative to the variance, which rejects the outlier at any speed.
    """
    square, total = (moments[:, 2:] + swap_directions(moments[:, 2:])).split(1, dim=1)
    mean = (moments[:, :2] - swap_directions(moments[:, :2])) / (total + 1e-6)
    variance = (square / (total + 1e-6) - get_norm(mean).square()).relu()
    mean, variance = warp(torch.cat([mean, variance], dim=1), displacement).split([2, 1], dim=1)
    tolerance = _MIN_VARIANCE + _VARIANCE_GAIN * variance
    return 1e-4 + torch.exp(-get_norm(mean - flow).square() / tolerance)


def project(trajectories: Trajectories, time: Tensor) -> Estimate:
    """Splat both sources' trajectories to `time`."""
    elapsed, flow = torch.cat([time, 1 - time]), trajectories.flow
    displacement = trajectories.get_displacement(elapsed)
    weight = trajectories.weight * (1 - elapsed).square()
    moments = torch.cat([flow, get_norm(flow).square()], dim=1)
    values = [torch.ones_like(weight), trajectories.cues, moments * weight, weight]
    coverage, splatted_cues, moments = splat(torch.cat(values, 1), displacement).split(
        [1, TRAJECTORY_CUE_COUNT, 4], dim=1
    )
    inlier_weight = _compute_inlier_weight(flow, displacement, moments)
    weight = weight * inlier_weight
    values = [-displacement * weight, (flow - displacement) * weight, weight]
    splatted = splat(torch.cat(values, dim=1), displacement)
    from_first, from_second = splatted.chunk(2)
    sums = torch.cat([from_first[:, :4], _swap_sources(from_second[:, :4])])
    weights = splatted[:, 4:]
    flows = fill_holes(
        (sums + swap_directions(sums))[: len(time)],
        from_first[:, 4:] + from_second[:, 4:],
        _HOLE_WEIGHT,
        levels=_FILL_LEVEL_COUNT,
    )

    first, second = ((sums + 1e-3 * flows.repeat(2, 1, 1, 1)) / (weights + 1e-3)).chunk(2)
    log_visibility = ((_COVERAGE_GAIN * coverage).clamp(max=1) + _MIN_VISIBILITY).log().chunk(2)
    blend = log_visibility[1] - log_visibility[0]
    logits = torch.cat([blend, *[torch.zeros_like(blend)] * 3], dim=1)
    cues = torch.cat([coverage.clamp(max=3) - 1, splatted_cues / (coverage + 0.05)], dim=1)
    return Estimate(time, flows, logits, first - second, stack_as_channels(cues))


def compute_geometry_cues(estimate: Estimate) -> list[Tensor]:
    """Return network inputs that show, from the motion alone, where `estimate` may be wrong."""
    velocity = estimate.flows[:, 2:] - estimate.flows[:, :2]
    edges = velocity - gaussian_blur(velocity, 2.0)
    disagreement = estimate.disagreement[:, 2:] - estimate.disagreement[:, :2]
    norms = [get_norm(velocity), get_norm(estimate.disagreement) / 2]
    return [
        compress_root(torch.cat([2 * edges, disagreement, velocity / 4, *norms], dim=1)),
        estimate.logits[:, :1] / 2,
        stack_as_channels(get_inside_mask(estimate.get_source_flows())),
        estimate.cues,
        2 * estimate.time - 1,
    ]


def compute_match_cues(estimate: Estimate, sources: Sources) -> tuple[Tensor, Tensor]:
    """Return the warped sources' matching costs and their features, at half the grid's size."""
    flows = estimate.get_source_flows()
    features = warp(sources.features, flows)
    first, second = warp(sources.colour, flows).chunk(2)
    costs = correlate(features[: len(first)], features[len(first) :], COST_RADIUS)
    cues = [costs, 1.5 * (first + second) - 0.5, 8 * (first - second).abs()]
    cues += compute_geometry_cues(estimate)
    stacked = torch.cat([cue.expand(-1, -1, *costs.shape[2:]) for cue in cues], dim=1)
    return downsample(stacked), downsample(features)
