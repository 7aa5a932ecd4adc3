"""Eq. 9 to 11 as printed, for one training sample. PNet's losses are sums over pixels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from ...architectures.paper.config import PaperConfig
from ...architectures.paper.model import Forecast, PaperNet, Span
from ...architectures.paper.parts import Pyramid
from ...core.routing import reach
from ...data.scenes import GRID_STEP, Scene, compute_flows, render_frames
from ...ops import get_norm, resize, swap_directions, warp
from ..config import Phase

OMEGAS = (0.005, 0.01, 0.02, 0.04, 0.08)
"""The weight of each level, from full size down, in both Eq. 9 and Eq. 10."""
FLOW_UNIT = 20
"""Eq. 9 measures flow in this many full-size pixels at every level, as PWC-Net does."""
_RECONSTRUCTION_WEIGHT, _WARPING_WEIGHT, _SMOOTHNESS_WEIGHT = 0.8 * 255, 0.4 * 255, 1.0
"""Super SloMo's weights, which are for levels from 0 to 255."""


def _select_supervised_spans(spans: Sequence[Span], config: PaperConfig) -> list[Span]:
    """Those of Fig. 3's flows that the ablations leave in Eq. 9."""
    inter_frame, direction = (
        name not in config.without for name in ("inter-frame-flows", "direction-flow")
    )
    return [(i, j) for i, j in spans if j == 0 or (inter_frame if j < i else direction)]


def compute_m2fnet_loss(flows: Sequence[Pyramid], target_flow: Tensor) -> Tensor:
    """Eq. 9. `target_flow` stacks the flows' targets, in the cells of a scene's grid."""
    terms = []
    for level, (omega, estimates) in enumerate(zip(OMEGAS, zip(*flows, strict=True), strict=True)):
        flow = torch.cat(estimates)
        scale = 2**level / GRID_STEP
        if scale > 1:
            target = F.avg_pool2d(target_flow, int(scale))
        else:
            target = resize(target_flow, flow.shape[2:])
        terms.append(omega * get_norm(2**level * flow - GRID_STEP * target).sum() / FLOW_UNIT)
    return torch.stack(terms).sum()


def compute_pnet_loss(frames: Sequence[Pyramid], targets: Tensor, config: PaperConfig) -> Tensor:
    """Eq. 10. `targets` stacks the frames' targets."""
    outputs = [torch.cat(level) for level in zip(*frames, strict=True)]
    terms = [
        omega * (frame - F.avg_pool2d(targets, 2**level)).abs().sum()
        for level, (omega, frame) in enumerate(zip(OMEGAS, outputs, strict=True))
    ]
    if "gradient-loss" not in config.without:
        terms += [
            OMEGAS[0] * (outputs[0].diff(dim=axis).abs() - targets.diff(dim=axis).abs()).abs().sum()
            for axis in (2, 3)
        ]
    return torch.stack(terms).sum()


def compute_inet_loss(model: PaperNet, ends: Tensor, targets: Tensor) -> Tensor:
    """Super SloMo's loss without its perceptual term, on the evenly spaced frames of `targets`."""
    flows = model.inet.estimate_flows(ends)
    terms = []
    for step, target in enumerate(targets.split(1), 1):
        frame, warped = model.inet(ends, flows, step / (len(targets) + 1))
        terms.append(
            _RECONSTRUCTION_WEIGHT * (frame - target).abs().mean()
            + _WARPING_WEIGHT * 2 * (warped - target).abs().mean()
        )
    # The factors of 2 turn means over both directions into sums.
    between_ends = _WARPING_WEIGHT * 2 * (warp(swap_directions(ends), flows) - ends).abs().mean()
    roughness = 2 * (flows.diff(dim=2).abs().mean() + flows.diff(dim=3).abs().mean())
    return torch.stack(terms).mean() + between_ends + _SMOOTHNESS_WEIGHT * roughness


def compute_sample_loss(
    model: PaperNet, scene: Scene, phase: Phase, rng: Generator
) -> tuple[Tensor, dict[str, Tensor]]:
    """Algorithm 1 for every frame of a scene, and Eq. 11 with the phase's lambdas."""
    device, gap = next(model.parameters()).device, scene.intervals
    frames = render_frames(scene, range(gap + 1), rng).to(device)
    ends, step_count = frames[[0, gap]], int(reach(gap) * gap)
    terms = {}
    if step_count:
        forecast = model.forecast(ends, step_count, gap)
        if forecast.flows:
            terms["m2fnet"] = _compute_flow_term(forecast, scene, model.config, device)
        if phase is Phase.JOINT:
            propagated = model.decode(forecast)
            targets = frames[[k for i in range(1, step_count + 1) for k in (i, gap - i)]]
            terms["pnet"] = compute_pnet_loss(propagated, targets, model.config)
            ends = propagated[-1][0]
    if phase is Phase.JOINT:
        terms["inet"] = compute_inet_loss(model, ends, frames[step_count + 1 : gap - step_count])
    return torch.stack(list(terms.values())).sum(), terms


def _compute_flow_term(
    forecast: Forecast, scene: Scene, config: PaperConfig, device: torch.device
) -> Tensor:
    spans, gap = _select_supervised_spans(list(forecast.flows), config), scene.intervals
    time_pairs = [times for i, j in spans for times in ((i, j), (gap - i, gap - j))]
    target_flow = compute_flows(scene, time_pairs)[:, :2].to(device, torch.float32)
    return compute_m2fnet_loss([forecast.flows[span] for span in spans], target_flow)
