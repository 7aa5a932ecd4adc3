"""Which moment of the source each output frame shows, in exact fractions.

A position counts source frames: 2 is frame 2, and 9/4 is a quarter of the way from frame 2 to 3.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Literal, get_args

from .errors import PINetError
from .ramps import SpeedRamp

Number = int | float | Fraction | str
Ending = Literal["hold", "trim", "loop"]
"""After the last source frame: hold it for its duration, stop there, or move on to the first."""

LONGEST_OUTPUT = 2**31 - 1


def exact(value: Number, name: str) -> Fraction:
    """`value` as a fraction. A float becomes the simple ratio that it was meant as: 2.4 is 12/5."""
    try:
        if isinstance(value, str):
            top, _, bottom = value.partition("/")
            return exact(float(top), name) / exact(float(bottom or 1), name)
        return (
            Fraction(value).limit_denominator(1_000_000)
            if isinstance(value, float)
            else Fraction(value)
        )
    except (ValueError, TypeError, OverflowError, ZeroDivisionError):
        raise PINetError(f"{name} must be a finite number, not {value!r}") from None


def positive(value: Number, name: str) -> Fraction:
    number = exact(value, name)
    if number <= 0:
        raise PINetError(f"{name} must be greater than 0, not {value}")
    return number


def check_choice(value: str, choices: Sequence[str], name: str) -> None:
    if value not in choices:
        raise PINetError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class Clock:
    """When each source frame is shown, in seconds from the first."""

    count: int
    rate: Fraction = Fraction(1)
    """Frames per second, where `edges` is None."""
    edges: Sequence[Fraction] | None = None
    """For a variable rate: every frame's start, then the last one's end."""

    def __post_init__(self) -> None:
        if self.count < 1:
            raise PINetError("the clip has no frames")

    @classmethod
    def steady(cls, count: int, rate: Number = 1) -> Clock:
        return cls(count, positive(rate, "the source rate"))

    @classmethod
    def from_durations(cls, durations: Sequence[Number]) -> Clock:
        lengths = [positive(d, f"the duration of frame {i}") for i, d in enumerate(durations)]
        return cls(len(lengths), edges=list(accumulate(lengths, initial=Fraction(0))))

    @classmethod
    def from_timestamps(cls, timestamps: Sequence[Number], end: Number | None = None) -> Clock:
        """From each frame's start. Without `end`, the last lasts as long as the one before."""
        edges = [exact(time, "a timestamp") for time in (*timestamps, end) if time is not None]
        durations = [b - a for a, b in pairwise(edges)]
        if end is None:
            durations += durations[-1:]
        return cls.from_durations(durations) if durations else cls(len(timestamps))

    def time(self, position: Fraction | int) -> Fraction:
        if self.edges is None:
            return position / self.rate
        index = min(max(math.floor(position), 0), self.count - 1)
        return self.edges[index] + (position - index) * (self.edges[index + 1] - self.edges[index])

    def duration(self, position: Fraction) -> Fraction:
        """How long the frame at or before `position` is shown."""
        return self.time(math.floor(position) + 1) - self.time(math.floor(position))

    def position(self, time: Fraction) -> Fraction:
        if self.edges is None:
            return time * self.rate
        index = min(max(bisect_right(self.edges, time) - 1, 0), self.count - 1)
        return index + (time - self.edges[index]) / (self.edges[index + 1] - self.edges[index])


