"""Frames, audio and subtitles appear at the right times."""

from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from video_files import (
    BEEP,
    BEEP_AT,
    PASSTHROUGH,
    compute_psnr,
    create_pan,
    create_steady_pan,
    decode_frames,
    encode_video,
    find_beep_time,
    read_streams,
    read_timestamps,
    run_ffmpeg,
    run_ffprobe,
)

from pinet_model import PINetError
from pinet_model.video import Encoding, Settings, interpolate_video
from pinet_model.video.probe import probe_video
from pinet_model.video.reader import Reader
from pinet_model.video.timestamps import create_clock

pytestmark = pytest.mark.usefixtures("lite_by_default")


def create_static_frames(count):
    """The network has little to do."""
    return create_pan([0] * count)


@pytest.mark.parametrize(
    ("settings", "count", "rate"),
    [
        (Settings(), 6, 20),
        (Settings(factor=24), 72, 240),
        (Settings(factor=24, ending="trim"), 49, 240),
        (Settings(factor=2.5), 8, 25),
        (Settings(fps="60000/1001"), 18, Fraction(60000, 1001)),
        (Settings(slow=4), 12, 10),
        (Settings(slow=4, fps="30"), 36, 30),
        (Settings(slow=4, factor=24, ending="loop"), 72, 60),
        (Settings(source_fps="5"), 6, 10),
    ],
)
def test_length_and_rate(settings, count, rate, tmp_path):
    interpolate_video(
        encode_video(tmp_path / "in.mkv", create_static_frames(3)), tmp_path / "out.mp4", settings
    )
    assert read_timestamps(tmp_path / "out.mp4") == [Fraction(k) / rate for k in range(count)]
    assert float(read_streams(tmp_path / "out.mp4")[0]["duration"]) == pytest.approx(
        count / rate, abs=2e-3
    )


def test_milliseconds_of_a_long_film_give_its_exact_rate():
    rate, tick = Fraction(24000, 1001), Fraction(1, 1000)
    timestamps = [round(i * 1001 / 24) for i in range(200_000)]
    clock = create_clock(timestamps, 42, tick, [Fraction(24), rate])
    assert (clock.rate, clock.edges) == (rate, None)


def test_repeated_timestamps_divide_their_interval():
    clock = create_clock([0, 40, 40, 100], 0, Fraction(1, 1000), [Fraction(25)])
    assert [edge * 1000 for edge in clock.edges] == [0, 40, 70, 100, 160]


@pytest.fixture(scope="module")
def variable_rate_video(tmp_path_factory):
    """Steady motion of 20 pixels a second, sampled at 0, 0.2, 0.9 and 1 s."""
    keep = "select='eq(n,0)+eq(n,2)+gte(n,9)'"
    file = tmp_path_factory.mktemp("uneven") / "in.mkv"
    return encode_video(
        file, create_pan(range(0, 21, 2)), "-vf", keep, "-vsync", "passthrough", "-c:v", "ffv1"
    )


def test_a_factor_divides_each_frame_of_a_variable_rate(variable_rate_video, tmp_path):
    interpolate_video(variable_rate_video, tmp_path / "out.mp4")
    assert [t * 100 for t in read_timestamps(tmp_path / "out.mp4")] == [
        0,
        10,
        20,
        55,
        90,
        95,
        100,
        105,
    ]
    assert float(read_streams(tmp_path / "out.mp4")[0]["duration"]) == pytest.approx(1.1)


def test_fps_resamples_a_variable_rate(variable_rate_video, tmp_path):
    interpolate_video(
        variable_rate_video, tmp_path / "out.mp4", Settings(fps="10", detect_cuts=False)
    )
    expected_frames = create_pan(range(0, 21, 2))
    nearest = [
        np.argmax([compute_psnr(f, t) for t in expected_frames])
        for f in decode_frames(tmp_path / "out.mp4")
    ]
    assert nearest == list(range(11))


