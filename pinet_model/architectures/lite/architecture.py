"""The `lite` network behind the runtime's interface."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.routing import Route
from ...ops import resize
from ...ops.backends import choose_backend
from ...ops.frames import TensorFrame
from ...ops.letterbox import adapt_fields
from ...ops.scene_cuts import (
    UNCERTAIN_MATCHED_FRACTION,
    get_cut_threshold,
    measure_matched_fraction,
)
from ...ops.sources import PlaneGroup, group_planes
from ..analysis import AnalysisImage, get_analysis_size, make_image_420
from ..base import Architecture, EncodedFrame, MotionEstimate, Options, PairInputs
from ..window import CENTRE, WindowMotion
from .compositing import composite, compute_static_gain
from .hypotheses import HYPOTHESES, generate_hypotheses
from .inet import Propagated
from .key_steps import interpolate_key_fields
from .model import Encoded, LiteNetwork, PairState
from .packed_blend import PackedBlend
from .refiner import Fields
from .small_objects import (
    ObjectTrack,
    Sprite,
    composite_sprites,
    detect_objects,
    extract_sprites,
    get_max_displacement,
    inpaint_motion,
    track_objects,
)

_FAST_ANALYSIS_FRACTION = 0.05
"""Of the model's analysis pixels, under `preset="fast"`."""
_LETTERBOX_MARGIN = 5
"""How far a letterbox affects the fields, in their pixels."""


class _GroupCompositor(NamedTuple):
    group: PlaneGroup
    composite: Callable[[Fields], Tensor]
    """Gives the group's planes as float32 [1, C, H, W], without letterbox and small objects."""
    sprites: Sequence[tuple[ObjectTrack, Sequence[Sprite]]]


class PreparedPair(NamedTuple):
    state: PairState
    compositors: Sequence[_GroupCompositor]
    letterbox: Tensor | None


