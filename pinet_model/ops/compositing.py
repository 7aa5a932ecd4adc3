"""The last step: apply the network's fields to full-size planes, resampling each source once.

The formula is written once, over the primitives of `backends.py`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .backends import TORCH, Backend, Select, select_all
from .filters import dilate, gaussian_blur, resize

_BLUR_SIGMAS = (1.0, 3.0)
"""Of the two blurs that a network's weights apply, in units of half a pixel of its fields."""


class Blurs(NamedTuple):
    """The weights of a narrow and a wide blur, as maps of one size. A negative weight sharpens."""

    narrow: Tensor
    wide: Tensor | None = None
    max_narrow_sigma: float = math.inf
    """In pixels of the planes."""


class Layer(NamedTuple):
    """One motion, and its weight at each pixel, as maps of any size."""

    flows: Tensor
    """[B, 4, h, w]: to the first source, then to the second."""
    blend: Tensor
    """The second source's weight."""
    opacity: Tensor | None = None
    """Over the layers before it. The first layer has none."""


def composite_planes(
    first: Tensor,
    second: Tensor,
    time: Tensor,
    layers: Sequence[Layer],
    blurs: Blurs,
    static_weight: Tensor,
    backend: Backend = TORCH,
    *,
    hdr: bool = False,
    oversampled: Sequence[Tensor] | None = None,
) -> Tensor:
    """Return the planes [B, C, H, W] at `time`, from the same planes of both sources.

    Parameters
    ----------
    first, second
        [B, C, H, W], or [1, C, H, W] for B times of one pair.
    layers
        From back to front.
    static_weight
        The weight of a plain cross-fade, at the planes' size.
    hdr
        For highlights many times brighter than white, around which the faintest ringing or ghost
        is a halo. They are blended on a compressed scale, no pixel may leave the range of the
        source pixels around it, and only a `static_weight` above 1/2 counts.
    oversampled
        `oversample` of both sources, which keeps the finest detail in resampling. Not with `hdr`.
    """
    size, (height, width) = first.shape[2:], layers[0].flows.shape[2:]
    scale_x, scale_y = size[1] / width, size[0] / height

    def render_layer(sources: Sequence[Tensor], layer: Layer, mode: str, select: Select) -> Tensor:
        flows = torch.stack([layer.flows[:, 0::2] * scale_x, layer.flows[:, 1::2] * scale_y], dim=2)
        earlier, later = [backend.warp(sources[i], flows[:, i], size, mode, select) for i in (0, 1)]
        return backend.lerp(earlier, later, select(resize(layer.blend, size)))

    def warp_and_blend(sources: Sequence[Tensor], mode: str) -> Tensor:
        result = render_layer(sources, layers[0], mode, select_all)
        for layer in layers[1:]:
            assert layer.opacity is not None
            render = partial(render_layer, sources, layer, mode)
            result = backend.overlay(result, render, resize(layer.opacity, size))
        return result

    sources = [_compress(first), _compress(second)] if hdr else oversampled or [first, second]
    output = apply_blurs(warp_and_blend(sources, "bicubic"), blurs, backend)
    if hdr:
        low, high = (
            sign * warp_and_blend([dilate(sign * source) for source in sources], "nearest")
            for sign in (-1, 1)
        )
        output, static_weight = _expand(output.clamp(low, high)), (2 * static_weight - 1).relu()
    return backend.lerp(output, torch.lerp(first, second, time), static_weight)


def apply_blurs(planes: Tensor, blurs: Blurs, backend: Backend = TORCH) -> Tensor:
    """Mix `planes` with their narrow blur, and the result with its wide blur."""
    height, width = planes.shape[2:]
    scale = (width / blurs.narrow.shape[3] + height / blurs.narrow.shape[2]) / 4
    narrow_sigma, wide_sigma = (sigma * scale for sigma in _BLUR_SIGMAS)
    narrow_sigma = min(narrow_sigma, blurs.max_narrow_sigma)
    for sigma, weight in ((narrow_sigma, blurs.narrow), (wide_sigma, blurs.wide)):
        if weight is not None:
            planes = backend.lerp(
                planes, _blur_wide(planes, sigma), resize(weight, (height, width))
            )
    return planes


def _blur_wide(planes: Tensor, sigma: float) -> Tensor:
    """Blur at a cost that does not grow with `sigma`: a wide one is applied at a smaller size."""
    if sigma <= _BLUR_SIGMAS[-1]:
        return gaussian_blur(planes, sigma)
    height, width = planes.shape[2:]
    small = resize(planes, ((height + 1) // 2, (width + 1) // 2))
    return resize(_blur_wide(small, sigma / 2), (height, width))


def _compress(values: Tensor) -> Tensor:
    return values / (1 + values.abs())


def _expand(values: Tensor) -> Tensor:
    return values / (1 - values.abs()).clamp(min=1e-7)
