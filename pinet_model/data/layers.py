"""The parts of a generated scene: textured layers, and their trajectories.

Time is counted in source intervals: the source frames of a scene stand at 0, 1, 2, ...
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .footage import FLOW_STEP, Footage

Array = NDArray[Any]
Motion = Callable[[float], Array]
"""Time to (x, y, angle, log zoom, stretch, shear)."""


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_motion(
    rng: Generator, *, speed: float, shake: float, rotation_gain: float, middle: float
) -> Motion:
    """Return a constant velocity plus sinusoids, with a spectrum from low-pass to white.

    `speed` is in pixels per interval, `shake` is the sinusoids' typical acceleration, and
    `rotation_gain` is the deformation, in radians, per pixel of either.
    """
    frequency = np.exp(rng.uniform(np.log(0.02), np.log(2.0), (24, 6)))
    corner_frequency = sample_log_uniform(rng, 0.04, 0.9)
    amplitude = rng.normal(size=(24, 6)) / (
        1 + (frequency / corner_frequency) ** rng.uniform(1.5, 5)
    )
    amplitude *= np.minimum(frequency / corner_frequency, 1) ** 0.5
    acceleration = amplitude * 4 * np.sin(np.pi * frequency) ** 2
    amplitude *= shake / np.sqrt((acceleration**2).sum(0) / 2 + (amplitude**2).sum(0) / 200)
    phase = rng.uniform(0, 2 * np.pi, (24, 6))
    drift = speed * rng.normal(size=6) * [1, rng.choice([0.15, 0.7]), 1, 1, 1, 1]
    drift[2:] = np.clip(drift[2:], -0.06 / rotation_gain, 0.06 / rotation_gain)
    scale = np.array(
        [1, 0.8, rotation_gain, rotation_gain * 0.6, rotation_gain * 0.3, rotation_gain * 0.5]
    )

    def motion(time: float) -> Array:
        waves = np.sin(2 * np.pi * frequency * time + phase) - np.sin(
            2 * np.pi * frequency * middle + phase
        )
        pose: Array = scale * (drift * (time - middle) + (amplitude * waves).sum(0))
        pose[2:] = np.tanh(pose[2:] * 1.5) / 1.5
        return pose

    return motion


def add_rolling_shutter(camera: Motion, delay: float) -> Motion:
    """Return `camera` with the skew of a sensor that reads each row `delay` after the one above."""

    def motion(time: float) -> Array:
        x, y = delay * (camera(time + 0.005) - camera(time - 0.005))[:2] / 0.01
        pose: Array = camera(time) + np.array([0, 0, 0, y / 2, -y / 2, x]).clip(-0.1, 0.1)
        return pose

    return motion


def make_pose_matrix(pose: Array) -> Array:
    """The 3x3 transform of a `Motion`'s value."""
    x, y, angle, zoom, stretch, shear = pose
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) @ [[np.exp(stretch), shear], [0, np.exp(-stretch)]]
    matrix = make_translation(x, y)
    matrix[:2, :2] = np.exp(zoom) * linear
    return matrix


def make_translation(x: float, y: float, zoom: float = 1.0) -> Array:
    return np.array([[zoom, 0, x], [0, zoom, y], [0, 0, 1]], dtype=np.float64)


@dataclass(frozen=True)
class Deformation:
    """A periodic change of a sprite's shape and appearance."""

    amplitude: Array
    """Of two shear waves, in texture pixels. Shears can be undone exactly."""
    wavenumber: Array
    angular_speed: Array
    """Radians per interval: of each wave, then of the change of appearance."""
    texture_mix: float
    """The largest weight with which another part of the texture is mixed in."""
    colour_offset: Array
    """The amplitude of a periodic colour offset, in code values."""

    @classmethod
    def sample(cls, rng: Generator, size: int) -> Deformation:
        wavenumber = rng.uniform(4, 16, 2) / size
        amplitude = rng.uniform(0.1, 0.9, 2) / wavenumber
        angular_speed = (
            sample_log_uniform(rng, 0.15, 2.0) * rng.uniform(0.6, 1.4, 3) * rng.choice([-1, 1], 3)
        )
        colour_offset = rng.choice([0, 0, 25, 70]) * (rng.normal() + rng.normal(size=3)) / 2
        return cls(
            amplitude, wavenumber, angular_speed, float(rng.choice([0, 0.4, 0.9])), colour_offset
        )

    def deform(self, points: Array, time: float, *, undo: bool = False) -> Array:
        points = points.copy()
        for axis in (1, 0) if undo else (0, 1):
            phase = points[..., 1 - axis] * float(self.wavenumber[axis]) + float(
                self.angular_speed[axis] * time
            )
            points[..., axis] += float(self.amplitude[axis]) * (-1 if undo else 1) * np.sin(phase)
        return points


