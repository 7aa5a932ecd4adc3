"""`lite`'s fields as inputs of the compositing formula."""

from torch import Tensor

from ...ops import resize
from ...ops.backends import TORCH, Backend
from ...ops.compositing import Blurs, Layer, composite_planes
from .refiner import Fields

_MAX_STATIC_GAIN = 6
"""The gain where the sources differ by up to one 8-bit code value. It falls to 1 at two."""


def compute_static_gain(first: Tensor, second: Tensor, span: float = 1) -> Tensor:
    """Return the gain of the static weight: 6 where the sources agree, and else 1.

    The fields are too coarse for the outline of a caption, which this finds to the pixel. It reads
    the full-size colour planes, in which white is `span` above black, and serves all planes.
    """
    slope = _MAX_STATIC_GAIN - 1
    difference = (first - second).abs_().amax(1, keepdim=True)
    return difference.mul_(-slope * 255 / span).add_(1 + 2 * slope).clamp_(1, _MAX_STATIC_GAIN)


def composite(
    first: Tensor,
    second: Tensor,
    static_gain: Tensor,
    fields: Fields,
    backend: Backend = TORCH,
    *,
    hdr: bool = False,
) -> Tensor:
    """Return the planes at the fields' time. `static_gain` has the planes' size."""
    blend, static, narrow, wide = fields.weights.split(1, dim=1)
    static = resize(static, first.shape[2:]).mul_(static_gain).clamp_(max=1)
    layers, blurs = [Layer(fields.flows, blend)], Blurs(narrow, wide)
    return composite_planes(first, second, fields.time, layers, blurs, static, backend, hdr=hdr)
