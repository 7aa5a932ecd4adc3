"""The shortest way in from Python: tensors or arrays in, frames out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from ..core.frames import Frame, Plane
from ..core.timing import Ending, Number, Timing
from ..ops.frames import TensorFrame
from .interpolator import Interpolator


@overload
def interpolate(
    frames: Tensor | Sequence[Tensor], factor: Number = 2, ending: Ending = "hold", **options: Any
) -> Iterator[Tensor]: ...
@overload
def interpolate(
    frames: Plane | Sequence[Plane], factor: Number = 2, ending: Ending = "hold", **options: Any
) -> Iterator[Plane]: ...
def interpolate(
    frames: Any, factor: Number = 2, ending: Ending = "hold", **options: Any
) -> Iterator[Any]:
    """`factor` frames for each of `frames`, made as they are asked for.

    Each frame is [H, W] grey or [H, W, C] with 1, 3 or 4 channels: uint8, uint16, or floats with
    white at 1. Results are new, and have the frames' shape, type and device. `options` are
    `Interpolator`'s.
    """
    interpolator = Interpolator(Timing.by_factor(len(frames), factor, ending), **options)
    first = frames[0]

    def convert_output(frame: Any) -> Plane | Tensor:
        if isinstance(frame, TensorFrame):
            with _use_default_stream(first.device):
                image: Tensor = first.new_empty(*first.shape[:2], len(frame.planes))
                for channel, plane in zip(image.unbind(2), frame.planes, strict=True):
                    channel.copy_(plane)
            return image.view(first.shape)
        array: Plane = frame.to_array().reshape(first.shape)
        if isinstance(first, Tensor):
            return torch.from_numpy(array).to(first.device, first.dtype)
        return array.astype(first.dtype, copy=False)

    _convert_source(first)  # a bad shape is refused by this call, not by the first `next`
    outputs = interpolator.stream(lambda index: _convert_source(frames[index]))
    return (convert_output(output.frame) for output in outputs)


def _convert_source(image: Plane | Tensor) -> Any:
    """Return a `TensorFrame` of a CUDA tensor, which stays on its device; else a `Frame`."""
    if not isinstance(image, Tensor):
        return Frame.from_array(image.astype(np.float32) if image.dtype == np.float64 else image)
    image, needs_float32 = image.detach(), image.dtype in (torch.bfloat16, torch.float64)
    if not image.is_cuda:
        return Frame.from_array((image.float() if needs_float32 else image).numpy(force=True))
    with _use_default_stream(image.device):
        return TensorFrame.from_channels(image.float() if needs_float32 else image)


@contextmanager
def _use_default_stream(device: torch.device) -> Iterator[None]:
    """Run on the executor's stream, in order with the caller's work if that has another one."""
    own, default = torch.cuda.current_stream(device), torch.cuda.default_stream(device)
    default.wait_stream(own)
    with torch.cuda.stream(default):
        yield
    own.wait_stream(default)
