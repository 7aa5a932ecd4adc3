"""ComfyUI's INTERP_MODEL (RIFE or FILM) as the core's `middle`."""

from threading import Lock
from typing import Any

import torch
import torch.nn.functional as F
from comfy import model_management
from torch import Tensor

from .core import choose_device, get_executor, pinet
from .rgb import convert_from_rgb, convert_to_rgb

_MIN_SIDE = 64
"""FILM downsamples an image by 2 six times."""


class HostMiddle:
    """Runs the model on frames like `sample`, once `load` has been called."""

    def __init__(self, patcher: Any, sample: pinet.Frame) -> None:
        if len(sample.planes) != len(sample.colour):
            raise pinet.PINetError(
                "interp_model takes plain RGB images, with no alpha or mask: disconnect it, or them"
            )
        self._patcher, self._dtype = patcher, patcher.model_dtype()
        height, width = sample.colour[0].shape
        self.memory: int = patcher.model.memory_used_forward((1, height, width, 3), self._dtype)
        # The core calls from several threads; these models keep state, and `memory` is per call.
        self._lock = Lock()

    def load(self, working_bytes: int) -> None:
        model_management.load_models_gpu([self._patcher], memory_required=working_bytes)

    def __call__(self, first: pinet.Frame, second: pinet.Frame, time: float) -> pinet.Frame:
        pair = torch.stack([convert_to_rgb(frame) for frame in (first, second)])
        device = choose_device(self._patcher.load_device)
        if device.type == "cpu":  # the executor's threads would hold the model to one core
            return convert_from_rgb(self._run_model(pair, time), first)
        # MPS aborts when two threads use it.
        rgb = get_executor(device).call(self._run_model, pair, time).result()
        return convert_from_rgb(rgb, first)

    def _run_model(self, pair: Tensor, time: float) -> Tensor:
        # Not the size of `sample`: ComfyUI transposes a rotated video when it trims it.
        height, width = pair.shape[2:]
        align = getattr(self._patcher.model, "pad_align", 1)
        right, below = (max(-side % align, _MIN_SIDE - side) for side in (width, height))
        with self._lock, torch.inference_mode():
            pair = pair.to(self._patcher.load_device, self._dtype)
            pair = F.pad(pair, (0, right, 0, below), mode="replicate")
            output: Tensor = self._patcher.model(pair[:1], pair[1:], timestep=time)
            output = output[0, :, :height, :width]
            # FILM overshoots, and ComfyUI's own node clamps it. This keeps values that came in.
            output = output.clamp(pair.min().clamp(max=0), pair.max().clamp(min=1))
            return output.float().cpu()
