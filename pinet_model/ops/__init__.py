"""Stateless operations on [batch, channel, height, width] tensors.

A flow has the channels (x, y), in pixels of its own grid. Positions are float32, whatever the
precision of the features. No operation copies a value between the host and a GPU, so all of them
can be captured in a CUDA graph.
"""

from .affine import evaluate_affine, fit_affine, invert_3x3, multiply_exact
from .filters import (
    box_filter,
    dilate,
    downsample,
    fast_blur,
    fill_holes,
    gaussian_blur,
    get_gradient_magnitude,
    get_gradients,
    high_pass,
    low_pass,
    oversample,
    resize,
)
from .sampling import get_border_margins, get_grid, get_inside_mask, sample, splat, warp, warp_each
from .vectors import (
    compress_log,
    compress_root,
    correlate,
    get_norm,
    normalize,
    ramp,
    rgb_to_ycbcr,
    stack_as_channels,
    swap_directions,
)

__all__ = [
    "box_filter",
    "compress_log",
    "compress_root",
    "correlate",
    "dilate",
    "downsample",
    "evaluate_affine",
    "fast_blur",
    "fill_holes",
    "fit_affine",
    "gaussian_blur",
    "get_border_margins",
    "get_gradient_magnitude",
    "get_gradients",
    "get_grid",
    "get_inside_mask",
    "get_norm",
    "high_pass",
    "invert_3x3",
    "low_pass",
    "multiply_exact",
    "normalize",
    "oversample",
    "ramp",
    "resize",
    "rgb_to_ycbcr",
    "sample",
    "splat",
    "stack_as_channels",
    "swap_directions",
    "warp",
    "warp_each",
]
