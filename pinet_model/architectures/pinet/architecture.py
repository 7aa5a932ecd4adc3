"""The `pinet` network behind the runtime's interface."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import ops
from ...core.frames import BaseFrame
from ...core.routing import Route
from ...ops.backends import OPENCV, choose_backend
from ...ops.compositing import Layer, composite_planes
from ...ops.frames import TensorFrame
from ...ops.letterbox import adapt_fields
from ...ops.scene_cuts import measure_matched_fraction
from ...ops.sources import PlaneGroup, group_planes
from ..analysis import AnalysisImage, get_analysis_size, make_image_444
from ..base import Architecture, EncodedFrame, MotionEstimate, Options, PairInputs
from .compositing import (
    find_unchanged,
    get_blurs,
    get_layers,
    get_static_weight,
    merge_layers,
)
from .encoder import Features
from .frame_decoder import Ends
from .inet import Fields
from .key_steps import interpolate_key_steps
from .model import PairState, PINetNetwork
from .source_cues import compute_source_cues, measure_shared_detail

_FAST_ANALYSIS_FRACTION = 0.25
"""Of the model's analysis pixels, under `preset="fast"`."""
_MIN_FINE_RATIO = 0.75
"""A frame must have this fraction of INet's enlarged width for it to be used."""
_MAX_OVERSAMPLED_PIXELS = 2048 * 1152
"""Larger planes hardly have detail of one pixel, and are resampled directly."""
_MAX_OVERSAMPLED_SIDE = 16_000
"""`cv2.remap` reads planes of up to 32,767 pixels a side."""
_MAX_MERGED_DISTANCE = 0.5
"""In pixels of the frame."""
_LETTERBOX_MARGIN = 10
"""How far the letterbox affects the fields, in analysis pixels."""
_MAX_BATCH_SIZE = 8
"""Algorithm 1 gives no route more steps than this."""
_BATCH_BYTES = 3 << 29
_MATCHING_BYTES_PER_COST = 16
"""Three float32 copies of the all-pairs cost volume, and the pooled volumes."""
_NETWORK_BYTES_PER_PIXEL, _COMPOSITING_BYTES_PER_SAMPLE = 350, 32
"""The working memory of one time: per pixel of the fine image, and per sample of the frame."""


class _FrameFeatures(NamedTuple):
    features: Features
    fine_image: AnalysisImage | None


class PreparedPair(NamedTuple):
    state: PairState
    groups: list[PlaneGroup]
    oversampled: list[Tensor | None]
    """Both sources of each group."""
    difference: Tensor
    unchanged: Tensor
    letterbox: Tensor | None
    is_hdr: bool


def _stack_features(first: EncodedFrame, second: EncodedFrame) -> Features:
    pairs = zip(first.features.features, second.features.features, strict=True)
    return Features(*map(torch.cat, pairs))


def _compare_sources(groups: list[PlaneGroup], like: TensorFrame) -> tuple[Tensor, Tensor]:
    """Return the difference that the static weight reads, and the mask of unchanged pixels.

    Both are at full size. Mattes have no say in either.
    """
    planes = [plane for group in groups for plane in group.planes.split(1, dim=1)]
    changes = [
        ops.resize((plane[:1] - plane[1:]).abs_(), like.colour[0].shape) / like.get_peak(index)
        for index, plane in enumerate(planes[: len(planes) - len(like.extras)])
    ]
    colour_changes = changes[: 3 if like.family == "rgb" else 1]
    difference = reduce(torch.add, colour_changes) / len(colour_changes)
    if like.alpha is not None:
        difference = difference.maximum(changes[-1])
    return difference, find_unchanged(reduce(torch.maximum, changes))


def _adapt_to_letterbox(fields: Fields, letterbox: Tensor) -> tuple[Fields, list[Layer]]:
    margin = _LETTERBOX_MARGIN * fields.static.shape[3] // (4 * fields.correction.shape[3])
    back, front = get_layers(fields)
    assert front.opacity is not None

    def adapt(*maps: Tensor) -> tuple[Tensor, ...]:
        adapted = adapt_fields(torch.cat(maps, dim=1), letterbox, margin)
        return tuple(adapted.split([part.shape[1] for part in maps], dim=1))

    maps = fields.static, fields.sharpening, fields.uncertainty_blur
    flows, blend, static, sharpening, blur = adapt(back.flows, back.blend, *maps)
    layers = [Layer(flows, blend), Layer(*adapt(front.flows, front.blend, front.opacity))]
    return fields._replace(static=static, sharpening=sharpening, uncertainty_blur=blur), layers


