"""Tracking of objects that are too small and fast for the motion grid, such as a thrown ball.

Each is removed from both sources, so that the network sees only the background, and composited back
on its own trajectory. Positions are (x, y) on the grid of `AnalysisImage.colour`, from its top left
corner.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from types import EllipsisType
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...ops import (
    dilate,
    fill_holes,
    get_grid,
    get_inside_mask,
    resize,
    sample,
    swap_directions,
    warp,
)
from ..window import get_displacement

Array = NDArray[Any]
Box = tuple[EllipsisType, slice, slice]
_MAX_SIDE, _MARGIN = 16, 3
"""Of a detection, and of the border around it, in chroma pixels of the analysis image."""
_MAX_DETECTION_COUNT = 16
_MAX_VELOCITY_CHANGE = 0.5
"""From one pair to the next, as a fraction of an object's speed relative to the background."""
_MIN_RESIDUAL, _MIN_MEAN_RESIDUAL, _MIN_AREA = 0.1, 0.2, 4
"""A detection is a connected component with this warping error, mean error and pixel count."""
_MAX_SURROUND_RESIDUAL = 0.1
"""The mean warping error around a detection, as a fraction of its own."""
_MAX_COLOUR_DIFFERENCE, _MAX_LOG_AREA_RATIO = 0.25, 0.7
"""Between two detections of the same object."""
_MATTE_GAIN = 4
"""A matte is opaque where the warping error reaches a quarter of the detection's mean."""
_MIN_CORE_COVERAGE = 0.5
"""A detection's colour is the mean of the pixels that it covers by more than this."""


class Detection(NamedTuple):
    """A small patch of one frame that the background's motion does not explain."""

    grid_size: Array
    """The frame's width and height."""
    centre: Array
    background_flow: Array
    """The background's motion to the other frame."""
    box: Array
    """The top left and bottom right corners of `matte`."""
    matte: Tensor
    appearance: Array
    """Mean colour, and the logarithm of its area."""

    def is_similar_to(self, other: Detection) -> bool:
        difference = np.abs(self.appearance - other.appearance)
        return bool(
            difference[:3].sum() < _MAX_COLOUR_DIFFERENCE and difference[3] < _MAX_LOG_AREA_RATIO
        )

    def get_scale(self, planes: Tensor) -> Array:
        """Return the (x, y) factors from the grid to the pixels of `planes`."""
        return np.asarray(_get_size(planes) / self.grid_size)

    def get_box(self, planes: Tensor) -> Box:
        """Return the slices that select the detection in `planes`."""
        start, stop = (self.box * self.get_scale(planes)).round().astype(int)
        start = start.clip(max=_get_size(planes) - 1)
        return _make_box(start, stop.clip(start + 1))


class ObjectTrack(NamedTuple):
    """An object in both frames of a pair, with its acceleration at each."""

    ends: tuple[Detection, Detection]
    near: Array
    far: Array

    def get_position(self, time: float) -> Array:
        first, second = self.ends
        displacement: Array = get_displacement(
            second.centre - first.centre, self.near, self.far, time
        )
        return np.asarray(first.centre + displacement)


def _get_size(planes: Tensor) -> Array:
    return np.array([planes.shape[-1], planes.shape[-2]])


def _make_box(start: Array, stop: Array) -> Box:
    return ..., slice(start[1], stop[1]), slice(start[0], stop[0])


def detect_objects(colour: Tensor, background: Tensor) -> list[list[Detection]]:
    """Return each frame's detections, given `AnalysisImage.colour` and the `background` flows."""
    flow = resize(2 * background, colour.shape[2:])
    warped = warp(swap_directions(colour), flow)
    residual = (colour - warped).abs().sum(1) * get_inside_mask(flow)[:, 0]
    arrays = (tensor.cpu().numpy() for tensor in (colour, warped, residual, flow))
    return [_detect_in_frame(*side) for side in zip(*arrays, strict=True)]


