"""SelFlow's estimator: full-size flow between all neighbours in a sequence of frames.

A batch of flows holds the forward ones, then the backward ones. So `swap_directions` gives each
flow's reverse, and `_get_opposite` the flow from the same frame to its other neighbour.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.errors import PINetError
from ...ops import (
    compress_root,
    downsample,
    evaluate_affine,
    fill_holes,
    fit_affine,
    gaussian_blur,
    get_grid,
    get_inside_mask,
    get_norm,
    resize,
    splat,
    swap_directions,
    warp,
)
from ...ops.flow import estimate_dis_flow, get_consistency_error, stack_pairs
from ..analysis import AnalysisImage
from ..lite.encoder import Encoder
from ..lite.ffnet import Backbone
from .chunks import Map, correlate_in_strips, map_chunks

_HYPOTHESIS_COUNT, _LOCAL_HYPOTHESIS_COUNT, _CUE_COUNT = 14, 10, 7
_OCCLUSION_GAIN, _OCCLUSION_OFFSET = 0.01, 0.5
"""The forward-backward check's limit on the squared error: relative, and in pixels."""


@dataclass(frozen=True)
class SelFlowConfig:
    channels: int = 16
    """Of the features, and of the finer level's layers. The coarser level has twice as many."""
    frames: int = 3
    """With 2, a flow never sees the frame on its other side."""
    network: Literal["selflow"] = "selflow"
    """The architecture's name in model files."""

    def __post_init__(self) -> None:
        for name, minimum, maximum in (("channels", 4, 128), ("frames", 2, 3)):
            if type(value := getattr(self, name)) is not int or not minimum <= value <= maximum:
                raise PINetError(f"{name} must be from {minimum} to {maximum}, not {value!r}")


def estimate_initial_flows(
    luma: Tensor, map_function: Map = map, *, is_fast: bool = False
) -> Tensor:
    """Return the DIS flows of a sequence, at half size. `is_fast` takes fewer DIS iterations."""
    own = stack_pairs(luma.cpu())
    estimate = partial(estimate_dis_flow, scales=(-1, 0) if is_fast else None)
    flows = map_chunks(map_function, estimate, own, swap_directions(own))
    return downsample(flows).to(luma.device) / 2


def compute_occlusion_mask(flows: Tensor) -> Tensor:
    """Return 1 where `flows`, in pixels, fail the forward-backward check or leave the frame."""
    back = warp(swap_directions(flows), flows)
    inconsistency, forward_energy, backward_energy = (
        v.square().sum(1, keepdim=True) for v in (flows + back, flows, back)
    )
    limit = _OCCLUSION_GAIN * (forward_energy + backward_energy) + _OCCLUSION_OFFSET
    return ((inconsistency > limit) | (get_inside_mask(flows) < 0.5)).float()


