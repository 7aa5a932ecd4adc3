"""The clock of a clip whose frames state their own durations, and are expensive to read.

The rate that such a clip states is nominal: source filters report a mean, or the usual rate.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from .errors import PINetError
from .timing import Clock

Durations = Mapping[int, Fraction | None]
"""Seconds by frame index, in playing order. None where a frame states no duration."""

_TICK = Fraction(1, 1000)
"""The coarsest common time base: Matroska and FLV round timestamps to milliseconds."""
_MAX_DRIFT_TICKS = 2
"""Rounding shifts a run of frames by up to one tick, and a splice by one more."""
_SCALES = sorted({Fraction(p, q) for p in range(1, 7) for q in range(1, 9)} - {1})
"""The factors by which selecting or interleaving frames commonly multiplies their durations."""
_MAX_UNSCALED_RATE = 60
"""Above this rate a tick is so much of a frame that variable durations would pass as rescaled."""
_MAX_SCAN_PIXELS, _MIN_FRAME_PIXELS = 2 * 10**9, 10**5
"""A clip of up to this many pixels is read whole, in seconds. A smaller frame is no cheaper."""
_SEEK_FRAME_COUNT = 250
"""The frames that a seek may decode: x264's keyframe interval."""
_MIN_RUN_COUNT, _MAX_RUN_COUNT, _RUN_LENGTH = 3, 16, 8
"""A longer clip is sampled in evenly spaced runs of consecutive frames."""
_REMEDY = "Give timecodes (bs.VideoSource's own timecodes argument writes the file)"


def get_rounding_tolerance(tick: Fraction, period: Fraction) -> Fraction:
    """Return how far from `period` a duration can be if timestamps are rounded to `tick`."""
    return min(tick, period / 4)


def find_unrounded_error[T: (int, Fraction)](errors: Iterable[T], tolerance: T) -> int | None:
    """Return the index of the first of consecutive frames' duration errors that is not rounding."""
    drift = tolerance * 0
    for index, error in enumerate(errors):
        drift += error
        if abs(error) > tolerance or abs(drift) > _MAX_DRIFT_TICKS * tolerance:
            return index
    return None


@dataclass(frozen=True)
class ConstantRate:
    """A frame rate, and the durations that rounded timestamps give at that rate."""

    rate: Fraction
    scale: Fraction = Fraction(1)
    """The factor by which a filter has multiplied the durations after they were rounded."""

    def find_mismatch(self, durations: Durations) -> int | None:
        """Return the index of the first frame whose duration rounding does not explain."""
        period = 1 / self.rate
        tick = get_rounding_tolerance(self.scale * _TICK, period)
        known = [(index, duration) for index, duration in durations.items() if duration is not None]
        if self.scale != 1:  # the errors of selected frames do not cancel
            return next(
                (i for i, x in known if x != period and (abs(x - period) >= tick or x % tick)), None
            )
        for _, group in groupby(enumerate(known), lambda item: item[1][0] - item[0]):
            indices, run = zip(*(item for _, item in group), strict=True)
            if (offset := find_unrounded_error((x - period for x in run), tick)) is not None:
                return int(indices[offset])
        return None

    def check_durations(self, durations: Durations) -> None:
        if (index := self.find_mismatch(durations)) is not None:
            raise PINetError(
                f"the frame rate varies: frame {index} lasts {durations[index]} s, but the frames "
                f"sampled from this long clip have the constant rate {self.rate}. {_REMEDY}, or "
                "use std.AssumeFPS to ignore the frames' durations"
            )


