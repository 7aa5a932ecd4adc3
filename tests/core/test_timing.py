from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinet_model import Clock, PINetError, Timing, read_timecodes

counts = st.integers(1, 50)
ratios = st.fractions(Fraction(1, 4), 30, max_denominator=50)
durations = st.lists(
    st.fractions(Fraction(1, 100), 1, max_denominator=100), min_size=1, max_size=12
)


def list_positions(timing):
    return [timing.position(k) for k in range(timing.length)]


@given(counts, ratios)
def test_holding_keeps_the_duration_within_a_frame(count, factor):
    timing = Timing.by_factor(count, factor)
    assert 0 <= timing.length - count * factor < 1
    assert timing.position(timing.length - 1) < count


@given(counts, ratios)
def test_trimming_stops_at_the_last_source_frame(count, factor):
    timing = Timing.by_factor(count, factor, "trim")
    assert timing.position(timing.length - 1) <= count - 1 < timing.position(timing.length)


@given(durations, ratios)
def test_a_target_rate_shows_evenly_spaced_moments(lengths, rate):
    clock = Clock.from_durations(lengths)
    timing = Timing.by_rate(clock, rate)
    assert [clock.time(p) for p in list_positions(timing)] == [
        k / rate for k in range(timing.length)
    ]
    assert 0 <= timing.length - sum(lengths) * rate < 1


@given(durations, st.integers(1, 24))
def test_a_factor_divides_each_frames_own_duration(lengths, factor):
    timing = Timing.by_factor(Clock.from_durations(lengths), factor)
    output = [timing.output_duration(k) for k in range(timing.length)]
    assert output == [length / factor for length in lengths for _ in range(factor)]


@given(
    st.lists(
        st.tuples(st.integers(0, 30), st.fractions(Fraction(1, 10), 3, max_denominator=10)),
        min_size=2,
        max_size=4,
        unique_by=lambda knot: knot[0],
    )
)
def test_a_ramp_stays_in_the_clip_and_within_its_speeds(knots):
    frames, speeds = zip(*knots, strict=True)
    positions = list_positions(Timing.ramp(31, frames, speeds))
    assert positions[0] == frames[0]
    assert abs(positions[-1] - frames[-1]) <= max(speeds)
    assert min(frames) <= min(positions) <= max(positions) <= max(frames)
    assert all(abs(b - a) <= max(speeds) for a, b in pairwise(positions))


def test_a_ramp_changes_speed_evenly():
    positions = list_positions(Timing.ramp(20, [0, 10], [1, 0.25]))
    steps = [b - a for a, b in pairwise(positions)]
    assert (len(positions), positions[-1]) == (17, 10)
    assert {b - a for a, b in pairwise(steps)} == {Fraction(-3, 64)}


@pytest.mark.parametrize(
    ("written", "meant"),
    [(2.4, Fraction(12, 5)), (60000 / 24024, Fraction(2500, 1001)), ("5/2", Fraction(5, 2))],
)
def test_numbers_are_read_as_they_were_meant(written, meant):
    assert Timing.by_factor(3, written).position(1) == 1 / meant


@pytest.mark.parametrize("factor", [0, -1, float("nan"), float("inf"), "fast", "1/0", 1e300])
def test_impossible_factors_are_refused(factor):
    with pytest.raises(PINetError):
        Timing.by_factor(3, factor)


@pytest.mark.parametrize(
    "text",
    [
        "# timestamp format v2\n0\n200\n900\n",
        "\ufeff# timecode format v2\r\n0.000\r\n200.0\r\n\r\n900\r\n",
        "50\n250\n950\n1650",
    ],
)
def test_timecodes_as_tools_write_them(tmp_path, text):
    (file := tmp_path / "times.txt").write_bytes(text.encode())
    assert read_timecodes(file, 3).edges == [0, Fraction(1, 5), Fraction(9, 10), Fraction(8, 5)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0\n100\n", "2 timestamps"),
        (b"0\n100\n100\n", "frame 1"),
        (b"0\n1,5\n3\n", "line 2"),
        (b"# timecode format v1\nAssume 25\n", "v1"),
        ("0\n1\n2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_timecodes_name_the_cause(tmp_path, content, cause):
    (file := tmp_path / "times.txt").write_bytes(content)
    with pytest.raises(PINetError, match=cause):
        read_timecodes(file, 3)
