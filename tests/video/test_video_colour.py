"""Colours, chroma location and quality survive each codec."""

import io
import os
import sys
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image, ImageCms
from video_files import (
    PASSTHROUGH,
    compute_psnr,
    create_steady_pan,
    decode_frames,
    encode_video,
    read_timestamps,
)

from pinet_model.video import Encoding, interpolate_video

SIZE, CENTRE = 96, 47.5


@pytest.mark.parametrize(("codec", "name"), [("prores", "out.mov"), ("vp9", "out.webm")])
def test_full_range_keeps_its_colours(codec, name, tmp_path):
    frames = np.full((1, 64, 96, 3), (200, 60, 40), np.uint8)
    source = encode_video(tmp_path / "in.avi", frames, "-c:v", "mjpeg", "-pix_fmt", "yuvj422p")
    interpolate_video(source, tmp_path / name, PASSTHROUGH, Encoding(codec=codec))
    assert abs(decode_frames(tmp_path / name).astype(int) - decode_frames(source)).max() <= 3


def measure_chroma_centre(file):
    """Return the (x, y) of the red blob's chroma in luma pixels, by the file's chroma location."""
    with av.open(file) as container:
        frame = next(container.decode(video=0))
    plane, is_8_bit = frame.planes[2], frame.format.components[0].bits == 8
    samples = np.frombuffer(plane, np.uint8 if is_8_bit else np.uint16).reshape(plane.height, -1)
    weights = samples[:, : plane.width] - float(samples[0, 0])
    rows, columns = np.indices(weights.shape)
    step_x, step_y = frame.width // plane.width, frame.height // plane.height
    x = step_x * columns + (step_x - 1) / 2 * (frame.chroma_location == 2)
    y = step_y * rows + (step_y - 1) / 2
    return np.average(x, weights=weights), np.average(y, weights=weights)


@pytest.mark.parametrize(
    ("suffix", "options", "name", "codec"),
    [
        ("png", {}, "out.mp4", "h264"),
        ("png", {"exif_orientation": 3}, "out.mkv", "h264"),
        ("jpg", {"subsampling": 2}, "out.mp4", "h264"),
        ("jpg", {"subsampling": 2}, "out.mp4", "vp9"),
        ("jpg", {"subsampling": 0}, "out.mp4", "h264"),
        ("jpg", {"subsampling": 2}, "out.mov", "prores"),
    ],
)
def test_chroma_lies_where_its_tag_says(suffix, options, name, codec, tmp_path):
    pixels = np.full((SIZE, SIZE, 3), 128, np.uint8)
    pixels[..., 0] += (
        120 * np.exp(-(((np.indices((SIZE, SIZE)) - CENTRE) / 8) ** 2).sum(0))
    ).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = options.get("exif_orientation", 1)
    Image.fromarray(pixels).save(tmp_path / f"1.{suffix}", quality=100, exif=exif, **options)
    encoding = Encoding(codec=codec, crf=None if codec == "prores" else 0)
    interpolate_video(tmp_path, tmp_path / name, PASSTHROUGH, encoding)
    assert measure_chroma_centre(tmp_path / name) == pytest.approx((CENTRE, CENTRE), abs=0.15)


@pytest.fixture(scope="module")
def icc_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize(
    ("suffix", "options", "name"),
    [
        ("png", {}, "out%d.png"),
        ("jpg", {}, "out%d.tif"),
        ("tif", {}, "out%d.png"),
        ("tif", {"compression": "jpeg"}, "out%d.png"),
    ],
)
def test_images_keep_the_icc_profile(suffix, options, name, icc_profile, tmp_path):
    source = tmp_path / f"1.{suffix}"
    Image.fromarray(create_steady_pan(1)[0]).save(source, icc_profile=icc_profile, **options)
    assert interpolate_video(source, tmp_path / name, PASSTHROUGH) == []
    result = Image.open(io.BytesIO((tmp_path / (name % 1)).read_bytes()))
    assert result.info["icc_profile"] == icc_profile
    assert compute_psnr(np.asarray(result), create_steady_pan(1)[0]) > 28


def test_mp4_keeps_the_icc_profile_and_matroska_reports_its_loss(icc_profile, tmp_path):
    Image.fromarray(create_steady_pan(1)[0]).save(tmp_path / "1.png", icc_profile=icc_profile)
    assert interpolate_video(tmp_path, tmp_path / "out.mp4", PASSTHROUGH) == []
    assert b"colrprof" + icc_profile in (tmp_path / "out.mp4").read_bytes()
    assert compute_psnr(decode_frames(tmp_path / "out.mp4"), create_steady_pan(1)) > 28
    notes = interpolate_video(tmp_path / "out.mp4", tmp_path / "out.mkv", PASSTHROUGH)
    assert notes == ["the ICC profile is left out"]


def test_av1_takes_more_than_240_fps(plain_video, tmp_path):
    settings = replace(PASSTHROUGH, source_fps="720")
    interpolate_video(plain_video, tmp_path / "out.mp4", settings, Encoding(codec="av1"))
    assert [time * 720 for time in read_timestamps(tmp_path / "out.mp4")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("codec", ["av1", "vp9"])
def test_crf_0_is_the_best_quality(codec, plain_video, tmp_path):
    scores = []
    for crf in (0, 5):
        interpolate_video(
            plain_video, tmp_path / f"{crf}.mp4", PASSTHROUGH, Encoding(codec=codec, crf=crf)
        )
        scores.append(
            compute_psnr(decode_frames(tmp_path / f"{crf}.mp4"), decode_frames(plain_video))
        )
    assert scores[0] > scores[1]


def test_a_loss_of_chroma_resolution_is_reported(tmp_path):
    source = encode_video(
        tmp_path / "in.mkv", create_steady_pan(1), "-c:v", "ffv1", "-pix_fmt", "yuv422p"
    )
    [note] = interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH, Encoding(codec="av1"))
    assert "4:2:2 chroma became 4:2:0" in note


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduling policies")
def test_av1_leaves_the_scheduling_policy_unchanged(plain_video, tmp_path):
    expected = os.sched_getscheduler(0)
    interpolate_video(plain_video, tmp_path / "out.mp4", PASSTHROUGH, Encoding(codec="av1"))
    assert os.sched_getscheduler(0) == expected
