"""Classical optical flow, and helpers for batches of forward and backward flows."""

import cv2
import numpy as np
import torch
from torch import Tensor

from .sampling import warp
from .vectors import get_norm

DIS_ALL_SCALES = (-1, 1)
"""DIS's coarsest and finest pyramid level. With -1 it chooses the coarsest by the image's size."""


def estimate_dis_flow(
    first: Tensor, second: Tensor, scales: tuple[int, int] | None = DIS_ALL_SCALES
) -> Tensor:
    """Return OpenCV's DIS flow between two batches of luma on the CPU, over the levels `scales`.

    None selects the medium preset down to full size, which is finer and several times slower.
    """
    dis = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    dis.setFinestScale(scales[1] if scales else 0)
    if scales:
        dis.setPatchStride(4)
        if hasattr(dis, "setCoarsestScale"):  # before OpenCV 4.13, always chosen by the size
            dis.setCoarsestScale(scales[0])
        dis.setGradientDescentIterations(12 if scales[1] else 8)
        dis.setVariationalRefinementIterations(5 if scales[1] else 3)
    a, b = ((luma[:, 0] * 255).round().clamp(0, 255).byte().numpy() for luma in (first, second))
    flows = [dis.calc(*pair, None) for pair in zip(a, b, strict=True)]  # type: ignore[call-overload]
    return torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2).contiguous()


def get_consistency_error(flow: Tensor, reverse: Tensor) -> Tensor:
    """Return the forward-backward error: the length of `flow` followed by `reverse`."""
    return get_norm(flow + warp(reverse, flow))


def stack_pairs(frames: Tensor) -> Tensor:
    """Return the pairs of N consecutive frames as [2(N - 1), ...]: first frames, then second."""
    return torch.cat([frames[:-1], frames[1:]])