def test_timecodes_replace_the_times_and_close_frames_stay_apart(tmp_path):
    (tmp_path / "times.txt").write_text("# timestamp format v2\n0\n0.2\n500\n600\n")
    source = encode_video(tmp_path / "in.mp4", create_static_frames(3))
    interpolate_video(source, tmp_path / "out.mkv", Settings(timecodes=tmp_path / "times.txt"))
    assert [t * 1000 for t in read_timestamps(tmp_path / "out.mkv")] == [0, 1, 2, 250, 500, 550]


def test_a_rate_that_matroska_cannot_hold_is_refused(plain_video, tmp_path):
    with pytest.raises(PINetError, match=r"1,440 frames per second.*--slow.*\.mp4"):
        interpolate_video(plain_video, tmp_path / "out.mkv", Settings(fps="1440"))


@pytest.mark.parametrize(
    ("source", "audio_codec", "result", "slow", "codec"),
    [
        ("in.mp4", "aac", "out.mp4", 1, "aac"),
        ("in.mp4", "aac", "out.mkv", 1, "aac"),
        ("in.mp4", "aac", "out.webm", 1, "opus"),
        ("in.ts", "mp2", "out.mp4", 1, "aac"),
        ("in.ts", "aac", "out.mp4", 1, "aac"),
        ("in.mkv", "libopus", "out.webm", 1, "opus"),
        ("in.mkv", "libmp3lame", "out.mp4", 1, "mp3"),
        ("in.mov", "pcm_s16le", "out.mov", 1, "pcm_s16le"),
        ("in.avi", "pcm_s16le", "out.mp4", 1, "aac"),
        ("in.mp4", "aac", "out.mp4", 7, "aac"),
    ],
)
def test_audio_stays_with_the_video(source, audio_codec, result, slow, codec, tmp_path):
    source = encode_video(
        tmp_path / source, create_static_frames(25), *BEEP, "-c:a", audio_codec, rate=25
    )
    interpolate_video(source, tmp_path / result, replace(PASSTHROUGH, slow=slow))
    assert read_streams(tmp_path / result)[1]["codec_name"] == codec
    assert find_beep_time(tmp_path / result) == pytest.approx(
        slow * find_beep_time(source), abs=0.004
    )


@pytest.mark.parametrize("audio_codec", ["aac", "mp2"])
@pytest.mark.parametrize(("late", "lead"), [("v", -0.3), ("a", 0.3)])
def test_a_track_that_starts_late_stays_late(late, lead, audio_codec, tmp_path):
    even = encode_video(
        tmp_path / "even.mkv", create_static_frames(10), *BEEP, "-c:a", audio_codec, "-bf", 0
    )
    image, other = (1, 0) if late == "v" else (0, 1)
    run_ffmpeg(
        *("-i", even, "-itsoffset", 0.3, "-i", even, "-map", f"{image}:v", "-map", f"{other}:a"),
        *("-c", "copy", tmp_path / "in.mkv"),
    )
    interpolate_video(tmp_path / "in.mkv", tmp_path / "out.mp4", PASSTHROUGH)
    assert find_beep_time(tmp_path / "out.mp4") == pytest.approx(BEEP_AT + lead, abs=0.004)


def test_audio_can_be_left_out(tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_static_frames(2), *BEEP)
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH, Encoding(audio=False))
    assert [stream["codec_type"] for stream in read_streams(tmp_path / "out.mp4")] == ["video"]