@cache
def _get_pixel_grid(size: tuple[int, int]) -> Array:
    return np.dstack(np.meshgrid(np.arange(size[0]), np.arange(size[1]))).astype(np.float32)


@dataclass(frozen=True)
class Layer:
    """A still or moving texture, mirrored without end, and optionally cut to a shape."""

    footage: Footage
    get_frame_index: Callable[[float], int]
    transform: Callable[[float], Array]
    """Time to the transform from texture to image."""
    shape: Array | None = None
    """Opacity (0 to 255) in texture coordinates, zero beyond its edge."""
    colour_matrix: Array | None = None
    """A 3x4 colour transform."""
    deformation: Deformation | None = None

    def _map_to_texture(self, points: Array, time: float) -> Array:
        points = cv2.transform(points, np.linalg.inv(self.transform(time))[:2])
        return self.deformation.deform(points, time, undo=True) if self.deformation else points

    def render_colour(self, time: float, size: tuple[int, int]) -> Array:
        texture, points = (
            self.footage.frames[self.get_frame_index(time)],
            self._map_to_texture(_get_pixel_grid(size), time),
        )
        warped = cv2.remap(texture, points, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        if self.deformation and self.deformation.texture_mix:
            other = cv2.remap(
                texture, points + 13, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
            )
            weight = (
                self.deformation.texture_mix
                * float(np.sin(self.deformation.angular_speed[2] * time / 2)) ** 2
            )
            warped = cv2.addWeighted(warped, 1 - weight, other, weight, 0)
        colour_matrix = np.eye(3, 4) if self.colour_matrix is None else self.colour_matrix.copy()
        if self.deformation:
            colour_matrix[:, 3] += self.deformation.colour_offset * np.sin(
                self.deformation.angular_speed[2] * time
            )
        return cv2.transform(warped, colour_matrix)

    def sample_opacity(self, time: float, points: Array | tuple[int, int]) -> Array:
        """At image `points` [h, w, 2], or over a whole image of (width, height)."""
        assert self.shape is not None
        points = self._map_to_texture(
            _get_pixel_grid(points) if isinstance(points, tuple) else points, time
        )
        return cv2.remap(self.shape, points, None, cv2.INTER_LINEAR) * np.float32(1 / 255)

    def track_points(self, points: Array, start: float, end: float) -> tuple[Array, Array]:
        """Return the positions at `end` of image `points` [h, w, 2] at `start`, and their
        reliability.
        """
        points = self._map_to_texture(points, start)
        reliability = np.ones(points.shape[:2], np.float32)
        first, last = self.get_frame_index(start), self.get_frame_index(end)
        size = np.array(self.footage.frames.shape[2:0:-1], np.float32)
        mirrored = 1 - 2 * (np.floor((points + 0.5) / size) % 2) if first != last else 1
        for index in range(first, last, 1 if last > first else -1):
            flows = (
                self.footage.flows[index, 0] if last > first else self.footage.flows[index - 1, 1]
            )
            cells = (points + 0.5) / FLOW_STEP - 0.5
            step_flow = cv2.remap(
                flows.astype(np.float32),
                cells,
                None,
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REFLECT,
            )
            points = points + step_flow[..., :2] * mirrored
            reliability *= step_flow[..., 2]
        points = self.deformation.deform(points, end) if self.deformation else points
        return cv2.transform(points, self.transform(end)[:2]), reliability


def sample_shape(rng: Generator, size: int) -> Array:
    """Return the opacity of a blob or a polygon, often with limbs, centred in a `size` square."""
    shape = np.zeros((size, size), np.uint8)
    angle = (
        np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
        if rng.random() < 0.4
        else np.linspace(0, 2 * np.pi, 60)
    )
    radius = 1 + sum(
        rng.normal() * 0.3 / k * np.sin(k * angle + rng.uniform(0, 7)) for k in range(1, 7)
    )
    outline = np.stack([np.cos(angle), np.sin(angle)], 1) * np.clip(radius, 0.2, 1.6)[:, None]
    outline *= rng.uniform(0.12, 0.3, 2) * size
    cv2.fillPoly(shape, [(outline + size / 2).astype(np.int32)], 255, cv2.LINE_AA)
    for _ in range(rng.choice([0, 0, 2, 5])):
        limb = np.vstack([[size / 2] * 2, rng.uniform(0.05, 0.95, (2, 2)) * size]).astype(np.int32)
        cv2.polylines(shape, [limb], False, 255, 1 + int(size * rng.uniform(0, 0.07)), cv2.LINE_AA)
    return cv2.GaussianBlur(shape, (0, 0), sample_log_uniform(rng, 0.3, 1.5))


def sample_limb(rng: Generator, size: int) -> Array:
    """Return the opacity of a bent limb that starts at the centre of a square of `size`."""
    shape = np.zeros((size, size), np.uint8)
    reach = rng.uniform(0.25, 0.44)
    joints = size * (0.5 + np.array([[0, 0], [reach / 2, rng.normal() * 0.06], [reach, 0]]))
    width = 1 + int(size * rng.uniform(0.02, 0.1))
    cv2.polylines(shape, [joints.astype(np.int32)], False, 255, width, cv2.LINE_AA)
    return cv2.GaussianBlur(shape, (0, 0), sample_log_uniform(rng, 0.3, 1.5))


def sample_foreground(rng: Generator, size: int) -> Array:
    """Return the opacity of a full-width occluder: poles, stripes, foliage or terrain."""
    shape = np.zeros((size, size), np.uint8)
    kind = rng.random()
    if kind < 0.45:
        lean = rng.normal() * 0.1 * size
        for x in rng.uniform(0, size, rng.integers(2, 12)):
            ends = (int(x), 0), (int(x + lean + rng.normal() * 30), size)
            cv2.line(shape, *ends, 255, int(sample_log_uniform(rng, 1.5, 30)), cv2.LINE_AA)
        return shape
    if kind > 0.88:
        return sample_stripes(rng, size)
    noise = np.zeros((size, size), np.float32)
    for cells in (6, 14, 40, 110):
        grain = rng.normal(size=(cells, cells)).astype(np.float32) * (6 / cells) ** 0.9
        noise += cv2.resize(grain, (size, size), interpolation=cv2.INTER_CUBIC)
    if kind < 0.75:
        noise += np.linspace(-25, 25, size, dtype=np.float32)[:, None]
    return np.asarray(np.clip((noise - rng.uniform(0.5, 1.5)) * 4000, 0, 255), np.uint8)


def sample_stripes(rng: Generator, size: int) -> Array:
    """Return the opacity of a band of periodic stripes, such as stairs or railings."""
    shape = np.zeros((size, size), np.uint8)
    pitch = int(sample_log_uniform(rng, 6, 70))
    stripes = np.arange(size) % pitch < sample_log_uniform(rng, 1.5, 0.6 * pitch)
    band = np.abs(np.arange(size) - size / 2 - rng.uniform(-50, 90)) < rng.uniform(25, 90)
    length = np.abs(np.arange(size) - size * rng.uniform(0.4, 0.6)) < sample_log_uniform(
        rng, 60, size
    )
    upright = rng.random() < 0.5
    shape[np.outer(band, stripes & length) if upright else np.outer(stripes & band, length)] = 255
    return cv2.GaussianBlur(shape, (0, 0), 0.7)


def sample_overlay(rng: Generator, size: tuple[int, int]) -> Array:
    """Return the opacity of text or a letterbox, in image coordinates."""
    width, height = size
    shape = np.zeros((height, width), np.uint8)
    if rng.random() < 0.15:
        letterbox_height = int(rng.uniform(0.04, 0.16) * height)
        shape[:letterbox_height] = shape[-letterbox_height:] = 255
        return shape
    for _ in range(rng.integers(1, 4)):
        text = "".join(map(chr, rng.integers(48, 123, rng.integers(3, 16))))
        corner = int(rng.uniform(0, 0.7) * width), int(rng.uniform(0.1, 1) * height)
        scale = sample_log_uniform(rng, 0.35, 1.3)
        cv2.putText(
            shape,
            text,
            corner,
            int(rng.integers(0, 5)),
            scale,
            255,
            int(rng.integers(1, 4)),
            cv2.LINE_AA,
        )
    return shape
