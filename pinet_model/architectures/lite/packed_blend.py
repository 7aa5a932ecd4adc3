"""The fast preset's last step on the CPU: one bilinear blend, four pixels at a time.

OpenCV resamples a four-channel pixel in little more time than a single one. So each source pixel
is stored with the three to its right, and each group of four output pixels has one flow.
"""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .refiner import Fields

_PACK_WIDTH = 4
_STATIC_THRESHOLD = 0.5
"""A pixel with at least this static weight gets zero flow."""


class PackedBlend:
    """Both sources' planes [2, C, H, W], kept as the sample type `dtype`."""

    def __init__(self, planes: Tensor, dtype: torch.dtype) -> None:
        self._size = height, width = planes.shape[2:]
        samples = (planes if dtype.is_floating_point else planes.to(dtype)).numpy()
        self._sources = [[_pack_plane(plane) for plane in source] for source in samples]
        starts = np.arange(0, width, _PACK_WIDTH, dtype=np.float32) + _PACK_WIDTH - 1
        self._starts = starts - np.arange(len(starts), dtype=np.float32)
        self._packed_size = len(starts), height

    def blend(self, fields: Fields) -> Tensor:
        """Return `composite`'s result without the blurs. Static pixels get zero flow."""
        height, width = self._size
        blend, static = fields.weights[0, :2].numpy()
        flows = (fields.flows[0].numpy() * (static < _STATIC_THRESHOLD)).reshape(
            2, 2, *static.shape
        )
        warped = np.empty(
            (2, len(self._sources[0]), height, _PACK_WIDTH * self._packed_size[0]), np.float32
        )
        for planes, (x, y), results in zip(self._sources, flows, warped, strict=True):
            x = cv2.resize(x * (width / static.shape[1]), self._packed_size) + self._starts
            y = cv2.resize(y * (height / static.shape[0]), self._packed_size)
            for plane, result in zip(planes, results, strict=True):
                mode = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
                remapped = cv2.remap(plane, x, y, mode, borderMode=cv2.BORDER_REPLICATE)
                result[:] = remapped.reshape(result.shape)
        first, second = torch.from_numpy(warped[..., :width]).split(1)
        return Tensor.lerp_(first, second, torch.from_numpy(cv2.resize(blend, (width, height))))


def _pack_plane(plane: NDArray[Any]) -> NDArray[Any]:
    """Return [H, W + 3, 4]: every group of 4 pixels that overlaps `plane`, border replicated."""
    padded = np.pad(plane, ((0, 0), (_PACK_WIDTH - 1, _PACK_WIDTH - 1)), "edge")
    return cv2.merge(
        [padded[:, i : i + plane.shape[1] + _PACK_WIDTH - 1] for i in range(_PACK_WIDTH)]
    )
