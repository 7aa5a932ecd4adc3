"""The letterbox or pillarbox, which must neither move nor leak into the image.

A letterbox is a tensor of four fractions of the frame's size: left, right, top and bottom.
"""

import torch
from torch import Tensor

from .sampling import get_grid, sample

_EDGE_OFFSET = 2
"""The image is probed this many lines inside the letterbox's edge, past any ringing."""
_MIN_EDGE_FRACTION = 0.6
"""This fraction of the probed line must differ from the letterbox, in both frames."""


def find_letterbox(planes: Tensor, noise: float) -> Tensor:
    """Return the letterbox of a pair's planes [2, H, W], which is flat within `noise`.

    It ends at the same straight edge in both frames. A plain background around an object has
    no such edge, and the object stays free to move into it.
    """
    fractions = []
    for axis, other_axis in ((2, 1), (1, 2)):
        count = planes.shape[axis]
        low, high = planes.amin((0, other_axis)), planes.amax((0, other_axis))
        for is_far_side in (False, True):
            low, high = (low.flip(0), high.flip(0)) if is_far_side else (low, high)
            level = low[:1]
            depth = ((high - level <= noise) & (level - low <= noise)).cumprod(0).sum()
            index = (depth[None] + _EDGE_OFFSET).clamp(max=count - 1)
            edge = planes.index_select(axis, count - 1 - index if is_far_side else index)
            edge_fraction = ((edge - level).abs() > noise).float().mean((1, 2)).amin()
            is_letterbox = (edge_fraction > _MIN_EDGE_FRACTION) & (2 * depth < count - 2)
            fractions.append(is_letterbox * depth / count)
    return torch.stack(fractions)


def extend_over_letterbox(planes: Tensor, letterbox: Tensor) -> tuple[Tensor, Tensor]:
    """Return `planes` with the image's edge replicated over the letterbox, and its mask [H, W]."""
    masks = []
    for axis, fractions in ((3, letterbox[:2]), (2, letterbox[2:])):
        size = planes.shape[axis]
        near, far = (fractions * size + 0.01).long().split(1)  # 0.01 absorbs float32's rounding
        index = torch.arange(size, device=planes.device)
        inner_index = index.clamp(near, size - 1 - far)
        planes = planes.index_select(axis, inner_index)
        masks.append(inner_index != index)
    return planes, masks[0] | masks[1][:, None]


def adapt_fields(fields: Tensor, letterbox: Tensor, margin: int) -> Tensor:
    """Treat the letterbox's edge as the frame's, in `fields` [B, C, h, w]: 4 flows, blend, others.

    A network holds it static, and `margin` pixels next to it too: take the fields from further
    in. Where one source's pixel lies behind the letterbox, take the other's.
    """
    height, width = fields.shape[2:]
    depths = torch.stack([letterbox[:2] * width, letterbox[2:] * height], dim=1)[..., None, None]
    grid = get_grid(fields)
    corner = grid[..., -1:, -1:]
    low, high = depths + margin * (depths > 0)
    fields = sample(fields, grid.clamp(low, corner - high).expand(len(fields), -1, -1, -1))

    position = grid + 0.5 + torch.cat([fields[:, :2], fields[:, 2:4]])
    distance = torch.minimum(position - depths[0], corner + 1 - depths[1] - position)
    first, second = distance.amin(1).clamp(1e-6, 1).chunk(2)
    blend = fields[:, 4].clamp(1e-3, 1 - 1e-3)
    fields[:, 4] = blend * second / (blend * second + (1 - blend) * first)
    return fields