class RateVerifier:
    """Checks an assumed rate against the frames that outputs read, and those that seeks skip."""

    def __init__(
        self, assumed: ConstantRate, frame_pixels: int, warn: Callable[[str], None]
    ) -> None:
        self._assumed, self._max_scan_count = assumed, _get_max_scan_count(frame_pixels)
        self._warn, self._has_warned = warn, False
        self._covered_count = 0
        """Every frame before this index has been checked, or is in a requested window."""
        self._mismatches: dict[int, Durations] = {}
        """The durations that failed, by the index of the first frame that does not fit."""

    def check_durations(self, durations: Durations) -> None:
        if (index := self._assumed.find_mismatch(durations)) is not None:
            self._mismatches[index] = durations
            self._assumed.check_durations(durations)

    def check_skipped(
        self, window: Sequence[int], read_duration: Callable[[int], Fraction | None]
    ) -> None:
        """Raise if a frame before `window` does not fit. Call it from one thread at a time."""
        for index, durations in sorted(self._mismatches.copy().items()):
            if index <= window[-1]:
                self._assumed.check_durations(durations)
        # A loop's window wraps round either end of the clip.
        skipped = range(self._covered_count, min(window[0], window[-1]))
        if len(skipped) <= self._max_scan_count:
            self.check_durations({index: read_duration(index) for index in skipped})
            self._covered_count = max(self._covered_count, window[-1] + 1)
        elif not self._has_warned:
            self._has_warned = True
            self._warn(
                f"a seek skipped {len(skipped):,} frames, which are assumed to have the constant "
                f"rate {self._assumed.rate}. A dropped frame among them would shift the output. "
                f"{_REMEDY} to rule that out"
            )


def _get_max_scan_count(frame_pixels: int) -> int:
    return _MAX_SCAN_PIXELS // max(frame_pixels, _MIN_FRAME_PIXELS)


def probe_clock(
    read_durations: Callable[[range], Sequence[Fraction | None]],
    frame_count: int,
    frame_pixels: int,
    nominal_rate: Fraction,
) -> tuple[Clock, ConstantRate | None]:
    """Return a clip's clock. `nominal_rate` is 0 if the clip states none.

    If only a sample of the frames was read, also return the rate that the clock assumes. The
    caller must then pass its requests to a `RateVerifier`.
    """

    def read_runs(*runs: range) -> Durations:
        return {i: x for run in runs for i, x in zip(run, read_durations(run), strict=True)}

    max_scan_count = _get_max_scan_count(frame_pixels)
    run_count = min(max(max_scan_count // _SEEK_FRAME_COUNT, _MIN_RUN_COUNT), _MAX_RUN_COUNT)
    if nominal_rate and frame_count > max_scan_count:
        starts = [i * (frame_count - _RUN_LENGTH) // (run_count - 1) for i in range(run_count)]
        sample = read_runs(*(range(start, start + _RUN_LENGTH) for start in starts))
        if assumed := _find_constant_rate(sample, nominal_rate, frame_count):
            return Clock.steady(frame_count, assumed.rate), assumed

    durations = read_runs(range(frame_count))
    filled = list(fill_missing_durations(durations, nominal_rate))
    rate = nominal_rate or frame_count / sum(filled, Fraction())
    if constant := _find_constant_rate(durations, rate, frame_count):
        return Clock.steady(frame_count, constant.rate), None
    return Clock.from_durations(filled), None


def _find_constant_rate(
    durations: Durations, nominal_rate: Fraction, frame_count: int
) -> ConstantRate | None:
    if set(durations.values()) <= {None, 1 / nominal_rate}:
        return ConstantRate(nominal_rate)
    candidates = []
    if rate := find_standard_rate(nominal_rate, frame_count):
        candidates.append(ConstantRate(rate))
    # In a sample, rounding hides the small differences that a non-standard mean rate comes from.
    if len(durations) == frame_count:
        candidates.append(ConstantRate(nominal_rate))
    for scale in _SCALES:
        rate = find_standard_rate(nominal_rate * scale, frame_count)
        if rate == nominal_rate * scale <= _MAX_UNSCALED_RATE:
            candidates.append(ConstantRate(nominal_rate, scale))
    return next((x for x in candidates if x.find_mismatch(durations) is None), None)


def find_standard_rate(rate: Fraction, frame_count: int) -> Fraction | None:
    """Return the multiple of 1/2 or 1000/1001 that is within half a frame of `rate` over a clip."""
    multiples = [round(rate / unit) * unit for unit in (Fraction(1, 2), Fraction(1000, 1001))]
    nearest = min(multiples, key=lambda multiple: abs(multiple - rate))
    return nearest if 2 * frame_count * abs(nearest - rate) < rate else None


def fill_missing_durations(durations: Durations, nominal_rate: Fraction) -> Iterator[Fraction]:
    """A file's last frame has no duration: it lasts as long as the one before."""
    for index, duration in durations.items():
        if known := duration or durations.get(index - 1):
            yield known
        elif nominal_rate:
            yield 1 / nominal_rate
        else:
            raise PINetError(
                f"the clip has no rate, and frame {index} has no duration: "
                "give timecodes, or use std.AssumeFPS"
            )
