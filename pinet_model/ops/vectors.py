"""Operations on each pixel's channel vector, and on batches of frame pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor


def get_norm(vectors: Tensor) -> Tensor:
    """Return the Euclidean norm over the channels, with a finite gradient at zero."""
    return (vectors.square().sum(1, keepdim=True) + 1e-8).sqrt()


def normalize(features: Tensor) -> Tensor:
    """Return float32 features of unit norm, whose dot products are cosines."""
    features = features.float().contiguous()
    return features / get_norm(features)


def ramp(values: Tensor, low: float, high: float) -> Tensor:
    """Return 0 up to `low`, 1 from `high` on, and a linear transition between them."""
    return ((values - low) / (high - low)).clamp(0, 1)


def compress_root(values: Tensor) -> Tensor:
    """Identity near zero and a fourth root far from it, so that any motion fits a layer's range."""
    root = (1 + values.abs()).rsqrt()
    return values * root * root.sqrt()


def compress_log(values: Tensor) -> Tensor:
    """Identity near zero and logarithmic far from it."""
    return values.sign() * values.abs().log1p()


def correlate(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Return the cost volume: dot products of `first` and `second` at each shift up to `radius`."""
    height, width = first.shape[-2:]
    padded = F.pad(second, (radius,) * 4)
    shifts = range(2 * radius + 1)
    windows = (padded[..., y : y + height, x : x + width] for y in shifts for x in shifts)
    return torch.stack([(first * window).sum(1) for window in windows], dim=1)


def rgb_to_ycbcr(rgb: Tensor) -> Tensor:
    """Convert by BT.709 to luma from 0 to 1 and chroma from -0.5 to 0.5."""
    red, green, blue = rgb.split(1, dim=1)
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return torch.cat([luma, (blue - luma) / 1.8556, (red - luma) / 1.5748], dim=1)


def stack_as_channels(pairs: Tensor) -> Tensor:
    """Return a batch [2B, C, ...] of first frames, then second frames, as [B, 2C, ...]."""
    return torch.cat(pairs.chunk(2), dim=1)


def swap_directions(pairs: Tensor) -> Tensor:
    """Exchange the halves of a batch that holds all first frames, then all second frames."""
    return pairs.roll(len(pairs) // 2, dims=0)
