"""Further tracks and tags are copied where the container allows, and otherwise named."""

import struct
from dataclasses import replace
from fractions import Fraction

import pytest
from video_files import (
    BEEP,
    PASSTHROUGH,
    assert_refused,
    create_steady_pan,
    encode_video,
    read_streams,
    run_ffmpeg,
)

from pinet_model.video import Encoding, Settings, interpolate_video
from pinet_model.video.smpte_timecode import convert_timecode

pytestmark = pytest.mark.usefixtures("lite_by_default")


def hash_frames(file, index):
    """Return the time and the checksum of each decoded frame of a stream."""
    text = run_ffmpeg("-i", file, "-map", f"0:{index}", "-f", "framemd5", "-").decode()
    rows = [line.split(",") for line in text.splitlines() if line[0] != "#"]
    return [(int(row[2]), row[5]) for row in rows]


@pytest.mark.parametrize(("source_name", "name"), [("in.mkv", "out.mp4"), ("in.mp4", "out.mkv")])
def test_a_further_video_track_is_copied(source_name, name, tmp_path):
    source = encode_video(
        tmp_path / source_name, create_steady_pan(8), "-map", 0, "-map", 0, "-filter:v:1", "hflip"
    )
    assert interpolate_video(source, tmp_path / name, PASSTHROUGH) == []
    assert hash_frames(tmp_path / name, 1) == hash_frames(source, 1)
    assert [stream["disposition"]["default"] for stream in read_streams(tmp_path / name)] == [1, 0]


def test_a_further_av1_track_is_copied(tmp_path):
    interpolate_video(
        encode_video(tmp_path / "a.mkv", create_steady_pan(2)),
        tmp_path / "b.mkv",
        PASSTHROUGH,
        Encoding(codec="av1"),
    )
    run_ffmpeg("-i", tmp_path / "b.mkv", "-map", 0, "-map", 0, "-c", "copy", tmp_path / "in.mkv")
    assert interpolate_video(tmp_path / "in.mkv", tmp_path / "out.webm", PASSTHROUGH) == []
    assert [stream["codec_name"] for stream in read_streams(tmp_path / "out.webm")] == [
        "vp9",
        "av1",
    ]


def test_what_the_container_cannot_hold_is_named(tmp_path):
    (tmp_path / "font.ttf").write_text("font")
    attachment = "-attach", tmp_path / "font.ttf", "-metadata:s:t", "mimetype=font/ttf"
    source = encode_video(
        tmp_path / "in.mkv",
        create_steady_pan(2),
        *BEEP,
        "-map",
        0,
        "-map",
        0,
        "-map",
        1,
        *attachment,
    )
    for name, expected in {
        "out.webm": ["video track 1", "attachment font.ttf"],
        "%d.png": ["audio track 2", "video track 1", "attachment font.ttf"],
    }.items():
        notes = interpolate_video(source, tmp_path / name, PASSTHROUGH)
        assert [note.partition(" is left out")[0] for note in notes] == expected


def test_cover_art_is_copied(plain_video, tmp_path):
    cover = encode_video(tmp_path / "cover.jpg", create_steady_pan(1))
    source = tmp_path / "in.mp4"
    inputs = "-i", plain_video, "-i", cover, "-map", 0, "-map", 1
    run_ffmpeg(*inputs, "-c", "copy", "-disposition:1", "attached_pic", source)
    [note] = interpolate_video(source, tmp_path / "out.webm", PASSTHROUGH)
    assert note.startswith("cover art")
    for name in ("a.mp4", "b.mkv", "c.mkv", "d.mp4"):
        assert interpolate_video(source, tmp_path / name, PASSTHROUGH) == []
        source = tmp_path / name
    assert read_streams(source)[1]["disposition"]["attached_pic"]
    assert cover.read_bytes() in source.read_bytes()


@pytest.mark.parametrize("name", ["out.mov", "out.mp4", "out.mkv"])
def test_the_timecode_is_counted_at_the_new_rate(name, tmp_path):
    source = encode_video(
        tmp_path / "in.mov", create_steady_pan(1), "-timecode", "01:02:03:12", rate=25
    )
    assert interpolate_video(source, tmp_path / name, Settings(factor=2)) == []
    tags = {key.lower(): value for key, value in read_streams(tmp_path / name)[0]["tags"].items()}
    assert tags["timecode"] == "01:02:03:24"


