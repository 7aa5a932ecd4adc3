"""The result shows what the source showed, in whatever form the source came."""

from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from video_files import (
    PASSTHROUGH,
    compute_psnr,
    create_pan,
    create_steady_pan,
    decode_frames,
    decode_raw,
    encode_video,
    read_streams,
    run_ffmpeg,
    run_ffprobe,
)

from pinet_model import PINetError
from pinet_model.video import Encoding, Settings, interpolate_video

pytestmark = pytest.mark.usefixtures("lite_by_default")

LOSSLESS = Encoding(codec="ffv1")


def test_new_frames_lie_between_the_source_frames(plain_video, tmp_path):
    interpolate_video(plain_video, tmp_path / "out.mp4", Settings(factor=2, ending="trim"))
    actual, expected_frames = decode_frames(tmp_path / "out.mp4"), create_pan(range(0, 17, 2))
    for number, frame in enumerate(actual):
        assert np.argmax([compute_psnr(frame, other) for other in expected_frames]) == number
    assert len(actual) == 9


@pytest.mark.parametrize(
    ("pixel_format", "codec"),
    [
        *((name, "ffv1") for name in ("yuv420p", "yuv422p10le", "yuv444p16le", "yuv410p", "gray")),
        *((name, "ffv1") for name in ("gray12le", "gbrp10le", "bgr0")),
        *((name, "rawvideo") for name in ("nv12", "uyvy422")),
        *((name, "png") for name in ("rgb24", "rgb48be", "pal8", "gray16be")),
        ("yuvj422p", "mjpeg"),
    ],
)
def test_a_lossless_result_has_identical_samples(pixel_format, codec, tmp_path):
    source = encode_video(
        tmp_path / "in.nut", create_steady_pan(2), "-c:v", codec, "-pix_fmt", pixel_format
    )
    assert interpolate_video(source, tmp_path / "out.mkv", PASSTHROUGH, LOSSLESS) == []
    if pixel_format == "yuvj422p":  # decoders of JPEG may differ by a level
        assert compute_psnr(decode_frames(tmp_path / "out.mkv"), decode_frames(source)) > 50
    else:
        compared = "rgb24" if pixel_format == "pal8" else pixel_format
        assert decode_raw(tmp_path / "out.mkv", compared) == decode_raw(source, compared)


@pytest.mark.parametrize(
    ("stored", "size", "name", "codec", "kept"),
    [
        ("yuv420p", (96, 64), "out.mp4", "h264", "yuv420p"),
        ("yuv420p", (97, 65), "out.mp4", "vp9", "yuv420p"),
        ("yuv420p", (97, 65), "out.mov", "h264", "yuv444p"),
        ("yuv420p", (1, 1), "out.MP4", "vp9", "yuv420p"),
        ("yuv420p", (96, 64), "out.webm", "vp9", "yuv420p"),
        ("yuv420p10le", (96, 64), "out.mp4", "hevc", "yuv420p10le"),
        ("yuv420p10le", (96, 64), "out.webm", "av1", "yuv420p10le"),
        ("yuv422p10le", (96, 64), "out.mov", "hevc", "yuv422p10le"),
        ("yuv444p16le", (96, 64), "out.mkv", "ffv1", "yuv444p16le"),
        ("bgr0", (96, 64), "out.mp4", "h264", "yuv420p"),
        ("gray", (96, 64), "out.mp4", "h264", "yuv420p"),
    ],
)
def test_the_default_codec_keeps_depth_size_and_appearance(
    stored, size, name, codec, kept, tmp_path
):
    frames = create_steady_pan(2, width=size[0], height=size[1])
    source = encode_video(tmp_path / "in.mkv", frames, "-c:v", "ffv1", "-pix_fmt", stored)
    interpolate_video(source, tmp_path / name, PASSTHROUGH)
    [video] = read_streams(tmp_path / name)
    assert (video["codec_name"], video["pix_fmt"]) == (codec, kept)
    assert (video["width"], video["height"]) == size
    assert compute_psnr(decode_frames(tmp_path / name, *size), decode_frames(source, *size)) > 31


def test_a_loss_of_depth_is_reported(tmp_path):
    source = encode_video(
        tmp_path / "in.mkv", create_steady_pan(1), "-c:v", "ffv1", "-pix_fmt", "yuv420p16le"
    )
    [note] = interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert "16 bits became 10" in note


def test_a_lower_crf_is_closer_to_the_source(plain_video, tmp_path):
    scores = []
    for crf in (35, None, 0):
        interpolate_video(plain_video, tmp_path / f"{crf}.mp4", PASSTHROUGH, Encoding(crf=crf))
        scores.append(
            compute_psnr(decode_frames(tmp_path / f"{crf}.mp4"), decode_frames(plain_video))
        )
    assert scores[0] + 5 < scores[1] < 100 < scores[2]