def _to_channels_last(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.contiguous(memory_format=torch.channels_last)


def _shift_to_neighbours(cells: Tensor, near: int, far: int) -> list[Tensor]:
    height, width = cells.shape[2:]
    padded = F.pad(cells, (far,) * 4, mode="replicate")
    steps = [(near, 0), (-near, 0), (0, near), (0, -near)]
    steps += [(x, y) for x in (far, -far) for y in (far, -far)]
    return [padded[..., far + y : far + y + height, far + x : far + x + width] for x, y in steps]


class Level(Backbone):
    """FFNet, whose hypotheses come from the flow so far, and which has two cost volumes."""

    def __init__(
        self,
        config: SelFlowConfig,
        *,
        width: int,
        radius: int,
        neighbour_distance: int,
        max_change: int,
    ) -> None:
        """All distances are in cells. `max_change` limits the non-local hypotheses."""
        super().__init__(
            inputs=width,
            features=config.channels,
            width=width,
            cues=_HYPOTHESIS_COUNT * _CUE_COUNT + 1,
            choices=_HYPOTHESIS_COUNT + _CUE_COUNT,
            costs=2 * (2 * radius + 1) ** 2 + 5,
            outputs=3,
        )
        self.radius, self.neighbour_distance, self.max_change, self.frames = (
            radius,
            neighbour_distance,
            max_change,
            config.frames,
        )
        # The 1x1 inlets read planar inputs, so only their narrow outputs need transposing.
        for inlet in (self.fusion.inlet[0], self.decoder.inlet):
            inlet.register_forward_hook(_to_channels_last)

    def _get_opposite(self, values: Tensor) -> Tensor:
        """Return the `values` of each flow's opposite, or zero at the ends of the sequence."""
        forward, backward = values.chunk(2)
        none = torch.zeros_like(values[:1])
        return torch.cat([none, backward[:-1], forward[1:], none]) * (self.frames - 2)

    def forward(
        self, colour: Tensor, features: Tensor, flow: Tensor, map_function: Map = map
    ) -> Tensor:
        with torch.no_grad():
            inconsistency = get_consistency_error(flow, swap_directions(flow)) / (
                1 + 0.1 * get_norm(flow)
            )
            error = (colour - warp(swap_directions(colour), flow)).abs().sum(1, keepdim=True)
            confidence = get_inside_mask(flow) * torch.exp(-4 * inconsistency.square() - 12 * error)
            own = torch.cat([flow, colour, confidence], dim=1)
            opposite = self._get_opposite(
                torch.cat(
                    [flow, swap_directions(colour), confidence, torch.ones_like(confidence)], dim=1
                )
            )
        fuse = partial(self._fuse, has_third_frame=len(flow) > 2)
        fused, hidden = map_chunks(
            map_function, fuse, flow, own, swap_directions(own), opposite, features
        ).tensor_split([2], dim=1)
        detached, has_opposite = fused.detach(), opposite[:, 6:]
        costs = map_chunks(
            map_function, self._correlate, features, swap_directions(features), detached
        )
        local_mean = gaussian_blur(detached, 2.0)
        motion = compress_root(
            4
            * torch.cat(
                [
                    detached - local_mean,
                    -has_opposite * (self._get_opposite(detached) + local_mean),
                ],
                1,
            )
        )
        # The other neighbour lies the other way in time, so its volume is read the other way round.
        others = self._get_opposite(costs).flip(1)
        output = map_chunks(map_function, self._decode, costs, others, motion, has_opposite, hidden)
        return fused + output[:, :2] * (output[:, 2:] - 1).sigmoid()

    def _correlate(self, features: Tensor, other_features: Tensor, flow: Tensor) -> Tensor:
        return correlate_in_strips(features, warp(other_features, flow), self.radius)

    def _decode(self, *inputs: Tensor) -> Tensor:
        output: Tensor = self.correct(self.decoder(torch.cat(inputs, dim=1)))
        return output

    def _fuse(
        self,
        flow: Tensor,
        own: Tensor,
        other: Tensor,
        opposite: Tensor,
        features: Tensor,
        *,
        has_third_frame: bool,
    ) -> Tensor:
        """Return the selected flow, concatenated with the hidden features."""
        with torch.no_grad():
            deltas = flow.new_empty(len(flow), _HYPOTHESIS_COUNT, *flow.shape[1:])
            cue_count = _HYPOTHESIS_COUNT * _CUE_COUNT
            inputs = flow.new_empty(len(flow), cue_count + 1 + features.shape[1], *flow.shape[2:])
            cues = inputs.detach()[:, :cue_count].unflatten(1, (_HYPOTHESIS_COUNT, _CUE_COUNT))
            for index, hypothesis in enumerate(self._make_hypotheses(own, other, opposite)):
                torch.sub(hypothesis[:, :2], flow, out=deltas[:, index])
                _write_cues(
                    cues[:, index], hypothesis, own, other, opposite if has_third_frame else None
                )
        inputs[:, cue_count : cue_count + 1], inputs[:, cue_count + 1 :] = opposite[:, 6:], features
        hidden = self.fusion(inputs)
        logits, gains = (3 * self.choose(hidden)).split([_HYPOTHESIS_COUNT, _CUE_COUNT], dim=1)
        for gain, cue in zip(gains.split(1, dim=1), cues.unbind(2), strict=True):
            logits = logits.addcmul(gain, cue)
        # Training crops hold no changes far above `max_change`, so those are suppressed.
        changes = deltas[:, _LOCAL_HYPOTHESIS_COUNT:].square().sum(2) / self.max_change**2
        logits = logits - F.pad(changes, (0, 0, 0, 0, _LOCAL_HYPOTHESIS_COUNT, 0)).square()
        choice = torch.cat([logits[:, :1] + 4, logits[:, 1:]], dim=1).softmax(1)
        for delta, weight in zip(deltas.unbind(1), choice.split(1, dim=1), strict=True):
            flow = flow.addcmul(delta, weight)
        return torch.cat([flow, hidden], dim=1)

    def _make_hypotheses(self, own: Tensor, other: Tensor, opposite: Tensor) -> list[Tensor]:
        """Return hypotheses of 6 channels: a flow, and the colour and confidence at its origin."""
        flow, colour, confidence = own.split([2, 3, 1], dim=1)
        ones = torch.ones_like(confidence)
        # Starting near the median keeps a large, fast subject from tilting the fit.
        deviation = get_norm(flow - flow.flatten(2).median(2).values[..., None, None])
        inlier_weight = torch.exp(
            -deviation / (deviation.flatten(2).median(2).values[..., None, None] + 0.1)
        )
        camera = evaluate_affine(
            fit_affine(flow, inlier_weight * (confidence + 1e-3)), get_grid(flow)
        )
        camera_agreement = torch.exp(-get_norm(flow - camera))
        inpainted = fill_holes(
            confidence * torch.cat([flow, colour, camera_agreement, ones], dim=1),
            confidence,
            0.3,
            levels=7,
        )
        filled, camera_agreement = (inpainted[:, :6] / (inpainted[:, 6:] + 1e-6)).split(
            [5, 1], dim=1
        )
        back, back_confidence, has_opposite = opposite[:, :2], opposite[:, 5:6], opposite[:, 6:]
        both = confidence * back_confidence
        acceleration = fill_holes(both * (flow + back), both, 1.0, levels=6)
        splatted = splat(torch.cat([-other[:, :2], ones], dim=1) * other[:, 5:], other[:, :2])
        inverted = (splatted[:, :2] + 0.02 * filled[:, :2]) / (splatted[:, 2:] + 0.02)
        return [
            own,
            *_shift_to_neighbours(own, 2, self.neighbour_distance),
            gaussian_blur(own, 1.5),
            torch.cat([filled, gaussian_blur(confidence, 3.0)], dim=1),
            torch.cat([camera, colour, camera_agreement], dim=1),
            torch.cat(
                [torch.lerp(flow, acceleration - back, has_opposite), colour, back_confidence],
                dim=1,
            ),
            torch.cat([inverted, colour, splatted[:, 2:].clamp(max=1)], dim=1),
        ]


def _write_cues(
    cues: Tensor, hypothesis: Tensor, own: Tensor, other: Tensor, opposite: Tensor | None
) -> None:
    """Fill `cues` [B, `_CUE_COUNT`, h, w]. `opposite` is None if no flow has one."""
    flow, origin, confidence = hypothesis.split([2, 3, 1], dim=1)
    colour, inside = own[:, 2:5], get_inside_mask(flow)[:, 0]
    back, warped = warp(other[:, :5], flow).split([2, 3], dim=1)
    cues[:, 0] = 40 * inside * warped.sub_(colour).abs_().sum(1)
    if opposite is None:
        cues[:, 1] = 0
    else:
        # Where this hypothesis would have been a frame earlier, if it accelerates like `own`.
        earlier = warp(opposite[:, 2:5], opposite[:, :2] + own[:, :2] - flow)
        cues[:, 1] = 40 * opposite[:, 6] * earlier.sub_(colour).abs_().sum(1)
    cues[:, 2] = 20 * (colour - origin).abs_().sum(1)
    cues[:, 3] = 6 * inside * back.add_(flow).abs_().sum(1)
    cues[:, 4] = 6 * (flow - own[:, :2]).abs_().sum(1)
    cues[:, :5].log1p_().div_(2)
    cues[:, 5], cues[:, 6:] = 1 - inside, confidence


class SelFlow(nn.Module):
    """Two PWC levels, at a quarter and at half size. DIS replaces the coarser ones."""

    def __init__(self, config: SelFlowConfig) -> None:
        super().__init__()
        self.config, width = config, config.channels
        self.encoder = Encoder(widths=(width, 2 * width))
        self.coarse = Level(config, width=2 * width, radius=4, neighbour_distance=5, max_change=8)
        self.fine = Level(config, width=width, radius=1, neighbour_distance=3, max_change=8)

    def forward(
        self, frames: AnalysisImage, initial_flows: Tensor, map_function: Map = map
    ) -> Tensor:
        """Return the flows in pixels, from the result of `estimate_initial_flows`."""
        half, quarter = self.encoder(frames)
        colour, small = stack_pairs(frames.colour()), downsample(initial_flows) / 2
        coarse_features = map_chunks(map_function, self.coarse.project_features, quarter)
        fine_features = map_chunks(map_function, self.fine.project_features, half)
        coarse = self.coarse(downsample(colour), stack_pairs(coarse_features), small, map_function)
        start = initial_flows + 2 * resize(coarse - small, initial_flows.shape[2:])
        flows = self.fine(colour, stack_pairs(fine_features), start, map_function)
        return resize(2 * flows, frames.luma.shape[2:])
