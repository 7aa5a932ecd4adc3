"""`start` and `end`, and probing from the packets."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from video_files import (
    LOSSLESS,
    PASSTHROUGH,
    assert_refused,
    create_numbered_frames,
    create_steady_pan,
    decode_audio,
    decode_raw,
    encode_video,
    read_frame_numbers,
    read_streams,
    read_timestamps,
    run_ffmpeg,
    run_ffprobe,
)

from pinet_model.video import Settings, interpolate_video
from pinet_model.video.edit import create_edit
from pinet_model.video.probe import probe_video
from pinet_model.video.smpte_timecode import Timecode

NTSC = Fraction(30000, 1001)
FRAME_COUNT = 600
H264 = "-pix_fmt", "yuv420p", "-g", 30


@pytest.fixture(scope="module")
def numbered_video(tmp_path_factory):
    file = tmp_path_factory.mktemp("numbered") / "in.mov"
    noise = "-f", "lavfi", "-i", "anoisesrc=r=48000:d=20:seed=1", "-c:a", "pcm_s16le"
    frames = create_numbered_frames(FRAME_COUNT)
    return encode_video(file, frames, *noise, *H264, "-timecode", "01:00:50;00", rate=NTSC)


@pytest.fixture(scope="module")
def probed_video(numbered_video):
    return probe_video(numbered_video, PASSTHROUGH)


@pytest.mark.parametrize("options", [{"factor": 2.5}, {"fps": "24", "slow": 1.5}])
def test_a_range_equals_the_same_frames_of_a_whole_run(options, tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(6), *H264)
    settings = Settings(model="lite", **options)
    interpolate_video(source, tmp_path / "whole.mkv", settings, LOSSLESS)
    interpolate_video(source, tmp_path / "a.mkv", replace(settings, start="3f", end=0.5), LOSSLESS)
    rate = 25 if "factor" in options else 36
    first, stop = (int(np.ceil(time * rate)) * 96 * 64 * 3 // 2 for time in (0.3, 0.5))
    expected = decode_raw(tmp_path / "whole.mkv", "yuv420p")[first:stop]
    assert decode_raw(tmp_path / "a.mkv", "yuv420p") == expected


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("300f", 300),
        (10.01, 300),
        ("0:10.011", 301),
        ("0.067", 2),
        ("50%", 300),
        ("01:00:59;29", 299),
        ("01:01:00:02", 300),
    ],
)
def test_each_unit_selects_its_frame(start, expected, probed_video):
    assert create_edit(probed_video, replace(PASSTHROUGH, start=start)).outputs.start == expected


@given(st.integers(0, 10**6), st.sampled_from([Fraction(25), NTSC, 2 * NTSC]), st.booleans())
def test_a_timecode_gives_back_its_frame(index, rate, is_drop_frame):
    text = str(Timecode.from_frame_index(index, rate, is_drop_frame))
    assert Timecode.parse(text).get_frame_index(rate) == index


def test_audio_and_timecode_are_cut_with_the_frames(numbered_video, tmp_path):
    result = tmp_path / "out.mov"
    interpolate_video(numbered_video, result, replace(PASSTHROUGH, start="305f", end="315f"))
    assert read_frame_numbers(result) == list(range(305, 315))
    first, stop = (int(index / NTSC * 48000) for index in (305, 315))
    assert np.array_equal(decode_audio(result), decode_audio(numbered_video)[first:stop])
    assert read_streams(result)[0]["tags"]["timecode"] == "01:01:00;07"


@pytest.mark.parametrize("name", ["in.mkv", pytest.param("in.ts", marks=pytest.mark.slow)])
def test_compressed_audio_is_cut_with_the_frames(name, tmp_path):
    tone = "aevalsrc='sin(2*PI*4000*t)*between(t,8.1,8.2)':s=48000:d=16"
    frames = create_numbered_frames(400)
    source = encode_video(
        tmp_path / name, frames, "-f", "lavfi", "-i", tone, *H264, "-c:v", "libx264", rate=25
    )
    interpolate_video(source, tmp_path / "out.mp4", replace(PASSTHROUGH, start=8, end=8.4))
    assert read_frame_numbers(tmp_path / "out.mp4") == list(range(200, 210))
    actual, expected = (np.argmax(decode_audio(f) > 0.3) for f in (tmp_path / "out.mp4", source))
    assert actual == pytest.approx(expected - 8 * 48000, abs=100)
    assert float(read_streams(tmp_path / "out.mp4")[1]["duration"]) == pytest.approx(0.4, abs=2e-3)


@pytest.mark.parametrize("name", ["out.mkv", "out.mp4"])
def test_subtitles_and_chapters_are_cut_with_the_frames(name, tmp_path):
    cues = [(0, 1, "before"), (1, 12, "into"), (12, 19, "out of"), (19, 20, "after")]
    (tmp_path / "in.srt").write_text(
        "".join(f"1\n00:00:{a:02},000 --> 00:00:{b:02},000\n{text}\n\n" for a, b, text in cues)
    )
    chapters = (f"[CHAPTER]\nTIMEBASE=1/1\nSTART={a}\nEND={b}\ntitle={x}\n" for a, b, x in cues)
    (tmp_path / "in.txt").write_text(";FFMETADATA1\n" + "".join(chapters))
    inputs = "-i", tmp_path / "in.srt", "-i", tmp_path / "in.txt", "-c:s", "srt"
    source = encode_video(tmp_path / "in.mkv", create_numbered_frames(200), *inputs, *H264)
    interpolate_video(source, tmp_path / name, replace(PASSTHROUGH, start=11, end=14))
    assert run_ffmpeg("-i", tmp_path / name, "-f", "srt", "-").decode().split() == [
        *("1", "00:00:00,000", "-->", "00:00:01,000", "into"),
        *("2", "00:00:01,000", "-->", "00:00:03,000", "out", "of"),
    ]
    found = run_ffprobe(tmp_path / name, "-show_chapters")["chapters"]
    assert [(float(x["start_time"]), float(x["end_time"])) for x in found] == [(0, 1), (1, 3)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": "soon"}, "start must be seconds"),
        ({"end": -1}, "end must be seconds"),
        ({"start": 30}, "past the last frame"),
        ({"start": 2, "end": 1}, "there is no frame"),
        ({"start": "00:00:01:00"}, "before the source's first timecode"),
        ({"start": "01:00:55:30"}, "too large a frame field"),
        ({"start": 1, "ending": "loop"}, "loop"),
    ],
)
def test_a_bad_range_is_refused(options, cause, numbered_video, tmp_path):
    assert_refused(numbered_video, tmp_path / "out.mp4", cause, replace(PASSTHROUGH, **options))


def test_an_indexed_file_is_not_decoded_twice(numbered_video, tmp_path):
    probed_counts = []

    def record_progress(done, total):
        probed_counts.extend([done] * (total is None))

    interpolate_video(numbered_video, tmp_path / "out.mp4", PASSTHROUGH, progress=record_progress)
    assert 0 < max(probed_counts) <= FRAME_COUNT / 4
    assert read_frame_numbers(tmp_path / "out.mp4") == list(range(FRAME_COUNT))


def test_the_index_follows_edit_lists_and_variable_rates(tmp_path):
    selection = "-vf", "select='mod(n,7)'", "-vsync", "vfr"
    encode_video(tmp_path / "a.mp4", create_numbered_frames(300), *selection, *H264)
    run_ffmpeg("-ss", 1, "-i", tmp_path / "a.mp4", "-c", "copy", tmp_path / "in.mp4")
    assert probe_video(tmp_path / "in.mp4", PASSTHROUGH).timestamps is not None
    interpolate_video(tmp_path / "in.mp4", tmp_path / "out.mp4", PASSTHROUGH)
    expected = read_frame_numbers(tmp_path / "in.mp4")
    assert expected[0] >= 10
    assert read_frame_numbers(tmp_path / "out.mp4") == expected
    assert read_timestamps(tmp_path / "out.mp4") == [
        Fraction(i - expected[0], 10) for i in expected
    ]


@pytest.mark.parametrize(
    ("filters", "frame_count"), [("telecine", 200), ("tinterlace=interleave_top,setfield=tff", 400)]
)
def test_a_long_file_is_still_made_progressive(filters, frame_count, tmp_path):
    frames = create_steady_pan(200)[np.arange(frame_count) % 200]
    source = encode_video(tmp_path / "in.mkv", frames, "-vf", filters, "-c:v", "ffv1", rate=24)
    assert probe_video(source, PASSTHROUGH).clock.count == frame_count


@pytest.mark.parametrize("resume", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_damage_outside_the_sample_is_reported(resume, tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(200), "-c:v", "mpeg4", "-q:v", 2)
    packet = run_ffprobe(source, "-show_packets")["packets"][72]
    data, middle = bytearray(source.read_bytes()), int(packet["pos"]) + int(packet["size"]) // 2
    data[middle : middle + 200] = bytes(200)
    source.write_bytes(data)
    [note] = interpolate_video(source, tmp_path / "out.mkv", PASSTHROUGH, LOSSLESS, resume=resume)
    assert "first in frame 72" in note
