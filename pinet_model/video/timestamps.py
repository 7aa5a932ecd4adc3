"""From the rounded, sometimes repeated timestamps of a file to the clock that they stand for."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby, pairwise

from ..core.durations import find_unrounded_error, get_rounding_tolerance
from ..core.timing import Clock

_FILM_RATES = (Fraction(24000, 1001), Fraction(24))
_MAX_PULLDOWN_DRIFT = Fraction(1, 100)
"""In seconds, over the whole source."""


def create_clock(
    timestamps: Sequence[int], last_duration: int, time_base: Fraction, rates: Sequence[Fraction]
) -> Clock:
    """`timestamps` and the `last_duration` count ticks. `rates` are what the file claims."""
    ordered = sorted(timestamps)
    for rate in rates:
        period = 1 / (rate * time_base)
        # Matroska rounds to milliseconds: 17, 16, 17 is a steady 60 frames per second.
        tolerance = get_rounding_tolerance(Fraction(1), period)
        # Integer multiples of 1 / `scale` ticks, as fractions would be slow on a long file.
        scale, scaled_period = 4 * period.denominator, 4 * period.numerator
        errors = ((b - a) * scale - scaled_period for a, b in pairwise(ordered))
        is_rounded = find_unrounded_error(errors, int(tolerance * scale)) is None
        if is_rounded and last_duration < 2 * period:
            return Clock.steady(len(timestamps), rate)
    runs = [(timestamp, len(list(run))) for timestamp, run in groupby(ordered)]
    spans = [b - a for (a, _), (b, _) in pairwise(runs)]
    spans.append(last_duration or (spans[-1] if spans else 1))
    return Clock.from_durations(
        [
            span * time_base / count
            for span, (_, count) in zip(spans, runs, strict=True)
            for _ in range(count)
        ]
    )


def remove_soft_pulldown(clock: Clock, field_counts: Sequence[int]) -> Clock:
    """Even out `clock` where flags show film frames for three and two fields in turn, as on DVD."""
    if clock.edges is None or 3 not in field_counts:
        return clock
    edges = list(clock.edges)
    if len(field_counts) > 3 and all({a, b} == {2, 3} for a, b in pairwise(field_counts)):
        # Without the last frame, whose timestamp FFmpeg has to guess in a raw stream.
        duration, field_count = edges[-3], sum(field_counts[:-2])
        drift, rate = min((abs(duration - 2 * field_count / (5 * r)), r) for r in _FILM_RATES)
        if drift < _MAX_PULLDOWN_DRIFT:
            return Clock.steady(clock.count, rate)
    for index, counts in enumerate(pairwise(field_counts), 1):
        if counts == (3, 2):
            edges[index] -= (edges[index] - edges[index - 1]) / 6
    return Clock(clock.count, edges=edges)