@pytest.mark.parametrize("codec", ["hevc", "h264", "av1"])
def test_hdr_tags_survive(codec, tmp_path):
    light = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    source = encode_video(
        *(tmp_path / "in.mp4", create_steady_pan(2), "-c:v", "libx265", "-pix_fmt", "yuv420p10le"),
        *("-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", "smpte2084"),
        *("-x265-params", f"log-level=error:max-cll=900,300:{light}"),
    )
    assert interpolate_video(source, tmp_path / "a.mp4", PASSTHROUGH, Encoding(codec=codec)) == []
    # Through HEVC again, as not every ffprobe shows this metadata for the other codecs.
    interpolate_video(tmp_path / "a.mp4", tmp_path / "b.mp4", PASSTHROUGH)
    frame = run_ffprobe(tmp_path / "b.mp4", "-show_frames")["frames"][0]
    tags = [frame[key] for key in ("pix_fmt", "color_space", "color_primaries", "color_transfer")]
    assert tags == ["yuv420p10le", "bt2020nc", "bt2020", "smpte2084"]
    data = {key: value for side in frame["side_data_list"] for key, value in side.items()}
    assert (data["max_content"], data["max_average"]) == (900, 300)
    assert (data["red_x"], data["green_y"]) == ("34000/50000", "34500/50000")
    assert data["max_luminance"] == "10000000/10000"


def test_full_range_stays_full(tmp_path):
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(2), "-pix_fmt", "yuvj420p")
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert read_streams(tmp_path / "out.mp4")[0]["color_range"] == "pc"
    assert compute_psnr(decode_frames(tmp_path / "out.mp4"), decode_frames(source)) > 33


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "%d.png"])
def test_a_rotated_video_is_shown_the_same_way_up(degrees, name, plain_video, tmp_path):
    with av.open(plain_video) as plain, av.open(tmp_path / "in.mp4", "w") as rotated:
        stream = rotated.add_stream_from_template(plain.streams.video[0])
        stream.set_display_rotation(degrees)
        for packet in filter(lambda packet: packet.size, plain.demux()):
            packet.stream = stream
            rotated.mux(packet)
    interpolate_video(tmp_path / "in.mp4", tmp_path / name, PASSTHROUGH)
    upright = np.rot90(decode_frames(plain_video), degrees // 90, (1, 2))
    assert compute_psnr(decode_frames(tmp_path / name, *upright.shape[2:0:-1]), upright) > 31


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("out.mp4", None),
        ("out.mp4", "vp9"),
        ("out.mkv", None),
        ("out.mkv", "ffv1"),
        ("out.webm", None),
    ],
)
def test_anamorphic_video_keeps_its_shape(name, codec, tmp_path):
    source = encode_video(
        tmp_path / "in.mp4", create_steady_pan(2), "-vf", "setsar=2", "-pix_fmt", "yuv420p"
    )
    interpolate_video(source, tmp_path / name, PASSTHROUGH, Encoding(codec=codec))
    frame = run_ffprobe(tmp_path / name, "-show_frames")["frames"][0]
    shape = frame["width"], frame["height"], frame["sample_aspect_ratio"]
    assert shape == ((192, 64, "1:1") if name == "out.webm" else (96, 64, "2:1"))


@pytest.fixture(scope="module")
def transparent(tmp_path_factory):
    frames = np.concatenate([create_steady_pan(3), np.zeros((3, 64, 96, 1), np.uint8)], axis=3)
    for number, frame in enumerate(frames):
        frame[16:48, 40 - 4 * number : 80 - 4 * number, 3] = 255
    file = tmp_path_factory.mktemp("alpha") / "in.webm"
    return encode_video(file, frames, "-pix_fmt", "yuva420p", "-lossless", 1), frames


@pytest.mark.parametrize("name", ["out.webm", "out.mov", "out.mkv", "%d.png"])
def test_alpha_is_kept(name, transparent, tmp_path):
    source, frames = transparent
    interpolate_video(source, tmp_path / name, PASSTHROUGH)
    is_vp9 = read_streams(tmp_path / name)[0]["codec_name"] == "vp9"
    actual = decode_frames(
        tmp_path / name, pixel_format="rgba", before=["-c:v", "libvpx-vp9"] * is_vp9
    )
    assert compute_psnr(actual[..., 3], frames[..., 3]) > 40


def test_alpha_of_prores_reaches_webm(transparent, tmp_path):
    source = encode_video(
        tmp_path / "in.mov", transparent[1], "-c:v", "prores_ks", "-pix_fmt", "yuva444p10le"
    )
    interpolate_video(source, tmp_path / "out.webm", PASSTHROUGH)
    actual = decode_frames(
        tmp_path / "out.webm", pixel_format="rgba", before=["-c:v", "libvpx-vp9"]
    )
    assert compute_psnr(actual[..., 3], transparent[1][..., 3]) > 40


