"""A truncated source is refused, and concealed damage is reported."""

import io
import re

import av
import numpy as np
import pytest
from PIL import Image
from video_files import PASSTHROUGH, create_steady_pan, encode_video, run_ffmpeg

from pinet_model import PINetError
from pinet_model.video import interpolate_video
from pinet_model.video.probe import probe_video

FRAME_COUNT = 12
FORMATS = {
    "plain.mp4": [],
    "faststart.mp4": ["-movflags", "faststart"],
    "fragmented.mp4": ["-movflags", "frag_keyframe+empty_moov", "-g", 4],
    "live.mkv": ["-live", 1],
    "in.y4m": ["-pix_fmt", "yuv420p"],
    **{f"in.{suffix}": [] for suffix in ("mkv", "avi", "mxf", "flv", "wmv", "gif", "apng")},
    **{f"in.{suffix}": [] for suffix in ("ogv", "ivf", "mjpeg", "ts", "m2ts", "m2v", "vob")},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    outputs = [part for name, options in FORMATS.items() for part in (*options, directory / name)]
    encode_video(directory / "%d.png", create_steady_pan(FRAME_COUNT), *outputs, rate=25)
    return directory


def truncate_file(source, target, fraction):
    data = source.read_bytes()
    target.write_bytes(data[: int(len(data) * fraction)])
    return target


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_video_is_refused(name, directory, tmp_path):
    video = probe_video(directory / name, PASSTHROUGH)
    assert (video.clock.count, video.notes) == (FRAME_COUNT, ())
    for fraction in (0.51, 0.7, 0.87):
        with pytest.raises(PINetError, match="cut off"):
            probe_video(truncate_file(directory / name, tmp_path / name, fraction), PASSTHROUGH)


@pytest.mark.parametrize("name", ["in.mkv", "in.avi", "in.mxf", "in.flv", "in.gif", "in.apng"])
def test_a_file_object_without_its_last_frames_is_refused(name, directory):
    with av.open(directory / name) as container:
        packet = [packet for packet in container.demux(video=0) if packet.size][2]
    with pytest.raises(PINetError, match="cut off"):
        probe_video(io.BytesIO((directory / name).read_bytes()[: packet.pos]), PASSTHROUGH)


@pytest.mark.parametrize("name", ["in.mxf", "in.gif", "in.ts"])
def test_the_suggested_command_recovers_a_truncated_video(name, directory, tmp_path):
    source = truncate_file(directory / name, tmp_path / name, 0.87)
    with pytest.raises(PINetError) as raised:
        probe_video(source, PASSTHROUGH)
    options = re.search("`ffmpeg -i IN (.*) OUT.mkv`", str(raised.value))[1].split()
    run_ffmpeg("-i", source, *options, tmp_path / "recovered.mkv")
    assert 0 < probe_video(tmp_path / "recovered.mkv", PASSTHROUGH).clock.count <= FRAME_COUNT


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "dpx", "exr"])
def test_a_truncated_image_is_refused(suffix, tmp_path):
    pattern = encode_video(
        tmp_path / f"%d.{suffix}",
        create_steady_pan(2),
        "-f",
        "image2",
        *["-c:v", "libwebp"] * (suffix == "webp"),
    )
    assert probe_video(pattern, PASSTHROUGH).clock.count == 2
    image = truncate_file(tmp_path / f"2.{suffix}", tmp_path / f"2.{suffix}", 0.8)
    for source in (pattern, image):
        with pytest.raises(PINetError, match=rf"2\.{suffix}.*(cut off|no frames)"):
            probe_video(source, PASSTHROUGH)


@pytest.mark.parametrize("muxer", ["avi", "asf", "flv", "matroska"])
def test_a_file_written_to_a_pipe_is_not_taken_for_truncated(muxer, directory):
    data = run_ffmpeg("-i", directory / "in.y4m", "-f", muxer, "-")
    assert probe_video(io.BytesIO(data), PASSTHROUGH).clock.count == FRAME_COUNT


def test_a_progressive_jpeg_without_its_last_scan_is_refused(tmp_path):
    Image.fromarray(create_steady_pan(1)[0]).save(tmp_path / "1.jpg", progressive=True)
    data = (tmp_path / "1.jpg").read_bytes()
    (tmp_path / "1.jpg").write_bytes(data + b"a camera's trailer")
    assert probe_video(tmp_path, PASSTHROUGH).clock.count == 1
    (tmp_path / "1.jpg").write_bytes(data[: data.rindex(b"\xff\xda")])
    with pytest.raises(PINetError, match="cut off"):
        probe_video(tmp_path, PASSTHROUGH)


def test_concealed_damage_is_reported(directory, tmp_path):
    with av.open(directory / "in.avi") as container:
        packet = list(container.demux(video=0))[3]
    data = bytearray((directory / "in.avi").read_bytes())
    start, size = packet.pos + packet.size // 2, packet.size // 4
    data[start : start + size] = np.zeros(size, np.uint8).tobytes()
    [note] = interpolate_video(io.BytesIO(data), tmp_path / "out.mp4", PASSTHROUGH)
    assert "concealed damage" in note and "frame 3" in note