@dataclass(frozen=True)
class Timing:
    """The output's length, and the source position of each of its frames."""

    clock: Clock
    length: int
    position: Callable[[int], Fraction]
    stride: Callable[[int], Fraction]
    """How far the source moves per output frame, at an output."""
    loop: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.length <= LONGEST_OUTPUT:
            raise PINetError(
                f"the output would have {self.length:,} frames; "
                f"it must have 1 to {LONGEST_OUTPUT:,}"
            )

    @classmethod
    def by_factor(cls, source: Clock | int, factor: Number, ending: Ending = "hold") -> Timing:
        """`factor` output frames per source frame, however long that frame lasts."""
        clock, step = _clock(source), 1 / positive(factor, "factor")
        length = _length(Fraction(clock.count - 1), Fraction(clock.count), step, ending)
        return cls(clock, length, lambda k: k * step, lambda _: step, ending == "loop")

    @classmethod
    def by_rate(cls, clock: Clock, rate: Number, ending: Ending = "hold") -> Timing:
        """`rate` evenly spaced output frames per second of the source."""
        return cls.by_speed(clock, SpeedRamp([Fraction(0)], [Fraction(1)]), rate, ending)

    @classmethod
    def by_speed(cls, clock: Clock, ramp: SpeedRamp, rate: Number, ending: Ending) -> Timing:
        """`rate` output frames per second of the output of `ramp`, which starts at time 0."""
        step = 1 / positive(rate, "the target rate")
        last, end = (ramp.get_output_time(clock.time(clock.count - i)) for i in (1, 0))

        def position(k: int) -> Fraction:
            return clock.position(ramp.get_source_time(k * step))

        def stride(k: int) -> Fraction:
            return step * ramp.get_speed(k * step) / clock.duration(position(k))

        return cls(clock, _length(last, end, step, ending), position, stride, ending == "loop")

    @classmethod
    def at(cls, source: Clock | int, positions: Sequence[Number]) -> Timing:
        """One output frame per source position, in any order."""
        clock, listed = _clock(source), [exact(p, "a time") for p in positions]
        for position in listed:
            if not 0 <= position <= clock.count - 1:
                raise PINetError(
                    f"time {float(position):g} is outside the clip, "
                    f"whose frames are 0 to {clock.count - 1}"
                )
        moves = [abs(b - a) for a, b in pairwise(listed)] or [Fraction(1)]
        # The smaller of the moves before and after, so that a jump does not count as speed.
        return cls(
            clock, len(listed), listed.__getitem__, lambda k: min(moves[max(k - 1, 0) : k + 1])
        )

    @classmethod
    def ramp(
        cls, source: Clock | int, frames: Sequence[Number], speeds: Sequence[Number]
    ) -> Timing:
        """Play from the first of `frames` to the last, with `speeds` at each: 1/2 is half speed.

        Between two of them the speed changes evenly in output time. Falling frames play backwards.
        """
        clock = _clock(source)
        if len(frames) != len(speeds) or len(frames) < 2:
            raise PINetError(
                "a ramp needs two or more frames and a speed for each, "
                f"not {len(frames)} and {len(speeds)}"
            )
        knots = cls.at(clock, frames)
        times = [clock.time(knots.position(i)) for i in range(len(frames))]
        distances = list(accumulate((abs(b - a) for a, b in pairwise(times)), initial=Fraction(0)))
        if len(set(distances)) < len(distances):
            raise PINetError("neighbouring frames of a ramp must differ")
        period = clock.time(clock.count) / clock.count
        ramp = SpeedRamp(distances, [positive(speed, "a speed") * period for speed in speeds])

        def position(k: int) -> Fraction:
            distance = ramp.get_source_time(Fraction(k))
            i = min(bisect_right(distances, distance), len(distances) - 1) - 1
            direction = 1 if times[i + 1] > times[i] else -1
            return clock.position(times[i] + direction * (distance - distances[i]))

        def stride(k: int) -> Fraction:
            return ramp.get_speed(Fraction(k)) / clock.duration(position(k))

        return cls(clock, math.floor(ramp.get_output_time(distances[-1])) + 1, position, stride)

    def output_duration(
        self, number: int, durations: Mapping[int, Fraction | None] | None = None
    ) -> Fraction:
        """The seconds of the source that an output of `by_factor` or `by_rate` stands for.

        `durations` has source frames' own, by index. They take precedence over the clock's.
        """
        start, stop = self.position(number), self.position(number + 1)
        seconds = self.clock.time(stop) - self.clock.time(start)
        for index, duration in (durations or {}).items():
            overlap = min(stop, Fraction(index + 1)) - max(start, Fraction(index))
            if duration and overlap > 0:
                seconds += overlap * (duration - self.clock.duration(Fraction(index)))
        return seconds

    def duration(self, first: int, second: int) -> Fraction:
        """Seconds between two source frames. In a loop they may lie beyond either end."""
        count, clock = self.clock.count, self.clock
        laps = second // count - first // count
        return clock.time(second % count) - clock.time(first % count) + laps * clock.time(count)


def _clock(source: Clock | int) -> Clock:
    return Clock(source) if isinstance(source, int) else source


def _length(last: Fraction, end: Fraction, step: Fraction, ending: Ending) -> int:
    check_choice(ending, get_args(Ending), "ending")
    return math.floor(last / step) + 1 if ending == "trim" else math.ceil(end / step)
