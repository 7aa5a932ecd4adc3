"""SMPTE timecodes: as frame counts, and for the first frame of a result at its frame rate."""

import math
import re
from fractions import Fraction
from typing import NamedTuple, Self

from av.container import InputContainer

_TIMECODE = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d)([:;.])(\d{1,9})")
_DROP_FRAME_RATE = Fraction(30000, 1001)
_MAX_TRACK_RATE = 255
"""A QuickTime timecode track stores its rate in one byte."""


def _count_dropped_labels(minutes: int, rate: Fraction) -> int:
    """Drop-frame timecode skips labels at the start of each minute but every tenth."""
    per_minute = 2 * int(rate / _DROP_FRAME_RATE) if rate % _DROP_FRAME_RATE == 0 else 0
    return per_minute * (minutes - minutes // 10)


class Timecode(NamedTuple):
    seconds: int
    frame: int
    is_drop_frame: bool = False

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (match := _TIMECODE.fullmatch(text)):
            return None
        seconds = 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
        return cls(seconds, int(match[5]), match[4] != ":")

    @classmethod
    def from_frame_index(cls, index: int, rate: Fraction, is_drop_frame: bool) -> Self:
        nominal_rate, label = max(round(rate), 1), index
        while is_drop_frame:
            previous = label
            label = index + _count_dropped_labels(previous // nominal_rate // 60, rate)
            if label == previous:
                break
        return cls(*divmod(label, nominal_rate), is_drop_frame)

    def get_frame_index(self, rate: Fraction) -> int:
        dropped_count = self.is_drop_frame * _count_dropped_labels(self.seconds // 60, rate)
        return self.seconds * max(round(rate), 1) + self.frame - dropped_count

    def __str__(self) -> str:
        clock = f"{self.seconds // 3600:02d}:{self.seconds // 60 % 60:02d}:{self.seconds % 60:02d}"
        return f"{clock}{';' if self.is_drop_frame else ':'}{self.frame:02d}"


def find_timecode(source: InputContainer) -> str | None:
    for metadata in (*(stream.metadata for stream in source.streams), source.metadata):
        for key, value in metadata.items():
            if key.lower() == "timecode":
                return value
    return None


def convert_timecode(
    text: str,
    source_rate: Fraction,
    rate: Fraction,
    *,
    as_track: bool,
    offset: Fraction = Fraction(0),
) -> str | None:
    """Return the timecode `offset` seconds after `text`, with its frame field counted at `rate`.

    Return None if it cannot be stored.
    """
    timecode, nominal_rate = Timecode.parse(text), round(rate)
    if not timecode or nominal_rate < 1 or (as_track and nominal_rate > _MAX_TRACK_RATE):
        return None
    position = timecode.get_frame_index(source_rate) + offset * source_rate
    timecode = Timecode.from_frame_index(math.floor(position), source_rate, timecode.is_drop_frame)
    frame = (timecode.frame + position % 1) * nominal_rate // max(round(source_rate), 1)
    is_drop_frame = timecode.is_drop_frame and rate % _DROP_FRAME_RATE == 0
    return str(Timecode(timecode.seconds, frame, is_drop_frame))
