"""The `paper` network behind the runtime's interface: on RGB, at full size, by whole steps."""

import copy
import math
from fractions import Fraction
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.errors import PINetError
from ...core.routing import SHORT_GAP, Route, Step, reach
from ...ops import resize
from ...ops.frames import TensorFrame, quantize
from ..analysis import AnalysisImage
from ..base import Architecture, EncodedFrame, MotionEstimate, Options, PairInputs
from .config import SIZE_STEP
from .model import PaperNet

_MAX_PIXELS = 1920 * 1088
"""Every layer of the first level works at full size, so memory grows with the frame."""
_RGB_OF_YUV = torch.tensor([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]])
"""BT.709, for any clip: the inverse undoes it, whichever matrix the clip has."""
_YUV_OF_RGB = _RGB_OF_YUV.inverse()


class PreparedPair(NamedTuple):
    """Tensors are [2, ...], from the first end and the second."""

    like: TensorFrame
    propagated: list[Tensor]
    """The sources, then PNet's frames for each step. INet works between the last of them."""
    flows: Tensor
    """INet's, between its ends."""


class PaperArchitecture(Architecture[PreparedPair, Tensor]):
    """Its fields are the RGB frame itself. The paper cannot find cuts, so `matcher` does that."""

    gap: int

    def __init__(
        self, model: PaperNet, matcher: Architecture[object, object], options: Options
    ) -> None:
        super().__init__(options)
        self._model, self._matcher = copy.deepcopy(model).to(options.device), matcher
        self.analysis_pixels = self.full_analysis_pixels = matcher.full_analysis_pixels
        self.motion_per_step = matcher.motion_per_step
        stride = options.timing.stride(0) or Fraction(1)
        self.gap = options.gap or math.ceil(1 / stride)
        if self.gap > SHORT_GAP:
            self._count_steps(stride)

    def _count_steps(self, time: Fraction) -> int:
        if (time * self.gap).denominator != 1:
            raise PINetError(
                f"the paper model makes whole steps only, and {time} of a pair is no multiple of "
                f"1/{self.gap}: use a whole factor without dedup or shutter, or gap={SHORT_GAP}"
            )
        return int(time * self.gap)

    def make_image(self, frame: TensorFrame, max_pixels: float) -> AnalysisImage:
        return self._matcher.make_image(frame, max_pixels)

    def encode_frame(self, frame: TensorFrame, max_pixels: float) -> EncodedFrame:
        return self._matcher.encode_frame(frame, max_pixels)

    def estimate_motion(self, first: EncodedFrame, second: EncodedFrame) -> MotionEstimate:
        return self._matcher.estimate_motion(first, second)

    def prepare_pair(self, inputs: PairInputs) -> PreparedPair:
        pair = torch.cat([_convert_to_rgb(frame) for frame in inputs.frames])
        height, width = pair.shape[2:]
        propagated = [F.pad(pair, (0, -width % SIZE_STEP, 0, -height % SIZE_STEP), "replicate")]
        with self.autocast():
            if step_count := self._count_steps(reach(self.gap)):
                forecast = self._model.forecast(propagated[0], step_count, self.gap)
                propagated += [levels[0] for levels in self._model.decode(forecast)]
            flows = self._model.inet.estimate_flows(propagated[-1])
        return PreparedPair(inputs.frames[0], propagated, flows)

    def propagate_to_ends(self, pair: PreparedPair, reach: Tensor) -> Tensor:
        return pair.propagated[-1]

    def render_fields(
        self, pair: PreparedPair, time: Tensor, route: Route, ends: Tensor | None
    ) -> Tensor:
        exact_time = Fraction(float(time)).limit_denominator(max(self.gap, 4096))
        if (middle_time := Step(route, reach(self.gap)).middle_time(exact_time)) is not None:
            with self.autocast():
                result = self._model.inet(pair.propagated[-1], pair.flows, float(middle_time))
            rgb: Tensor = result.frame[0]
            return rgb
        if route is Route.PNET_FORWARD:
            return pair.propagated[self._count_steps(exact_time)][0]
        return pair.propagated[self._count_steps(1 - exact_time)][1]

    def composite(self, pair: PreparedPair, fields: Tensor) -> list[Tensor]:
        """`fields` is a padded [3, H, W]. It is clipped to the range that the model trained on."""
        like, planes = pair.like, []
        height, width = like.colour[0].shape
        colour = fields[:, :height, :width].float().clamp(0, 1)
        if like.family != "rgb":
            colour = torch.einsum("oi,ihw->ohw", _YUV_OF_RGB.to(colour.device), colour)
        for index, plane in enumerate(like.colour):
            zero, span = like.levels(index)
            values = F.adaptive_avg_pool2d(colour[index, None], (*plane.shape,)) * span + zero
            values = values.clamp(max=span) if like.full_range else values
            planes.append(quantize(values, plane.dtype))
        return planes


def _convert_to_rgb(frame: TensorFrame) -> Tensor:
    """Return [1, 3, H, W], with black at 0 and white at 1."""
    size = frame.colour[0].shape
    if len(frame.planes) > len(frame.colour):
        raise PINetError("the paper model decodes RGB and no more: leave out alpha and mattes")
    if math.prod(size) > _MAX_PIXELS:
        raise PINetError(f"the paper model takes frames up to 1920x1088, not {size[1]}x{size[0]}")
    planes = [frame.normalize(i, frame.get_floats(i)) for i in range(len(frame.colour))]
    colour = torch.cat([resize(plane, size) for plane in planes], dim=1)
    if frame.family == "yuv":
        colour = torch.einsum("oi,bihw->bohw", _RGB_OF_YUV.to(colour.device), colour)
    return colour.expand(-1, 3, -1, -1)
