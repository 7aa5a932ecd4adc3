"""Flow proposals for small, fast objects, which the features at 1/8 lose in their surroundings.

A detector marks the cells that the flow does not explain. Its peaks are keypoints, which are
assigned to those of the other frame by optimal transport, as in SuperGlue (Sarlin et al., 2020).
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, Head
from .layers import concatenate

_CELLS_PER_KEYPOINT = 40
"""The number of keypoints depends on the size alone, so that all shapes are static."""
_EMBEDDING_CHANNELS = 6
_RADIUS = 2
"""In cells: the Chebyshev distance from a keypoint up to which its match is proposed."""
_MAX_DISTANCE = 45
"""In cells: a little above the fastest ball in training. Longer matches fade out, as the learned
gains say nothing about them."""
_MIN_PROBABILITY = 1e-4
"""A less probable match is not proposed: the selection could take it for its colour alone."""
_SINKHORN_ITERATIONS = 8
_COHERENCE_ROUNDS = 2
"""How often the assignment is solved again, with a prior from the previous one's matches."""
_MAX_LOGIT = 32.0
"""The square of its exponential, which the gradient needs, still fits in float32."""


class KeypointMatches(NamedTuple):
    """K keypoints of each of 2B frames, and their assignment to the K of the pair's other frame."""

    detection_logit: Tensor
    """[2B, 1, h, w]: that the cell is visible in the other frame, and its flow is wrong."""
    cell_index: Tensor
    """[2B, 1, K], into the flattened grid."""
    vectors: Tensor
    """[2B, 2, K, K]: from each keypoint to each of the other frame's, in cells."""
    probability: Tensor
    """[2B, 1, K, K]. 1 minus a row's sum is the probability that its keypoint has no match."""

    @torch.no_grad()
    def get_proposal(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nearest keypoint's match and its probability, or `flow` and 0 far from any."""
        probability, match = self.probability.max(3, keepdim=True)
        vectors = self.vectors.gather(3, match.expand(-1, 2, -1, -1))
        values = F.pad(torch.cat([vectors, probability], dim=1)[..., 0], (1, 0))
        # Keypoints are in order of their score, and the higher one wins a tie in distance.
        ranks = torch.arange(match.shape[2], 0, -1, device=flow.device).expand_as(self.cell_index)
        rank = torch.zeros_like(flow[:, :1])
        rank = rank.flatten(2).scatter(2, self.cell_index, ranks.float()).view_as(rank)
        for _ in range(_RADIUS):
            rank = torch.where(rank > 0, rank, ops.dilate(rank))
        index = (-rank.long()).remainder(values.shape[2]).flatten(2)
        nearest = gather_cells(values, index).unflatten(2, flow.shape[2:])
        proposal = torch.where(nearest[:, 2:] > _MIN_PROBABILITY, nearest[:, :2], flow)
        return proposal, nearest[:, 2:] * self.detection_logit.sigmoid()


def gather_cells(maps: Tensor, index: Tensor) -> Tensor:
    """Return `maps` [B, C, ...] at the flat `index` [B, 1, K], as [B, C, K]."""
    return maps.flatten(2).gather(2, index.expand(-1, maps.shape[1], -1))


@torch.no_grad()
def _find_peaks(weight: Tensor) -> Tensor:
    """Return the flat index of the highest local maxima of the smoothed `weight`."""
    score = ops.box_filter(weight) + weight / 3
    # Where peaks are too few, the weakest cells fill up. Ties would depend on the device.
    score = score.where(score == ops.dilate(score), -score)
    return score.flatten(2).topk(max(score[0].numel() // _CELLS_PER_KEYPOINT, 1)).indices


def _get_pairwise_differences(points: Tensor) -> Tensor:
    """Return [B, C, K, K] from [2B, C, K]: each second frame's points minus the first frame's."""
    first, second = points.chunk(2)
    return second[:, :, None] - first[..., None]


def solve_assignment(logits: Tensor) -> Tensor:
    """Return match probabilities by Sinkhorn's algorithm. Staying unmatched has the logit 0."""
    kernel = logits.clamp(max=_MAX_LOGIT).exp()
    column_scale = (1 + kernel.sum(2, keepdim=True)).rsqrt()
    for _ in range(_SINKHORN_ITERATIONS):
        row_scale = (1 + (kernel * column_scale).sum(3, keepdim=True)).reciprocal()
        column_scale = (1 + (kernel * row_scale).sum(2, keepdim=True)).reciprocal()
    probability = row_scale * kernel * column_scale
    return probability / probability.sum(3, keepdim=True).clamp(min=1)


class ResidualMatching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detector = nn.Sequential(Conv(32, 24, size=1), Conv(24, 24), Conv(24, 24))
        self.head = Head(24, 3 + _EMBEDDING_CHANNELS, size=1)
        self.match_gains = nn.Parameter(torch.tensor([8.0, 4.0, -6.0, -2.5, -0.3]))
        """The bias of a match's logit, and the gains of the terms in `_assign`."""
        self.coherence = nn.Parameter(torch.tensor([1.5, 3.5, 0.0]))
        """The bias and gain of `_score_coherence`, and the log weight of its variance's prior."""

    def _detect(self, flow: Tensor, colour: Tensor, errors: Tensor) -> list[Tensor]:
        """Return each cell's detection logit, its object's centre, and its embedding."""
        warped = ops.warp(ops.swap_directions(colour), flow)
        differences = [colour - warped, *(x - ops.low_pass(x, 2) for x in (colour, warped))]
        norms = [x.abs().sum(1, keepdim=True) for x in differences]
        outlier = ops.get_norm(flow - ops.low_pass(flow, 4))
        cues = ops.compress_log(torch.cat([*differences, *norms, outlier], dim=1))
        # An occluded cell mismatches too. But it ends on a well-matched cell, and none ends on it.
        at_end = ops.warp(ops.swap_directions(torch.cat([errors, cues[:, -1:]], dim=1)), flow)
        coverage = ops.swap_directions(ops.splat(torch.ones_like(outlier), flow)).clamp(max=2)
        occlusion_cues = at_end, 3 * (1 - coverage), ops.low_pass(errors, 2)
        inputs = concatenate(cues, errors, ops.get_inside_mask(flow), colour / 10, *occlusion_cues)
        output = self.head(self.detector(inputs))
        logit, embedding, offset = output.split([1, _EMBEDDING_CHANNELS, 2], dim=1)
        colour_prior = F.pad(colour[:, :3] / 3, (0, 0, 0, 0, 0, _EMBEDDING_CHANNELS - 3))
        logit_prior = errors[:, :1] - 5
        return [logit_prior + 2 * logit, ops.get_grid(flow) + offset, colour_prior + embedding]

    def _score_coherence(self, motion: Tensor, weight: Tensor) -> Tensor:
        """Return a logit for each match, which is high if `motion` is like the weighted matches'.

        Particles of one kind, as snow or sparks, have similar speeds and often one direction.
        """
        bias, gain, log_count = self.coherence.unbind()
        total = weight.sum((2, 3), keepdim=True) + 1e-3
        deviation = (motion - (weight * motion).sum((2, 3), keepdim=True) / total).square()
        # With few matches, the variance stays near that of a prior.
        variance = (weight * deviation).sum((2, 3), keepdim=True) + 0.3 * log_count.exp()
        variance = variance / (total + log_count.exp())
        log_density = -(deviation / variance + variance.log()).sum(1, keepdim=True) / 2
        return F.softplus(bias + log_density) * gain

    def _assign(self, vectors: Tensor, embedding_difference: Tensor, mass: Tensor) -> Tensor:
        """Return the probability [B, 1, K, K] of each match. `mass` is [2B, 1, K]."""
        first, second = (1 - (-mass).exp() + 1e-4).chunk(2)
        strength, distance = first[..., None] * second[:, :, None], ops.get_norm(vectors) + 0.5
        dissimilarity = embedding_difference.square().sum(1, keepdim=True).log1p()
        terms = strength.log(), dissimilarity, distance.log(), distance / 16
        bias, *gains = self.match_gains.unbind()
        logits = bias + sum([gain * term for gain, term in zip(gains, terms, strict=True)])
        logits = logits - 2 * (distance - _MAX_DISTANCE).relu()
        probability = solve_assignment(logits)
        motion = torch.cat([distance.log(), vectors / distance], dim=1).detach()
        for _ in range(_COHERENCE_ROUNDS):
            coherence = self._score_coherence(motion, (probability * strength).detach())
            probability = solve_assignment(logits + coherence)
        return probability

    def forward(self, flow: Tensor, colour: Tensor, errors: Tensor) -> KeypointMatches:
        """`colour` is in just significant steps, and `errors` are those of `measure_match`."""
        logit, centre, embedding = self._detect(flow, colour, errors)
        weight = logit.sigmoid()
        index = _find_peaks(weight)
        maps = torch.cat([centre, embedding, torch.ones_like(weight)], dim=1) * weight.square()
        sums = gather_cells(9 * ops.box_filter(maps), index)
        sums, mass = sums[:, :-1], sums[:, -1:]
        differences = _get_pairwise_differences(sums / (mass + 1e-12))
        vectors, embedding_difference = differences.split([2, _EMBEDDING_CHANNELS], dim=1)
        probability = self._assign(vectors, embedding_difference, mass)
        vectors = torch.cat([vectors, -vectors.mT])
        return KeypointMatches(logit, index, vectors, torch.cat([probability, probability.mT]))
