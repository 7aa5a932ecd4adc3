"""`pinet`'s fields as inputs of the compositing formula."""

import torch
from torch import Tensor

from ... import ops
from ...ops.compositing import Blurs, Layer
from .inet import Fields

_MAX_NARROW_SIGMA = 1.0
"""In pixels of the planes. What resampling and blending lose is that fine at any frame size."""


def find_unchanged(difference: Tensor) -> Tensor:
    """Return 1 where `difference` is exactly zero throughout a 5x5 window."""
    return (ops.dilate(difference, 5) == 0).float()


def get_layers(fields: Fields) -> list[Layer]:
    """Return the back and the front layer, under a softmax over all four samples."""
    first, second = fields.get_logits().chunk(2)
    blend, total = (second - first).sigmoid(), torch.logaddexp(first, second)
    back, front = map(ops.stack_as_channels, fields.flows.unbind(1))
    opacity = (total[:, 1:] - total[:, :1]).sigmoid()
    return [Layer(back, blend[:, :1]), Layer(front, blend[:, 1:], opacity)]


def merge_layers(back: Layer, front: Layer, max_distance: float) -> list[Layer]:
    """Return nearly the same image, with an opacity of 0 wherever one layer can render both.

    That is where their flows differ by less than `max_distance` cells, as in most of a frame.
    """
    assert front.opacity is not None
    offset, opacity = front.flows - back.flows, front.opacity
    is_distinct = offset.abs().amax(1, keepdim=True) > max_distance
    blend = torch.lerp(back.blend, front.blend, opacity)
    # The front layer's part of each source's weight.
    first = opacity * (1 - front.blend) / (1 - blend).clamp(min=1e-6)
    second = opacity * front.blend / blend.clamp(min=1e-6)
    flows = back.flows + offset * torch.cat([first, first, second, second], dim=1).clamp(max=1)
    back, front = (
        Layer(x.flows.where(is_distinct, flows), x.blend.where(is_distinct, blend))
        for x in (back, front)
    )
    # The opacity falls to 0 between two merged cells, where it has no effect and leaves no seam.
    return [back, front._replace(opacity=opacity * ops.dilate(is_distinct.float()))]


def get_static_weight(
    fields: Fields, difference: Tensor, unchanged: Tensor | None = None
) -> Tensor:
    """Return the weight of a plain cross-fade, at the size of `difference`.

    `difference` [B, 1, H, W] is the mean absolute one of the sources' colours, where 1 is the
    whole range. Where the mask `unchanged` [1, 1, H, W] is 1 at a pixel and at the ends of all its
    flows, no moving object can be there: the weight is exactly 1, which no sigmoid can give.
    """
    size = difference.shape[2:]
    bias, slope = ops.resize(fields.static, size).chunk(2, dim=1)
    static = bias.addcmul(slope, difference).sigmoid_()
    if unchanged is None:
        return static
    at_ends = ops.warp_each(ops.resize(unchanged, fields.static.shape[2:]), fields.flows)
    at_rest = (torch.minimum(*at_ends.amin(1).chunk(2)) > 0.5).float()
    return static.maximum(ops.resize(at_rest, size).mul_(unchanged))


def get_blurs(sharpening: Tensor, uncertainty_blur: Tensor | None = None) -> Blurs:
    """Return the weights of both blurs, from those maps of `Fields`."""
    if uncertainty_blur is None:
        return Blurs(sharpening, None, _MAX_NARROW_SIGMA)
    narrow, wide = uncertainty_blur.chunk(2, dim=1)
    return Blurs(sharpening + narrow, wide, _MAX_NARROW_SIGMA)
