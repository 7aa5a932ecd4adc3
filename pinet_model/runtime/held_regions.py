"""Regions that are drawn on twos, threes or fours while the rest of the frame changes on ones.

A hold runs from the frame at which a region last changed to the one at which it next does. Inside
its mask, outputs come from that longer pair. All maps are in cells of 4x4 analysis pixels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .cache import TaskCache
from .duplicates import MAX_DUPLICATE_RUN
from .executor import Executor, Task
from .windows import Source, Windows

Map = NDArray[np.float32]
Mask = NDArray[np.bool_]
_MAX_HELD_CHANGE, _MIN_STEP_CHANGE = 4 / 255, 6 / 255
"""Of a cell's mean absolute difference: above an encoder's noise, and clearly visible."""
_MAX_HELD_RATIO = 0.25
"""Of a held cell's change, and of its flow, to those of the step that ends the hold."""
_MIN_STEP_CELLS = 0.25
"""A region that moves less than a pixel does not stutter."""
_MIN_PAN_CELLS, _MAX_PAN_DEVIATION, _MIN_PAN_FRACTION = 0.1, 1 / 3, 0.4
"""So much of the frame must move steadily during a hold. Under a static or a shaking camera, the
background between two passing objects would seem to be held."""
_MIN_STEPPED_CELL_COUNT = 6
_MARGIN_CELLS = 3
"""Around a region's trajectory, for its outline and for errors of the flow."""


class HeldRegion(NamedTuple):
    ends: tuple[int, int]
    mask: Map
    """From 0 to 1."""


class HeldRegions:
    """Its methods run on the host's threads."""

    def __init__(self, windows: Windows, executor: Executor) -> None:
        self._windows, self._executor = windows, executor
        self._masks: TaskCache[Map | None] = TaskCache(64)

    def find_regions(self, index: int, is_on_frame: bool, source: Source) -> list[HeldRegion]:
        """Return the holds that cover the time just after frame `index`, or that frame itself."""
        regions = []
        for length in range(2, MAX_DUPLICATE_RUN + 1):
            for first in range(index + 1 - length, index + 1 - is_on_frame):
                if (mask := self._get_mask(first, first + length, source).result()) is not None:
                    regions.append(HeldRegion((first, first + length), mask))
        return regions

    def _get_mask(self, first: int, last: int, source: Source) -> Task[Map | None]:
        def start() -> Task[Map | None]:
            mask = self._find_mask(first, last, source)
            return self._executor.call(lambda: mask)

        return self._masks.get((self._windows.wrap(first), last - first), start)

    def _find_mask(self, first: int, last: int, source: Source) -> Map | None:
        windows, indices = self._windows, range(first, last)
        if not (windows.exists(first) and windows.exists(last)):
            return None
        changes = [windows.get_cell_changes(index + 1, source) for index in indices]
        held_change, steps = np.max(changes[:-1], axis=0), [changes[-1]]
        if windows.exists(first - 1):  # without a step into it, it is part of a longer hold
            steps.append(windows.get_cell_changes(first, source))
        is_unchanged = held_change < _MAX_HELD_CHANGE
        min_step = np.maximum(held_change / _MAX_HELD_RATIO, _MIN_STEP_CHANGE)
        step_masks = [is_unchanged & (step > min_step) for step in steps]
        if any(step_mask.sum() < _MIN_STEPPED_CELL_COUNT for step_mask in step_masks):
            return None
        if any(windows.find_pair(index, source) != (index, index + 1) for index in indices):
            return None  # whole frames are duplicates, and their pair already spans the hold
        if any(windows.is_cut(index, index + 1, source) for index in indices):
            return None
        flows = [windows.get_flow(index, held_change.shape, source) for index in indices]
        mask = _trace_regions(step_masks, is_unchanged, flows)
        if mask is None:
            return None
        motion = windows.get_motion(first, last, source).result()
        return None if motion.is_static or motion.is_cut else mask


def _trace_regions(
    step_masks: Sequence[Mask], is_unchanged: Mask, flows: Sequence[Map]
) -> Map | None:
    """Return the area swept by the regions that rest in all `flows` [2, h, w] but the last.

    A background that is merely covered has no flow. A region needs cells in all `step_masks`.
    """
    *held_speeds, step_speed = (np.hypot(*flow) for flow in flows)
    deviation = np.max([np.hypot(*(flow - flows[-1])) for flow in flows[:-1]], axis=0)
    is_panning = (step_speed > _MIN_PAN_CELLS) & (deviation < _MAX_PAN_DEVIATION * step_speed)
    if is_panning.mean() < _MIN_PAN_FRACTION:
        return None
    is_held = is_unchanged & (np.max(held_speeds, axis=0) < _MAX_HELD_RATIO * step_speed)
    is_held &= step_speed > _MIN_STEP_CELLS
    joined = cv2.dilate(is_held.astype(np.uint8), np.ones((3, 3), np.uint8))
    label_count, labels = cv2.connectedComponents(joined)
    for step_mask in step_masks:
        stepped_counts = np.bincount(labels[step_mask & is_held], minlength=label_count)
        is_held &= (stepped_counts >= _MIN_STEPPED_CELL_COUNT)[np.asarray(labels, np.intp)]
    rows, columns = np.nonzero(is_held)
    if not len(rows):
        return None
    is_outside, (height, width) = np.ones(is_held.shape, np.uint8), is_held.shape
    x, y = flows[-1][:, rows, columns]
    for fraction in np.linspace(0, 1, math.ceil(step_speed[rows, columns].max()) + 1):
        swept_rows = np.rint(rows + fraction * y).clip(0, height - 1).astype(int)
        swept_columns = np.rint(columns + fraction * x).clip(0, width - 1).astype(int)
        is_outside[swept_rows, swept_columns] = 0
    distance = cv2.distanceTransform(is_outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return np.asarray((_MARGIN_CELLS + 1 - distance).clip(0, 1), np.float32)
