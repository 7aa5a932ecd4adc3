"""Interlaced and telecined sources become evenly moving progressive frames."""

import re
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from video_files import (
    PASSTHROUGH,
    compute_psnr,
    create_pan,
    create_steady_pan,
    encode_video,
    run_ffmpeg,
)

from pinet_model.video.probe import probe_video
from pinet_model.video.reader import Reader

FILM_RATE, VIDEO_RATE = Fraction(24000, 1001), Fraction(30000, 1001)
MPEG2 = "-c:v", "mpeg2video", "-q:v", 2, "-flags", "+ildct+ilme"


def weave_fields(frames, indices, is_top_first=True):
    """Return the stored frames whose successive fields come from `frames[indices]`."""
    indices = np.asarray(indices)[: len(indices) // 2 * 2]
    woven = frames[indices[0::2]]
    rows = slice(int(is_top_first), None, 2)
    woven[:, rows] = frames[indices[1::2], rows]
    return woven


def get_pulldown_indices(count):
    return np.repeat(np.arange(count), np.resize([2, 3], count))


def read_frames(video, indices=None):
    """Return the green or luma planes of the progressive frames."""
    with closing(Reader(video)) as reader:
        indices = range(video.clock.count) if indices is None else indices
        plane_index = video.properties.pixels.family == "rgb"
        return np.stack([reader(index).colour[plane_index].copy() for index in indices])


def find_nearest_indices(frames, originals):
    """Return the index of the original that each frame correlates with most."""
    correlations = np.corrcoef(*(f.reshape(len(f), -1) for f in (frames, originals[..., 1])))
    return correlations[: len(frames), len(frames) :].argmax(axis=1).tolist()


def assert_random_access(video):
    frames, indices = read_frames(video), range(video.clock.count - 1, -1, -3)
    assert np.array_equal(read_frames(video, indices), frames[indices])


@pytest.mark.parametrize("is_top_first", [True, False])
@pytest.mark.parametrize("phase", range(5))
def test_pulldown_is_removed_at_every_phase(phase, is_top_first, tmp_path):
    film = create_steady_pan(21)
    stored = weave_fields(film, get_pulldown_indices(21), is_top_first)[phase:]
    video = probe_video(
        encode_video(tmp_path / "in.mkv", stored, "-c:v", "ffv1", rate=VIDEO_RATE), PASSTHROUGH
    )
    assert (video.clock.rate, video.clock.edges) == (FILM_RATE, None)
    first_index = [0, 1, 2, 2, 3][phase]
    # The first stored frame may hold half of a film frame.
    assert np.array_equal(read_frames(video)[1:], film[first_index + 1 :, ..., 1])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("in.ts", ["-vf", "setfield=tff", *MPEG2]),
        ("in.mp4", ["-pix_fmt", "yuv420p", "-crf", 23]),
        ("in.mkv", ["-c:v", "ffv1", "-pix_fmt", "gray"]),
    ],
)
def test_pulldown_is_removed_whether_flagged_or_not(name, arguments, tmp_path):
    film = create_steady_pan(24)
    stored = weave_fields(film, get_pulldown_indices(24))
    video = probe_video(
        encode_video(tmp_path / name, stored, *arguments, rate=VIDEO_RATE), PASSTHROUGH
    )
    assert find_nearest_indices(read_frames(video), film) == list(range(24))
    assert_random_access(video)
    assert probe_video(tmp_path / name, replace(PASSTHROUGH, deinterlace=False)).clock.count == 30


@pytest.mark.parametrize(
    "filters", ["telecine", "noise=alls=12:allf=t,telecine", "telecine=pattern=2332"]
)
def test_pulldown_is_removed_from_graphics_grain_and_dv_cadence(filters, tmp_path):
    run_ffmpeg(
        "-f",
        "lavfi",
        "-i",
        f"testsrc2=160x96:24:d=1,{filters},setfield=tff",
        *MPEG2,
        tmp_path / "in.ts",
    )
    clock = probe_video(tmp_path / "in.ts", PASSTHROUGH).clock
    assert (clock.count, clock.rate, clock.edges) == (24, 24, None)


def test_field_matching_keeps_ten_bits(tmp_path):
    film, arguments = create_steady_pan(16), ("-c:v", "ffv1", "-pix_fmt", "yuv422p10le")
    stored = weave_fields(film, get_pulldown_indices(16))
    video = probe_video(
        encode_video(tmp_path / "in.mkv", stored, *arguments, rate=VIDEO_RATE), PASSTHROUGH
    )
    expected = read_frames(
        probe_video(encode_video(tmp_path / "film.mkv", film, *arguments), PASSTHROUGH)
    )
    assert (expected % 4).any() and np.array_equal(read_frames(video), expected)