def test_photographs_become_a_video_that_any_player_takes(tmp_path):
    source = encode_video(
        tmp_path / "%d.jpg", create_steady_pan(2), "-pix_fmt", "yuvj422p", "-q:v", 1
    )
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert read_streams(tmp_path / "out.mp4")[0]["pix_fmt"] == "yuvj420p"
    assert compute_psnr(decode_frames(tmp_path / "out.mp4"), decode_frames(source)) > 30


def test_alpha_is_not_dropped_by_default(transparent, tmp_path):
    with pytest.raises(PINetError, match=r"transparency.*\.mov.*--no-alpha"):
        interpolate_video(transparent[0], tmp_path / "out.mp4", PASSTHROUGH)
    interpolate_video(transparent[0], tmp_path / "out.mp4", PASSTHROUGH, Encoding(alpha=False))
    assert compute_psnr(decode_frames(tmp_path / "out.mp4"), transparent[1][..., :3]) > 28


def test_a_gif_without_transparency_becomes_an_mp4(tmp_path):
    source = encode_video(tmp_path / "in.gif", create_steady_pan(3))
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert (
        compute_psnr(decode_frames(tmp_path / "out.mp4").mean(3), decode_frames(source).mean(3))
        > 25
    )


@pytest.mark.parametrize("order", ["top", "bottom"])
def test_each_field_becomes_a_frame(order, tmp_path):
    weave = f"format=yuv444p,tinterlace=interleave_{order},setfield={order[0]}ff"
    source = encode_video(
        *(
            tmp_path / "in.ts",
            create_steady_pan(12, height=96),
            "-vf",
            weave,
            "-pix_fmt",
            "yuv422p",
        ),
        *("-c:v", "mpeg2video", "-q:v", 1, "-flags", "+ilme+ildct", "-r", 25),
        rate=50,
    )
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert read_streams(tmp_path / "out.mp4")[0]["r_frame_rate"] == "50/1"
    assert (
        compute_psnr(
            decode_frames(tmp_path / "out.mp4", height=96), create_steady_pan(12, height=96)
        )
        > 30
    )
    interpolate_video(source, tmp_path / "woven.mp4", replace(PASSTHROUGH, deinterlace=False))
    assert len(decode_frames(tmp_path / "woven.mp4", height=96)) == 6


def test_progressive_video_with_an_interlaced_flag_is_left_alone(tmp_path):
    source = encode_video(
        *(tmp_path / "in.ts", create_steady_pan(12), "-vf", "setfield=tff", "-q:v", 1),
        *("-flags", "+ilme+ildct"),
        rate=25,
    )
    assert read_streams(source)[0]["field_order"] == "tt"
    interpolate_video(source, tmp_path / "out.mp4", PASSTHROUGH)
    assert len(decode_frames(tmp_path / "out.mp4")) == 12


def test_images_are_read_in_numeric_order_whatever_their_depth(tmp_path):
    frames, directory = create_steady_pan(4), tmp_path / "50%d frames"
    directory.mkdir()
    opaque = np.dstack([frames[1, ..., ::-1], np.full((64, 96), 255, np.uint8)])
    images = [frames[0, ..., ::-1], opaque, frames[2, ..., ::-1], frames[3, ..., ::-1]]
    for number, image in enumerate(images, 8):
        cv2.imwrite(str(directory / f"take 2 ({number}).PNG"), image)
    (directory / "Thumbs.db").write_bytes(b"?")
    (directory / "._take 2 (8).PNG").write_bytes(b"?")
    interpolate_video(directory, tmp_path / "out" / "%03d.png", PASSTHROUGH)
    assert np.array_equal(decode_frames(tmp_path / "out" / "%03d.png"), frames)
    interpolate_video(tmp_path / "out" / "%03d.png", tmp_path / "out.mp4", PASSTHROUGH)
    assert read_streams(tmp_path / "out.mp4")[0]["r_frame_rate"] == "24/1"
    assert compute_psnr(decode_frames(tmp_path / "out.mp4"), frames) > 29


@pytest.mark.parametrize("depth", ["half", "float"])
def test_exr_keeps_light_above_white(depth, tmp_path):
    planes = np.moveaxis(create_steady_pan(2), 3, 1).astype(np.float32) / 32 - 1
    run_ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "gbrpf32le", "-s", "96x64", "-i", "-"),
        *("-format", depth, tmp_path / "in%d.exr"),
        data=planes.tobytes(),
    )
    interpolate_video(tmp_path / "in%d.exr", tmp_path / "out%d.exr", PASSTHROUGH)
    assert decode_raw(tmp_path / "out%d.exr", "gbrpf32le") == planes.tobytes()
    with pytest.raises(PINetError, match=r"only as \.exr"):
        interpolate_video(tmp_path / "in%d.exr", tmp_path / "out.mp4", PASSTHROUGH)
