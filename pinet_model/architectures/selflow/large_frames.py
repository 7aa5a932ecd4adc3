"""SelFlow on frames that are too large for its network: OpenCV supplies the full-size detail."""

import math

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops import resize, swap_directions
from ..analysis import SIZE_STEP, AnalysisImage
from .chunks import Map
from .model import SelFlow, estimate_initial_flows

MAX_NETWORK_PIXELS = 1280 * 720
_SMOOTHNESS_WEIGHT = 10
"""Half of OpenCV's default, which would blur the outlines that the network found."""


def estimate_large_flows(model: SelFlow, pair: AnalysisImage, map_function: Map) -> Tensor:
    """Return the forward and the backward flow of `pair`, in pixels.

    The network runs at about `MAX_NETWORK_PIXELS`, after DIS and before variational refinement,
    which both run at full size.
    """
    size = pair.luma.shape[2:]
    scale = math.sqrt(MAX_NETWORK_PIXELS / size.numel())
    height, width = (math.ceil(side * scale / SIZE_STEP) * SIZE_STEP for side in size)
    half_size = height // 2, width // 2
    reduced = AnalysisImage(_reduce(pair.luma, (height, width)), _reduce(pair.chroma, half_size))
    scales = pair.luma.new_tensor([width / size[1], height / size[0]]).view(1, 2, 1, 1)
    initial_flows = estimate_initial_flows(pair.luma, map_function, is_fast=True)
    initial_flows = scales * _reduce(initial_flows, half_size)
    flows = resize(model(reduced, initial_flows, map_function) / scales, size)
    luma = (255 * pair.luma).round().clamp(0, 255).byte().cpu()
    refined = map_function(_refine, luma[:, 0], swap_directions(luma)[:, 0], flows.cpu())
    return torch.stack(list(refined)).to(flows.device)


def _reduce(planes: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(planes, size, mode="bilinear", antialias=True)


def _refine(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Return one flow [2, H, W] after variational refinement on 8-bit luma."""
    refinement = cv2.VariationalRefinement.create()
    refinement.setAlpha(_SMOOTHNESS_WEIGHT)
    x, y = refinement.calcUV(first.numpy(), second.numpy(), *flow.contiguous().numpy())
    return torch.stack([torch.from_numpy(x), torch.from_numpy(y)])
