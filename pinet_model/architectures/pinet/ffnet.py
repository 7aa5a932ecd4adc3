"""FFNet (Eq. 5 and 6): flow and confidence in both directions.

Global matching at 1/8 of the image is cleaned by attention, refined on the all-pairs cost volume,
snapped to outlines and corrected at 1/4, and aligned on pixels. A batch holds all first frames,
then all second frames.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import ops
from ..blocks import Conv, Head, upsample_to
from .costs import correlate_all_pairs, find_best_matches, get_cost_cues, look_up
from .encoder import Features
from .layers import UNet, concatenate, rms_normalize
from .selection import (
    CANDIDATE_OFFSETS,
    SQUARE,
    CandidateSelection,
    Selection,
    measure_match,
    stack_neighbours,
)
from .variational import WEIGHT_CHANNELS, refine_flow

_LOOKUP_RADIUS = 3
_UPDATE_COUNT = 2
_PROPOSAL_DISTANCE = 3
"""Of the selection that proposals join."""
_HIDDEN_CHANNELS = 96
_ATTENTION_CHANNELS = 32
_FLOW_CUE_COUNT = 9


class FlowEstimate(NamedTuple):
    flow: Tensor
    """At 1/4."""
    confidence_logit: Tensor
    """That the pixel is visible in the other frame and its flow is correct."""
    coarse_flows: list[Tensor]
    """The intermediate estimates at 1/8, for the loss."""
    fine_flows: list[Tensor]
    """Those at 1/4."""
    selections: list[Selection]
    coarse_features: Tensor
    """The loss rebuilds the cost volume from these, so that inference can free it early."""

    def pack(self) -> Tensor:
        """Return flow and confidence as [2B, 3, h, w], without gradients."""
        return torch.cat([self.flow, self.confidence_logit.sigmoid()], dim=1).detach()


def _get_flow_cues(flow: Tensor) -> Tensor:
    round_trip = flow + ops.warp(ops.swap_directions(flow), flow)
    vectors = [2 * ops.high_pass(flow), 2 * round_trip, 4 * ops.get_norm(round_trip)]
    vectors += [flow / 4, 4 * ops.get_norm(flow)]
    return torch.cat([ops.compress_log(torch.cat(vectors, 1)), ops.get_inside_mask(flow)], dim=1)


def _get_sparse_tokens(cells: Tensor) -> Tensor:
    """Return [B, 1, N, C]: every fourth cell, on a lattice that includes every row."""
    lattices = [cells[..., row::2, 2 * row :: 4].flatten(2).mT for row in (0, 1)]
    return torch.cat(lattices, dim=1)[:, None].contiguous()


class FlowAttention(nn.Module):
    """Replaces unreliable flow with that of similar, reliable cells anywhere in the frame."""

    def __init__(self) -> None:
        super().__init__()
        self.query_key = nn.Conv2d(_HIDDEN_CHANNELS, 2 * _ATTENTION_CHANNELS, 1)
        self.gate = Head(_HIDDEN_CHANNELS, 1)

    def forward(self, hidden: Tensor, flow: Tensor, weight: Tensor, gate_bias: float) -> Tensor:
        grid = ops.get_grid(flow)
        affine = ops.fit_affine(flow, weight + 1e-4, (4.0, 2.0, 1.0, 1.0), stride=1)
        camera_flow = ops.evaluate_affine(affine, grid)
        # A rotary position code on 20 of the channels lets attention prefer near cells.
        frequencies = 0.7 * torch.exp(-0.87 * torch.arange(5, device=flow.device))
        angle = (grid[:, :, None] * frequencies[:, None, None]).flatten(1, 2)
        cos, sin, tokens = angle.cos(), angle.sin(), []
        for part in self.query_key(hidden).chunk(2, dim=1):
            real, imaginary, rest = part.split([10, 10, _ATTENTION_CHANNELS - 20], dim=1)
            real = real + 1.5
            rotated = concatenate(real * cos - imaginary * sin, real * sin + imaginary * cos, rest)
            tokens.append(rotated)
        residual = flow - camera_flow
        query, key = tokens[0].flatten(2).mT[:, None], _get_sparse_tokens(tokens[1])
        # Fused attention kernels need values as wide as the keys.
        values = F.pad(_get_sparse_tokens(residual), (0, _ATTENTION_CHANNELS - 2)).to(key.dtype)
        attended = F.scaled_dot_product_attention(query, key, values, scale=0.3)
        attended = attended[:, 0, :, :2].mT.float().unflatten(2, flow.shape[2:])
        gate = (gate_bias + 2 * self.gate(hidden)).sigmoid()
        return camera_flow + torch.lerp(residual, attended, gate)


class GlobalMatching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(64 + _FLOW_CUE_COUNT + 3, (_HIDDEN_CHANNELS, 128, 160), (1, 1, 2))
        self.propagation = FlowAttention()

    def forward(self, volume: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the hidden state, the flow at 1/8, and the probability of each mutual match."""
        with torch.no_grad():
            flow, cosine, log_probability = find_best_matches(volume)
            cues = _get_flow_cues(flow)
            weight = log_probability.exp() * (cues[:, 4:5] < 2)  # mutual within 1.6 cells
        hidden = self.unet(concatenate(context, cues, 2 * cosine, log_probability / 2, 2 * weight))
        return hidden, self.propagation(hidden, flow, weight, 2.0), weight