@pytest.mark.parametrize(
    ("source", "result", "slow"),
    [
        ("in.mkv", "out.mkv", 2),
        ("in.mkv", "out.mp4", 1),
        ("in.mkv", "out.webm", 1),
        ("in.mp4", "out.mp4", 2),
        ("in.mp4", "out.mkv", 1),
    ],
)
def test_subtitles_chapters_and_titles_are_kept(source, result, slow, tmp_path):
    (tmp_path / "in.srt").write_text("1\n00:00:00,200 --> 00:00:00,400\nDéjà vu\n", "utf-8")
    chapter = "[CHAPTER]\nTIMEBASE=1/1000\nSTART={}\nEND={}\ntitle=Part\n"
    about = ";FFMETADATA1\ntitle=Été\n" + chapter.format(0, 300) + chapter.format(300, 500)
    (tmp_path / "about.txt").write_text(about, "utf-8")
    source = encode_video(
        *(
            tmp_path / source,
            create_static_frames(5),
            "-i",
            tmp_path / "in.srt",
            "-i",
            tmp_path / "about.txt",
        ),
        *("-map_metadata", 2, "-c:s", "srt" if source == "in.mkv" else "mov_text"),
        *("-metadata:s:s", "language=fra"),
    )
    assert interpolate_video(source, tmp_path / result, replace(PASSTHROUGH, slow=slow)) == []
    text = run_ffmpeg("-i", tmp_path / result, "-f", "srt", "-").decode()
    assert f"00:00:00,{200 * slow} --> 00:00:00,{400 * slow}" in text and "Déjà vu" in text
    found = run_ffprobe(tmp_path / result, "-show_chapters", "-show_format", "-show_streams")
    assert found["streams"][1]["tags"]["language"] == "fra"
    assert found["format"]["tags"]["title"] == "Été"
    assert float(found["chapters"][1]["start_time"]) == pytest.approx(0.3 * slow)


@pytest.mark.parametrize(
    ("name", "arguments", "fields"),
    [
        ("in.mp4", ["-x264-params", "open-gop=1"], False),
        ("in.ts", ["-c:v", "mpeg2video", "-bf", 2], False),
        ("in.ts", ["-c:v", "libx264"], True),
        ("in.avi", ["-c:v", "libx264"], False),
        ("in.h264", [], False),
        ("in.webm", ["-cpu-used", 8], False),
    ],
)
def test_a_frame_is_the_same_however_it_is_reached(name, arguments, fields, tmp_path):
    source = encode_video(
        tmp_path / name, create_steady_pan(60), "-g", 9, *arguments, "-pix_fmt", "yuv420p", rate=25
    )
    video = probe_video(source, Settings(deinterlace=fields))
    count = video.clock.count
    assert (count, video.clock.rate, video.clock.edges) == (60 << fields, 25 << fields, None)
    with closing(Reader(video)) as reader:
        in_order = [reader(index).colour[0].copy() for index in range(count)]
        for index in (count - 1, 0, count - 8, 36, 27, 26, 9, 1, 45):
            assert np.array_equal(reader(index).colour[0], in_order[index])
    assert compute_psnr(np.array(in_order[:: 1 + fields])[:, ::2], decode_luma(source)[:, ::2]) > 50


def decode_luma(file):
    output = ["-vf", "extractplanes=y", "-vsync", "passthrough", "-f", "rawvideo", "-"]
    return np.frombuffer(run_ffmpeg("-i", file, *output), np.uint8).reshape(-1, 64, 96)


def test_overlapping_subtitles_keep_their_times_in_mp4(tmp_path):
    cue = "1\n00:00:00,{}00 --> 00:00:00,{}00\n{}\n\n".format
    (tmp_path / "in.srt").write_text(cue(1, 5, "One, two") + cue(3, 7, "Three") + cue(8, 9, "Four"))
    source = encode_video(
        tmp_path / "in.mkv", create_static_frames(10), "-i", tmp_path / "in.srt", "-c:s", "srt"
    )
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    text = " ".join(run_ffmpeg("-i", tmp_path / "out.mp4", "-f", "srt", "-").decode().split())
    assert text.replace("00:00:00,", "") == (
        "1 100 --> 300 One, two 2 300 --> 500 One, two Three 3 500 --> 700 Three 4 800 --> 900 Four"
    )


def test_frames_that_an_edit_list_hides_stay_hidden(tmp_path):
    whole = encode_video(tmp_path / "whole.mp4", create_steady_pan(10), "-pix_fmt", "yuv420p")
    run_ffmpeg("-ss", 0.4, "-i", whole, "-c", "copy", tmp_path / "in.mp4")
    interpolate_video(
        tmp_path / "in.mp4", tmp_path / "out.mkv", PASSTHROUGH, Encoding(codec="ffv1")
    )
    assert np.array_equal(decode_luma(tmp_path / "out.mkv"), decode_luma(whole)[4:])
