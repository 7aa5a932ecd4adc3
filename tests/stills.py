"""Photographs moved by known amounts, so that every in-between frame is known too."""

from functools import cache

import cv2
import numpy as np
import skimage.data

SIZE = (448, 256)
SMALL = (160, 96)


@cache
def load_photo(name="coffee"):
    """A public-domain photograph from scikit-image, as float RGB."""
    return getattr(skimage.data, name)().astype(np.float32) / 255


def render_view(x=0.0, y=0.0, size=SIZE, name="coffee", zoom=1.0):
    """The photograph, moved right by x and down by y."""
    image = load_photo(name)
    left, top = ((zoom * a - b) // 2 for a, b in zip(image.shape[1::-1], size, strict=True))
    matrix = np.array([[zoom, 0, x - left], [0, zoom, y - top]], np.float64)
    moved = cv2.warpAffine(
        image, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    return moved.clip(0, 1)


def render_pan(positions, **options):
    return [render_view(x, **options) for x in positions]


def render_disc(x, y, radius, size=SIZE):
    """[H, W, 1]: 1 inside, with a soft edge one pixel wide."""
    columns, rows = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    return (radius + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1).astype(np.float32)[..., None]


def compute_psnr(made, truth):
    return -10 * np.log10(np.square(made - truth).mean() + 1e-12)


def measure_shift(image, reference):
    """The (x, y) by which `image` is `reference` moved."""
    grey = [np.ascontiguousarray(i[..., 1], np.float64) for i in (reference, image)]
    window = cv2.createHanningWindow(grey[0].shape[::-1], cv2.CV_64F)
    start = np.array(cv2.phaseCorrelate(grey[0].copy(), grey[1].copy(), window)[0], np.float32)
    matrix = np.column_stack([np.eye(2), start]).astype(np.float32)
    grey = [plane.astype(np.float32) for plane in grey]
    return cv2.findTransformECC(*grey, matrix, cv2.MOTION_TRANSLATION)[1][:, 2]


def measure_detail(image):
    return np.abs(np.diff(image, axis=0)).mean() + np.abs(np.diff(image, axis=1)).mean()
