"""Parses the times that users give: `start`, `end` and the keypoints of `ramp`."""

import re
from fractions import Fraction
from typing import Literal, NamedTuple

from ..core.errors import PINetError
from ..core.timing import exact
from .smpte_timecode import Timecode

_NUMBER = r"(?:\d{1,12}(?:\.\d{0,20})?|\.\d{1,20})"
_CLOCK_TIME = re.compile(rf"{_NUMBER}s?|\d{{1,9}}(?::[0-5]?\d){{1,2}}(?:\.\d{{1,20}})?")
_MIN_SPEED, _MAX_SPEED = Fraction(1, 10_000), Fraction(1000)


class TimeSpec(NamedTuple):
    """A time in a source, in a unit that may depend on that source."""

    description: str
    """The option and its text, for error messages."""
    unit: Literal["seconds", "frames", "percent", "timecode"]
    value: Fraction | Timecode


def parse_time(value: str | float, name: str) -> TimeSpec:
    text = str(value).strip()
    description = f"{name} {text}"
    if _CLOCK_TIME.fullmatch(text):
        parts = reversed(text.removesuffix("s").split(":"))
        seconds = sum((Fraction(part) * 60**i for i, part in enumerate(parts)), Fraction(0))
        return TimeSpec(description, "seconds", seconds)
    if timecode := Timecode.parse(text):
        return TimeSpec(description, "timecode", timecode)
    if re.fullmatch(r"\d{1,12}f", text):
        return TimeSpec(description, "frames", Fraction(text[:-1]))
    if re.fullmatch(f"{_NUMBER}%", text):
        return TimeSpec(description, "percent", Fraction(text[:-1]))
    raise PINetError(
        f"{name} must be seconds (90.5 or 1:30.5), a timecode (00:01:30:12), "
        f"a frame from 0 (2172f) or a percentage (50%), not {text!r}"
    )


def parse_ramp(text: str) -> list[tuple[TimeSpec, Fraction]]:
    """Return the time and the speed of each keypoint of `TIME=SPEED,TIME=SPEED,...`."""
    items = [item.split("=") for item in text.split(",")]
    if len(items) < 2 or any(len(item) != 2 for item in items):
        raise PINetError(
            f"ramp must be two or more TIME=SPEED pairs, such as 1=1,2=1/8,3=1, not {text!r}"
        )
    keypoints = [
        (parse_time(time, "ramp time"), exact(speed, "a ramp's speed")) for time, speed in items
    ]
    for (time, speed), (_, speed_text) in zip(keypoints, items, strict=True):
        if not _MIN_SPEED <= speed <= _MAX_SPEED:
            raise PINetError(
                f"the speed at {time.description} must be from {_MIN_SPEED} to {_MAX_SPEED}, "
                f"not {speed_text.strip()}"
            )
    return keypoints
