"""A pair's full-size planes: measured and prepared once, then composited for each output frame."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .filters import fill_holes, resize
from .frames import TensorFrame, quantize
from .letterbox import extend_over_letterbox, find_letterbox

_MAX_SDR_RANGE = 1.25
"""Float planes whose values span more than this are treated as high dynamic range."""
_LETTERBOX_NOISE = 3 / 255
"""A letterbox is flat within this fraction of white."""


def measure_planes(frames: Sequence[TensorFrame]) -> Tensor:
    """Return a pair's letterbox, then the minimum and maximum of each plane, as one vector."""
    like = frames[0]
    values: list[Tensor] = []
    for index in range(len(like.planes)):
        planes = torch.cat([frame.get_floats(index) for frame in frames])
        values += planes.aminmax()
        if index == int(like.family == "rgb"):  # green or luma
            letterbox = find_letterbox(planes[:, 0], _LETTERBOX_NOISE * like.levels(0)[1])
    return torch.cat([letterbox, torch.stack(values)])


class PlaneProperties(NamedTuple):
    """What selects the compositing steps of a pair."""

    letterbox: Tensor | None
    ranges: Tensor
    """[planes, 2]: the minimum and maximum over both frames."""
    is_hdr: bool
    has_hidden_colour: bool

    @classmethod
    def from_measurements(
        cls, measurements: Tensor, values: Sequence[float], like: TensorFrame
    ) -> PlaneProperties:
        """From the result of `measure_planes`, and its `values` on the host."""
        lows, highs = values[4::2], values[5::2]
        # One rule for all planes, so that a matte that equals a colour plane stays equal to it.
        is_hdr = any(
            like.is_float(index) and high - low > _MAX_SDR_RANGE
            for index, (low, high) in enumerate(zip(lows, highs, strict=True))
        )
        has_hidden_colour = like.alpha is not None and lows[len(like.colour)] <= 0
        letterbox = measurements[:4] if any(values[:4]) else None
        return cls(letterbox, measurements[4:].view(-1, 2), is_hdr, has_hidden_colour)


class PlaneGroup(NamedTuple):
    """Consecutive planes of one size and sample type."""

    planes: Tensor
    """Float32 [2, C, H, W] in their own units, without the letterbox."""
    letterbox: tuple[Tensor, Tensor] | None
    """The planes with the letterbox, and its mask."""
    limits: list[tuple[Any, Any]]
    """Each plane's lowest and highest output value, as numbers or tensors."""
    dtype: torch.dtype

    def finish(self, output: Tensor, time: Tensor) -> list[Tensor]:
        """Return each plane of `output` [T, C, H, W] with its letterbox, at its own depth."""
        if self.letterbox is not None:
            planes, mask = self.letterbox
            output = torch.lerp(planes[:1], planes[1:], time).where(mask, output)
        planes_and_limits = zip(output.unbind(1), self.limits, strict=True)
        return [quantize(plane.clamp_(*limits), self.dtype) for plane, limits in planes_and_limits]


def group_planes(
    frames: Sequence[TensorFrame], properties: PlaneProperties, limits: Sequence[tuple[Any, Any]]
) -> list[PlaneGroup]:
    """Return a pair's planes in their order. The first group has the full-size colour planes."""
    like, groups = frames[0], []

    def get_key(index: int) -> tuple[torch.Size, torch.dtype, bool]:
        return like.planes[index].shape, like.planes[index].dtype, index < len(like.colour)

    for (size, dtype, is_colour), members in groupby(range(len(like.planes)), get_key):
        indices = list(members)
        planes = torch.cat([frame.get_floats(index) for frame in frames for index in indices])
        planes, letterbox = planes.view(2, len(indices), *size), None
        if is_colour and properties.has_hidden_colour:
            planes = _replace_hidden_colour(planes, frames)
        if properties.letterbox is not None:
            extended, mask = extend_over_letterbox(planes, properties.letterbox)
            planes, letterbox = extended, (planes, mask)
        groups.append(PlaneGroup(planes, letterbox, [limits[index] for index in indices], dtype))
    return groups


def _replace_hidden_colour(planes: Tensor, frames: Sequence[TensorFrame]) -> Tensor:
    """Inpaint the colour under zero alpha, so that it cannot leak into edges."""
    index = len(frames[0].colour)
    alpha = torch.cat([frame.normalize(index, frame.get_floats(index)) for frame in frames])
    alpha = resize(alpha.clamp(0, 1), planes.shape[2:])
    return planes.where(alpha > 0, fill_holes(planes * alpha, alpha, 1e-6, levels=12))
