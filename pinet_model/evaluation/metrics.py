"""Image quality, on [H, W, 3] float32 RGB from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]


class Score(NamedTuple):
    psnr: float
    ssim: float
    sharpness: float
    """Detail relative to the true frame's. It keeps blur from passing for quality."""

    @classmethod
    def measure(cls, output: Image, target: Image) -> Score:
        output = output.clip(0, 1)
        error = float(np.square(output - target).mean(dtype=np.float64))
        return cls(
            -10 * math.log10(max(error, 1e-10)),
            _compute_ssim(output, target),
            (_measure_detail(output) + 1e-9) / (_measure_detail(target) + 1e-9),
        )

    @classmethod
    def mean(cls, scores: Sequence[Score]) -> Score:
        return cls(*map(float, np.mean(scores, axis=0)))


def _measure_detail(image: Image) -> float:
    """The mean absolute difference between neighbouring pixels."""
    return sum(float(np.abs(np.diff(image, axis=axis)).mean()) for axis in (0, 1)) / 2


def _compute_ssim(a: Image, b: Image) -> float:
    """With an 11x11 Gaussian window, per channel, without the border."""

    def blur(image: Image) -> Image:
        return np.asarray(cv2.GaussianBlur(image, (11, 11), 1.5)[5:-5, 5:-5], np.float32)

    mean_a, mean_b = blur(a), blur(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    structure = (2 * (blur(a * b) - product) + 0.03**2) / (blur(a * a + b * b) - squares + 0.03**2)
    return float(((2 * product + 0.01**2) / (squares + 0.01**2) * structure).mean())
