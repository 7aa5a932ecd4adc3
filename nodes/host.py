"""ComfyUI's device, memory, progress bar and cancel button."""

import math
from collections.abc import Sequence
from typing import Any

import comfy.memory_management
import comfy.utils
import cv2
import numpy as np
import torch
from comfy import model_management
from torch import Tensor

from .core import pinet
from .versions import MIN_OPENCV, check_version


def get_options(gap: int = 0, **options: Any) -> dict[str, Any]:
    """`Interpolator`'s arguments: a node's inputs, with ComfyUI's device and precision."""
    check_version("PINet", "OpenCV", cv2.__version__, MIN_OPENCV, "opencv-python-headless")
    device = model_management.get_torch_device()
    half = model_management.should_use_fp16(device)
    return {**options, "gap": gap or None, "device": str(device), "fp16": half}


def free_device_memory(working_bytes: int) -> None:
    """Have ComfyUI move other models off the device, if `working_bytes` are not free."""
    model_management.free_memory(working_bytes, model_management.get_torch_device())


def allocate_results(
    shapes: Sequence[Sequence[int]], working_bytes: int, remedy: str
) -> list[Tensor]:
    """A node's results, each [frames, height, width, ...]; or a refusal, if they will not fit."""
    device, dtype = model_management.intermediate_device(), model_management.intermediate_dtype()
    size = sum(math.prod(shape) for shape in shapes) * dtype.itemsize
    needed = size + working_bytes
    if needed <= model_management.get_total_memory(device):  # else nothing is worth evicting
        # ComfyUI fills idle memory with the results of earlier prompts.
        comfy.memory_management.extra_ram_release(needed)
        model_management.free_memory(needed, device)
    if needed > (free := model_management.get_free_memory(device)):
        count, height, width = shapes[0][:3]
        raise pinet.PINetError(
            f"{count:,} frames of {width}x{height} take {size / 1e9:,.1f} GB, and "
            f"{working_bytes / 1e9:.1f} GB more to make, but {free / 1e9:.1f} GB is free: {remedy}"
        )
    free_device_memory(working_bytes)
    return [_allocate_tensor(shape, device, dtype) for shape in shapes]


def _allocate_tensor(shape: Sequence[int], device: torch.device, dtype: torch.dtype) -> Tensor:
    if device.type != "cpu":
        return torch.empty(tuple(shape), device=device, dtype=dtype)
    # NumPy asks Linux for huge pages, which are several times faster to write for the first time.
    return torch.from_numpy(np.empty(shape, f"i{dtype.itemsize}")).view(dtype)


class Progress:
    """Call it with the frames done and their total, if known. It raises on a cancel."""

    def __init__(self) -> None:
        self._bar = comfy.utils.ProgressBar(1)

    def __call__(self, done: int, total: int | None) -> None:
        # The bar checks too, but only when it redraws: once per half percent of a long job.
        model_management.throw_exception_if_processing_interrupted()
        if total is not None:
            self._bar.update_absolute(done, total)
