"""Signed distance fields of text, gratings, dots and foliage, which cut holes into layers."""

import math
import string

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .frame_store import mirror_coordinate

PATTERN_SIZE, PATTERN_COUNT = 512, 32
TEXT_PATTERNS, REPEATED_TEXT_PATTERNS = range(1, 9), range(1, 5)
_MASK_SIZE = 2 * PATTERN_SIZE


def _render_text_rows(
    mask: NDArray[np.uint8], rng: np.random.Generator, repeats_rows: bool
) -> None:
    """With `repeats_rows`, all rows have one style and share their left half, as in credits."""
    alphabet, y = list(string.ascii_letters + string.digits + " " * 10), 0
    while y < _MASK_SIZE:
        if y == 0 or not repeats_rows:
            scale, font = rng.uniform(0.9, 2.0 if repeats_rows else 3.0), int(rng.choice([0, 2, 3]))
            row_height = int(scale * rng.uniform(32, 60))
            thickness = int(scale * rng.uniform(0.5, 3.5)) + 1
            prefix = "".join(rng.choice(alphabet, round(28 / scale)))
        y += row_height
        text = prefix + "".join(rng.choice(alphabet, 40))
        cv2.putText(mask, text, (0, y), font, scale, (255,), thickness)


def _render_mask(index: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    mask = np.zeros((_MASK_SIZE, _MASK_SIZE), np.uint8)
    if index in TEXT_PATTERNS:
        _render_text_rows(mask, rng, repeats_rows=index in REPEATED_TEXT_PATTERNS)
    elif index < 16:
        period = int(rng.uniform(16, 110))
        bars = np.arange(_MASK_SIZE) % period < max(3, period * rng.uniform(0.06, 0.4))
        mask[bars] = 255
        if index % 2:
            mask[:, bars] = 255
    elif index < 20:
        for _ in range(int(rng.uniform(30, 250))):
            centre = rng.integers(0, _MASK_SIZE, 2).tolist()
            cv2.circle(mask, centre, int(rng.uniform(4, 12)), (255,), -1)
    else:
        base, noise = math.exp(rng.uniform(math.log(5), math.log(50))), np.zeros(mask.shape)
        for octave in (1, 2, 4):
            cells = rng.normal(size=(int(base * octave),) * 2)
            noise += cv2.resize(cells, mask.shape, interpolation=cv2.INTER_CUBIC) / octave**0.8
        mask[noise > np.quantile(noise, rng.uniform(0.3, 0.93))] = 255
    return (mask > 127).astype(np.uint8)


def make_patterns() -> Tensor:
    """Return [PATTERN_COUNT, PATTERN_SIZE, PATTERN_SIZE] in pixels. Pattern 0 has no holes."""
    rng, size = np.random.default_rng(0), (PATTERN_SIZE, PATTERN_SIZE)
    patterns = [torch.full(size, 1e3)]
    for index in range(1, PATTERN_COUNT):
        mask = _render_mask(index, rng)
        inside, outside = (cv2.distanceTransform(x, cv2.DIST_L2, 3) for x in (mask, 1 - mask))
        distance = cv2.resize(inside - outside, size, interpolation=cv2.INTER_AREA)
        patterns.append(torch.from_numpy(distance) / 2)
    return torch.stack(patterns)


def read_pattern(patterns: Tensor, index: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Sample the patterns `index` bilinearly, mirrored at their borders."""
    x, y = [mirror_coordinate(c, PATTERN_SIZE).clamp(0, PATTERN_SIZE - 1.001) for c in (x, y)]
    left, top, flat = x.floor(), y.floor(), patterns.flatten()
    corner = (index * PATTERN_SIZE + top.long()) * PATTERN_SIZE + left.long()
    upper, lower = [
        torch.lerp(flat[corner + row], flat[corner + row + 1], x - left)
        for row in (0, PATTERN_SIZE)
    ]
    return torch.lerp(upper, lower, y - top)
