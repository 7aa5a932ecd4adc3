"""Generated scenes: footage under a moving camera, with sprites, foreground and overlays.

A scene gives its image and its flow at any time, and so replaces high-speed footage.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from .footage import Footage
from .layers import (
    Array,
    Deformation,
    Layer,
    Motion,
    add_rolling_shutter,
    make_pose_matrix,
    make_translation,
    sample_foreground,
    sample_limb,
    sample_log_uniform,
    sample_motion,
    sample_overlay,
    sample_shape,
    sample_stripes,
)

GRID_STEP = 4
"""Pixels per cell of a scene's flow, as in the network's motion grid."""
_FOREGROUND_SIZE = 768
_REAL_FRACTION, _ROLLING_SHUTTER_FRACTION, _BALL_FRACTION, _OVERLAY_FRACTION = 0.62, 0.6, 0.08, 0.3
"""Of all scenes: those with a moving clip as background, and those with each of these features."""
_FIXED_CAMERA_FRACTION = 0.3
"""Of the scenes with a moving clip: those without added camera motion."""
_LOW_CONTRAST_FRACTION, _STRIPES_FRACTION = 0.35, 0.35
"""Of the scenes with a still background: those where it has low contrast, or stripes."""


@dataclass(frozen=True)
class Scene:
    """Layers from back to front, seen through a camera of `size` (width, height)."""

    layers: Sequence[Layer]
    size: tuple[int, int]
    intervals: int
    """The scene lasts from time 0 to this."""
    shutter: float
    exposure: Callable[[float], float]
    noise: float

    def render(self, time: float, rng: Generator) -> Array:
        """Return the image at `time`, as uint8 RGB [H, W, 3]."""
        times = time + self.shutter * np.array([-0.5, -0.17, 0.17, 0.5]) if self.shutter else [time]
        total = np.zeros((*self.size[::-1], 3), np.float32)
        for sample_time in times:
            composite = self.layers[0].render_colour(sample_time, self.size)
            for layer in self.layers[1:]:
                opacity = layer.sample_opacity(sample_time, self.size)
                if opacity.any():
                    composite = cv2.blendLinear(
                        layer.render_colour(sample_time, self.size), composite, opacity, 1 - opacity
                    )
            total += composite
        total *= self.exposure(time) / len(times)
        if self.noise:
            total += self.noise * rng.standard_normal((*total.shape[:2], 1), np.float32)
        return np.asarray(total.round().clip(0, 255), np.uint8)

    def compute_flow(self, start: float, end: float, step: int = GRID_STEP) -> Array:
        """Return [4, h, w] on cells of `step` pixels: x, y, reliability and visibility at `end`."""
        width, height = (side // step for side in self.size)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).astype(np.float32)
        points = (cells + 0.5) * step - 0.5
        target, reliability = self.layers[0].track_points(points, start, end)
        visible = np.ones_like(reliability)
        for layer in self.layers[1:]:
            covered = layer.sample_opacity(start, points) > 0.5
            visible *= 1 - layer.sample_opacity(end, target)
            target[covered] = layer.track_points(points, start, end)[0][covered]
            reliability[covered] = visible[covered] = 1
        visible *= ((target > -0.5) & (target < np.array(self.size) - 0.5)).all(-1)
        return np.dstack([(target - points) / step, reliability, visible]).transpose(2, 0, 1)


def compute_flows(scene: Scene, spans: Sequence[tuple[float, float]]) -> Tensor:
    return torch.from_numpy(np.stack([scene.compute_flow(*span) for span in spans]))


def render_frames(scene: Scene, times: Sequence[float], rng: Generator) -> Tensor:
    """Return the frames at `times` as RGB [N, 3, H, W], from 0 to 1."""
    rgb = np.stack([scene.render(time, rng) for time in times])
    return torch.from_numpy(rgb).permute(0, 3, 1, 2).contiguous() / 255


def sample_scene(
    rng: Generator,
    footage: Sequence[Footage],
    size: tuple[int, int],
    intervals: int,
    *,
    gaps: Sequence[int],
    speed: float,
) -> Scene:
    """Return a scene of up to `intervals`. A moving background skips frames by one of `gaps`."""
    moving = [f for f in footage if f.even and len(f.frames) > 2]
    is_real = bool(moving and gaps) and rng.random() < _REAL_FRACTION
    if is_real:
        clip = moving[int(rng.integers(len(moving)))]
        steps = int(rng.choice([g for g in gaps if g <= 2 or g * 4 < len(clip.frames)]))
        intervals = min(intervals, (len(clip.frames) - 1) // steps)
        start = int(rng.integers(len(clip.frames) - intervals * steps))
    else:
        clip, start = _sample_texture(rng, footage)
        steps = 0

    base_speed = speed * max(sample_log_uniform(rng, 1.5, 65), sample_log_uniform(rng, 1.5, 30))
    is_camera_fixed = is_real and rng.random() < _FIXED_CAMERA_FRACTION
    shake = 0 if is_camera_fixed else min(base_speed * sample_log_uniform(rng, 0.03, 0.7), 14)
    camera = sample_motion(
        rng,
        speed=0 if is_camera_fixed else base_speed,
        shake=shake,
        rotation_gain=sample_log_uniform(rng, 0.0003, 0.002),
        middle=intervals / 2,
    )
    if rng.random() < _ROLLING_SHUTTER_FRACTION:
        camera = add_rolling_shutter(camera, sample_log_uniform(rng, 0.05, 0.5) / size[1])
    factory = _LayerFactory(rng, footage, size, camera, base_speed, intervals)

    crop = _sample_crop(rng, clip, start + steps * intervals // 2, size)
    colour_matrix = (
        _sample_low_contrast(rng)
        if not is_real and rng.random() < _LOW_CONTRAST_FRACTION
        else _sample_colour_matrix(rng)
    )
    layers = [
        Layer(
            clip,
            lambda time: start + round(time * steps),
            factory.make_transform(crop, 1.0),
            colour_matrix=colour_matrix,
        )
    ]
    if not is_real and rng.random() < _STRIPES_FRACTION:
        layers.append(factory.sample_pattern())
    if rng.random() < (0.2 if is_real else 0.55):
        layers.append(factory.sample_foreground_layer())
    for _ in range(rng.choice([0, 0, 1, 1, 2] if is_real else [1, 2, 2, 3, 4])):
        sprite = factory.sample_sprite()
        layers += [
            sprite,
            *(factory.sample_limb_layer(sprite) for _ in range(rng.choice([0, 0, 1, 2, 3]))),
        ]
    if rng.random() < _BALL_FRACTION:
        layers += [factory.sample_ball() for _ in range(4)]
    if rng.random() < _OVERLAY_FRACTION:
        layers.append(factory.sample_overlay_layer())

    flicker = rng.normal() * rng.choice([0, 0.01, 0.04]), rng.uniform(0.2, 2)
    return Scene(
        layers,
        size,
        intervals,
        shutter=0 if is_real or rng.random() < 0.75 else sample_log_uniform(rng, 0.02, 0.15),
        exposure=lambda time: float(1 + flicker[0] * np.sin(flicker[1] * time)),
        noise=float(rng.choice([0, 0, 0, 1, 2])),
    )


def _sample_texture(rng: Generator, footage: Sequence[Footage]) -> tuple[Footage, int]:
    """Return a clip and a frame index: of two random frames, the one with more detail."""
    candidates = [
        (clip, int(rng.integers(len(clip.frames))))
        for clip in (footage[int(i)] for i in rng.integers(len(footage), size=2))
    ]
    return max(
        candidates, key=lambda p: np.abs(np.diff(p[0].frames[p[1], ::16, :, 1].astype(int))).mean()
    )


def _sample_crop(rng: Generator, clip: Footage, frame: int, size: tuple[int, int]) -> Array:
    """Return a transform that centres the clip on a region with motion."""
    height, width = clip.frames.shape[1:3]
    fit = max(size[0] / width, size[1] / height)
    zoom = sample_log_uniform(rng, min(max(fit, 0.55), 1.0), 1.1)
    flow = clip.flows[min(frame, len(clip.flows) - 1), 0, ..., :2].astype(np.float64)
    relative_speed = np.abs(flow - np.median(flow, (0, 1))).sum(-1) + 0.02
    cell = np.unravel_index(
        rng.choice(relative_speed.size, p=relative_speed.ravel() / relative_speed.sum()),
        relative_speed.shape,
    )
    centre = np.array(cell[::-1]) * width / relative_speed.shape[1]
    half = np.minimum(np.array(size) / zoom, [width, height]) / 2
    x, y = np.clip(centre, half, [width, height] - half)
    return np.asarray(make_translation(0, 0, zoom) @ make_translation(-x, -y))


def _sample_colour_matrix(rng: Generator) -> Array:
    """Return a 3x4 matrix that changes hue, saturation, contrast and brightness."""
    mix = np.eye(3)[rng.permutation(3)] if rng.random() < 0.5 else np.eye(3)
    saturation = rng.choice([0, 1, 1.3], p=[0.06, 0.74, 0.2])
    gain = sample_log_uniform(rng, 0.7, 1.4)
    mix = gain * (saturation * mix + (1 - saturation) / 3)
    return np.column_stack([mix, 110 * (1 - gain) + rng.normal(size=3) * 6 + rng.normal() * 10])


def _sample_low_contrast(rng: Generator) -> Array:
    """Return a colour matrix that removes most contrast, as in a sky or a wall."""
    contrast = sample_log_uniform(rng, 0.02, 0.3)
    colour = rng.uniform(40, 210) + 25 * rng.normal(size=3)
    return np.column_stack([contrast * np.eye(3), colour - 110 * contrast])


def _sample_silhouette(rng: Generator) -> Array:
    """Return a nearly constant colour matrix, so that only a layer's outline can be matched."""
    colour = rng.uniform(0, 30) if rng.random() < 0.5 else rng.uniform(0, 210, 3)
    return np.column_stack([sample_log_uniform(rng, 0.03, 0.3) * np.eye(3), np.full(3, colour)])


