"""A player's clip: no rate, a placeholder length, and frames that come once, in order."""

import runpy
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import pytest
import vapoursynth as vs
from stills import SMALL, measure_shift, render_pan
from vsclips import core, hash_frame, make_clip, read_image

from pinet_model.core.stream_clock import StreamClock

SCRIPT = Path(__file__).parents[2] / "scripts" / "mpv.vpy"
MPV_LENGTH = 134_217_727
MICROSECONDS_AT_24_FPS = [41_667] * 8


class Player:
    """Behaves as mpv's `video_in` with `buffered-frames=1`. It pans by 120 pixels a second."""

    def __init__(self, microseconds=MICROSECONDS_AT_24_FPS, size=SMALL):
        positions = [round(120e-6 * time) for time in accumulate(microseconds[:-1], initial=0)]
        props = {n: {"_DurationNum": x, "_DurationDen": 10**6} for n, x in enumerate(microseconds)}
        self.file, self.requests = make_clip(render_pan(positions, size=size), props=props), []
        blank = core.std.BlankClip(self.file, length=MPV_LENGTH, fpsnum=0)
        self.clip = core.std.FrameEval(blank, self.get_frame)
        core.std.SetVideoCache(self.clip, mode=0)

    def get_frame(self, n):
        if n != len(self.requests):
            raise RuntimeError(f"frame {n} requested out of order")
        self.requests.append(n)
        if n >= len(self.file):
            raise RuntimeError("EOF or filter EOF/reinit")
        return self.file[n]


def play_clip(clip, prefetch=4):
    """Return the frames up to the end of the file."""
    frames = []
    with pytest.raises(vs.Error, match="EOF"):
        for frame in clip.frames(prefetch=prefetch):
            frames.append(frame)
    return frames


def get_duration(frame):
    return Fraction(frame.props["_DurationNum"], frame.props["_DurationDen"])


@pytest.mark.parametrize(
    "options",
    [{"factor": 2.5}, {"fps_num": 60}, {"factor": 2, "ending": "trim", "dedup": True}],
    ids=str,
)
def test_playback_equals_the_whole_file_up_to_its_last_frame(options):
    player = Player()
    output = core.pinet.Interpolate(player.clip, model="lite", **options)
    assert not player.requests, "mpv gives black frames while the script loads"
    whole = core.pinet.Interpolate(player.file.std.AssumeFPS(fpsnum=24), model="lite", **options)
    frames = play_clip(output)
    assert list(map(hash_frame, frames)) == list(map(hash_frame, whole.frames()))
    assert sum(map(get_duration, frames)) == pytest.approx(len(whole) / whole.fps, rel=1e-4)


def test_the_look_ahead_fits_the_documented_buffer():
    player = Player(2 * MICROSECONDS_AT_24_FPS, size=(16, 16))
    output = core.pinet.Interpolate(player.clip, fps_num=60, model="lite")
    for number in range(8):
        output.get_frame(number)
        assert player.requests[-1] <= number * 24 // 60 + 5


def test_a_target_rate_follows_a_variable_rate():
    player = Player([50_000, 50_000, 150_000, 25_000, 25_000, 100_000])
    output = core.pinet.Interpolate(player.clip, fps_num=40, model="lite")
    assert len(play_clip(output)) == 16
    shifts = [measure_shift(read_image(output, n), read_image(player.file, 0))[0] for n in (11, 12)]
    assert shifts == pytest.approx([33, 36], abs=0.3)


@pytest.mark.parametrize("thread_count", [1, 16])
def test_each_frame_is_requested_once_on_any_number_of_threads(thread_count):
    previous_count, core.num_threads = core.num_threads, thread_count
    try:
        player = Player([1000] * 50, size=(16, 16))
        output = core.pinet.Interpolate(player.clip, factor=1, model="lite", detect_cuts=False)
        assert len(play_clip(output, thread_count)) == 50
    finally:
        core.num_threads = previous_count


@pytest.mark.parametrize("options", [{"factor": 24}, {"fps_num": 1000}], ids=str)
def test_a_high_factor_does_not_overflow_the_length(options):
    player = Player()
    output = core.pinet.Interpolate(player.clip, model="lite", **options)
    assert 2**30 < len(output) < 2**31
    assert hash_frame(output.get_frame(0)) == hash_frame(player.file.get_frame(0))


def test_what_needs_the_whole_clip_is_refused():
    clip = Player().clip
    with pytest.raises(vs.Error, match='cannot be "loop"'):
        core.pinet.Interpolate(clip, ending="loop")
    with pytest.raises(vs.Error, match="known length"):
        core.pinet.Interpolate(clip, timecodes="in.txt")
    with pytest.raises(vs.Error, match="no known length"):
        core.pinet.Retime(clip, times=[0.5])


def test_rounded_durations_neither_drift_nor_miss_source_frames():
    microseconds, milliseconds = StreamClock(MPV_LENGTH), StreamClock(MPV_LENGTH)
    for index in range(2400):
        microseconds.append_duration(Fraction(41_708, 10**6))
        start, stop = (round(1000 * edge / 24) for edge in (index, index + 1))
        milliseconds.append_duration(Fraction(stop - start, 1000))
    assert microseconds.time(2400) == Fraction(1001, 10)
    assert milliseconds.position(Fraction(2399, 24)) == 2399


@pytest.mark.parametrize(("container_fps", "expected_rate"), [(24.0, 60), (59.94, 0)])
def test_the_shipped_script_leaves_a_fast_enough_video_alone(container_fps, expected_rate):
    runpy.run_path(SCRIPT, {"video_in": Player().clip, "container_fps": container_fps})
    assert vs.get_output().clip.fps == expected_rate
    vs.clear_outputs()
