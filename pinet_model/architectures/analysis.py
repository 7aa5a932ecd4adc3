"""From a frame of any format and size to the image that a network analyses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops import downsample, rgb_to_ycbcr
from ..ops.frames import TensorFrame

SIZE_STEP = 8
"""An analysis image's height and width are multiples of this."""
_MIN_SIDE, _MAX_SIDE = 64, 2048
_MATTE_COLOUR = (0.45, 0.2, -0.2)
"""The Y'CbCr behind transparency: an unusual colour, so that the outline of alpha has contrast."""


class AnalysisImage(NamedTuple):
    """Frames as a network sees them: Y'CbCr at the analysis size."""

    luma: Tensor
    """[B, 1, H, W], 0 to 1."""
    chroma: Tensor
    """[B, 2, H/2, W/2], or for `pinet` [B, 2, H, W]; -0.5 to 0.5."""

    @classmethod
    def from_rgb(cls, rgb: Tensor, chroma_step: int = 2) -> AnalysisImage:
        luma, chroma = rgb_to_ycbcr(rgb).split([1, 2], dim=1)
        return cls(luma.contiguous(), downsample(chroma, chroma_step))

    @classmethod
    def cat(cls, images: Sequence[AnalysisImage]) -> AnalysisImage:
        return cls(*(torch.cat(planes) for planes in zip(*images, strict=True)))

    def colour(self) -> Tensor:
        """All three components at the size of `chroma`."""
        step = self.luma.shape[3] // self.chroma.shape[3]
        return torch.cat([downsample(self.luma, step), self.chroma], dim=1)


def get_analysis_size(size: Sequence[int], max_pixels: float) -> tuple[int, int]:
    """Return about the frame's own `size` if it has at most `max_pixels`; else 4/5 of those."""
    pixel_count = math.prod(size)
    scale = 1 if pixel_count <= max_pixels else math.sqrt(0.8 * max_pixels / pixel_count)
    height, width = (
        min(max(round(side * scale / SIZE_STEP) * SIZE_STEP, _MIN_SIDE), _MAX_SIDE) for side in size
    )
    return height, width


def pad_to_network_size(planes: Tensor) -> Tensor:
    """Replicate the last row and column, up to a size that the networks take."""
    below, right = (max(-side % SIZE_STEP, _MIN_SIDE - side) for side in planes.shape[2:])
    return F.pad(planes, (0, right, 0, below), "replicate")


def make_image_444(frame: TensorFrame, size: tuple[int, int]) -> AnalysisImage:
    """Return the frame at `size` with full-size chroma, by torch alone."""

    def read_plane(index: int, _: int) -> Tensor:
        plane = frame.get_floats(index)
        if frame.is_float(index):  # before resizing, or a highlight would ring
            plane = _clamp_to_nominal(frame, index, plane)
        if plane.shape[2:] != size:
            # MPS has no antialiased bicubic kernel in torch 2.7, and has one in 2.10.
            mode = "bilinear" if plane.is_mps and torch.__version__ < "2.10" else "bicubic"
            plane = F.interpolate(plane, size, mode=mode, antialias=True)
        return frame.normalize(index, plane)

    return _convert(frame, read_plane, chroma_step=1)


def make_image_420(frame: TensorFrame, size: tuple[int, int]) -> AnalysisImage:
    """Return the frame at `size` with half-size chroma, resized by OpenCV on the host."""

    def read_plane(index: int, step: int) -> Tensor:
        plane = frame.planes[index].cpu().float().numpy()
        height, width = size[0] // step, size[1] // step
        shrinks = plane.shape[0] > 1.1 * height and plane.shape[1] > 1.1 * width
        mode = cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC
        resized = torch.from_numpy(cv2.resize(plane, (width, height), interpolation=mode))
        resized = resized.to(frame.planes[index].device)[None, None]
        return _clamp_to_nominal(frame, index, frame.normalize(index, resized))

    return _convert(frame, read_plane, chroma_step=2)


def make_padded_image(frame: TensorFrame) -> AnalysisImage:
    """Return the frame at its own scale with half-size chroma, after `pad_to_network_size`."""
    size = frame.colour[0].shape

    def read_plane(index: int, step: int) -> Tensor:
        plane = frame.get_floats(index)
        plane = plane if plane.shape[2:] == size else F.interpolate(plane, size, mode="bicubic")
        plane = downsample(pad_to_network_size(frame.normalize(index, plane)), step)
        return _clamp_to_nominal(frame, index, plane)

    return _convert(frame, read_plane, chroma_step=2)


def _clamp_to_nominal(frame: TensorFrame, index: int, plane: Tensor) -> Tensor:
    is_chroma = frame.family == "yuv" and index in (1, 2)
    return plane.clamp(-0.5, 0.5) if is_chroma else plane.clamp(0, 1)


def _convert(
    frame: TensorFrame, read_plane: Callable[[int, int], Tensor], chroma_step: int
) -> AnalysisImage:
    """`read_plane(index, step)` gives a normalised plane at 1/`step` of the image's size.

    YUV is taken as it is, whatever its matrix and transfer: motion does not depend on them.
    """
    if frame.family == "rgb":
        rgb = torch.cat([read_plane(index, 1) for index in range(3)], dim=1)
        luma, chroma = AnalysisImage.from_rgb(rgb, chroma_step)
    elif frame.family == "yuv":
        luma = read_plane(0, 1)
        chroma = torch.cat([read_plane(index, chroma_step) for index in (1, 2)], dim=1)
    else:
        luma = read_plane(0, 1)
        chroma = luma.new_zeros(1, 2, *(side // chroma_step for side in luma.shape[2:]))
    if frame.alpha is not None:
        alpha = read_plane(len(frame.colour), 1)
        matte = torch.cat([luma.new_full((1, 1, 1, 1), value) for value in _MATTE_COLOUR], dim=1)
        luma = torch.lerp(matte[:, :1], luma, alpha)
        chroma = torch.lerp(matte[:, 1:], chroma, downsample(alpha, chroma_step))
    return AnalysisImage(luma, chroma)
