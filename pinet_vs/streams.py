"""A player's clip, such as mpv's `video_in`.

Its length is a placeholder, and reading past the real end fails. Its frames must be read in
order, and none while the script loads.
"""

from fractions import Fraction

import vapoursynth as vs

from pinet_model import Ending, Interpolator, PINetError, Timing
from pinet_model.core.durations import Durations, fill_missing_durations
from pinet_model.core.stream_clock import StreamClock
from pinet_model.core.timing import LONGEST_OUTPUT, positive

from .convert import read_duration


class Stream:
    """Reads ahead of each output, to find the frames' times and the last frame.

    `rate` is the output's constant rate, or 0 if each source frame gives `factor` outputs.
    """

    def __init__(self, clip: vs.VideoNode, factor: float, rate: Fraction, ending: Ending) -> None:
        if ending == "loop":
            raise PINetError('a player\'s clip cannot be read again, so ending cannot be "loop"')
        max_count = LONGEST_OUTPUT // (rate or positive(factor, "factor"))
        self._clock = clock = StreamClock(min(clip.num_frames, max(max_count, 1)))
        self.timing = (
            Timing.by_rate(clock, rate, ending) if rate else Timing.by_factor(clock, factor, ending)
        )
        self._rate, self._ending, self._source_rate = rate, ending, clip.fps
        self._read_count = 0
        self._end_message = "the clip has ended"

    def prepare_output(self, clip: vs.VideoNode, interpolator: Interpolator, number: int) -> None:
        """Read the window of output `number`. Raise if that output lies past the last frame."""
        clock, needed = self._clock, interpolator.needs(number)
        if needed and not self._rate:  # positions count frames, so earlier ones do not matter
            self._read_count = max(self._read_count, needed[0])
        while self._read_count < clock.count and (
            not self._read_count or not needed or self._read_count <= needed[-1]
        ):
            self._read_next_frame(clip)
            needed = interpolator.needs(number)
        position = self.timing.position(number)
        if position >= clock.count or (self._ending == "trim" and position > clock.count - 1):
            raise PINetError(self._end_message)

    def get_duration(self, number: int, durations: Durations) -> Fraction:
        if self._rate:
            return 1 / self._rate
        filled = fill_missing_durations(durations, self._source_rate)
        return self.timing.output_duration(number, dict(zip(durations, filled, strict=True)))

    def _read_next_frame(self, clip: vs.VideoNode) -> None:
        clock, index = self._clock, self._read_count
        try:
            frame = clip.get_frame(index)
        except vs.Error as error:
            if not index:
                raise
            # Only the player can tell its end from a failure, so it gets this message back.
            self._end_message = str(error)
            clock.set_count(index)
            return
        if self._rate:
            previous = {index - 1: clock.duration(Fraction(index - 1))} if index else {}
            durations = {**previous, index: read_duration(frame)}
            *_, duration = fill_missing_durations(durations, self._source_rate)
            clock.append_duration(duration)
        self._read_count += 1
