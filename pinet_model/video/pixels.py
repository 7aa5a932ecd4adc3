"""FFmpeg's pixel formats and frames, to and from the core's planes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from av import VideoFormat, VideoFrame
from numpy.typing import NDArray

from ..core.frames import Family, Frame, Plane

UNSPECIFIED = 2
"""A matrix, transfer or set of primaries that the file does not name (ITU-T H.273)."""
RGB, BT709, BT601 = 0, 1, 6
LIMITED, FULL = 1, 2
LEFT, CENTER = 1, 2
"""Chroma locations. Players take an unspecified one, 0, for `LEFT`."""
_SUBSAMPLING = {
    (1, 1): "444",
    (2, 1): "422",
    (1, 2): "440",
    (2, 2): "420",
    (4, 1): "411",
    (4, 4): "410",
}


@dataclass(frozen=True)
class PixelLayout:
    """What a pixel format holds, however it is packed."""

    family: Family
    bits: int
    """32 stands for floats, half or single."""
    alpha: bool = False
    chroma: str = "444"

    @staticmethod
    @cache
    def from_name(name: str) -> PixelLayout:
        layout = VideoFormat(name, 64, 64)
        parts = layout.components
        bits = 32 if "f16" in name else max(8, *(part.bits for part in parts))
        alpha = layout.has_palette or len(parts) in (2, 4)
        if layout.is_rgb or layout.has_palette or len(parts) == 2:
            return PixelLayout("rgb", bits, alpha)
        if len(parts) == 1:
            return PixelLayout("grey", bits)
        steps = 64 // layout.chroma_width(), 64 // layout.chroma_height()
        return PixelLayout("yuv", bits, alpha, _SUBSAMPLING[steps])

    @property
    def planar(self) -> str:
        """The name of the format that has one plane for each component."""
        alpha = "a" * self.alpha
        stem = {"rgb": f"gbr{alpha}p", "yuv": f"yuv{alpha}{self.chroma}p", "grey": "gray"}
        return stem[self.family] + {8: "", 32: "f32le"}.get(self.bits, f"{self.bits}le")

    def union(self, other: PixelLayout) -> PixelLayout:
        """What holds frames of both kinds."""
        bits, alpha = max(self.bits, other.bits), self.alpha or other.alpha
        if (self.family, self.chroma) == (other.family, other.chroma):
            return replace(self, bits=bits, alpha=alpha)
        return PixelLayout("rgb", bits, alpha)


@dataclass(frozen=True)
class ColourTags:
    """What the numbers in the planes mean, by FFmpeg's codes."""

    matrix: int = RGB
    range: int = FULL
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    chroma_location: int = 0

    @classmethod
    def from_frame(cls, frame: VideoFrame, pixels: PixelLayout) -> ColourTags:
        """The tags of `frame` once it has been converted to `pixels`."""
        tags = cls(primaries=frame.color_primaries, transfer=frame.color_trc)
        if pixels.family == "rgb":
            return tags
        if pixels.family == "grey":
            return replace(tags, matrix=UNSPECIFIED, range=frame.color_range or FULL)
        return replace(
            tags,
            matrix=frame.colorspace or UNSPECIFIED,
            range=frame.color_range,
            chroma_location=frame.chroma_location,
        )

    def apply_to(self, frame: VideoFrame) -> None:
        frame.colorspace, frame.color_range = self.matrix, self.range
        frame.color_primaries, frame.color_trc = self.primaries, self.transfer
        frame.chroma_location = self.chroma_location


def is_planar(frame: VideoFrame, pixels: PixelLayout) -> bool:
    """Whether `get_planes` can read `pixels` from the frame as it is."""
    name = frame.format.name.replace("yuvj", "yuv").replace("f16", "f32")
    return name in (pixels.planar, replace(pixels, alpha=True).planar)


def get_planes(frame: VideoFrame) -> list[Plane]:
    """Views of a planar frame's memory, with RGB in that order."""
    pixels = PixelLayout.from_name(frame.format.name)
    sample = {8: "u1", 32: "<f2" if "f16" in frame.format.name else "<f4"}.get(pixels.bits, "<u2")
    planes = [
        np.ndarray(
            (plane.height, plane.width),
            sample,
            memoryview(plane),
            strides=(plane.line_size, np.dtype(sample).itemsize),
        )
        for plane in frame.planes
    ]
    return [planes[2], *planes[:2], *planes[3:]] if pixels.family == "rgb" else planes


def get_8_bit_luma(frame: VideoFrame) -> NDArray[np.uint8]:
    """Return the luma of a planar integer frame, or for RGB its green plane."""
    pixels = PixelLayout.from_name(frame.format.name)
    plane = get_planes(frame)[pixels.family == "rgb"]
    return np.asarray(np.right_shift(plane, pixels.bits - 8), np.uint8)


def to_core(frame: VideoFrame, pixels: PixelLayout, tags: ColourTags) -> Frame:
    planes, count = get_planes(frame), 1 if pixels.family == "grey" else 3
    colour, alpha = tuple(planes[:count]), tuple(planes[count : count + pixels.alpha])
    if pixels.bits == 32:  # OpenEXR's colour is premultiplied, so alpha is a plane like the others
        return Frame(colour, pixels.family, extras=alpha)
    return Frame(
        colour, pixels.family, pixels.bits, tags.range == FULL, alpha[0] if alpha else None
    )


def from_core(frame: Frame, pixels: PixelLayout, tags: ColourTags) -> VideoFrame:
    height, width = frame.colour[0].shape
    result = VideoFrame(width, height, pixels.planar)
    for target, plane in zip(get_planes(result), frame.planes, strict=False):
        target[:] = plane
    tags.apply_to(result)
    return result
