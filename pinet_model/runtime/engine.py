"""Runs an architecture's steps on its executor: per source frame, per pair and per batch of times.

All methods but the constructor must be called on the executor's threads.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import batched, groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..architectures.base import Architecture, EncodedFrame, MotionEstimate, PairInputs
from ..architectures.window import CENTRE, WINDOW_PAIRS, WindowMotion
from ..core.frames import BaseFrame, Frame
from ..core.routing import Route, Step
from ..ops import dilate, get_norm
from ..ops.differences import measure_block_difference, measure_change
from ..ops.frames import TensorFrame
from ..ops.scene_cuts import (
    FLASH_MATCHED_FRACTION,
    NOISE_LEVEL,
    UNCERTAIN_MATCHED_FRACTION,
    equalize_tones,
    get_cut_threshold,
    measure_luma_statistics,
)
from ..ops.sources import PlaneProperties, measure_planes
from .cache import TaskCache
from .executor import Executor, Task, is_out_of_memory
from .fades import LumaStatistics

_MIN_CONFIDENCE = 0.3
"""Flow below this confidence does not count towards a pair's exposure rate."""
_MIN_EXPOSURE_SPACING, _MAX_EXPOSURE_SPACING = 1.5, 3
"""In pixels of motion. At a spacing of 2, a line of one pixel is blurred into separate copies."""
_MAX_SPACING_ERROR = 2.0
"""The limit of spacing squared times the image's second difference, with white at 1. The error of
a mean of exposures is proportional to that product."""
_MIN_SHIFT_FRACTION = 0.08
"""A faint difference is motion if shifts explain this much of it. Of noise they explain 0.03."""
_PLANES_SLICE, _SHIFT_INDEX = slice(4, -7), -7
_STATISTICS_SLICES = slice(-6, -3), slice(-3, None)
"""Indices into the vector of `_measure_pair`."""


@dataclass(frozen=True)
class PairMotion:
    """What is known of two neighbouring source frames after their one read-back."""

    estimate: MotionEstimate
    properties: PlaneProperties | None = None
    """None if nothing moves: the frames are duplicates, or plain colours."""
    mean_speed: float = 0.0
    """In analysis pixels."""
    exposure_rate: float = 0.0
    """With a shutter: the exposures that the whole pair needs, divided by the frame's width."""
    statistics: tuple[LumaStatistics, ...] = ()
    """Of both frames, unless nothing moves."""
    is_cut: bool = False
    """The frames do not match. The end of a fade does not either: see `Windows.is_cut`."""
    is_faint: bool = False
    """No block differs by `NOISE_LEVEL`."""

    @property
    def is_static(self) -> bool:
        return self.properties is None


@dataclass(frozen=True)
class Pair:
    """A pair that is ready to render, and the results that its outputs share."""

    prepared: Any
    like: TensorFrame
    key_fields: TaskCache[Any]
    ends: TaskCache[Any] = field(default_factory=lambda: TaskCache(2))
    end_frames: TaskCache[Any] = field(default_factory=lambda: TaskCache(2))


