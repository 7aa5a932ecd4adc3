"""When each output frame is shown, in the units of the file that holds it."""

import math
from array import array
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate, pairwise

from ..core.errors import PINetError
from .containers import MAX_FRAME_RATE, Container
from .edit import Edit

_FALLBACK_TICK_RATE = 90_000
"""Ticks per second, where no unit is exact."""
_MAX_FRAME_TICKS = 2**29
"""MP4 stores a frame's duration, and the delay of reordered frames, in 31 bits."""
_MAX_FRAME_SECONDS = 86_400


def _format_number(number: Fraction) -> str:
    """Unlike `float`, `Decimal` does not overflow."""
    value = Decimal(number.numerator) / number.denominator
    return f"{value:,.0f}" if value < 10**12 else f"{value:.2g}"


class Timeline:
    """The timestamps of the frames of `edit`, which are numbered from 0."""

    def __init__(self, edit: Edit, container: Container) -> None:
        self.edit, length = edit, len(edit.outputs)
        origin = edit.ramp.get_output_time(edit.get_source_time(0))

        def get_time(number: int) -> Fraction:
            return edit.ramp.get_output_time(edit.get_source_time(number)) - origin

        self.rate = edit.rate or length / get_time(length)
        """Frames per second: the mean, where the rate varies."""
        self.time_base = container.time_base or Fraction(1, _FALLBACK_TICK_RATE)
        self._timestamps: Sequence[int] | None = None
        if container.muxer is None:
            return
        if container.needs_constant_rate:
            if edit.rate is None:
                raise PINetError(f"{container.muxer} needs a constant frame rate: give --fps")
            self.time_base = 1 / (self.rate.limit_denominator(100_000) or Fraction(1))
        elif container.time_base is None and edit.rate and self.rate.numerator < 10**7:
            multiple = math.ceil(MAX_FRAME_RATE / self.rate.numerator)
            self.time_base = Fraction(1, self.rate.numerator * multiple)
        self._check_rate(container)
        if edit.rate is None:  # frames closer than a tick are moved apart, so that none is dropped
            nearest = (round(get_time(number) / self.time_base) for number in range(length + 1))
            self._timestamps = array("q", accumulate(nearest, lambda a, b: max(a + 1, b)))
            if container.muxer == "gif":
                self._check_frame_durations(self._timestamps, container)

    def _check_frame_durations(self, timestamps: Sequence[int], container: Container) -> None:
        min_duration = min(b - a for a, b in pairwise(timestamps)) * self.time_base
        if min_duration * container.max_rate < 1:
            raise PINetError(
                f"the result's variable rate exceeds {container.max_rate} frames per second in "
                f"parts, and {container.muxer} holds {container.max_rate}: give --fps"
            )

    def _check_rate(self, container: Container) -> None:
        if self.rate > container.max_rate:
            raise PINetError(
                f"the result would have {_format_number(self.rate)} frames per second, and "
                f"{container.muxer} holds {container.max_rate:,}: lower --fps, "
                "or slow it down with --slow"
                + (", or write .mp4 or .mov" if container.max_rate < MAX_FRAME_RATE else "")
            )
        limit = min(_MAX_FRAME_TICKS * self.time_base, Fraction(_MAX_FRAME_SECONDS))
        if 1 / self.rate > limit:
            raise PINetError(
                f"each frame would last {_format_number(1 / self.rate)} s, and {container.muxer} "
                f"holds {int(limit):,} s: check --slow, --fps and --source-fps"
            )

    def get_timestamp(self, number: int) -> int:
        """Decoding starts before frame 0, and the frame after the last marks the end."""
        if self._timestamps is None:
            return math.floor(number / (self.rate * self.time_base) + Fraction(1, 2))
        return self._timestamps[number] if number >= 0 else number * self._timestamps[1]
