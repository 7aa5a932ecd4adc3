"""An architecture that copies a source frame, so that a benchmark times only the code around it."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from pinet_model.architectures.analysis import AnalysisImage
from pinet_model.architectures.base import (
    Architecture,
    EncodedFrame,
    MotionEstimate,
    Options,
    PairInputs,
)
from pinet_model.core.frames import BaseFrame
from pinet_model.core.routing import Route
from pinet_model.ops.frames import TensorFrame
from pinet_model.runtime import engine, interpolator
from pinet_model.runtime.executor import Executor

_IMAGE_SIDE = 64
_MAX_BATCH_SIZE, _BATCH_SAMPLES = 8, 25_000_000
_BUFFER_COUNT = 3


@cache
def _get_buffer(
    key: object, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


class CopyArchitecture(Architecture[TensorFrame, Tensor]):
    """Every generated frame is a copy of its pair's first frame. No pair is a cut.

    Copies overwrite earlier ones in a few buffers, whose memory is reused as a GPU's pinned
    memory is.
    """

    analysis_pixels = full_analysis_pixels = _IMAGE_SIDE**2
    motion_per_step = 1

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._buffer_indices = cycle(range(_BUFFER_COUNT))

    def get_batch_size(self, frame: BaseFrame[Any]) -> int:
        sample_count = sum(math.prod(plane.shape) for plane in frame.planes)
        return min(max(_BATCH_SAMPLES // sample_count, 1), _MAX_BATCH_SIZE)

    def make_image(self, frame: TensorFrame, max_pixels: float) -> AnalysisImage:
        row_step, column_step = (side // _IMAGE_SIDE for side in frame.colour[0].shape)
        samples = frame.colour[0][::row_step, ::column_step][:_IMAGE_SIDE, :_IMAGE_SIDE]
        return AnalysisImage.from_rgb(frame.normalize(0, samples.float()).expand(1, 3, -1, -1))

    def encode_frame(self, frame: TensorFrame, max_pixels: float) -> EncodedFrame:
        return EncodedFrame(self.make_image(frame, max_pixels), None)

    def estimate_motion(self, first: EncodedFrame, second: EncodedFrame) -> MotionEstimate:
        motion = first.image.luma.new_ones(2, 3, _IMAGE_SIDE // 4, _IMAGE_SIDE // 4)
        return MotionEstimate(motion, motion.new_ones(()))

    def prepare_pair(self, inputs: PairInputs) -> TensorFrame:
        return inputs.frames[0]

    def propagate_to_ends(self, pair: TensorFrame, reach: Tensor) -> None:
        return None

    def render_fields(self, pair: TensorFrame, time: Tensor, route: Route, ends: None) -> Tensor:
        return time

    def composite(self, pair: TensorFrame, fields: Tensor) -> list[Tensor]:
        index, size = next(self._buffer_indices), self.get_batch_size(pair)
        targets = [
            _get_buffer((index, i), (size, *plane.shape), plane.dtype, plane.device)[: len(fields)]
            for i, plane in enumerate(pair.planes)
        ]
        for target, plane in zip(targets, pair.planes, strict=True):
            for image in target:
                image.copy_(plane)
        return targets


def _measure_no_planes(frames: Sequence[TensorFrame]) -> Tensor:
    return torch.zeros(4 + 2 * len(frames[0].planes), device=frames[0].planes[0].device)


def replace_network(*, is_pipelined: bool) -> None:
    """Make every later `Interpolator` copy. With `is_pipelined`, drive the CPU as a GPU is."""
    module: Any = interpolator
    module.make_architecture = lambda model, options, load: CopyArchitecture(options)
    # The letterbox and the planes' ranges are measured on the device, for compositing alone.
    engine_module: Any = engine
    engine_module.measure_planes = _measure_no_planes
    if is_pipelined:
        executor = Executor(torch.device("cpu"), 1, is_pipelined=True)
        module.get_executor = lambda device: executor
