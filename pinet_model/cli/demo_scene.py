"""The demo's source: balloons over a landscape at dusk, rendered at any time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

WIDTH, HEIGHT = 512, 288
_LAYER_WIDTH = 3 * WIDTH
_HAZE = np.array([0.86, 0.58, 0.52])

Image = NDArray[np.float64]
Placement = Callable[[float], tuple[float, float, float]]
"""From seconds to where a layer's centre is, and its tilt in degrees."""


class DemoScene:
    """Textured layers that move at different speeds and cross each other."""

    def __init__(self) -> None:
        rng = np.random.default_rng(7)
        blue, red, gold, white = (
            (0.1, 0.4, 0.6),
            (0.85, 0.16, 0.14),
            (1, 0.76, 0.2),
            (1, 0.95, 0.85),
        )
        self._layers: list[tuple[Image, Placement]] = [
            (_render_sky(rng), partial(_get_pan_placement, 12)),
            (
                _render_ridge(rng, 0.56, 0.16, (0.36, 0.30, 0.50), trees=0),
                partial(_get_pan_placement, 35),
            ),
            (_render_balloon(22, (blue, white)), lambda t: (390 - 55 * t, 120 - 30 * t, 0)),
            (
                _render_ridge(rng, 0.72, 0.10, (0.17, 0.25, 0.33), trees=9),
                partial(_get_pan_placement, 80),
            ),
            (
                _render_balloon(50, (red, gold, white, gold)),
                lambda t: (110 + 130 * t, 175 - 75 * t + 18 * t * t, 4 * math.sin(3 * t)),
            ),
            (
                _render_ridge(rng, 0.91, 0.05, (0.07, 0.17, 0.14), trees=30),
                partial(_get_pan_placement, 170),
            ),
        ]

    def render_frame(self, seconds: float) -> NDArray[np.uint8]:
        """[HEIGHT, WIDTH, 3] RGB."""
        image: NDArray[Any] = np.zeros((HEIGHT, WIDTH, 3))
        for layer, placement in self._layers:
            x, y, tilt = placement(seconds)
            centre = layer.shape[1] / 2, layer.shape[0] / 2
            matrix = cv2.getRotationMatrix2D(centre, tilt, 1)
            matrix[:, 2] += x - centre[0], y - centre[1]
            warped = cv2.warpAffine(layer, matrix, (WIDTH, HEIGHT))
            image = warped[..., :3] + image * (1 - warped[..., 3:])
        return np.asarray(np.rint(255 * image.clip(0, 1)), np.uint8)


def _get_pan_placement(speed: float, seconds: float) -> tuple[float, float, float]:
    return WIDTH / 2 - speed * seconds, HEIGHT / 2, 0


def _generate_noise(
    rng: Generator, coarsest: int, persistence: float = 0.55, aspect: int = 1
) -> Image:
    """Detail at every scale from `coarsest` pixels down, about -1 to 1, `flat` times as wide."""
    total = np.zeros((HEIGHT, _LAYER_WIDTH))
    for octave in range(coarsest.bit_length() - 1):
        cell = coarsest >> octave
        grid = rng.normal(size=(HEIGHT // cell + 2, _LAYER_WIDTH // (cell * aspect) + 2))
        total += persistence**octave * cv2.resize(
            grid, (_LAYER_WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC
        )
    return total / (2 * total.std())


def _premultiply(colour: Image, alpha: Image) -> Image:
    """Premultiplied RGBA."""
    return np.dstack([colour * alpha[..., None], alpha])


def _render_sky(rng: Generator) -> Image:
    rows, columns = np.mgrid[:HEIGHT, :_LAYER_WIDTH].astype(float)
    stops = np.array([(0.13, 0.22, 0.48), (0.55, 0.42, 0.62), (1, 0.62, 0.42), (1, 0.8, 0.5)])
    sky = np.dstack([np.interp(rows / HEIGHT, (0, 0.25, 0.48, 0.65), part) for part in stops.T])
    distance = np.hypot(columns - _LAYER_WIDTH / 2 - 70, rows - 0.36 * HEIGHT)[..., None]
    sky += (np.exp(-distance / 55) * 0.5 + (15 - distance).clip(0, 1)) * (1, 0.8, 0.5)
    clouds = (_generate_noise(rng, 32, aspect=4)[..., None] - 0.1).clip(0, 1) * 0.7
    return _premultiply(
        sky.clip(0, 1) * (1 - clouds) + clouds * (1, 0.78, 0.7), np.ones(rows.shape)
    )


def _render_ridge(
    rng: Generator, level: float, relief: float, tint: Sequence[float], trees: int
) -> Image:
    crest = HEIGHT * (level + relief * _generate_noise(rng, 128, 0.5)[0])
    depth = np.arange(HEIGHT)[:, None] - crest
    alpha = np.asarray(255 * depth.clip(0, 1), np.uint8)
    for x in rng.integers(_LAYER_WIDTH, size=1800 // trees if trees else 0):
        height = trees * rng.uniform(0.7, 1.7)
        for tier in np.linspace(1, 0.4, 4):
            top, half = crest[x] + 3 - height * tier, height * (0.34 - 0.2 * tier)
            corners = [(x, top), (x - half, top + 0.4 * height), (x + half, top + 0.4 * height)]
            cv2.fillConvexPoly(alpha, np.rint(corners).astype(np.int32), 255, cv2.LINE_AA)
    ground = np.multiply(tint, 1 + 0.3 * _generate_noise(rng, 16, 0.8)[..., None])
    mist = (depth / 160).clip(0, 0.6)[..., None]
    return _premultiply(ground * (1 - mist) + mist * _HAZE, alpha / 255)


def _render_balloon(radius: int, stripes: Sequence[Sequence[float]]) -> Image:
    fine = 4 * radius  # supersampled, for smooth edges
    y, x = np.mgrid[-1.1 : 1.9 : 3j * fine, -1.5 : 1.5 : 3j * fine]
    taper = 0.2 + 0.8 * np.cos(y.clip(0, 1.3) / 1.3 * np.pi / 2)
    across = x / np.where(y < 0, np.sqrt((1 - y * y).clip(1e-6)), taper)
    envelope = (abs(across) < 1) & (y > -1) & (y < 1.3)
    gore = (np.arcsin(across.clip(-1, 1)) / np.pi + 0.5) * 9
    band = (abs(y - 0.35 - 0.12 * abs(gore % 1 - 0.5)) < 0.11).astype(int)
    colour = np.array(stripes)[(gore.astype(int) + band) % len(stripes)]
    light = 0.72 + 0.22 * across.clip(-1, 1) - 0.12 * y + 0.12 * np.sin(gore % 1 * np.pi)
    ropes = (abs(abs(x) - 0.19 + 0.25 * (y - 1.3)) < 0.014) & (y >= 1.3) & (y < 1.55)
    basket = (abs(x) < 0.15) & (abs(y - 1.65) < 0.11)
    colour = np.where(envelope[..., None], colour * light[..., None], (0.26, 0.15, 0.09))
    large = _premultiply(colour, (envelope | ropes | basket).astype(float))
    return np.asarray(cv2.resize(large, (3 * radius,) * 2, interpolation=cv2.INTER_AREA), float)
