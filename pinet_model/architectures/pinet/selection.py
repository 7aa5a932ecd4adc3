"""Spatial propagation of flow, as in PatchMatch (Barnes et al., 2009), with a learned cost.

Flow that is upsampled from 1/8 misses outlines by several pixels. Each cell at 1/4 tries its
neighbours' flows and a proposal on its own colour, and one small network scores all candidates.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, Head
from .layers import concatenate
from .residual_matching import KeypointMatches, ResidualMatching

Offsets = Sequence[tuple[int, int]]
"""Of neighbours as (y, x), in units of their distance."""
SQUARE = tuple(product((-1, 0, 1), (-1, 0, 1)))
OWN_INDEX = 0
_DIAGONAL, _AXIAL = ((-1, -1), (-1, 1), (1, -1), (1, 1)), ((-1, 0), (0, -1), (0, 1), (1, 0))
CANDIDATE_OFFSETS = {
    6: ((0, 0), *_DIAGONAL),
    3: ((0, 0), *_AXIAL),
    1: ((0, 0), *_DIAGONAL, *_AXIAL),
}
"""Of each selection in turn, by its distance in cells. Small objects need all eight at the last."""
_CUE_COUNT = 16
_SHARPNESS = 3.0
"""A mean that gave a distant candidate any weight would be far from all of them."""
_COLOUR_CHANNELS, _EMBEDDING_CHANNELS = 4, 4


class Selection(NamedTuple):
    candidates: Tensor
    """[2B, N, 2, h, w]."""
    logits: Tensor
    """[2B, N, 1, h, w]."""
    matches: KeypointMatches | None
    """The source of the last candidate, if there is a proposal."""

    def get_flow(self) -> Tensor:
        """Nearly the best candidate, but continuous in the logits."""
        return ((_SHARPNESS * self.logits).softmax(1) * self.candidates).sum(1)


def stack_neighbours(field: Tensor, distance: int, offsets: Offsets) -> Tensor:
    """Return [B, len(offsets), C, h, w], with replicated borders."""
    height, width = field.shape[2:]
    padded = F.pad(field, (distance,) * 4, mode="replicate")
    views = [
        padded.narrow(2, (1 + y) * distance, height).narrow(3, (1 + x) * distance, width)
        for y, x in offsets
    ]
    return torch.stack(views, dim=1)


def _compare_descriptors(first: Tensor, second: Tensor) -> Tensor:
    """Return the distances in colour and in embedding of two [B, N, C, h, w] descriptors."""
    colour, embedding = (first - second).abs().split([_COLOUR_CHANNELS, _EMBEDDING_CHANNELS], 2)
    return torch.stack([colour.sum(2), embedding.sum(2)], dim=2).log1p()


def _match_candidates(descriptors: Tensor, extras: Tensor, flows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cost of each of `flows` [2B, N, 2, h, w], and the other frame's `extras` there."""
    other = ops.swap_directions(torch.cat([descriptors, extras], dim=1))
    matched, extras = ops.warp_each(other, flows).split([descriptors.shape[1], extras.shape[1]], 2)
    return _compare_descriptors(descriptors[:, None], matched), extras


def measure_match(descriptors: Tensor, flow: Tensor) -> Tensor:
    """Return [2B, 3, h, w]: the log errors of `flow` in colour, embedding and round trip."""
    cost, backward = (x[:, 0] for x in _match_candidates(descriptors, flow, flow[:, None]))
    return torch.cat([cost, ops.get_norm(flow + backward).log1p()], dim=1)


def _measure_contrast(descriptors: Tensor, appearance: Tensor, adds_proposal: bool) -> Tensor:
    """Return the distances from each cell to its neighbours, and for a proposal to their mean."""
    parts = [appearance, appearance.mean(1, True)] if adds_proposal else [appearance]
    return torch.cat([_compare_descriptors(descriptors[:, None], x) for x in parts], dim=1)


def _get_candidate_cues(
    flow: Tensor,
    descriptors: Tensor,
    quality: Tensor,
    distance: int,
    matches: KeypointMatches | None,
) -> tuple[Tensor, list[Tensor]]:
    """Return the candidates [2B, N, 2, h, w] and their cues, each [2B * N, ...]."""
    offsets = CANDIDATE_OFFSETS[distance]
    flows, source_cues, appearance = (
        stack_neighbours(x, distance, offsets) for x in (flow, quality, descriptors)
    )
    contrast, cost = _measure_contrast(descriptors, appearance, matches is not None), quality[:, :1]
    origin_cue = (torch.arange(len(offsets), device=flow.device) == OWN_INDEX).float()
    if matches is not None:
        proposal, probability = matches.get_proposal(flow)
        round_trip = proposal + ops.warp(ops.swap_directions(proposal), proposal, "nearest")
        own_cues = [cost, 4 * probability.sqrt(), ops.get_norm(round_trip).log1p()]
        flows = torch.cat([flows, proposal[:, None]], dim=1)
        source_cues = torch.cat([source_cues, torch.cat(own_cues, dim=1)[:, None]], dim=1)
        origin_cue = F.pad(origin_cue, (0, 1), value=-3.0)
    flows = flows.detach()
    # A candidate that ends on a well-matched cell with another flow is occluded there.
    costs, at_end = _match_candidates(descriptors, torch.cat([flow, cost], dim=1), flows)
    mean_flow = flows[:, : len(offsets)].mean(1, True)
    differences = [flows + at_end[:, :, :2], flows - flow[:, None], flows - mean_flow]
    cues = [x.flatten(0, 1) for x in (costs, source_cues, contrast, at_end[:, :, 2:])]
    cues += [ops.get_norm(x.flatten(0, 1)).log1p() for x in differences]
    cues += [ops.box_filter(cues[0]), ops.get_inside_mask(flows.flatten(0, 1))]
    cues.append(origin_cue.repeat(len(flow)).view(-1, 1, 1, 1))
    cues.append(torch.full_like(cues[-1], distance / 4))
    return flows, cues


class CandidateSelection(nn.Module):
    def __init__(self, feature_channels: int) -> None:
        super().__init__()
        self.embedding = nn.Conv2d(feature_channels, _EMBEDDING_CHANNELS, 1)
        self.matching = ResidualMatching()
        self.score = nn.Sequential(
            Conv(_CUE_COUNT, 24, size=1), Conv(24, 16, size=1), Head(16, 1, size=1)
        )

    def make_descriptors(self, colour: Tensor, features: Tensor) -> Tensor:
        """Return descriptors in which 1 is a difference that is just significant."""
        return torch.cat([30 * colour, self.embedding(features).float()], dim=1)

    def forward(
        self, flow: Tensor, descriptors: Tensor, distance: int, *, adds_proposal: bool = False
    ) -> Selection:
        """Score each cell's own flow and those of the cells `distance` away."""
        quality, matches = measure_match(descriptors, flow), None
        if adds_proposal:
            matches = self.matching(
                flow, descriptors[:, :_COLOUR_CHANNELS].detach(), quality.detach()
            )
        flows, cues = _get_candidate_cues(flow, descriptors, quality, distance, matches)
        if flow.is_cpu:  # one candidate fits in the cache, and channels last would cost a transpose
            chunks = zip(*[x.split(1) for x in cues], strict=True)
            size = flow.shape[2:]
            inputs = (torch.cat([x.expand(-1, -1, *size) for x in chunk], 1) for chunk in chunks)
            scores = torch.cat([self.score(x) for x in inputs])
        else:
            scores = self.score(concatenate(*cues))
        return Selection(flows, 2 * scores.view_as(flows[:, :, :1]), matches)
