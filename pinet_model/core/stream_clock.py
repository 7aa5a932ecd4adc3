"""The clock of a stream, such as a player's, whose length and rate are unknown until it is read."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

from .durations import find_standard_rate
from .timing import Clock

_DURATION_TICK = Fraction(1, 1_000_000)
"""mpv rounds durations to microseconds. Their sum would drift by up to 0.1 s in an hour."""
_TIMESTAMP_TICK = Fraction(1, 1000)
"""Matroska rounds timestamps to milliseconds. A time this near to a frame's is that frame's."""


@dataclass(frozen=True)
class StreamClock(Clock):
    """`count` is an upper bound until `set_count` is called.

    Past the durations that were appended, times are extrapolated. Before the first, `rate` applies.
    """

    edges: list[Fraction] = field(default_factory=list)

    @property
    def duration_count(self) -> int:
        return max(len(self.edges) - 1, 0)

    def set_count(self, count: int) -> None:
        object.__setattr__(self, "count", count)

    def append_duration(self, duration: Fraction) -> None:
        rate = find_standard_rate(1 / duration, 1)
        if rate and abs(1 / rate - duration) < _DURATION_TICK:
            duration = 1 / rate
        self.edges.extend([self.edges[-1] + duration] if self.edges else [Fraction(), duration])

    def time(self, position: Fraction | int) -> Fraction:
        return self._get_known_clock().time(position)

    def position(self, time: Fraction) -> Fraction:
        known = self._get_known_clock()
        position = known.position(time)
        nearest = math.floor(position + Fraction(1, 2))
        return Fraction(nearest) if abs(known.time(nearest) - time) < _TIMESTAMP_TICK else position

    def _get_known_clock(self) -> Clock:
        return Clock(max(self.duration_count, 1), self.rate, self.edges or None)