@dataclass(frozen=True)
class _LayerFactory:
    """Makes layers for one camera."""

    rng: Generator
    footage: Sequence[Footage]
    size: tuple[int, int]
    camera: Motion
    base_speed: float
    intervals: int

    def make_transform(
        self,
        base: Array,
        parallax: float,
        relative_motion: Motion | None = None,
        position: Array | None = None,
    ) -> Callable[[float], Array]:
        """Return a transform with the camera's shake, and `parallax` times its drift."""
        drift = (self.camera(self.intervals) - self.camera(0))[:2] / self.intervals
        centre = make_translation(self.size[0] / 2, self.size[1] / 2)

        def transform(time: float) -> Array:
            offset = (parallax - 1) * drift * (time - self.intervals / 2) + (
                0 if position is None else position
            )
            moved = (
                np.eye(3) if relative_motion is None else make_pose_matrix(relative_motion(time))
            )
            return np.asarray(
                centre
                @ make_pose_matrix(self.camera(time))
                @ make_translation(*offset)
                @ moved
                @ base
            )

        return transform

    def _make_layer(
        self, transform: Callable[[float], Array], shape: Array, colour_matrix: Array | None = None
    ) -> Layer:
        clip, frame = _sample_texture(self.rng, self.footage)
        return Layer(
            clip,
            lambda _: frame,
            transform,
            shape,
            _sample_colour_matrix(self.rng) if colour_matrix is None else colour_matrix,
        )

    def sample_sprite(self) -> Layer:
        rng = self.rng
        side = int(sample_log_uniform(rng, 24, 80) if rng.random() < 0.25 else rng.uniform(80, 330))
        speed = min(self.base_speed * sample_log_uniform(rng, 0.08, 1.2), 40)
        shake = speed * sample_log_uniform(rng, 0.05, 0.8)
        relative_motion = sample_motion(
            rng,
            speed=speed,
            shake=shake,
            rotation_gain=sample_log_uniform(rng, 0.001, 0.012),
            middle=self.intervals / 2,
        )
        position = rng.uniform(-0.35, 0.35, 2) * self.size
        tracked = rng.random() < 0.5  # the camera follows it
        transform = self.make_transform(
            make_translation(-side / 2, -side / 2), 0 if tracked else 1, relative_motion, position
        )
        deformation = Deformation.sample(rng, side) if rng.random() < 0.7 else None
        colour_matrix = _sample_silhouette(rng) if rng.random() < 0.25 else None
        return replace(
            self._make_layer(transform, sample_shape(rng, side), colour_matrix),
            deformation=deformation,
        )

    def sample_limb_layer(self, body: Layer) -> Layer:
        """Return a layer with the colours of `body`, which swings about a joint on it."""
        assert body.shape is not None
        rng, side = self.rng, len(body.shape)
        joint = side * (0.5 + rng.uniform(-0.1, 0.1, 2))
        amplitude, angular_speed = rng.uniform(0.2, 1.1), sample_log_uniform(rng, 0.15, 2.0)
        rest_angle, phase = rng.uniform(0, 2 * np.pi, 2)

        def transform(time: float) -> Array:
            pose = np.array(
                [*joint, rest_angle + amplitude * np.sin(angular_speed * time + phase), 0, 0, 0]
            )
            return np.asarray(
                body.transform(time) @ make_pose_matrix(pose) @ make_translation(*[-side / 2] * 2)
            )

        return replace(body, transform=transform, shape=sample_limb(rng, side), deformation=None)

    def sample_ball(self) -> Layer:
        """Return a small disc that crosses the image in a few intervals."""
        rng, radius = self.rng, int(self.rng.integers(4, 11))
        velocity = rng.uniform(25, 125) * np.array([rng.choice([-1, 1]), rng.normal() * 0.3])
        start, crossing_time = rng.uniform(0.2, 0.8, 2) * self.size, rng.uniform(0, self.intervals)
        shape = cv2.circle(np.zeros((24, 24), np.uint8), (12, 12), radius, 255, -1, cv2.LINE_AA)
        colour_matrix = np.column_stack([0.3 * np.eye(3), rng.uniform(0, 220, 3)])
        return self._make_layer(
            lambda time: make_translation(*(start + velocity * (time - crossing_time))),
            shape,
            colour_matrix,
        )

    def sample_foreground_layer(self) -> Layer:
        base = make_translation(-_FOREGROUND_SIZE / 2, -_FOREGROUND_SIZE / 2)
        parallax = 1 + sample_log_uniform(self.rng, 0.08, 1.0)
        return self._make_layer(
            self.make_transform(base, parallax), sample_foreground(self.rng, _FOREGROUND_SIZE)
        )

    def sample_pattern(self) -> Layer:
        """Return stripes that move with the background, but may also match at zero flow."""
        transform = self.make_transform(
            make_translation(-_FOREGROUND_SIZE / 2, -_FOREGROUND_SIZE / 2), 1
        )
        return self._make_layer(
            transform, sample_stripes(self.rng, _FOREGROUND_SIZE), _sample_silhouette(self.rng)
        )

    def sample_overlay_layer(self) -> Layer:
        colour = [np.zeros(3), np.full(3, 255), self.rng.uniform(0, 255, 3)][self.rng.integers(3)]
        flat = np.column_stack([np.zeros((3, 3)), colour])
        return self._make_layer(lambda _: np.eye(3), sample_overlay(self.rng, self.size), flat)
