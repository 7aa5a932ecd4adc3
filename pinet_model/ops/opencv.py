"""Runs OpenCV's filters on the planes of CPU tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def is_numpy_compatible(image: Tensor) -> bool:
    """Whether `image` is float32 [B, C, H, W] on the CPU, untraced by autograd or a compiler."""
    is_traced = torch.compiler.is_compiling() or image.requires_grad or type(image) is not Tensor
    return image.is_cpu and image.ndim == 4 and image.dtype == torch.float32 and not is_traced


def map_planes(
    planes: Tensor, size: tuple[int, ...], operation: Callable[[NDArray[Any], NDArray[Any]], object]
) -> Tensor:
    """Return [B, C, *size], of which `operation(plane, out)` fills each plane."""
    out = np.empty((*planes.shape[:2], *size), np.float32)  # torch's aligned blocks fragment
    for plane, result in zip(planes.flatten(0, 1).numpy(), out.reshape(-1, *size), strict=True):
        operation(plane, result)
    return torch.from_numpy(out)
