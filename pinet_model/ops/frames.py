"""Frames whose planes are tensors, and conversion between their sample types and float32."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from ..core.frames import BaseFrame


class TensorFrame(BaseFrame[Tensor]):
    """A frame on a torch device, at its own depth."""

    def get_floats(self, index: int) -> Tensor:
        """Return a plane as float32 [1, 1, H, W] in its own units. It may be a view."""
        return self.planes[index].float()[None, None]

    def normalize(self, index: int, values: Tensor) -> Tensor:
        """Scale `values` of plane `index` to black (or neutral chroma) at 0 and white at 1."""
        zero, span = self.levels(index)
        return (values - zero) / span


def _flatten(frame: TensorFrame) -> tuple[list[Any], Any]:
    return [frame.colour, frame.alpha, frame.extras], (frame.family, frame.bits, frame.full_range)


def _unflatten(children: Iterable[Any], context: Any) -> TensorFrame:
    (colour, alpha, extras), (family, bits, full_range) = children, context
    return TensorFrame(colour, family, bits, full_range, alpha, extras)


pytree.register_pytree_node(TensorFrame, _flatten, _unflatten)


def replace_non_finite(plane: Tensor) -> Tensor:
    """Return `plane` with its mean in place of each NaN and infinity, so that none spreads."""
    if not plane.is_floating_point():
        return plane
    finite = plane.nan_to_num(0, 0, 0)
    return finite.where(finite == plane, finite.mean(dtype=torch.float32).to(plane.dtype))


def quantize(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert float32 `values`, which are in the range of `dtype` and may be overwritten."""
    if dtype.is_floating_point:
        return values.to(dtype)
    if dtype == torch.uint8 and values.is_cpu:  # OpenCV rounds and converts in one pass
        rows = cv2.convertScaleAbs(values.flatten(0, -2).numpy())
        return torch.from_numpy(rows).view(values.shape)
    return values.round_().to(dtype)


def blend_frames(base: TensorFrame, layer: TensorFrame, mask: Tensor) -> TensorFrame:
    """Return `layer` where `mask` [h, w], of any size, is 1, and exactly `base` where it is 0."""
    planes = []
    for below, above in zip(base.planes, layer.planes, strict=True):
        weights = F.interpolate(mask[None, None], below.shape, mode="bilinear")[0, 0]
        planes.append(quantize(below.float().lerp(above.float(), weights), below.dtype))
    return base.with_planes(planes)


class FrameMean:
    """A running weighted mean of frames, which is exact where they agree."""

    def __init__(self) -> None:
        self._means: Sequence[Tensor] = ()
        self._total_weight = 0.0

    def add(self, frame: TensorFrame, weight: float) -> None:
        self._like = frame
        self._total_weight += weight
        if not self._means:
            self._means = [plane.to(torch.float32, copy=True) for plane in frame.planes]
            return
        for mean, plane in zip(self._means, frame.planes, strict=True):
            # Unlike `lerp_`, subtracting keeps the sign of a zero.
            mean.sub_(mean - plane.float(), alpha=weight / self._total_weight)

    def to_frame(self) -> TensorFrame:
        pairs = zip(self._means, self._like.planes, strict=True)
        return self._like.with_planes([quantize(mean, plane.dtype) for mean, plane in pairs])
