"""Decoded clips in device memory, as one array of packed 32-bit pixels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.errors import PINetError
from .clip_motion import measure_clip_motion

MIN_WINDOW_FRAMES = 7
"""Four source frames at a gap of 2."""
MIN_WINDOW_SIDE = 64
BYTES_PER_PIXEL = 4


class DecodedClip(NamedTuple):
    frames: NDArray[np.uint8]
    """[N, H, W, 3] RGB."""
    frame_rate: float
    is_evenly_timed: bool = True
    """If not, the clip serves only as a texture."""


def can_sample_windows(is_evenly_timed: bool, frame_count: int, height: int, width: int) -> bool:
    """If not, the clip serves only as a texture."""
    is_large_enough = frame_count >= MIN_WINDOW_FRAMES and min(height, width) >= MIN_WINDOW_SIDE
    return is_evenly_timed and is_large_enough


def _analyse_clip(clip: DecodedClip) -> tuple[float, NDArray[np.float32]]:
    """Return the clip's sampling weight, and each frame's subject position.

    The weight prefers clips that move, and that are wide enough for a crop.
    """
    if not can_sample_windows(clip.is_evenly_timed, *clip.frames.shape[:3]):
        return 0.0, np.zeros((len(clip.frames), 2), np.float32)
    speed, positions = measure_clip_motion(clip.frames)
    return min(1.0, clip.frames.shape[2] / 384) ** 3 * min(max(speed, 0.3), 8) ** 0.5, positions


class FrameStore:
    """`pixels`, and one value per clip in each other public attribute."""

    def __init__(self, clips: Sequence[DecodedClip], device: torch.device) -> None:
        with ThreadPoolExecutor() as pool:
            weights, positions = zip(*pool.map(_analyse_clip, clips), strict=True)
        if not any(weights):
            raise PINetError(
                f"training needs an evenly timed clip of at least {MIN_WINDOW_FRAMES} frames "
                f"of {MIN_WINDOW_SIDE}x{MIN_WINDOW_SIDE} pixels, "
                f"and none of the {len(clips)} clips is one"
            )
        self.device = device
        self.window_weight = torch.tensor(weights, device=device)
        self.frame_rate = torch.tensor([float(clip.frame_rate) for clip in clips], device=device)
        shapes = torch.tensor([clip.frames.shape[:3] for clip in clips])
        self.frame_count, self.height, self.width = shapes.T.contiguous().to(device)
        self._subject_positions = torch.from_numpy(np.concatenate(positions)).to(device)
        self._first_frame = self.frame_count.cumsum(0) - self.frame_count
        sizes = shapes.prod(1)
        self.offset = (sizes.cumsum(0) - sizes).to(device)
        self.pixels = torch.zeros(int(sizes.sum()), dtype=torch.int32, device=device)
        for clip, packed in zip(clips, self.pixels.split(sizes.tolist()), strict=True):
            colours = torch.from_numpy(np.ascontiguousarray(clip.frames)).to(device)
            packed.view(torch.uint8).view(-1, BYTES_PER_PIXEL)[:, :3] = colours.view(-1, 3)

    def get_subject_position(self, clip: Tensor, frame: Tensor) -> Tensor:
        """Return [..., 2]: the (x, y) of what moves most against its surroundings."""
        return self._subject_positions[self._first_frame[clip] + frame.long()]

    def get_frame_offset(self, clip: Tensor, frame: Tensor) -> Tensor:
        offset: Tensor = self.offset[clip] + frame.long() * self.height[clip] * self.width[clip]
        return offset


def mirror_coordinate(coordinate: Tensor, size: Tensor | int) -> Tensor:
    """Reflect `coordinate` into 0 to `size` - 1. A NaN would be an index out of bounds."""
    coordinate = coordinate.nan_to_num(0, 0, 0)
    return -(coordinate.remainder(2 * (size - 1)) - (size - 1)).abs() + (size - 1)


def _get_taps(coordinate: Tensor, size: Tensor, is_cubic: bool) -> list[tuple[Tensor, Tensor]]:
    coordinate = mirror_coordinate(coordinate, size)
    base = coordinate.floor()
    after = coordinate - base
    before = 1 - after
    weights = {0: before, 1: after}
    if is_cubic:
        weights = {
            -1: -0.75 * after * before * before,
            0: (1.25 * after - 2.25) * after * after + 1,
            1: (1.25 * before - 2.25) * before * before + 1,
            2: -0.75 * before * after * after,
        }
    return [
        (torch.minimum((base + shift).clamp(min=0), size - 1).long(), weight)
        for shift, weight in weights.items()
    ]


def read_pixels(
    pixels: Tensor,
    offset: Tensor,
    width: Tensor,
    height: Tensor,
    x: Tensor,
    y: Tensor,
    is_cubic: bool,
) -> list[Tensor]:
    """Return red, green and blue at (x, y) of the packed frames that start at `offset`."""
    channels, columns = [x.new_zeros(())] * 3, _get_taps(x, width, is_cubic)
    for row, row_weight in _get_taps(y, height, is_cubic):
        for column, column_weight in columns:
            packed = pixels[offset + row * width.long() + column]
            weight = row_weight * column_weight
            channels = [channels[i] + weight * ((packed >> 8 * i) & 255) for i in range(3)]
    return [channel / 255 for channel in channels]
