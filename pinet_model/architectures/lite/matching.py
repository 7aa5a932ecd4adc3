"""Global matching: every 8x8 cell of one frame against every cell of the other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops import get_grid, normalize, resize

CELL_SIZE = 8
_ROWS_PER_CHUNK = 128  # keeps the all-pairs scores within the CPU's cache


class Matcher(nn.Module):
    """Makes one descriptor per cell from the encoder's three coarsest levels."""

    def __init__(self, *, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in widths[2:])

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        size = levels[2].shape[2:]
        parts = [
            resize(project(level).float(), size)
            for project, level in zip(self.project, levels[2:], strict=True)
        ]
        return normalize(torch.stack(parts).sum(0))


def _find_argmax(scores: Tensor) -> Tensor:
    """`scores.flatten(1).argmax(1)` for [N, H, W], several times faster on the CPU."""
    row = scores.amax(2).argmax(1)
    return row * scores.shape[2] + scores[torch.arange(len(row), device=row.device), row].argmax(1)


def find_best_matches(descriptors: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the flow, in cells and on the CPU, from each cell of two frames to its best match.

    It is zero where `mask` is zero.
    """
    flat, size = descriptors.flatten(2), descriptors.shape[2:]
    grid = get_grid(torch.empty(size))[0].flatten(1)
    flows = grid.new_zeros(2, *grid.shape)
    for side in range(2):
        cells = slice(None) if mask is None else mask[side].flatten().nonzero()[:, 0]
        queries = flat[side, :, cells].T.split(_ROWS_PER_CHUNK)
        best = torch.cat(
            [_find_argmax((rows @ flat[1 - side]).unflatten(1, size)) for rows in queries]
        )
        flows[side, :, cells] = grid[:, best.cpu()] - grid[:, cells]
    return flows.view(2, 2, *size)