def test_pulldown_is_removed_across_an_edit(tmp_path):
    """The edit changes the phase, and leaves one film frame with a single field."""
    film = create_steady_pan(32)
    stored = np.delete(weave_fields(film, get_pulldown_indices(32)), [16, 17], axis=0)
    video = probe_video(
        encode_video(tmp_path / "in.mkv", stored, "-c:v", "ffv1", rate=VIDEO_RATE), PASSTHROUGH
    )
    indices = find_nearest_indices(read_frames(video), film)
    assert video.clock.rate == FILM_RATE
    assert indices[:12] + indices[-12:] == [*range(12), *range(20, 32)]
    assert_random_access(video)


def test_film_followed_by_video_keeps_the_motion_of_both(tmp_path):
    """Both move 240 pixels a second, so the position of a frame gives its time."""
    positions = [*range(0, 240, 10), *range(240, 400, 4)]
    frames = create_pan(positions)
    stored = weave_fields(frames, [*get_pulldown_indices(24), *range(24, 64)])
    video = probe_video(
        encode_video(tmp_path / "in.ts", stored, "-vf", "setfield=tff", *MPEG2, rate=30),
        PASSTHROUGH,
    )
    assert [section.scan_type for section in video.sections] == ["telecined", "interlaced"]
    found = [positions[index] for index in find_nearest_indices(read_frames(video), frames)]
    expected = [float(video.clock.time(index)) * 240 for index in range(video.clock.count)]
    assert found == pytest.approx(expected, abs=8) and video.clock.time(len(found)) == Fraction(
        5, 3
    )
    assert_random_access(video)


def test_soft_pulldown_gives_the_film_rate(tmp_path):
    source = encode_video(tmp_path / "in.m2v", create_steady_pan(12), *MPEG2, rate=VIDEO_RATE)
    data = bytearray(source.read_bytes())
    for index, extension in enumerate(re.finditer(rb"\x00\x00\x01\xb5[\x80-\x8f]", bytes(data))):
        top_first, repeat_first_field = 0x80 * (index % 4 in (0, 3)), 2 * (index % 2 == 0)
        data[extension.start() + 7] = (
            data[extension.start() + 7] & 0x7D | top_first | repeat_first_field
        )
        data[extension.start() + 8] |= 0x80  # progressive_frame
    source.write_bytes(data)
    run_ffmpeg("-fflags", "+genpts", "-i", source, "-c", "copy", tmp_path / "in.vob")
    for file in (source, tmp_path / "in.vob"):
        clock = probe_video(file, PASSTHROUGH).clock
        assert (clock.count, clock.rate, clock.edges) == (12, FILM_RATE, None)


@pytest.mark.parametrize(
    ("field_order", "is_top_first"), [("tt", True), ("bb", False), ("bb", True)]
)
def test_a_flag_in_the_container_alone_is_enough(field_order, is_top_first, tmp_path):
    frames = create_steady_pan(16)
    stored = weave_fields(frames, range(16), is_top_first)
    source = encode_video(
        tmp_path / "in.mkv", stored, "-c:v", "utvideo", "-field_order", field_order
    )
    video = probe_video(source, PASSTHROUGH)
    assert video.clock.rate == 20 and compute_psnr(read_frames(video), frames[..., 1]) > 30


def test_combing_without_a_flag_is_reported(tmp_path):
    source = encode_video(tmp_path / "in.mp4", weave_fields(create_steady_pan(40), range(40)))
    [note] = probe_video(source, PASSTHROUGH).notes
    assert "--deinterlace" in note


def test_graphics_in_pairs_of_rows_are_not_taken_for_combing(tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=160x96:25:d=1", tmp_path / "in.mp4")
    assert probe_video(tmp_path / "in.mp4", PASSTHROUGH).notes == ()


def test_duplicate_frames_are_not_taken_for_pulldown(tmp_path):
    frames = create_steady_pan(24)[np.arange(30) * 4 // 5]
    video = probe_video(encode_video(tmp_path / "in.mp4", frames, rate=VIDEO_RATE), PASSTHROUGH)
    assert (video.clock.count, video.notes) == (30, ())
