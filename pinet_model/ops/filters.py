"""Resizing, blurs, derivatives and hole filling.

On a CPU, OpenCV resizes 5 times as fast as torch, and filters 10 to 20 times as fast as it pools.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .opencv import is_numpy_compatible, map_planes

HALF_PIXEL_TAPS = (0.61888, -0.16601, 0.05976, -0.01263)
"""One side of the Lanczos-4 kernel at half a pixel, from the centre outwards."""


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear resize to (height, width)."""
    if is_numpy_compatible(image):
        return map_planes(image, size, lambda plane, out: cv2.resize(plane, size[::-1], out))
    return F.interpolate(image, size=size, mode="bilinear", align_corners=False)


def box_filter(image: Tensor, size: int = 3, *, counts_padding: bool = True) -> Tensor:
    """Return the mean of each `size` x `size` window. The padding is zeros."""
    if not is_numpy_compatible(image):
        return F.avg_pool2d(image, size, 1, size // 2, count_include_pad=counts_padding)
    # `cv2.boxFilter` keeps running sums, in which a large value would absorb the small ones.
    taps, border = np.full(size, 1 / size, np.float32), cv2.BORDER_CONSTANT
    means = map_planes(
        image,
        image.shape[2:],
        lambda plane, out: cv2.sepFilter2D(plane, -1, taps, taps, out, borderType=border),
    )
    return means if counts_padding else means.div_(box_filter(torch.ones_like(image[:1, :1]), size))


def dilate(image: Tensor, size: int = 3) -> Tensor:
    """Return the maximum of each `size` x `size` window of a finite `image`."""
    if not is_numpy_compatible(image):
        return F.max_pool2d(image, size, 1, size // 2)
    square = np.ones((size, size), np.uint8)
    return map_planes(image, image.shape[2:], lambda plane, out: cv2.dilate(plane, square, out))


def downsample(image: Tensor, factor: int = 2) -> Tensor:
    """Average blocks of `factor` x `factor` pixels. The last row and column may be partial."""
    if factor == 1:
        return image
    height, width = image.shape[2:]
    if (
        is_numpy_compatible(image)
        and image.is_contiguous()
        and not (height % factor or width % factor)
    ):
        size, area = (height // factor, width // factor), cv2.INTER_AREA
        return map_planes(
            image, size, lambda plane, out: cv2.resize(plane, size[::-1], out, interpolation=area)
        )
    return F.avg_pool2d(image, factor, ceil_mode=True)


def oversample(image: Tensor) -> Tensor:
    """Return [B, C, 2H - 1, 2W - 1]: the pixels of `image`, with Lanczos samples between them."""
    radius = len(HALF_PIXEL_TAPS)
    for axis, padding in ((3, (radius - 1, radius, 0, 0)), (2, (0, 0, radius - 1, radius))):
        padded, size = F.pad(image, padding, mode="replicate"), image.shape[axis]
        between = image.clone()
        for index, tap in enumerate(HALF_PIXEL_TAPS):
            for start in (radius - 1 - index, radius + index):  # exact on a plain colour
                between.add_(padded.narrow(axis, start, size) - image, alpha=tap)
        image = torch.stack([image, between], dim=axis + 1).flatten(axis, axis + 1)
        image = image.narrow(axis, 0, 2 * size - 1)
    return image.contiguous()


def gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    """Blur with a kernel truncated at twice `sigma`, replicating the border."""
    radius = max(1, round(2 * sigma))
    if is_numpy_compatible(image):
        size, border = (2 * radius + 1,) * 2, cv2.BORDER_REPLICATE
        return map_planes(
            image,
            image.shape[2:],
            lambda plane, out: cv2.GaussianBlur(plane, size, sigma, out, sigma, border),
        )
    taps = torch.arange(-radius, radius + 1, device=image.device)
    kernel = torch.softmax(-0.5 * (taps / sigma) ** 2, dim=0)
    planes = F.pad(image.flatten(0, 1)[None], (radius,) * 4, mode="replicate")
    count = planes.shape[1]
    with torch.autocast(image.device.type, enabled=False):
        planes = F.conv2d(planes, kernel.expand(count, 1, 1, -1), groups=count)
        planes = F.conv2d(planes, kernel[:, None].expand(count, 1, -1, 1), groups=count)
    return planes.reshape(image.shape)


def fast_blur(image: Tensor, sigma: float) -> Tensor:
    """Approximate `gaussian_blur`: a `sigma` of 3 or more is applied at a smaller size."""
    if sigma < 3:
        return gaussian_blur(image, sigma)
    return resize(fast_blur(downsample(image), sigma / 2), image.shape[2:])


def low_pass(image: Tensor, factor: int) -> Tensor:
    """Apply a 3x3 box filter at 1/`factor` of the size."""
    small = box_filter(downsample(image, factor), counts_padding=False)
    return resize(small, image.shape[2:])


def high_pass(image: Tensor) -> Tensor:
    """Subtract the mean of each 5x5 window."""
    return image - box_filter(image, 5, counts_padding=False)


def get_gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the differences between each pixel's two neighbours, along x and along y."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    return (
        padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
        padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
    )


def get_gradient_magnitude(image: Tensor) -> Tensor:
    """Return the absolute forward differences, summed over both axes and all channels."""
    padded = F.pad(image, (0, 1, 0, 1), mode="replicate")
    steps = (padded[..., 1:, :-1] - image).abs() + (padded[..., :-1, 1:] - image).abs()
    return steps.sum(1, keepdim=True)


def fill_holes(weighted: Tensor, weight: Tensor, epsilon: float, levels: int = 5) -> Tensor:
    """Push-pull interpolation of `weighted / weight`, where `weight` is below `epsilon`.

    Where there is no weight within `levels` halvings of the size, the result fades to zero.
    """
    if levels == 0:
        return weighted / (weight + epsilon)
    wider = fill_holes(downsample(weighted), downsample(weight), epsilon, levels - 1)
    return weighted.add(resize(wider, weight.shape[-2:]), alpha=epsilon) / (weight + epsilon)
