"""FFNet's flow over a batch of windows, and the flow targets for every stage."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...architectures.pinet.encoder import Features
from ...architectures.pinet.model import PINetNetwork
from ...architectures.pinet.source_cues import measure_shared_detail
from ...architectures.window import WindowMotion
from ...data.device.random import Sampler
from .batches import ANCHOR_FRAMES, OUTER_FRAMES, TARGET_FRAMES, WindowBatch, stack_frames
from .flow_losses import FlowTarget, chain_flows, compute_surface_weight


class MotionTargets(NamedTuple):
    window: WindowMotion
    centre: FlowTarget
    """[2B, ...]: between the anchors."""
    to_targets: Tensor
    """[4B, 3, h, w] by anchor, time and sample: flow and visibility to the target frames."""
    from_targets: Tensor
    """The same from the target frames, with a loss weight in place of the visibility."""


@torch.no_grad()
def estimate_side_flows(model: PINetNetwork, batch: WindowBatch, anchors: Features) -> Tensor:
    """Return flow and confidence [2, 4B, 3, h, w], from the anchors and back to them.

    The first 2B pairs end in the outer frames. The others end in the real half's target frames, by
    anchor, time and sample.
    """
    images, half = batch.images, len(batch.images) // 2
    others = [stack_frames(images, OUTER_FRAMES), stack_frames(images[half:], TARGET_FRAMES)]
    paired = []
    for anchor, other in zip(anchors, model.encoder(torch.cat(others)), strict=True):
        real_anchors = [side[half:] for side in anchor.chunk(2) for _ in TARGET_FRAMES]
        paired.append(torch.cat([anchor, *real_anchors, other, other[4 * half :]]))
    return torch.unflatten(model.ffnet(Features(*paired)).pack(), 0, (2, -1))


@torch.no_grad()
def make_motion_targets(batch: WindowBatch, centre: Tensor, sides: Tensor) -> MotionTargets:
    """`centre` and `sides` are FFNet's estimates. They give the real half's targets."""
    batch_size = len(batch.images)
    to_outer, from_outer = (x.chunk(2) for x in sides[:, : 2 * batch_size])
    to_real, from_real = (x.chunk(4) for x in sides[:, 2 * batch_size :])
    valid = Sampler(centre.device, batch_size).bernoulli(0.9, 2)
    window = WindowMotion(
        torch.stack([from_outer[0], centre[:batch_size], to_outer[1]], dim=1),
        torch.stack([to_outer[0], centre[batch_size:], from_outer[1]], dim=1),
        torch.cat([valid[:, :1], torch.ones_like(valid[:, :1]), valid[:, 1:]], dim=1),
    )
    centre_parts = [
        batch.get_exact_target(*ANCHOR_FRAMES),
        chain_flows(to_real[0], from_real[2]),
        batch.get_exact_target(*ANCHOR_FRAMES[::-1]),
        chain_flows(to_real[2], from_real[0]),
    ]
    to_targets, from_targets = [], []
    pairs = [(anchor, target) for anchor in ANCHOR_FRAMES for target in TARGET_FRAMES]
    for (anchor, target), outward, inward in zip(pairs, to_real, from_real, strict=True):
        flow, visibility, _ = batch.get_exact_target(anchor, target)
        to_targets += [torch.cat([flow, visibility], dim=1), outward]
        flow, visibility, _ = batch.get_exact_target(target, anchor)
        # The root, because the frame losses already emphasise small objects.
        emphasis = compute_surface_weight(batch.scenes.surface[:, target]).sqrt()
        from_targets.append(torch.cat([flow, emphasis * (0.4 + 0.6 * visibility)], dim=1))
        from_targets.append(torch.cat([inward[:, :2], 0.7 * inward[:, 2:]], dim=1))
    centre_target = FlowTarget(*map(torch.cat, zip(*centre_parts, strict=True)))
    return MotionTargets(window, centre_target, torch.cat(to_targets), torch.cat(from_targets))


@torch.no_grad()
def measure_outer_detail(batch: WindowBatch, durations: Tensor) -> Tensor:
    """Return the `outer_detail` of both anchors, which is 0 where `durations` has no outer pair."""
    anchors, outer = (stack_frames(batch.images, x) for x in (ANCHOR_FRAMES, OUTER_FRAMES))
    is_present = stack_frames(durations, (0, 2)).view(-1, 1, 1, 1) > 0
    return measure_shared_detail(anchors, outer) * is_present
