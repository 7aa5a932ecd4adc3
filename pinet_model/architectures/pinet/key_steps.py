"""The fields between key time steps: the closed-form layers, with the nearest steps' weights."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import ops
from .inet import Fields, get_filter_envelope
from .m2fnet import Trajectories
from .model import repeat_pairs
from .projection import get_velocity, project, resize_flows


def _get_moving_maps(fields: Fields) -> Tensor:
    """Return visibility and filters as channels, in a form that does not vanish at the sources."""
    filters = torch.cat([fields.sharpening, fields.uncertainty_blur], dim=1)
    filters = filters / get_filter_envelope(fields.time)
    return torch.cat([ops.stack_as_channels(fields.visibility), filters], dim=1)


def interpolate_key_steps(
    trajectories: Trajectories, key_fields: Sequence[Fields], time: Tensor
) -> Fields:
    """Return one pair's fields at `time` [T, 1, 1, 1], from the batches `key_fields` in time order.

    The first and the last key time step also serve the times beyond them.
    """
    key_times = torch.cat([x.time for x in key_fields])
    next_index = (key_times.view(1, -1) < time.view(-1, 1)).sum(1)
    index = torch.cat([next_index - 1, next_index]).clamp(0, len(key_times) - 1)
    start, end = key_times[index].chunk(2)
    weight = ((time - start) / (end - start).clamp(min=1e-6)).clamp(0, 1)

    def interpolate_maps(batches: list[Tensor], velocity: Tensor | None) -> Tensor:
        values = torch.cat(batches)[index]
        if velocity is not None:
            values = ops.warp(values, torch.cat([(x - time) * velocity for x in (start, end)]))
        earlier, later = values.chunk(2)
        return torch.lerp(earlier, later, weight)

    static = interpolate_maps([x.static for x in key_fields], None)  # an overlay does not move
    projection = project(Trajectories(*(repeat_pairs(x, len(time)) for x in trajectories)), time)
    correction = interpolate_maps(
        [x.correction for x in key_fields], get_velocity(projection.flows[:, 0])
    )
    flows = resize_flows(projection.get_layer_flows(correction, time), static.shape[2:])
    # An outline moves with the front layer.
    moving = interpolate_maps([_get_moving_maps(x) for x in key_fields], get_velocity(flows[:, -1]))
    visibility = torch.cat(moving[:, :-3].chunk(2, dim=1))
    sharpening, blur = (get_filter_envelope(time) * moving[:, -3:]).split([1, 2], dim=1)
    return Fields(time, flows, visibility, static, sharpening, blur, correction)