@pytest.mark.parametrize(
    ("rate", "expected"),
    [(Fraction(60000, 1001), "00:01:00;04"), (Fraction(60), "00:01:00:04"), (Fraction(720), None)],
)
def test_drop_frame_timecode_needs_a_multiple_of_its_rate(rate, expected):
    assert convert_timecode("00:01:00;02", Fraction(30000, 1001), rate, as_track=True) == expected


def test_telemetry_is_copied_to_mp4_and_named_elsewhere(tmp_path):
    (tmp_path / "in.srt").write_text("1\n00:00:00,000 --> 00:00:00,200\nGPS5 samples\n")
    track = "-i", tmp_path / "in.srt", "-c:s", "mov_text", "-metadata:s:s", "handler_name=GoPro MET"
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(2), *track)
    source.write_bytes(source.read_bytes().replace(b"sbtl", b"meta").replace(b"tx3g", b"gpmd"))
    assert interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH) == []
    assert read_streams(tmp_path / "out.mp4")[1]["codec_tag_string"] == "gpmd"
    assert b"GPS5 samples" in (tmp_path / "out.mp4").read_bytes()
    [note] = interpolate_video(source, tmp_path / "out.mkv", PASSTHROUGH)
    assert note.startswith("data track 1 is left out")


def pack_box(name, content):
    return struct.pack(">I4s", 8 + len(content), name) + content


def copy_with_boxes(source, target, boxes):
    """Append `boxes` to the sample entry of an H.264 MP4 whose `moov` box is last."""
    data = bytearray(source.read_bytes())
    offset = data.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(name, offset)
        (size,) = struct.unpack_from(">I", data, offset - 4)
        struct.pack_into(">I", data, offset - 4, size + len(boxes))
    target.write_bytes(data[: offset - 4 + size] + boxes + data[offset - 4 + size :])
    return target


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_360_and_stereo_tags_are_copied(name, plain_video, tmp_path):
    projection = pack_box(b"proj", pack_box(b"prhd", bytes(16)) + pack_box(b"equi", bytes(20)))
    boxes = pack_box(b"st3d", b"\0\0\0\0\1") + pack_box(
        b"sv3d", pack_box(b"svhd", bytes(5)) + projection
    )
    source = copy_with_boxes(plain_video, tmp_path / "in.mp4", boxes)
    assert interpolate_video(source, tmp_path / name, PASSTHROUGH) == []
    assert (
        read_streams(tmp_path / name)[0]["side_data_list"]
        == read_streams(source)[0]["side_data_list"]
    )


def test_dolby_vision_is_named_or_refused(plain_video, tmp_path):
    def write_source(profile, compatibility_id):
        record = struct.pack(">BBHB19x", 1, 0, profile << 9 | 0b1101, compatibility_id << 4)
        return copy_with_boxes(plain_video, tmp_path / "in.mp4", pack_box(b"dvcC", record))

    assert_refused(write_source(5, 0), tmp_path / "out.mp4", "Dolby Vision profile 5", PASSTHROUGH)
    notes = interpolate_video(write_source(8, 4), tmp_path / "out.mp4", PASSTHROUGH)
    assert notes == ["Dolby Vision metadata is left out"]


def test_windows_1252_subtitles_are_converted(tmp_path):
    (tmp_path / "in.srt").write_bytes("1\n00:00:00,100 --> 00:00:00,300\ncafé €\n".encode("cp1252"))
    source = encode_video(
        tmp_path / "in.mkv", create_steady_pan(4), "-i", tmp_path / "in.srt", "-c:s", "copy"
    )
    [note] = interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert note.startswith("subtitle track 1") and "Windows-1252" in note
    assert "café €" in run_ffmpeg("-i", tmp_path / "out.mp4", "-f", "srt", "-").decode()


def test_images_report_the_loss_of_a_variable_rate(plain_video, tmp_path):
    (tmp_path / "times.txt").write_text("# timestamp format v2\n0\n20\n500\n600\n700\n")
    settings = replace(PASSTHROUGH, timecodes=tmp_path / "times.txt")
    [note] = interpolate_video(plain_video, tmp_path / "%d.png", settings)
    assert "variable frame rate" in note
