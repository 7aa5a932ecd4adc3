"""The clock of a clip, from its frames' durations and its nominal rate."""

from fractions import Fraction
from itertools import pairwise

import pytest

from pinet_model import Clock, PINetError, Timing
from pinet_model.core.durations import ConstantRate, probe_clock

FILM, NTSC = Fraction(24000, 1001), Fraction(30000, 1001)
HD_PIXELS = 1920 * 1080


def make_durations(*sections):
    """Return the durations of (frame count, rate) sections in a file of millisecond timestamps."""
    times = [0.0]
    for frame_count, rate in sections:
        start, period = times[-1], float(1000 / Fraction(rate))
        times += [start + (index + 1) * period for index in range(frame_count)]
    return [*(Fraction(round(b) - round(a), 1000) for a, b in pairwise(times[:-1])), None]


def probe_durations(durations, nominal_rate):
    """Return the clock, the assumed rate and the number of frames read."""
    indices = []

    def read_durations(run):
        indices.extend(run)
        return durations[run.start : run.stop]

    result = probe_clock(read_durations, len(durations), HD_PIXELS, Fraction(nominal_rate))
    return *result, len(indices)


def get_mean_rate(durations):
    return (len(durations) - 1) / sum(durations[:-1])


@pytest.mark.parametrize("rate", [FILM, NTSC, Fraction(25, 2), 15, 30, 2 * NTSC, 144, 240])
@pytest.mark.parametrize("frame_count", [200, 5000])
@pytest.mark.parametrize("states_mean", [False, True])
def test_rounded_timestamps_are_constant(rate, frame_count, states_mean):
    durations = make_durations((frame_count, rate))
    nominal_rate = get_mean_rate(durations) if states_mean else rate
    clock, _, read_count = probe_durations(durations, nominal_rate)
    assert clock.edges is None and read_count <= 200
    assert clock.rate == rate or (states_mean and frame_count == 200 and rate > 60)


@pytest.mark.parametrize(("rate", "step"), [(30, 3), (60, 2), (FILM, 2)])
@pytest.mark.parametrize("frame_count", [300, 6000])
def test_every_nth_frame_of_rounded_timestamps_is_constant(rate, step, frame_count):
    durations = [step * duration for duration in make_durations((frame_count, rate))[:-1:step]]
    clock, *_ = probe_durations(durations, Fraction(rate) / step)
    assert clock == Clock.steady(len(durations), Fraction(rate) / step)


@pytest.mark.parametrize(
    ("sections", "nominal_rate"),
    [
        ([(400, 30), (1, 15), (400, 30)], 30),
        ([(300, 30), (300, NTSC)], 30),
        ([(2000, 30), (1000, 24)], 30),
        ([(2200, 30), (100, 10), (2200, 30)], None),
        ([(50, 25), (50, 24)], 0),
    ],
    ids=["dropped frame", "0.1% slower", "sampled section", "mean rate", "no rate"],
)
def test_variable_durations_are_followed(sections, nominal_rate):
    durations = make_durations(*sections)
    rate = get_mean_rate(durations) if nominal_rate is None else nominal_rate
    clock, assumed_rate, _ = probe_durations(durations, rate)
    assert assumed_rate is None
    assert clock == Clock.from_durations([*durations[:-1], durations[-2]])


def test_a_variation_outside_the_sample_is_an_error_when_read():
    durations = make_durations((2200, 30), (1, 15), (3000, 30))
    _, assumed_rate, _ = probe_durations(durations, 30)
    assumed_rate.check_durations(dict(enumerate(durations[:2200])))
    with pytest.raises(PINetError, match=r"frame 2200 .*timecodes.*AssumeFPS"):
        assumed_rate.check_durations(dict(enumerate(durations)))


def test_errors_under_a_millisecond_must_not_accumulate():
    durations = dict.fromkeys(range(8), Fraction(34, 1000))
    assert ConstantRate(Fraction(30)).find_mismatch(durations) == 3


def test_a_clip_without_durations_needs_a_rate():
    assert probe_durations([None] * 3, 25)[0] == Clock.steady(3, 25)
    with pytest.raises(PINetError, match=r"frame 0 has no duration.*AssumeFPS"):
        probe_durations([None] * 3, 0)


def test_a_fractional_factor_keeps_the_sum_of_the_frames_own_durations():
    durations = dict(enumerate([Fraction(1, 10), Fraction(1, 50)] * 2))
    timing = Timing.by_factor(Clock.steady(4, 30), 2.5)
    total = sum(timing.output_duration(number, durations) for number in range(timing.length))
    assert total == sum(durations.values())
