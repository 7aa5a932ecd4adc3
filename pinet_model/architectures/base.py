"""The interface through which the runtime serves every architecture."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..core.frames import BaseFrame
from ..core.presets import Preset
from ..core.routing import Route
from ..core.timing import Timing
from ..ops.frames import TensorFrame
from ..ops.sources import PlaneProperties
from .analysis import AnalysisImage
from .window import WindowMotion


class EncodedFrame(NamedTuple):
    image: AnalysisImage
    features: Any
    """The architecture's own."""


class MotionEstimate(NamedTuple):
    motion: Tensor
    """[2, 3, h, w] at 1/4 of the analysis size: flow and confidence in each direction."""
    matched_fraction: Tensor
    """From `measure_matched_fraction`."""
    objects: Any = None
    """What the architecture tracks apart from the flow."""
    object_speed: float = 0.0
    """The furthest that any of `objects` may have moved, as a fraction of the frame's width."""
    shared_detail: Tensor | None = None
    """[1, 1, h, w]: the detail that both frames have at the same position."""


class PairInputs(NamedTuple):
    """What is known of a pair and of its window."""

    frames: Sequence[TensorFrame]
    encoded: Sequence[EncodedFrame]
    properties: PlaneProperties
    window: WindowMotion
    objects: Sequence[Any]
    """`MotionEstimate.objects` of each pair of the window; None where the window has no pair."""
    outer_detail: Tensor | None
    """`MotionEstimate.shared_detail` of the pair before and the pair after; 0 without one."""


class Options(NamedTuple):
    device: torch.device
    half: bool
    preset: Preset
    timing: Timing
    gap: int | None


class Architecture[Pair, Fields](ABC):
    """A network on a device, as stateless steps on tensors. Any step may run on several threads.

    `encode_frame` runs once per source frame, `estimate_motion` and `prepare_pair` once per pair,
    and `render_fields` and `composite` once per batch of output times.
    """

    is_capturable: ClassVar[bool] = False
    """The steps have static shapes and never read a value back, so CUDA graphs can replay them."""
    analysis_pixels: float
    """The limit of the analysis size under the preset."""
    full_analysis_pixels: float
    """The model's own limit."""
    motion_per_step: float
    key_step_count = 0
    """If not 0, the fields of closely spaced outputs are interpolated between key time steps."""

    def __init__(self, options: Options) -> None:
        self.options, self.gap = options, options.gap

    def copy_to_device[Module: nn.Module](self, model: Module) -> Module:
        """Return a copy, so that the caller's model stays on its device and may go on training."""
        model = copy.deepcopy(model).to(self.options.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def autocast(self) -> torch.autocast:
        """Half precision reaches only the layers: positions and pixels stay float32."""
        device_type, enabled = self.options.device.type, self.options.half
        return torch.autocast(device_type, torch.float16, enabled, cache_enabled=False)

    def get_batch_size(self, frame: BaseFrame[Any]) -> int:
        """Return how many times `render_fields` should take at once on a GPU."""
        return 1

    def get_source_copy_count(self, frame: BaseFrame[Any]) -> int:
        """Return the size of each source in a prepared pair, in float32 copies of `frame`."""
        return 1

    def estimate_memory(self, frame: BaseFrame[Any], batch_size: int) -> int:
        """Return about how many bytes the largest step takes."""
        return (120 << 20) + 56 * math.prod(frame.colour[0].shape)

    @abstractmethod
    def make_image(self, frame: TensorFrame, max_pixels: float) -> AnalysisImage: ...

    @abstractmethod
    def encode_frame(self, frame: TensorFrame, max_pixels: float) -> EncodedFrame: ...

    @abstractmethod
    def estimate_motion(self, first: EncodedFrame, second: EncodedFrame) -> MotionEstimate: ...

    @abstractmethod
    def prepare_pair(self, inputs: PairInputs) -> Pair: ...

    @abstractmethod
    def propagate_to_ends(self, pair: Pair, reach: Tensor) -> Any:
        """Return PNet's results at the times `reach` and 1 - `reach`, for the route `pnet_inet`."""

    @abstractmethod
    def render_fields(self, pair: Pair, time: Tensor, route: Route, ends: Any) -> Fields:
        """`time` is [T, 1, 1, 1]. `ends` is from `propagate_to_ends`, or None on other routes."""

    def interpolate_fields(self, pair: Pair, key_fields: Sequence[Fields], time: Tensor) -> Fields:
        """`key_fields` are batches of consecutive key time steps, which surround `time`."""
        raise NotImplementedError(f"{type(self).__name__} has no key time steps")

    @abstractmethod
    def composite(self, pair: Pair, fields: Fields) -> list[Tensor]:
        """Return each of the frame's planes as [T, H, W], at its own depth."""
