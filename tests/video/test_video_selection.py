"""The right frames of a source are read: the main video track, and every page of a TIFF."""

import numpy as np
import pytest
from PIL import Image
from video_files import (
    PASSTHROUGH,
    assert_refused,
    compute_psnr,
    create_steady_pan,
    decode_frames,
    encode_video,
    run_ffmpeg,
)

from pinet_model.video import interpolate_video
from pinet_model.video.probe import probe_video


@pytest.mark.parametrize(
    ("name", "frame_counts", "default_index", "expected_index"),
    [
        ("in.mkv", (1, 3), 1, 1),
        ("in.mkv", (1, 3), 0, 1),
        ("in.mp4", (1, 3), 0, 1),
        ("in.mkv", (4, 3), 1, 1),
        ("in.mkv", (3, 4), None, 0),
    ],
)
def test_the_main_track_is_the_default_one_that_moves(
    name, frame_counts, default_index, expected_index, tmp_path
):
    arguments = []
    for count in frame_counts:
        arguments += ["-f", "lavfi", "-i", f"testsrc2=96x64:10:d={count / 10}"]
    for index in range(2):
        disposition = "default" if index == default_index else "0"
        arguments += ["-map", index, f"-disposition:{index}", disposition]
    run_ffmpeg(*arguments, tmp_path / name)
    video = probe_video(tmp_path / name, PASSTHROUGH)
    assert (video.stream_index, video.clock.count) == (expected_index, 3)


@pytest.mark.parametrize(
    ("mode", "compression", "minimum_psnr"),
    [
        ("RGB", "raw", 100),
        ("RGB", "tiff_lzw", 100),
        ("RGB", "jpeg", 30),
        ("YCbCr", "jpeg", 30),
        ("YCbCr", "raw", 40),
    ],
)
def test_every_page_of_a_tiff_is_read_with_its_colours(mode, compression, minimum_psnr, tmp_path):
    first, *rest = (Image.fromarray(frame).convert(mode) for frame in create_steady_pan(4))
    first.save(tmp_path / "in.tif", save_all=True, append_images=rest, compression=compression)
    interpolate_video(tmp_path / "in.tif", tmp_path / "%d.png", PASSTHROUGH)
    assert compute_psnr(decode_frames(tmp_path / "%d.png"), create_steady_pan(4)) > minimum_psnr


def test_a_sequence_of_stacks_is_read_in_order(tmp_path):
    frames = np.concatenate([create_steady_pan(4), np.full((4, 64, 96, 1), 128, np.uint8)], axis=3)
    for number, (first, second) in enumerate(np.split(frames, 2)):
        pages = {"save_all": True, "append_images": [Image.fromarray(second)]}
        Image.fromarray(first).save(tmp_path / f"{number}.tif", **pages)
    interpolate_video(tmp_path / "%d.tif", tmp_path / "%d.png", PASSTHROUGH)
    assert np.array_equal(decode_frames(tmp_path / "%d.png", pixel_format="rgba"), frames)


def test_an_animation_in_a_sequence_is_refused(tmp_path):
    encode_video(tmp_path / "1.png", create_steady_pan(3), "-f", "apng")
    assert_refused(tmp_path, tmp_path / "out.mp4", "1.png is an animation", PASSTHROUGH)
