"""Finds the cadence of 3:2 pulldown in the differences between successive fields of one parity.

idet's own test for a repeated field has a fixed threshold, which grain or slow motion defeats.
"""

from array import array
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

CYCLE = 5
"""3:2 pulldown stores four film frames in this many."""
_MAX_REPEAT_RATIO = 0.8
"""Of a repeated field's difference to the smallest of the four differences around it."""
_MIN_PULLDOWN_FRACTION = 0.1


class Cadence(NamedTuple):
    field_order: str
    duplicates: list[int]
    """The frames that repeat their first field, and are followed by a full cycle of pulldown."""


class CadenceDetector:
    def __init__(self) -> None:
        self._previous: NDArray[np.uint8] | None = None
        self._differences = array("d")
        """The squared difference from the frame before, of each top and bottom field in turn."""

    def add_frame(self, luma: NDArray[np.uint8]) -> None:
        samples = luma[:, ::4].copy()
        if self._previous is not None:
            fields = [(samples[parity::2], self._previous[parity::2]) for parity in (0, 1)]
            self._differences.extend(cv2.norm(*pair, cv2.NORM_L2SQR) for pair in fields)
        self._previous = samples

    def find_cadence(self) -> Cadence | None:
        """Return the cadence, or None if under a tenth of the changing frames show one."""
        differences = np.array(self._differences).reshape(-1, 2)
        if len(differences) <= CYCLE:
            return None
        top, bottom = (_find_duplicate_fields(column) for column in differences.T)
        candidates = (
            Cadence("tff", _find_cycles(top, bottom)),
            Cadence("bff", _find_cycles(bottom, top)),
        )
        cadence = max(candidates, key=lambda candidate: len(candidate.duplicates))
        changing_count = differences.any(axis=1).sum()
        is_common = CYCLE * len(cadence.duplicates) > _MIN_PULLDOWN_FRACTION * changing_count
        return cadence if is_common else None


def _find_duplicate_fields(differences: NDArray[np.float64]) -> set[int]:
    """Return the frames whose field differs clearly less than in the two frames on either side."""
    windows = sliding_window_view(np.pad(differences, 2, constant_values=np.inf), CYCLE)
    smallest_neighbour = windows[:, [0, 1, 3, 4]].min(axis=1)
    return set((1 + np.flatnonzero(differences < _MAX_REPEAT_RATIO * smallest_neighbour)).tolist())


def _find_cycles(first_duplicates: set[int], second_duplicates: set[int]) -> list[int]:
    """The second field repeats two frames after the first, or one in the 2:3:3:2 of DV cameras."""
    return sorted(
        index
        for index in first_duplicates
        if index + CYCLE in first_duplicates and second_duplicates & {index + 1, index + 2}
    )
