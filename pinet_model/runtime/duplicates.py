"""Which frames are duplicates, judged against the change between the frames around them."""

import math
from collections.abc import Callable
from typing import NamedTuple

MAX_DUPLICATE_RUN = 4
"""More equal frames than this in a row are a pause, not a dropped frame."""
_MAX_NOISE_PEAK = 14 / 255
"""In the training clips, x264 at CRF 28 changes no block of a duplicate by more than this."""
_MAX_NOISE_RATIO = 0.5
"""A duplicate changes by less than this fraction of the motion on either side of its run."""
_MAX_WIDE_NOISE_RATIO = 0.4
"""The same for `Change.wide`, which rests on fewer blocks."""


class Change(NamedTuple):
    """The difference between consecutive frames, from `measure_change`."""

    overall: float
    peak: float
    wide: float
    """`overall` in wide blocks, which average out coarse grain and keep a slow pan."""

    @property
    def magnitude(self) -> float:
        """The geometric mean: a pan stands out overall, and a small object in its own block."""
        return math.sqrt(self.overall * self.peak)

    def is_noise_beside(self, other: "Change") -> bool:
        is_wide_noise = self.wide < _MAX_WIDE_NOISE_RATIO * other.wide
        max_ratio = 1 if is_wide_noise else _MAX_NOISE_RATIO
        return self.peak < _MAX_NOISE_PEAK and self.magnitude < max_ratio * other.magnitude


def is_duplicate(index: int, get_change: Callable[[int], Change | None]) -> bool:
    """Return whether frame `index` duplicates the one before it, in a run that is not a pause.

    `get_change(i)` compares frames i - 1 and i, and gives None outside the clip. It is called
    for i less than `MAX_DUPLICATE_RUN` from `index`. The changes within a run are smaller than
    those that bound it, so runs never adjoin, and fewer than `MAX_DUPLICATE_RUN` consecutive
    frames are duplicates.
    """
    if (own := get_change(index)) is None or own.peak >= _MAX_NOISE_PEAK:
        return False
    offsets = range(1 - MAX_DUPLICATE_RUN, MAX_DUPLICATE_RUN)
    changes = {offset: change for offset in offsets if (change := get_change(index + offset))}
    largest = max(changes.values(), key=lambda change: change.magnitude)

    def is_run(before: int, after: int) -> bool:
        bounds = [changes[offset] for offset in (before, after) if offset in changes]
        inner = [changes[offset] for offset in range(before + 1, after) if offset in changes]
        # An encoder's noise is uneven, and its spikes must not split a pause into short runs.
        return bool(bounds) and all(
            not bound.is_noise_beside(largest) and change.is_noise_beside(bound)
            for bound in bounds
            for change in inner
        )

    return any(
        is_run(before, after)
        for before in range(offsets.start, 0)
        for after in range(1, before + MAX_DUPLICATE_RUN + 1)
    )
