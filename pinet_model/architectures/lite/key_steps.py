"""Key time steps: the fields at a few times, warped along their motion to the times between."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...ops import warp
from .refiner import Fields


def interpolate_key_fields(
    key_fields: Sequence[tuple[Fields, float]], time: Tensor, *, is_late: bool
) -> Fields:
    """Return the fields at `time`, from those of one or two key time steps and their weights.

    The remaining weight goes to the nearer source frame, which is the second if `is_late`.
    """
    if key_fields[0][1] == 1:
        return key_fields[0][0]
    warped = [_warp_to_time(key, time) for key, _ in key_fields]
    if len(key_fields) == 2:
        fields = torch.lerp(warped[0], warped[1], key_fields[1][1])
    else:
        fields = torch.lerp(_get_source_fields(warped[0], is_late), warped[0], key_fields[0][1])
    return Fields(time, fields[:, :4], fields[:, 4:])


def _warp_to_time(key: Fields, time: Tensor) -> Tensor:
    """Warp the flows and the blend weight. The static and blur weights stay in position."""
    first, second = key.flows.chunk(2, dim=1)
    moving = torch.cat([key.flows, key.weights[:, :1]], dim=1)
    return torch.cat([warp(moving, (key.time - time) * (second - first)), key.weights[:, 1:]], 1)


def _get_source_fields(fields: Tensor, is_late: bool) -> Tensor:
    first, second, blend, static, blur_weights = fields.split([2, 2, 1, 1, 2], dim=1)
    nearer = second if is_late else first
    ends = [
        first - nearer,
        second - nearer,
        torch.full_like(blend, is_late),
        static,
        0 * blur_weights,
    ]
    return torch.cat(ends, dim=1)
