"""Work on large frames in parts, which bounds memory and avoids page faults on a CPU."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ...ops import correlate

Map = Callable[..., Iterable[Tensor]]
"""The built-in `map`, or one that makes its calls in parallel."""
_CELLS_PER_CHUNK = 1 << 17
_CELLS_PER_STRIP = 1 << 15


def map_chunks(map_function: Map, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    """Apply `function` to chunks of the batches, and concatenate the results."""
    size = max(_CELLS_PER_CHUNK // batches[0][0, 0].numel(), 1)
    return torch.cat(list(map_function(function, *(batch.split(size) for batch in batches))))


def correlate_in_strips(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Return `correlate`'s result, from strips of rows that fit in a CPU's cache."""
    height, width = first.shape[2:]
    row_count, strips = max(_CELLS_PER_STRIP // width, 1) if first.is_cpu else height, []
    for top in range(0, height, row_count):
        start, stop = max(top - radius, 0), top + row_count + radius
        costs = correlate(first[:, :, start:stop], second[:, :, start:stop], radius)
        strips.append(costs[:, :, top - start :][:, :, :row_count])
    return torch.cat(strips, dim=2)
