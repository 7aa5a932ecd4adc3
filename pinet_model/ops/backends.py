"""The primitives of compositing. Torch serves training and GPUs; OpenCV is faster on a CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .filters import HALF_PIXEL_TAPS, oversample, resize
from .opencv import map_planes
from .sampling import enlarge_to_positions, sample_normalized

Select = Callable[[Tensor], Tensor]
"""Takes planes of the output's size, and returns the pixels to render, in rows of its own."""


def select_all(planes: Tensor) -> Tensor:
    return planes


class Backend(NamedTuple):
    """Operations on [B, C, H, W] float32 tensors."""

    warp: Callable[[Tensor, Tensor, tuple[int, ...], str, Select], Tensor]
    """Takes planes, which may be oversampled, a coarse flow in output pixels, the output's size,
    the interpolation and the pixels to render."""
    lerp: Callable[[Tensor, Tensor, Tensor], Tensor]
    """May overwrite its first argument: on the CPU, fresh memory costs more than the sum."""
    overlay: Callable[[Tensor, Callable[[Select], Tensor], Tensor], Tensor]
    """`lerp` towards the result of a function, which may skip the pixels of weight 0."""
    oversample: Callable[[Tensor], Tensor]


def _torch_warp(
    planes: Tensor, flow: Tensor, size: tuple[int, ...], mode: str, select: Select
) -> Tensor:
    return sample_normalized(planes, select(enlarge_to_positions(flow, size)), mode)


def _torch_overlay(planes: Tensor, render: Callable[[Select], Tensor], weight: Tensor) -> Tensor:
    return torch.lerp(planes, render(select_all), weight)


TORCH = Backend(_torch_warp, torch.lerp, _torch_overlay, oversample)

_INTERPOLATIONS = {"bicubic": cv2.INTER_CUBIC, "nearest": cv2.INTER_NEAREST}


def _cv_warp(
    planes: Tensor, flow: Tensor, size: tuple[int, ...], mode: str, select: Select
) -> Tensor:
    step, flags = 1 if planes.shape[2:] == size else 2, _INTERPOLATIONS[mode]
    position = resize(step * flow, size)
    position[0, 0] += step * torch.arange(size[1], dtype=torch.float32)
    position[0, 1] += step * torch.arange(size[0], dtype=torch.float32)[:, None]
    x, y = select(position)[0].numpy()
    return map_planes(
        planes, x.shape, lambda plane, out: cv2.remap(plane, x, y, flags, out, cv2.BORDER_REPLICATE)
    )


def _cv_overlay(planes: Tensor, render: Callable[[Select], Tensor], weight: Tensor) -> Tensor:
    flat_index, width = np.flatnonzero(weight.numpy() > 0), planes.shape[3]
    if not len(flat_index):
        return planes
    # `cv2.remap` limits each side of its maps, so the pixels fill rows. The last one repeats.
    index = np.pad(flat_index, (0, -len(flat_index) % width), "edge").reshape(-1, width)

    def select(maps: Tensor) -> Tensor:
        return map_planes(
            maps, index.shape, lambda plane, out: plane.take(index, None, out, "wrap")
        )

    mixed = select(planes).lerp_(render(select), select(weight))
    for plane, values in zip(planes[0].flatten(1).numpy(), mixed[0].numpy(), strict=True):
        plane[index] = values
    return planes


def _cv_oversample(planes: Tensor) -> Tensor:
    # The kernel applies to the differences of neighbours, so that a plain colour stays exact.
    tail_sums = np.cumsum(HALF_PIXEL_TAPS[::-1])
    kernel = np.concatenate([-tail_sums[:-1], tail_sums[::-1]])

    def oversample_plane(plane: NDArray[Any], out: NDArray[Any]) -> None:
        def filter_differences(differences: NDArray[Any], taps: NDArray[Any]) -> NDArray[Any]:
            if not differences.size:
                return differences
            return cv2.filter2D(differences, -1, taps, borderType=cv2.BORDER_CONSTANT)

        rows = out[::2]
        rows[:, ::2] = plane
        np.add(plane[:, :-1], filter_differences(np.diff(plane), kernel[None]), out=rows[:, 1::2])
        np.add(rows[:-1], filter_differences(np.diff(rows, axis=0), kernel[:, None]), out=out[1::2])

    return map_planes(planes, tuple(2 * side - 1 for side in planes.shape[2:]), oversample_plane)


OPENCV = Backend(_cv_warp, Tensor.lerp_, _cv_overlay, _cv_oversample)
"""For one frame on the CPU, without gradients."""


def choose_backend(batch: Tensor) -> Backend:
    """Return the faster back end for as many times as `batch` has, on its device."""
    return OPENCV if batch.is_cpu and len(batch) == 1 else TORCH
