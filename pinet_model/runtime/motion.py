"""The motion between two source frames, for people to look at."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..ops import resize


@dataclass(frozen=True)
class Motion:
    """From one source frame to the next, at the frame's size."""

    flow: NDArray[np.float32]
    """[H, W, 2]: x and y, in pixels."""
    occlusion: NDArray[np.float32]
    """[H, W]: near 1 where the next frame hides the pixel, or no match was found."""

    @classmethod
    def enlarged(cls, grid: Tensor, size: tuple[int, ...]) -> Motion:
        """From flow and confidence [3, h, w] on the network's grid."""
        full = resize(grid[None].cpu(), size)[0].permute(1, 2, 0).numpy()
        scale = np.array([size[1] / grid.shape[2], size[0] / grid.shape[1]], np.float32)
        return cls(full[..., :2] * scale, 1 - full[..., 2])

    def picture(self) -> NDArray[np.float32]:
        """[H, W, 3] RGB: hue shows direction, and saturation speed relative to the fastest."""
        speed = np.linalg.norm(self.flow, axis=2)
        hue = np.degrees(np.arctan2(self.flow[..., 1], self.flow[..., 0])) % 360
        saturation = (speed / max(float(np.quantile(speed, 0.995)), 1)).clip(0, 1)
        hsv = np.dstack([hue, saturation, np.ones_like(hue)]).astype(np.float32)
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), np.float32).clip(0, 1)
