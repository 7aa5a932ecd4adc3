"""Resolves a job's rate, speed and range against its source, into the frames of the result."""

from bisect import bisect_left
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from ..core.errors import PINetError
from ..core.ramps import SpeedRamp
from ..core.timing import Timing, positive
from .probe import Video
from .settings import Settings
from .smpte_timecode import Timecode
from .time_specs import TimeSpec, parse_ramp, parse_time

_SNAP_SECONDS = Fraction(1, 2000)
"""Players and Matroska round a frame's time to milliseconds."""


@dataclass(frozen=True)
class Edit:
    """Times are in seconds from the source's first frame."""

    timing: Timing
    """Of the whole source, so that a range has the frames of a whole run."""
    outputs: range
    """The outputs of `timing` that the result consists of."""
    ramp: SpeedRamp
    rate: Fraction | None
    """The result's frame rate, or None if it varies."""
    keep_pitch: bool = False

    @property
    def start(self) -> Fraction | None:
        """The source time at which the result starts, or None if nothing before it is cut."""
        return self.get_source_time(0) if self.outputs.start else None

    @property
    def end(self) -> Fraction | None:
        """The source time at which the result ends, or None if nothing after it is cut."""
        is_cut = self.outputs.stop < self.timing.length
        return self.get_source_time(len(self.outputs)) if is_cut else None

    @property
    def is_range(self) -> bool:
        return len(self.outputs) < self.timing.length

    def get_source_time(self, number: int) -> Fraction:
        """Return the time that frame `number` of the result shows."""
        return self.timing.clock.time(self.timing.position(self.outputs.start + number))


def create_edit(video: Video, settings: Settings) -> Edit:
    clock, time_scale = video.clock, settings.time_scale
    mean_rate = clock.count / clock.time(clock.count)
    if settings.fps is None:
        rate = mean_rate * settings.get_factor() / time_scale
    else:
        rate = positive(settings.fps, "fps")
    if settings.ramp is None:
        ramp, timing = SpeedRamp([Fraction(0)], [1 / time_scale]), settings.create_timing(clock)
    else:
        ramp = _create_ramp(video, settings.ramp, time_scale)
        timing = Timing.by_speed(clock, ramp, rate, settings.ending)
    is_constant_rate = clock.edges is None or settings.fps or settings.ramp
    outputs = _select_outputs(video, settings, timing)
    return Edit(timing, outputs, ramp, rate if is_constant_rate else None, settings.keep_pitch)


def _create_ramp(video: Video, text: str, time_scale: Fraction) -> SpeedRamp:
    keypoints = [(spec, _resolve_time(spec, video), speed) for spec, speed in parse_ramp(text)]
    for (spec, time, _), (next_spec, next_time, _) in pairwise(keypoints):
        if next_time <= time:
            raise PINetError(f"{next_spec.description} must be later than {spec.description}")
    speeds = {Fraction(0): keypoints[0][2]} | {time: speed for _, time, speed in keypoints}
    return SpeedRamp(list(speeds), [speed / time_scale for speed in speeds.values()])


def _select_outputs(video: Video, settings: Settings, timing: Timing) -> range:
    def find_output(value: str | float, name: str) -> int:
        position = video.clock.position(_resolve_time(parse_time(value, name), video))
        return bisect_left(range(timing.length), position, key=timing.position)

    start = 0 if settings.start is None else find_output(settings.start, "start")
    stop = timing.length if settings.end is None else find_output(settings.end, "end")
    if start == timing.length:
        duration = float(video.clock.time(video.clock.count))
        raise PINetError(
            f"start {settings.start} is past the last frame: the source lasts {duration:.3f} s"
        )
    if start >= stop:
        raise PINetError(
            f"there is no frame from start {settings.start or 0} to before end {settings.end}"
        )
    return range(start, stop)


def _resolve_time(spec: TimeSpec, video: Video) -> Fraction:
    """Return seconds from the first frame. Frames and timecodes count the stored frames."""
    clock, stored_clock = video.clock, video.stored_clock or video.clock
    if isinstance(spec.value, Timecode):
        seconds = _resolve_timecode(spec.value, spec.description, video)
    elif spec.unit == "frames":
        seconds = stored_clock.time(spec.value)
    elif spec.unit == "percent":
        seconds = spec.value / 100 * clock.time(clock.count)
    else:
        seconds = spec.value
    nearest = clock.time(round(clock.position(seconds)))
    return nearest if abs(nearest - seconds) <= _SNAP_SECONDS else seconds


def _resolve_timecode(timecode: Timecode, description: str, video: Video) -> Fraction:
    clock = video.stored_clock or video.clock
    rate = clock.rate if clock.edges is None else video.nominal_rate
    first = Timecode.parse(video.timecode or "") or Timecode(0, 0, timecode.is_drop_frame)
    if timecode.frame >= max(round(rate), 1):
        raise PINetError(f"{description} has too large a frame field for {float(rate):g} fps")
    timecode = timecode._replace(is_drop_frame=first.is_drop_frame)
    if (index := timecode.get_frame_index(rate) - first.get_frame_index(rate)) < 0:
        raise PINetError(f"{description} is before the source's first timecode, {first}")
    return index / rate
