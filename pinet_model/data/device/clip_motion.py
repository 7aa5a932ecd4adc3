"""Where and how fast a training clip moves, from classical flow on thumbnails."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_THUMBNAIL_SIDE = 128
_SUBJECT_SIGMA = 4.0
"""In thumbnail pixels: the blur of the map whose peak is the subject."""


class ClipMotion(NamedTuple):
    speed: float
    """The 95th percentile of the flow in pixels per frame, as a median over the pairs."""
    subject_positions: NDArray[np.float32]
    """[N, 2]: each frame's (x, y) at which the flow differs most from its surroundings."""


def measure_clip_motion(frames: NDArray[np.uint8]) -> ClipMotion:
    """`frames` is [N, H, W, 3] RGB, with N of at least 2."""
    size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
    scale = np.array(frames.shape[2:0:-1], np.float32) / _THUMBNAIL_SIDE
    thumbnails = [
        cv2.resize(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        for x in frames
    ]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    speeds, positions = [], []
    for first, second in zip(thumbnails, [*thumbnails[1:], thumbnails[-2]], strict=True):
        flow = scale * estimator.calc(first, second, np.zeros((*size, 2), np.float32))
        speeds.append(np.percentile(np.linalg.norm(flow, axis=2), 95))
        contrast = np.linalg.norm(flow - cv2.blur(flow, (_THUMBNAIL_SIDE // 3,) * 2), axis=2)
        # Flow is unreliable where the frames do not differ.
        score = np.sqrt(contrast * cv2.absdiff(first, second))
        _, peak, _, position = cv2.minMaxLoc(cv2.GaussianBlur(score, (0, 0), _SUBJECT_SIGMA))
        positions.append(position if peak > 0 else (_THUMBNAIL_SIDE // 2,) * 2)
    return ClipMotion(float(np.median(speeds)), scale * (np.array(positions, np.float32) + 0.5))