def _compute_exposure_spacing(frame: TensorFrame, size: Sequence[int]) -> Tensor:
    """Return [1, 1, *size]: the pixels of motion allowed between exposures, less at fine detail."""
    curvatures = []
    for index in range(len(frame.planes) - len(frame.extras)):  # mattes do not affect the result
        plane = F.pad(frame.get_floats(index), (1, 1, 1, 1), mode="replicate")
        curvature = plane[:, :, 1:-1].diff(2, 3).abs_() + plane[..., 1:-1].diff(2, 2).abs_()
        cell = [
            max(side // count, 1) for side, count in zip(curvature.shape[2:], size, strict=True)
        ]
        curvature = F.max_pool2d(curvature, cell, ceil_mode=True) / frame.levels(index)[1]
        # The dilation covers the cells that resizing skips, and the flow's error at outlines.
        curvatures.append(F.interpolate(dilate(curvature), size))
    spacing = (_MAX_SPACING_ERROR / torch.stack(curvatures).amax(0)).sqrt()
    return spacing.clamp(_MIN_EXPOSURE_SPACING, _MAX_EXPOSURE_SPACING)


def _measure_pair(
    architecture: Architecture[Any, Any],
    frames: Sequence[TensorFrame],
    encoded: Sequence[EncodedFrame],
    has_shutter: bool,
) -> tuple[MotionEstimate, Tensor]:
    """Return the motion, and all that the host decides on as one vector."""
    estimate = architecture.estimate_motion(*encoded)
    speed = get_norm(estimate.motion[:, :2])
    rates = speed * (estimate.motion[:, 2:] > _MIN_CONFIDENCE) / speed.shape[3]
    if has_shutter:
        rates /= torch.cat([_compute_exposure_spacing(x, speed.shape[2:]) for x in frames])
    difference = measure_block_difference(encoded[0].image, encoded[1].image)
    values = torch.stack([difference, estimate.matched_fraction, 4 * speed.mean(), rates.amax()])
    shift_fraction = measure_change(encoded[0].image, encoded[1].image)[2:]
    statistics = measure_luma_statistics(torch.cat([frame.image.luma for frame in encoded]))
    parts = [values, measure_planes(frames), shift_fraction, statistics.flatten()]
    return estimate, torch.cat(parts)


def _render_planes(
    architecture: Architecture[Any, Any], prepared: Any, time: Tensor, route: Route, ends: Any
) -> list[Tensor]:
    return architecture.composite(prepared, architecture.render_fields(prepared, time, route, ends))


def _render_interpolated_planes(
    architecture: Architecture[Any, Any], prepared: Any, time: Tensor, key_fields: Sequence[Any]
) -> list[Tensor]:
    return architecture.composite(
        prepared, architecture.interpolate_fields(prepared, key_fields, time)
    )


class Engine:
    def __init__(
        self, architecture: Architecture[Any, Any], executor: Executor, *, has_shutter: bool
    ) -> None:
        self.architecture, self.executor, self._has_shutter = architecture, executor, has_shutter
        # Concurrent outputs' exposures span a pair, and return to each of its key time steps.
        min_key_count = architecture.key_step_count if has_shutter else 0
        self._cached_key_count = max(executor.thread_count + 2, min_key_count)
        self._graphs = executor.make_graph_cache() if architecture.is_capturable else None
        self._max_batch_size = math.inf
        """Lowered when the device runs out of memory."""

    def _run_stage[T](self, stage: Callable[..., T], *arguments: Any) -> T:
        if self._graphs is not None:
            try:
                return self._graphs.run(stage, *arguments)
            except RuntimeError:  # out of memory, or another thread invalidated the capture
                self._graphs = None  # frees their memory pool
        return stage(*arguments)

    def upload(self, frame: Frame) -> TensorFrame:
        try:
            return self.executor.upload(frame)
        except RuntimeError as error:
            if self._graphs is None or not is_out_of_memory(error):
                raise
            self._graphs = None
        return self.executor.upload(frame)

    def _make_times(self, values: Sequence[Fraction | float]) -> Tensor:
        """Return [T, 1, 1, 1], filled on the device: a copy from the host would synchronise."""
        device = self.executor.device
        return torch.cat([torch.full((1, 1, 1, 1), float(x), device=device) for x in values])

    def encode_frame(self, frame: TensorFrame, max_pixels: float | None = None) -> EncodedFrame:
        max_pixels = max_pixels or self.architecture.analysis_pixels
        return self._run_stage(self.architecture.encode_frame, frame, max_pixels)

    async def estimate_motion(
        self, frames: Sequence[TensorFrame], encoded: Sequence[EncodedFrame]
    ) -> PairMotion:
        """An apparent cut is checked again, which takes a further read-back."""
        # On a CPU a value costs nothing to read, so duplicates skip the network.
        images = [frame.image for frame in encoded]
        if (
            images[0].luma.is_cpu
            and measure_block_difference(*images) < NOISE_LEVEL
            and measure_change(images[0], images[1])[2] < _MIN_SHIFT_FRACTION
        ):
            return _make_static_motion(encoded[0])
        estimate, measurements, values = await self._measure(frames, encoded)
        difference, matched_fraction, mean_speed, exposure_rate = values[:4]
        is_faint, shift_fraction = difference < NOISE_LEVEL, values[_SHIFT_INDEX]
        if (is_faint and shift_fraction < _MIN_SHIFT_FRACTION) or math.isnan(matched_fraction):
            return _make_static_motion(encoded[0])
        properties = PlaneProperties.from_measurements(
            measurements[_PLANES_SLICE], values[_PLANES_SLICE], frames[0]
        )
        statistics = tuple(LumaStatistics(*values[indices]) for indices in _STATISTICS_SLICES)
        if is_faint:  # so no cut, however little of it matches
            return PairMotion(
                estimate, properties, mean_speed, exposure_rate, statistics, is_faint=True
            )

        full_pixels = None
        if self.architecture.analysis_pixels < self.architecture.full_analysis_pixels:
            full_pixels = self.architecture.full_analysis_pixels
        luma = [image.luma for image in images]
        if full_pixels and matched_fraction < UNCERTAIN_MATCHED_FRACTION:
            enlarged = [self.encode_frame(frame, full_pixels) for frame in frames]
            matched_fraction = (await self._measure(frames, enlarged))[2][1]
            luma = [frame.image.luma for frame in enlarged]
        is_cut = matched_fraction < get_cut_threshold(luma[0].numel())
        darker, brighter = sorted(statistics, key=lambda frame: frame.mean)
        # It may be a flash: match again in the brighter frame's tones, unless it is one colour.
        if is_cut and (brighter.detail_fraction > 0 or darker.is_plain):
            grey = [TensorFrame((x[0],), "grey") for x in equalize_tones(torch.cat(luma))]
            equalized = [self.encode_frame(frame, luma[0].numel()) for frame in grey]
            retried, _, values = await self._measure(grey, equalized)
            if values[1] > FLASH_MATCHED_FRACTION:
                is_cut = False
                if not full_pixels:
                    estimate = estimate._replace(motion=retried.motion)
                    mean_speed, exposure_rate = values[2:4]
        exposure_rate = max(exposure_rate, estimate.object_speed / _MIN_EXPOSURE_SPACING)
        return PairMotion(estimate, properties, mean_speed, exposure_rate, statistics, is_cut)

    async def _measure(
        self, frames: Sequence[TensorFrame], encoded: Sequence[EncodedFrame]
    ) -> tuple[MotionEstimate, Tensor, list[float]]:
        estimate, measurements = self._run_stage(
            _measure_pair, self.architecture, frames, encoded, self._has_shutter
        )
        (values,) = await self.executor.download([measurements])
        return estimate, measurements, values.tolist()

    def prepare_pair(
        self,
        frames: Sequence[TensorFrame],
        encoded: Sequence[EncodedFrame],
        neighbours: Mapping[int, tuple[PairMotion, float]],
    ) -> Pair:
        """`neighbours` has the window's pairs and relative durations, by offset from this pair."""
        centre = neighbours[0][0]
        missing = torch.zeros_like(centre.estimate.motion)
        motions, durations = [missing] * WINDOW_PAIRS, [0.0] * WINDOW_PAIRS
        objects = [None] * WINDOW_PAIRS
        for offset, (pair_motion, duration) in neighbours.items():
            index, estimate = CENTRE + offset, pair_motion.estimate
            motions[index], durations[index] = estimate.motion, duration
            objects[index] = estimate.objects
        forward, backward = torch.stack(motions, dim=1).chunk(2)
        window = WindowMotion(forward, backward, self._make_times(durations).view(1, -1))
        assert centre.properties is not None
        inputs = PairInputs(
            frames, encoded, centre.properties, window, objects, _get_outer_detail(neighbours)
        )
        prepared = self._run_stage(self.architecture.prepare_pair, inputs)
        return Pair(prepared, frames[0], TaskCache(self._cached_key_count))

    async def render_frames(
        self, pair: Pair, times: Sequence[Fraction], step: Step, spacing: Fraction
    ) -> list[TensorFrame]:
        """Return the frames at `times`, which share `step` and lie `spacing` of the pair apart."""
        architecture = self.architecture
        if architecture.key_step_count and architecture.options.preset.uses_key_steps(spacing):
            key_fields = await self._get_key_fields(pair, times, step.reach)
            stage = partial(
                self._run_stage, _render_interpolated_planes, architecture, pair.prepared
            )
            batches = self._run_batches(stage, times, key_fields)
        else:
            ends = await self._get_ends(pair, step)
            stage = partial(self._run_stage, _render_planes, architecture, pair.prepared)
            batches = self._run_batches(stage, times, step.route, ends)
        return [pair.like.with_planes(x) for planes in batches for x in zip(*planes, strict=True)]

    def _run_batches[T](
        self, stage: Callable[..., T], times: Sequence[Fraction], *arguments: Any
    ) -> list[T]:
        """Run `stage` on all `times` at once, or in parts if the device runs out of memory."""
        results = []
        while times:
            batch_size = int(min(len(times), self._max_batch_size))
            try:
                results.append(stage(self._make_times(times[:batch_size]), *arguments))
            except RuntimeError as error:
                if batch_size == 1 or not is_out_of_memory(error):
                    raise
                self._max_batch_size = batch_size // 2
            else:
                times = times[batch_size:]
        return results

    def get_batch_size(self, like: BaseFrame[Any]) -> int:
        return self.architecture.get_batch_size(like) if self.executor.is_pipelined else 1

    async def _get_ends(self, pair: Pair, step: Step) -> Any:
        if step.route is not Route.PNET_INET:
            return None

        def propagate() -> Any:
            reach = self._make_times([step.reach])
            return self._run_stage(self.architecture.propagate_to_ends, pair.prepared, reach)

        return await pair.ends.get(step.reach, lambda: self.executor.call(propagate))

    async def _get_key_fields(
        self, pair: Pair, times: Sequence[Fraction], reach: Fraction
    ) -> list[Any]:
        """Return the fields of the batches that hold the key time steps next to `times`."""
        key_times = self.architecture.options.preset.get_key_times()
        groups = groupby(key_times, lambda time: Step.at(time, reach))
        batches = [x for _, group in groups for x in batched(group, self.get_batch_size(pair.like))]
        start, stop = min(times) - key_times[0], max(times) + key_times[0]
        indices = [i for i, batch in enumerate(batches) if batch[-1] > start and batch[0] < stop]
        # The next outputs would all wait for one key time step, so other cores start on the next.
        started = batches[indices[0] : indices[-1] + self.executor.thread_count]
        tasks = [self._start_key_fields(pair, batch, reach) for batch in started]
        return [fields for task in tasks[: len(indices)] for fields in await task]

    def _start_key_fields(
        self, pair: Pair, times: tuple[Fraction, ...], reach: Fraction
    ) -> Task[list[Any]]:
        async def render_fields() -> list[Any]:
            step = Step.at(times[0], reach)
            stage = partial(self._run_stage, self.architecture.render_fields, pair.prepared)
            return self._run_batches(stage, times, step.route, await self._get_ends(pair, step))

        return pair.key_fields.get((times, reach), lambda: self.executor.submit(render_fields()))


def _get_outer_detail(neighbours: Mapping[int, tuple[PairMotion, float]]) -> Tensor | None:
    """A missing pair gives zeros, so that one CUDA graph serves all windows."""
    details = {offset: x.estimate.shared_detail for offset, (x, _) in neighbours.items()}
    if (centre := details[0]) is None:
        return None
    outer = details.get(-1), details.get(1)
    return torch.cat([torch.zeros_like(centre) if x is None else x for x in outer])


def _make_static_motion(like: EncodedFrame) -> PairMotion:
    height, width = like.image.luma.shape[2:]
    motion = like.image.luma.new_zeros(2, 3, height // 4, width // 4)
    motion[:, 2:].fill_(1)
    return PairMotion(MotionEstimate(motion, motion.new_ones(())))
