"""Pixel grids, backward warping and forward warping."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .filters import resize

_MAX_CACHED_PIXELS = 300_000
"""The grid of an analysis image is cached, and that of a full-size plane is not."""


def _make_grid(height: int, width: int, device: torch.device) -> Tensor:
    axes = [torch.arange(size, device=device, dtype=torch.float32) for size in (width, height)]
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))[None]


def _make_normalized_grid(height: int, width: int, device: torch.device) -> Tensor:
    axes = [
        torch.linspace(-1, 1, size, device=device, dtype=torch.float32) for size in (width, height)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))[None]


def _make_extent(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the centre's (x, y) and one pixel's size in `grid_sample` units, as [1, 2, 1, 1]."""
    is_y = torch.arange(2, device=device, dtype=torch.float32).view(1, 2, 1, 1)
    centre = (width - 1) / 2 + (height - width) / 2 * is_y
    return centre, 1 / centre.clamp(min=0.5)


# Training may use a cached tensor next, so it must not be an inference tensor.
_get_cached_grid = lru_cache(64)(torch.inference_mode(False)(_make_grid))
_get_cached_extent = lru_cache(64)(torch.inference_mode(False)(_make_extent))


def _is_cacheable(like: Tensor) -> bool:
    """On a CPU these constants cost more calls than their use. A CUDA graph must own its own."""
    return like.device.type == "cpu" and not torch.compiler.is_compiling()


def get_grid(like: Tensor) -> Tensor:
    """Return the (x, y) index of every pixel of `like`, as a read-only [1, 2, H, W]."""
    height, width = like.shape[-2:]
    is_cached = _is_cacheable(like) and height * width <= _MAX_CACHED_PIXELS
    return (_get_cached_grid if is_cached else _make_grid)(height, width, like.device)


def _get_extent(like: Tensor) -> tuple[Tensor, Tensor]:
    height, width = like.shape[-2:]
    return (_get_cached_extent if _is_cacheable(like) else _make_extent)(height, width, like.device)


def sample(image: Tensor, position: Tensor, mode: str = "bilinear") -> Tensor:
    """Read `image` at the pixel positions `position` [B, 2, h, w], replicating its border.

    A batch of one image serves all B.
    """
    centre, pixel_size = _get_extent(image)
    return sample_normalized(image, (position - centre).mul_(pixel_size), mode)


def sample_normalized(image: Tensor, position: Tensor, mode: str) -> Tensor:
    """`sample` at positions from -1 to 1, the centres of the first and the last pixel."""
    grid, image = position.permute(0, 2, 3, 1), image.float().expand(len(position), -1, -1, -1)
    if not image.is_mps:
        return F.grid_sample(image, grid, mode, "border", align_corners=True)
    # In some versions, `grid_sample` on MPS has neither border padding nor a bicubic mode.
    if mode == "bicubic":
        centre, pixel_size = _get_extent(image)
        return sample_bicubic_by_taps(image, position / pixel_size + centre)
    return F.grid_sample(image, grid.clamp(-1, 1), mode, align_corners=True)


def enlarge_to_positions(flow: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return where a coarse `flow`, in pixels of `size`, ends, for `sample_normalized`.

    The flow is scaled before it is enlarged, because passes at full size bound a GPU's speed.
    """
    (height, width), device = size, flow.device
    pixel_size = _make_extent(height, width, device)[1]
    return resize(flow * pixel_size, size).add_(_make_normalized_grid(height, width, device))


def sample_bicubic_by_taps(image: Tensor, position: Tensor) -> Tensor:
    """Bicubic `sample` from 3x3 bilinear taps, for back ends without a bicubic `grid_sample`."""
    base = position.floor()
    after = position - base
    before = 1 - after
    outer = [-0.75 * after * before.square(), -0.75 * before * after.square()]
    # The two inner weights are both positive, so one bilinear tap covers them.
    inner = 1 - outer[0] - outer[1]
    offset = ((1.25 * before - 2.25) * before.square() + 1) / inner
    taps = [(base - 1, outer[0]), (base + offset, inner), (base + 2, outer[1])]
    result = image.new_zeros((), dtype=torch.float32)
    for x, x_weight in taps:
        for y, y_weight in taps:
            values = sample(image, torch.cat([x[:, :1], y[:, 1:]], dim=1))
            result = result + x_weight[:, :1] * y_weight[:, 1:] * values
    return result


def warp(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Backward warp: each output pixel reads `image` where `flow` points."""
    return sample(image, get_grid(flow) + flow, mode)


def warp_each(image: Tensor, flows: Tensor) -> Tensor:
    """Return [B, K, C, h, w]: `image` [B, C, h, w] warped by each of `flows` [B, K, 2, h, w]."""
    positions = (get_grid(flows) + flows).transpose(1, 2).flatten(2, 3)
    return torch.unflatten(sample(image, positions), 2, (flows.shape[1], -1)).transpose(1, 2)


def get_border_margins(flow: Tensor) -> Tensor:
    """Return the x and y distance from the end of `flow` to the first pixel outside the frame."""
    centre = _get_extent(flow)[0]
    return 1 - ((get_grid(flow) + flow - centre).abs() - centre)


def get_inside_mask(flow: Tensor) -> Tensor:
    """Return 1 where `flow` ends in the frame, falling to 0 one pixel outside it."""
    return torch.minimum(*get_border_margins(flow).split(1, dim=1)).clamp(0, 1)


def splat(values: Tensor, flow: Tensor) -> Tensor:
    """Forward warp: add each pixel's values, bilinearly, at the position that `flow` points to."""
    batch_size, channel_count, height, width = values.shape
    x, y = (get_grid(flow) + flow).flatten(2).split(1, dim=1)
    # Whatever leaves the frame lands in a margin that is cropped at the end. A NaN would become
    # an index out of bounds, which on CUDA invalidates the whole context.
    x, y = x.nan_to_num(-1).clamp(-1, width) + 1, y.nan_to_num(-1).clamp(-1, height) + 1
    left, top = x.detach().floor(), y.detach().floor()
    dx, dy, stride = x - left, y - top, width + 3
    corner = top.long() * stride + left.long()
    index = torch.cat([corner, corner + 1, corner + stride, corner + stride + 1], dim=2)
    weight = torch.stack([(1 - dx) * (1 - dy), dx * (1 - dy), (1 - dx) * dy, dx * dy], dim=2)
    parts = (values.flatten(2)[:, :, None] * weight).flatten(2)
    if parts.is_cuda and not parts.requires_grad:
        # CUDA adds in any order. In float64 that order stays below float32's resolution.
        parts = parts.double()
    total = parts.new_zeros(batch_size, channel_count, (height + 3) * stride)
    total = total.scatter_add(2, index.expand(-1, channel_count, -1), parts).float()
    total = total.view(batch_size, channel_count, height + 3, stride)
    return total[..., 1 : height + 1, 1 : width + 1]
