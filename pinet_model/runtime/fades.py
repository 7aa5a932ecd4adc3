"""Tells the end of a fade, where one frame has no detail to match, from a cut to a plain card."""

import math
from typing import NamedTuple

_MAX_PLAIN_DETAIL_FRACTION = 0.1
"""Leaves room for a logo or a caption on a plain frame."""
_MIN_DETAIL_RATIO = 10
"""Beside a frame with this many times its detail, whatever matches of a frame is an overlay."""
_MAX_FADE_RATIO = 0.85
"""A frame's distance from the plain one, over the next frame's: about 1 after a cut, at most 1/2
in a linear fade, and 0.73 in a fade in linear light."""
_MIN_RELATIVE_STEP = 0.25
"""Of the plain frame's deviation. Two smooth shots can be so alike that motion sets the ratio."""


class LumaStatistics(NamedTuple):
    """A frame's `measure_luma_statistics`, which motion hardly changes."""

    mean: float
    deviation: float
    detail_fraction: float

    @property
    def is_plain(self) -> bool:
        return self.detail_fraction < _MAX_PLAIN_DETAIL_FRACTION

    def is_blank_beside(self, other: "LumaStatistics") -> bool:
        has_less_detail = _MIN_DETAIL_RATIO * self.detail_fraction < other.detail_fraction
        return has_less_detail and not other.is_plain

    def get_distance(self, other: "LumaStatistics") -> float:
        """Return the RMS difference of the frames, if either is one colour."""
        return math.hypot(self.mean - other.mean, self.deviation - other.deviation)


def is_fade(plain: LumaStatistics, near: LumaStatistics, far: LumaStatistics) -> bool:
    """Return whether three consecutive frames, in either direction, move away from `plain`."""
    step = plain.get_distance(near)
    if plain.detail_fraction > 0 and step < _MIN_RELATIVE_STEP * plain.deviation:
        return False
    return step < _MAX_FADE_RATIO * plain.get_distance(far)
