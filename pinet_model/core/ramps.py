"""The mapping between source time and output time under a speed ramp."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise


class SpeedRamp:
    """Positive `speeds` at increasing `source_times`. Output time 0 is the first of those times.

    Between two of them the speed is linear in output time. Outside them it is constant.
    """

    def __init__(self, source_times: Sequence[Fraction], speeds: Sequence[Fraction]) -> None:
        self._source_times, self._speeds = source_times, speeds
        durations = (
            2 * (end - start) / sum(end_speeds)
            for (start, end), end_speeds in zip(
                pairwise(source_times), pairwise(speeds), strict=True
            )
        )
        self._output_times = list(accumulate(durations, initial=Fraction(0)))
        self.constant_speed = speeds[0] if len(set(speeds)) == 1 else None

    def _find_segment(self, times: Sequence[Fraction], time: Fraction) -> tuple[int, Fraction]:
        """Return the index of the keypoint that starts the segment at `time`, and its slope."""
        index = bisect_right(times, time) - 1
        if not 0 <= index < len(times) - 1:
            return max(index, 0), Fraction(0)
        duration = self._output_times[index + 1] - self._output_times[index]
        return index, (self._speeds[index + 1] - self._speeds[index]) / duration

    def get_speed(self, output_time: Fraction) -> Fraction:
        if self.constant_speed:
            return self.constant_speed
        index, slope = self._find_segment(self._output_times, output_time)
        return self._speeds[index] + slope * (output_time - self._output_times[index])

    def get_source_time(self, output_time: Fraction) -> Fraction:
        index, slope = self._find_segment(self._output_times, output_time)
        elapsed = output_time - self._output_times[index]
        return self._source_times[index] + elapsed * (self._speeds[index] + slope * elapsed / 2)

    def get_output_time(self, source_time: Fraction) -> Fraction:
        """The inverse of `get_source_time`. Where the speed changes it has a float's precision."""
        index, slope = self._find_segment(self._source_times, source_time)
        distance, speed = source_time - self._source_times[index], self._speeds[index]
        speed_ratio = Fraction(math.sqrt(1 + 2 * slope * distance / speed**2))
        return self._output_times[index] + 2 * distance / (speed * (1 + speed_ratio))
