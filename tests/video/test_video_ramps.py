"""Speed ramps, and the audio that follows them."""

from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from video_files import (
    PASSTHROUGH,
    assert_refused,
    decode_audio,
    decode_frames,
    encode_video,
    read_timestamps,
)

from pinet_model.core.ramps import SpeedRamp
from pinet_model.video import Settings, interpolate_video

RATE, FLASH_FRAMES = 25, [5, 20, 30, 40, 55]
RAMP = "0.4=1,1=1/8,1.4=1/8,2=1"


def create_source(file, expression):
    frames = np.full((60, 16, 16, 3), 40, np.uint8)
    frames[FLASH_FRAMES] = 200
    audio = "-f", "lavfi", "-i", f"aevalsrc='{expression}':s=48000:d=2.4", "-c:a", "pcm_s16le"
    return encode_video(file, frames, *audio, "-c:v", "ffv1", rate=RATE)


def measure_frequency(samples):
    spectrum = abs(np.fft.rfft(samples * np.hanning(len(samples)), 480_000))
    return spectrum.argmax() / 10


@given(
    st.lists(st.tuples(*[st.fractions(Fraction(1, 16), 8, max_denominator=16)] * 2), min_size=1),
    st.fractions(-5, 50, max_denominator=100),
)
def test_output_time_inverts_source_time(keypoints, time):
    distances, speeds = zip(*keypoints, strict=True)
    ramp = SpeedRamp(list(accumulate(distances)), speeds)
    assert ramp.get_output_time(ramp.get_source_time(time)) == pytest.approx(time, abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"ramp": RAMP}, {"ramp": RAMP, "keep_pitch": True}, {"ramp": RAMP, "start": 1, "end": 2}],
    ids=["tape", "keep pitch", "range"],
)
def test_clicks_stay_with_flashes(options, tmp_path):
    clicks = "+".join(f"lt(abs(t-{index / RATE}),0.002)" for index in FLASH_FRAMES)
    source = create_source(tmp_path / "in.mkv", f"0.8*sin(2*PI*3000*t)*({clicks})")
    result = tmp_path / "out.mp4"
    interpolate_video(source, result, Settings(model="lite", detect_cuts=False, **options))
    levels = decode_frames(result, 16, 16).mean((1, 2, 3))
    assert read_timestamps(result) == [Fraction(index, RATE) for index in range(len(levels))]
    is_peak = (levels[1:-1] > levels[:-2]) & (levels[1:-1] >= levels[2:]) & (levels[1:-1] > 100)
    flash_times = (1 + np.flatnonzero(is_peak)) / RATE
    assert len(flash_times) == (2 if "start" in options else len(FLASH_FRAMES))
    energy = np.square(decode_audio(result))
    times = np.arange(len(energy)) / 48000
    assert times[-1] == pytest.approx(len(levels) / RATE, abs=1.5 / RATE)
    nearest = abs(times[:, None] - flash_times).argmin(1)
    click_times = np.bincount(nearest, energy * times) / np.bincount(nearest, energy)
    assert click_times == pytest.approx(flash_times, abs=1 / RATE)


@pytest.mark.parametrize("options", [{"ramp": RAMP}, {"slow": 3}, {"slow": 0.4}])
def test_keep_pitch_keeps_a_tone(options, tmp_path):
    source = create_source(tmp_path / "in.mkv", "0.5*sin(2*PI*440*t)")
    settings = Settings(model="lite", fps="5", keep_pitch=True, detect_cuts=False, **options)
    interpolate_video(source, tmp_path / "out.mp4", settings)
    samples = decode_audio(tmp_path / "out.mp4")
    assert len(samples) / 48000 == pytest.approx(
        len(read_timestamps(tmp_path / "out.mp4")) / 5, abs=0.25
    )
    windows = samples[: len(samples) // 12000 * 12000].reshape(-1, 12000)
    assert [measure_frequency(x) for x in windows] == pytest.approx([440] * len(windows), rel=0.01)
    assert windows.std(1) == pytest.approx(0.5 / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize("slow", [0.25, 8])
def test_keep_pitch_stays_in_sync_at_a_constant_speed(slow, tmp_path):
    source = create_source(tmp_path / "in.mkv", "sin(2*PI*4000*t)*between(t,0.5,0.6)")
    settings = replace(PASSTHROUGH, slow=slow, keep_pitch=True)
    interpolate_video(source, tmp_path / "out.nut", settings)
    samples = decode_audio(tmp_path / "out.nut")
    source_times = np.flatnonzero(abs(samples) > 0.3) / 48000 / slow
    assert source_times.mean() == pytest.approx(0.55, abs=0.008 / min(slow, 1))
    assert len(samples) / 48000 == pytest.approx(2.4 * slow, abs=0.001)


def test_the_pitch_follows_the_speed_by_default(tmp_path):
    source = create_source(tmp_path / "in.mkv", "0.5*sin(2*PI*4000*t)")
    settings = Settings(model="lite", fps="5", ramp=RAMP, detect_cuts=False)
    interpolate_video(source, tmp_path / "out.mp4", settings)
    samples = decode_audio(tmp_path / "out.mp4")
    frequencies = [measure_frequency(samples[start:][:12000]) for start in (0, 3 * 48000)]
    assert frequencies == pytest.approx([4000, 500], rel=0.002)


@pytest.mark.parametrize(
    ("ramp", "cause"),
    [
        ("1=1", "two or more"),
        ("0:1,1:2", "TIME=SPEED"),
        ("0=1,x=1", "ramp time must be"),
        ("0=1,1=0", "speed at ramp time 1"),
        ("0=1,1=nan", "finite"),
        ("0=1,1=1e308/1e-5", "speed at ramp time 1"),
        ("0.2=1,2f=2", "must be later"),
    ],
)
def test_a_bad_ramp_is_refused(ramp, cause, plain_video, tmp_path):
    assert_refused(plain_video, tmp_path / "out.mp4", cause, Settings(model="lite", ramp=ramp))
