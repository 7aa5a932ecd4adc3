"""A frame of any format as RGB from 0 to 1, for models that take nothing else, and back."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .core import pinet

_YUV_TO_RGB = torch.tensor([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]])
"""BT.709. The round trip cancels it, so a video with another matrix keeps its colours."""
_RGB_TO_YUV = _YUV_TO_RGB.inverse()


def convert_to_rgb(frame: pinet.Frame) -> Tensor:
    """Return float32 [3, H, W]."""
    size, planes = frame.colour[0].shape, []
    for index, plane in enumerate(frame.colour):
        zero, span = frame.levels(index)
        values = (torch.from_numpy(plane.astype("float32")) - zero) / span
        # Nearest, so that the area mean of `convert_from_rgb` restores subsampled chroma exactly.
        planes.append(F.interpolate(values[None, None], size, mode="nearest-exact")[0, 0])
    stacked = torch.stack(planes).expand(3, -1, -1)
    return torch.tensordot(_YUV_TO_RGB, stacked, 1) if frame.family == "yuv" else stacked


def convert_from_rgb(rgb: Tensor, like: pinet.Frame) -> pinet.Frame:
    channels = rgb if like.family == "rgb" else torch.tensordot(_RGB_TO_YUV, rgb, 1)
    planes = []
    for index, plane in enumerate(like.colour):
        zero, span = like.levels(index)
        values = F.adaptive_avg_pool2d(channels[index, None], plane.shape)[0] * span + zero
        if not like.is_float(index):
            values = values.round().clamp(0, like.get_peak(index))
        planes.append(values.numpy().astype(plane.dtype))
    return like.with_planes(planes)