class CoarseUpdate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        cost_count = 2 * ((2 * _LOOKUP_RADIUS + 1) ** 2 + 3)
        in_channels = _HIDDEN_CHANNELS + 64 + cost_count + _FLOW_CUE_COUNT
        self.unet = UNet(in_channels, (_HIDDEN_CHANNELS, 128, 160), (1, 1, 2))
        self.head = Head(_HIDDEN_CHANNELS, 2)

    def forward(
        self, hidden: Tensor, flow: Tensor, context: Tensor, volume: Tensor, pooled_volume: Tensor
    ) -> tuple[Tensor, Tensor]:
        position = ops.get_grid(flow) + flow
        costs = [
            cue
            for level, centre in ((volume, position), (pooled_volume, position / 2 - 0.25))
            for cue in get_cost_cues(look_up(level, centre, _LOOKUP_RADIUS), _LOOKUP_RADIUS)
        ]
        hidden = self.unet(concatenate(hidden, context, *costs, _get_flow_cues(flow)))
        return hidden, flow + self.head(hidden)


class FineUpdate(nn.Module):
    """Convex upsampling to 1/4, candidate selection, and a correction from the fine features."""

    def __init__(self) -> None:
        super().__init__()
        self.reduce = Conv(_HIDDEN_CHANNELS, 32, size=1)
        self.mask_features = Conv(64, 32)
        self.mask = Head(32, len(SQUARE))
        self.selection = CandidateSelection(32)
        self.unet = UNet(32 + 64 + 12 + _FLOW_CUE_COUNT + 3, (48, 64), (1, 2))
        self.head = Head(48, 3)
        self.variational_head = Head(48, WEIGHT_CHANNELS)

    def forward(
        self, hidden: Tensor, flow: Tensor, fine: Tensor, colour: Tensor
    ) -> tuple[list[Tensor], list[Selection], Tensor, Tensor]:
        """Return the flows, the selections, the confidence logit and `refine_flow`'s logits."""
        hidden = self.mask_features(concatenate(upsample_to(self.reduce(hidden), fine), 5 * fine))
        neighbours = stack_neighbours(2 * ops.resize(flow, fine.shape[2:]), 2, SQUARE)
        flows = [(neighbours * (2 * self.mask(hidden)).softmax(1)[:, :, None]).sum(1)]
        descriptors = self.selection.make_descriptors(colour, 5 * fine)
        flow, selections = flows[0].detach(), []
        for distance in CANDIDATE_OFFSETS:
            adds_proposal = distance == _PROPOSAL_DISTANCE
            selection = self.selection(flow, descriptors, distance, adds_proposal=adds_proposal)
            selections.append(selection)
            flow = selection.get_flow().detach()
        warped = ops.warp(ops.swap_directions(fine), flow)
        costs = get_cost_cues(ops.correlate(fine, warped, 1), 1)
        cues = [rms_normalize(hidden), 5 * fine, 8 * (warped - fine), *costs, _get_flow_cues(flow)]
        hidden = self.unet(concatenate(*cues, 4 * measure_match(descriptors.detach(), flow)))
        delta, confidence_logit = self.head(hidden).split([2, 1], dim=1)
        flows.append(selections[-1].get_flow() + 0.5 * delta)
        return flows, selections, 2 * confidence_logit, self.variational_head(hidden)


class FFNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.matching = GlobalMatching()
        self.coarse_update = CoarseUpdate()
        self.propagation = FlowAttention()
        self.fine_update = FineUpdate()

    def _match_coarse(self, coarse: Tensor, context: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the hidden state and each estimate at 1/8."""
        volume = correlate_all_pairs(*coarse.chunk(2))
        pooled_volume = correlate_all_pairs(coarse, ops.downsample(ops.swap_directions(coarse)))
        hidden, flow, weight = self.matching(volume.detach(), context)
        coarse_flows = [flow]
        for iteration in range(_UPDATE_COUNT):
            flow = flow.detach().contiguous()
            hidden, flow = self.coarse_update(hidden, flow, context, volume, pooled_volume)
            coarse_flows.append(flow)
            if iteration == 0:
                flow = self.propagation(hidden, flow.detach(), weight, -1.0)
                coarse_flows.append(flow)
        return hidden, coarse_flows

    def forward(self, features: Features) -> FlowEstimate:
        fine, coarse, context, colour, detail = features
        hidden, coarse_flows = self._match_coarse(coarse, context)
        flow = coarse_flows[-1].detach().contiguous()
        flows, selections, confidence_logit, logits = self.fine_update(hidden, flow, fine, colour)
        flow = refine_flow(flows[-1], confidence_logit.detach().sigmoid(), logits, detail)
        return FlowEstimate(flow, confidence_logit, coarse_flows, flows, selections, coarse)