class LiteArchitecture(Architecture[PreparedPair, Fields]):
    def __init__(self, model: LiteNetwork, options: Options) -> None:
        super().__init__(options)
        self._model, config = self.copy_to_device(model), model.config
        fraction = _FAST_ANALYSIS_FRACTION if options.preset.is_fast else 1
        self.full_analysis_pixels = config.analysis_pixels
        self.analysis_pixels = config.analysis_pixels * fraction
        self.motion_per_step = config.motion_per_step
        self.key_step_count = options.preset.key_steps

    def make_image(self, frame: TensorFrame, max_pixels: float) -> AnalysisImage:
        return make_image_420(frame, get_analysis_size(frame.colour[0].shape, max_pixels))

    def encode_frame(self, frame: TensorFrame, max_pixels: float) -> EncodedFrame:
        image = self.make_image(frame, max_pixels)
        with self.autocast():
            return EncodedFrame(image, self._model.encode(image))

    def estimate_motion(self, first: EncodedFrame, second: EncodedFrame) -> MotionEstimate:
        pair = Encoded.stack(first.features, second.features)
        hypotheses = generate_hypotheses(pair.image, pair.descriptors)
        with self.autocast():
            motion = self._model.match(pair, hypotheses)
        matched_fraction = measure_matched_fraction(pair.image.luma, motion[:, :2])
        if matched_fraction < get_cut_threshold(pair.image.luma[0].numel()):
            # On flat shapes FFNet can lose a match that its best hypothesis has.
            hypothesis_fraction = measure_matched_fraction(pair.image.luma, hypotheses[:, 0])
            if hypothesis_fraction >= UNCERTAIN_MATCHED_FRACTION:
                motion = torch.cat([hypotheses[:, 0], motion[:, 2:]], dim=1)
                matched_fraction = hypothesis_fraction
        detections = detect_objects(
            pair.image.colour(), hypotheses[:, HYPOTHESES.index("from camera")]
        )
        return MotionEstimate(
            motion, matched_fraction, detections, get_max_displacement(detections)
        )

    def prepare_pair(self, inputs: PairInputs) -> PreparedPair:
        image, features, _ = Encoded.stack(*(frame.features for frame in inputs.encoded))
        window, tracks = inputs.window, _track_window_objects(inputs)
        if tracks:  # the network sees only the background
            for planes, track in product(image, tracks):
                extract_sprites(planes, track)
            motions = torch.cat([window.forward, window.backward])
            for side, direction in product(range(2), range(2)):
                index = direction, CENTRE + side - direction  # the flow from that side's frame
                motions[index] = inpaint_motion(
                    motions[index], [each.ends[side] for each in tracks]
                )
            window = WindowMotion(motions[:1], motions[1:], window.durations)
        with self.autocast():
            features = self._model.extract_features(image) if tracks else features
            state = self._model.prepare(image, features, window)
        return PreparedPair(
            state, self._make_compositors(inputs, tracks), inputs.properties.letterbox
        )

    def _make_compositors(
        self, inputs: PairInputs, tracks: Sequence[ObjectTrack]
    ) -> list[_GroupCompositor]:
        properties, compositors, static_gain = inputs.properties, [], None
        for group in group_planes(inputs.frames, properties, properties.ranges.tolist()):
            planes = group.planes
            sprites = [(track, extract_sprites(planes, track)) for track in tracks]
            if self.options.preset.is_fast and planes.is_cpu and not properties.is_hdr:
                compositors.append(
                    _GroupCompositor(group, PackedBlend(planes, group.dtype).blend, sprites)
                )
                continue
            first, second = planes.chunk(2)
            if static_gain is None:
                static_gain = compute_static_gain(first, second, inputs.frames[0].levels(0)[1])
            size = planes.shape[2:]
            gain = static_gain if static_gain.shape[2:] == size else resize(static_gain, size)
            backend, hdr = choose_backend(first), properties.is_hdr
            function = partial(composite, first, second, gain, backend=backend, hdr=hdr)
            compositors.append(_GroupCompositor(group, function, sprites))
        return compositors

    def propagate_to_ends(self, pair: PreparedPair, reach: Tensor) -> tuple[Propagated, Propagated]:
        with self.autocast():
            return self._model.propagate_to_ends(pair.state, float(reach))

    def render_fields(
        self,
        pair: PreparedPair,
        time: Tensor,
        route: Route,
        ends: tuple[Propagated, Propagated] | None,
    ) -> Fields:
        with self.autocast():
            return self._model.render(pair.state, time, route, ends)

    def interpolate_fields(
        self, pair: PreparedPair, key_fields: Sequence[Fields], time: Tensor
    ) -> Fields:
        weights = [1 - abs(float(key.time - time)) * self.key_step_count for key in key_fields]
        weighted = list(zip(key_fields, weights, strict=True))
        return interpolate_key_fields(weighted, time.flatten(), is_late=float(time) > 0.5)

    def composite(self, pair: PreparedPair, fields: Fields) -> list[Tensor]:
        if pair.letterbox is not None:
            adapted = adapt_fields(torch.cat(fields[1:], dim=1), pair.letterbox, _LETTERBOX_MARGIN)
            fields = Fields(fields.time, *adapted.chunk(2, dim=1))
        planes = []
        for compositor in pair.compositors:
            output = compositor.composite(fields)
            for track, sprites in compositor.sprites:
                composite_sprites(output, track, sprites, float(fields.time))
            planes += compositor.group.finish(output, fields.time)
        return planes


def _track_window_objects(inputs: PairInputs) -> list[ObjectTrack]:
    durations = inputs.window.durations[0].tolist()
    before, after = (
        ((inputs.objects[index] or [(), ()])[index > CENTRE], durations[index] or 1)
        for index in (CENTRE - 1, CENTRE + 1)
    )
    return track_objects(inputs.objects[CENTRE], before, after)