class PINetArchitecture(Architecture[PreparedPair, Fields]):
    is_capturable = True

    def __init__(self, model: PINetNetwork, options: Options) -> None:
        super().__init__(options)
        self._model, config = self.copy_to_device(model), model.config
        is_fast = options.preset.is_fast
        self.full_analysis_pixels = config.analysis_pixels
        self.analysis_pixels = config.analysis_pixels * (_FAST_ANALYSIS_FRACTION if is_fast else 1)
        self.motion_per_step = config.motion_per_step
        self.key_step_count = options.preset.key_steps
        self._fine_scale = 1 if is_fast else config.fine_scale

    def _get_fine_size(self, frame: BaseFrame[Any], max_pixels: float) -> tuple[int, int]:
        size = frame.colour[0].shape
        height, width = get_analysis_size(size, max_pixels)
        is_large = math.prod(size) >= (_MIN_FINE_RATIO * self._fine_scale) ** 2 * height * width
        scale = self._fine_scale if is_large else 1
        return scale * height, scale * width

    def _uses_oversampling(self, frame: BaseFrame[Any]) -> bool:
        size = frame.colour[0].shape
        is_small = math.prod(size) <= _MAX_OVERSAMPLED_PIXELS and max(size) <= _MAX_OVERSAMPLED_SIDE
        return is_small and not self.options.preset.is_fast

    def get_source_copy_count(self, frame: BaseFrame[Any]) -> int:
        return 5 if self._uses_oversampling(frame) else 1

    def _estimate_time_memory(self, frame: BaseFrame[Any]) -> int:
        fine_pixels = math.prod(self._get_fine_size(frame, self.analysis_pixels))
        sample_count = sum(math.prod(plane.shape) for plane in (*frame.planes, frame.colour[0]))
        return _NETWORK_BYTES_PER_PIXEL * fine_pixels + _COMPOSITING_BYTES_PER_SAMPLE * sample_count

    def get_batch_size(self, frame: BaseFrame[Any]) -> int:
        return min(max(_BATCH_BYTES // self._estimate_time_memory(frame), 1), _MAX_BATCH_SIZE)

    def estimate_memory(self, frame: BaseFrame[Any], batch_size: int) -> int:
        cell_count = math.prod(get_analysis_size(frame.colour[0].shape, self.analysis_pixels)) // 64
        matching = _MATCHING_BYTES_PER_COST * cell_count**2
        return max(matching, batch_size * self._estimate_time_memory(frame))

    def make_image(self, frame: TensorFrame, max_pixels: float) -> AnalysisImage:
        return make_image_444(frame, get_analysis_size(frame.colour[0].shape, max_pixels))

    def encode_frame(self, frame: TensorFrame, max_pixels: float) -> EncodedFrame:
        image = self.make_image(frame, max_pixels)
        fine_size = self._get_fine_size(frame, max_pixels)
        fine_image = None if fine_size == image.luma.shape[2:] else make_image_444(frame, fine_size)
        with self.autocast():
            features = self._model.encoder(image.colour())
        return EncodedFrame(image, _FrameFeatures(features, fine_image))

    def estimate_motion(self, first: EncodedFrame, second: EncodedFrame) -> MotionEstimate:
        with self.autocast():
            motion = self._model.ffnet(_stack_features(first, second)).pack()
        luma = torch.cat([first.image.luma, second.image.luma])
        fraction = measure_matched_fraction(luma, motion[:, :2], motion[:, 2:])
        shared_detail = measure_shared_detail(first.image.colour(), second.image.colour())
        return MotionEstimate(motion, fraction, shared_detail=shared_detail)

    def prepare_pair(self, inputs: PairInputs) -> PreparedPair:
        frames, encoded, properties, window, _, outer_detail = inputs
        assert outer_detail is not None
        images = [frame.features.fine_image or frame.image for frame in encoded]
        with self.autocast():
            trajectories = self._model.m2fnet(window)
        cues = compute_source_cues(AnalysisImage.cat(images).colour(), trajectories, outer_detail)
        state = PairState(cues, _stack_features(*encoded), trajectories)

        like = frames[0]
        limits = [
            properties.ranges[index].unbind() if like.is_float(index) else (0, like.get_peak(index))
            for index in range(len(like.planes))
        ]
        groups = group_planes(frames, properties, [(low, high) for low, high in limits])
        difference, unchanged = _compare_sources(groups, like)
        letterbox, is_hdr = properties.letterbox, properties.is_hdr
        oversampled: list[Tensor | None] = [None] * len(groups)
        if self._uses_oversampling(like) and not is_hdr:
            oversampled = [choose_backend(difference).oversample(group.planes) for group in groups]
        return PreparedPair(state, groups, oversampled, difference, unchanged, letterbox, is_hdr)

    def propagate_to_ends(self, pair: PreparedPair, reach: Tensor) -> Ends:
        with self.autocast():
            return self._model.propagate_to_ends(pair.state, reach)

    def render_fields(
        self, pair: PreparedPair, time: Tensor, route: Route, ends: Ends | None
    ) -> Fields:
        with self.autocast():
            fields: Fields = self._model(pair.state, time, route, ends)
        return fields

    def interpolate_fields(
        self, pair: PreparedPair, key_fields: Sequence[Fields], time: Tensor
    ) -> Fields:
        if time.is_cpu:  # elsewhere the comparison would be a read-back
            for fields in key_fields:
                if torch.equal(fields.time, time):
                    return fields
        return interpolate_key_steps(pair.state.trajectories, key_fields, time)

    def composite(self, pair: PreparedPair, fields: Fields) -> list[Tensor]:
        backend, planes = choose_backend(fields.time), []
        if pair.letterbox is not None:
            fields, layers = _adapt_to_letterbox(fields, pair.letterbox)
        else:
            layers = get_layers(fields)
        if backend is OPENCV:  # which skips the pixels of opacity 0
            cell_size = max(pair.difference.shape[i] / fields.static.shape[i] for i in (2, 3))
            layers = merge_layers(layers[0], layers[1], _MAX_MERGED_DISTANCE / cell_size)
        softness = self._model.config.softness
        blurs = get_blurs(
            fields.sharpening, softness * fields.uncertainty_blur if softness else None
        )
        static = get_static_weight(fields, pair.difference, pair.unchanged)
        for group, oversampled in zip(pair.groups, pair.oversampled, strict=True):
            first, second = group.planes.chunk(2)
            size = first.shape[2:]
            output = composite_planes(
                first,
                second,
                fields.time,
                layers,
                blurs,
                static if static.shape[2:] == size else ops.resize(static, size),
                backend,
                hdr=pair.is_hdr,
                oversampled=None if oversampled is None else oversampled.chunk(2),
            )
            planes += group.finish(output, fields.time)
        return planes