def _detect_in_frame(colour: Array, warped: Array, residual: Array, flow: Array) -> list[Detection]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (residual > _MIN_RESIDUAL).astype(np.uint8)
    )
    starts, sides, areas = stats[:, :2] - _MARGIN, stats[:, 2:4], stats[:, 4]
    stops, size = starts + sides + 2 * _MARGIN, np.array(residual.shape[::-1])
    strengths = np.bincount(labels.ravel().astype(int), residual.ravel()) / np.maximum(areas, 1)
    fits = ((starts >= 0) & (stops <= size) & (sides <= _MAX_SIDE)).all(1)
    candidates = np.flatnonzero(fits & (areas >= _MIN_AREA) & (strengths > _MIN_MEAN_RESIDUAL))
    detections = []
    ranked = sorted(candidates, key=lambda i: -strengths[i] * areas[i])
    for label in ranked[: 2 * _MAX_DETECTION_COUNT]:
        box = _make_box(starts[label], stops[label])
        component = labels[box] == label
        dilated = cv2.dilate(component.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        patch, warped_patch = colour[box], warped[box]
        surround_colour = patch[:, ~dilated].mean(1)
        # The object's position in the other frame has the same residual, but no contrast.
        contrast, warped_contrast = (
            np.abs(c[:, component].mean(1) - surround_colour).sum() for c in (patch, warped_patch)
        )
        if (
            contrast < warped_contrast
            or residual[box][~dilated].mean() > _MAX_SURROUND_RESIDUAL * strengths[label]
        ):
            continue
        coverage = dilated * (residual[box] / strengths[label]).clip(0, 1)
        centre = np.average(np.argwhere(dilated), axis=0, weights=coverage[dilated])[::-1]
        detections.append(
            Detection(
                grid_size=size,
                centre=starts[label] + centre + 0.5,
                background_flow=flow[box][:, ~dilated].mean(1),
                box=np.stack([starts[label], stops[label]]),
                matte=torch.from_numpy((_MATTE_GAIN * coverage).clip(0, 1)).float()[None, None],
                appearance=np.array(
                    [*patch[:, coverage > _MIN_CORE_COVERAGE].mean(1), math.log(coverage.sum())]
                ),
            )
        )
    return detections[:_MAX_DETECTION_COUNT]


def get_max_displacement(pair: Sequence[Sequence[Detection]]) -> float:
    """Return the largest distance between similar detections, as a fraction of the width."""
    distances = (
        np.linalg.norm(a.centre - b.centre) / a.grid_size[0]
        for a, b in product(*pair)
        if a.is_similar_to(b)
    )
    return float(max(distances, default=0))


Neighbour = tuple[Sequence[Detection], float]
"""The detections of the frame beyond one end of a pair, and its distance in pair durations."""


def track_objects(
    pair: Sequence[Sequence[Detection]], before: Neighbour, after: Neighbour
) -> list[ObjectTrack]:
    """Return the objects whose velocity is consistent over three frames.

    Two frames cannot tell a moving object from two lights that blink in turn.
    """
    candidates = []
    for first, second in product(*pair):
        displacement = second.centre - first.centre
        relative = displacement - first.background_flow
        if not first.is_similar_to(second) or (np.abs(relative) < np.ptp(first.box, axis=0)).all():
            continue
        limit = _MAX_VELOCITY_CHANGE * float(np.linalg.norm(relative))
        near = _estimate_acceleration(first, displacement, before, limit)
        far = _estimate_acceleration(second, -displacement, after, limit)
        if known := [acceleration for acceleration in (near, far) if acceleration is not None]:
            deviation = min(map(np.linalg.norm, known)) / limit
            candidates.append(
                (deviation - len(known), ObjectTrack((first, second), known[0], known[-1]))
            )
    tracks: list[ObjectTrack] = []
    for _, track in sorted(candidates, key=lambda ranked: ranked[0]):
        if not any(a is b for f in tracks for a, b in zip(f.ends, track.ends, strict=True)):
            tracks.append(track)
    return tracks


def _estimate_acceleration(
    detection: Detection, displacement: Array, neighbour: Neighbour, limit: float
) -> Array | None:
    others, duration = neighbour
    changes = [
        displacement + (o.centre - detection.centre) / duration
        for o in others
        if o.is_similar_to(detection)
    ]
    changes = [change for change in changes if np.linalg.norm(change) < limit]
    return min(changes, key=np.linalg.norm) * 2 / (1 + duration) if changes else None


def inpaint_motion(motion: Tensor, detections: Sequence[Detection]) -> Tensor:
    """Return a frame's flow and confidence [3, h, w], inpainted over `detections`."""
    mask = torch.ones_like(motion[None, :1])
    for detection in detections:
        mask[detection.get_box(mask)] = 0
    return fill_holes(mask * motion, mask, 1e-4)[0]


class Sprite(NamedTuple):
    """A tracked object's pixels in one source."""

    pixels: Tensor
    """[1, C + 1, h, w]: the premultiplied planes, then alpha."""
    centre: Array


def extract_sprites(planes: Tensor, track: ObjectTrack) -> list[Sprite]:
    """Return the object's sprites, and inpaint each of `planes` [2, C, H, W] from the other."""
    sprites = []
    for side, detection in enumerate(track.ends):
        box, scale = detection.get_box(planes), detection.get_scale(planes)
        patch, corner = planes[side : side + 1][box], np.array([box[2].start, box[1].start])
        matte = detection.matte.to(planes.device)
        alpha, dilated_alpha = (resize(m, patch.shape[2:]) for m in (matte, dilate(matte)))
        warped = _sample_patch(
            planes[1 - side][None], corner + detection.background_flow * scale, patch
        )
        inpainted = torch.lerp(patch, warped, dilated_alpha)
        # Compositing this over the inpainted patch reproduces the source exactly.
        pixels = F.pad(torch.cat([patch - (1 - alpha) * inpainted, alpha], dim=1), (1, 1, 1, 1))
        sprites.append(Sprite(pixels, detection.centre * scale - corner + 1))
        patch.copy_(inpainted)
    return sprites


def composite_sprites(
    output: Tensor, track: ObjectTrack, sprites: Sequence[Sprite], time: float
) -> None:
    """Composite the object into `output` [1, C, H, W], at its position at `time`."""
    centre = track.get_position(time) * track.ends[0].get_scale(output)
    radius = np.maximum(*(_get_size(sprite.pixels) for sprite in sprites))
    corner, stop = (point.astype(int).clip(0) for point in (centre - radius, centre + radius))
    patch = output[_make_box(corner, stop)]
    if patch.numel():
        first, second = (
            _sample_patch(s.pixels, corner - centre + s.centre, patch) for s in sprites
        )
        both = first.lerp_(second, time)
        patch.mul_(1 - both[:, -1:]).add_(both[:, :-1])


def _sample_patch(planes: Tensor, corner: Array, like: Tensor) -> Tensor:
    """Return the part of `planes` that starts at `corner`, in pixels, with the size of `like`."""
    return sample(planes, get_grid(like) + like.new_tensor(corner)[:, None, None])
