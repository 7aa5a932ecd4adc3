"""Cost volumes of feature cosines, and their encoding as a layer's input."""

import numpy as np
import torch
from torch import Tensor

from ... import ops
from ...ops.opencv import is_numpy_compatible

MATCH_LOGIT_SCALE = 25.0
"""The inverse temperature of a softmax over cosines."""
_DISTANCE_PENALTY = 0.015
"""Cosine per log of distance: among equal matches, as on a repeating pattern, the nearest wins."""


def correlate_all_pairs(source: Tensor, target: Tensor) -> Tensor:
    """Return the cosines [B, h * w, h', w'] of all cells of `source` and of `target`."""
    rows, columns, out = source.flatten(2).mT, target.flatten(2), None
    # NumPy asks for huge pages, which are 5 times as fast to write for the first time.
    if is_numpy_compatible(source) and is_numpy_compatible(target):
        out = torch.from_numpy(np.empty((*rows.shape[:2], columns.shape[2]), np.float32))
    with torch.autocast(source.device.type, enabled=False):
        cosines = torch.bmm(rows, columns, out=out)
    return cosines.view(len(source), -1, *target.shape[2:])


def _get_penalty(offsets: Tensor) -> Tensor:
    return _DISTANCE_PENALTY * ops.get_norm(offsets).log1p()


def _reduce_volume(cosines: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cell's best score in each row of the other frame, and its softmax's denominator.

    They are [2, B, h, w, h] and [2, B, h, w], for both directions from one pass over `cosines`.
    """
    pair_count, _, height, width = cosines.shape
    offsets = ops.get_grid(cosines.new_empty(2 * height - 1, 2 * width - 1))
    table = _get_penalty(offsets - offsets[..., -1:, -1:] / 2)[0, 0]
    # A view [h, w, h, w] of a copy [w, 2h - 1, w]. The source rows are in reverse order.
    penalties = table.unfold(1, width, 1).flip(1).transpose(0, 1).contiguous()
    penalties = penalties.unfold(1, height, 1).permute(1, 0, 3, 2)
    volume = cosines.view(pair_count, height, width, height, width)
    # On a CPU, temporaries of the volume's size cost more in page faults than in arithmetic.
    row_count = 1 if cosines.is_cpu else height
    # Results that were allocated between those temporaries would fragment the heap.
    row_maxima = cosines.new_empty(2, pair_count, height, width, height)
    totals = cosines.new_zeros(2, pair_count, height, width)
    for start in range(0, height, row_count):
        rows, part = slice(start, start + row_count), volume.narrow(1, start, row_count)
        penalty = penalties.narrow(0, height - start - row_count, row_count)
        scores = part - (penalty.flip(0) if row_count > 1 else penalty)
        row_maxima[0, :, rows] = scores.amax(4)
        row_maxima[1, ..., rows] = scores.amax(2).permute(0, 2, 3, 1)
        odds = torch.mul(part, MATCH_LOGIT_SCALE, out=scores).exp_()
        totals[0, :, rows] = odds.sum((3, 4))
        totals[1] += odds.sum((1, 2))
    return row_maxima, totals


def find_best_matches(cosines: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the flow [2B, 2, h, w] to each cell's best match, its cosine and log probability.

    `cosines` are those of the B first frames.
    """
    (height, width), (row_maxima, totals) = cosines.shape[2:], _reduce_volume(cosines)
    # `amax` is vectorised and `argmax` is not, so only the best row is searched for its index.
    row = row_maxima.argmax(4).flatten(2)[..., None]
    target = width * row + torch.arange(width, device=row.device)
    matrix = cosines.flatten(2)
    costs = torch.cat([matrix.gather(2, target[0]), matrix.mT.gather(2, target[1])])
    costs = costs.view(-1, 1, height, width, width)
    target = target.view_as(costs)
    flows = torch.cat([target % width, target // width], dim=1) - ops.get_grid(cosines)[..., None]
    index = (costs - _get_penalty(flows)).argmax(4, keepdim=True)
    flow, cosine = flows.gather(4, index.expand(-1, 2, -1, -1, -1)), costs.gather(4, index)[..., 0]
    return flow[..., 0], cosine, MATCH_LOGIT_SCALE * cosine - totals.view_as(cosine).log()


def look_up(volume: Tensor, position: Tensor, radius: int) -> Tensor:
    """Return the cosines in a window around each cell's `position`; 0 outside the other frame.

    If `volume` has half the batch size of `position`, its transpose serves the second frames.
    """
    volume_count, cell_count, height, width = volume.shape
    centre = position.flatten(2).mT
    corner, offsets = centre.floor(), torch.arange(-radius, radius + 2, device=volume.device)
    x, y = (corner.long()[..., None] + offsets).unbind(2)
    columns, rows = x.clamp(0, width - 1), y.clamp(0, height - 1)
    source = torch.arange(cell_count, device=volume.device)[:, None]
    strides, parts = [(height * width, 1), (1, cell_count)], []
    for side, (source_stride, stride) in enumerate(strides[: len(position) // volume_count]):
        batch = slice(side * volume_count, (side + 1) * volume_count)
        row_starts = source * source_stride + rows[batch] * (width * stride)
        index = row_starts[..., None] + (columns[batch] * stride)[:, :, None]
        parts.append(volume.flatten(1).gather(1, index.flatten(1)).view_as(index))
    x_weight, y_weight = (centre - corner)[..., None, None].unbind(2)
    costs = torch.cat(parts) * (y == rows).float()[..., None]
    costs = torch.lerp(costs[:, :, :-1], costs[:, :, 1:], y_weight)
    costs = costs * (x == columns).float()[:, :, None]
    costs = torch.lerp(costs[..., :-1], costs[..., 1:], x_weight)
    return costs.view(len(position), *position.shape[2:], -1).permute(0, 3, 1, 2)


def get_cost_cues(costs: Tensor, radius: int) -> list[Tensor]:
    """Return a window of cosines relative to its best, that best, and the window's soft argmax."""
    best = costs.amax(1, keepdim=True).detach()
    offsets = ops.get_grid(costs.new_empty(2 * radius + 1, 2 * radius + 1)) - radius
    offsets = offsets.flatten(2)[..., None, None]
    expected = ((MATCH_LOGIT_SCALE * costs).softmax(1)[:, None] * offsets).sum(2)
    return [2 * (5 * (costs - best)).exp() - 0.5, 4 * best - 3, 3 * expected]
