"""Pipes, animations, other encoders and resuming."""

import io
import os
import subprocess
import sys
from dataclasses import replace
from threading import Event, Thread

import numpy as np
import pytest
from PIL import Image, ImageSequence
from video_files import (
    BEEP,
    LOSSLESS,
    PASSTHROUGH,
    assert_refused,
    compute_psnr,
    create_steady_pan,
    decode_audio,
    decode_frames,
    decode_raw,
    encode_video,
    read_streams,
    read_timestamps,
)

from pinet_model import PINetError
from pinet_model.cli import main
from pinet_model.video import Encoding, Settings, interpolate, interpolate_video, pipe_job
from pinet_model.video.prefetch import prefetch

DOUBLE = Settings(model="lite")


def test_a_piped_run_equals_a_plain_one(tmp_path):
    arguments = *BEEP, "-pix_fmt", "yuv420p", "-c:v", "rawvideo", "-c:a", "pcm_s16le"
    source = encode_video(tmp_path / "in.nut", create_steady_pan(3), *arguments)
    command = [sys.executable, "-c", "from pinet_model.cli import main; main()"]
    command += ["interpolate", "-", "-", "--model", "lite"]
    piped = subprocess.run(command, input=source.read_bytes(), stdout=subprocess.PIPE, check=True)
    (tmp_path / "piped.nut").write_bytes(piped.stdout)
    interpolate_video(source, tmp_path / "plain.mkv", DOUBLE, LOSSLESS)
    results = tmp_path / "piped.nut", tmp_path / "plain.mkv"
    assert decode_raw(results[0], "yuv420p") == decode_raw(results[1], "yuv420p")
    assert read_timestamps(results[0]) == read_timestamps(results[1])
    assert np.array_equal(decode_audio(results[0]), decode_audio(source))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le", "gray"])
def test_y4m_keeps_samples_and_rate(pixel_format, tmp_path):
    arguments = "-pix_fmt", pixel_format, "-strict", "-1"
    source = encode_video(tmp_path / "in.y4m", create_steady_pan(3), *arguments, rate="24000/1001")
    with (
        subprocess.Popen(
            ["ffmpeg", "-v", "error", "-i", source, *arguments, "-f", "yuv4mpegpipe", "-"],
            stdout=subprocess.PIPE,
        ) as decoder,
        (tmp_path / "out.y4m").open("wb") as output,
    ):
        assert interpolate_video(decoder.stdout, output, PASSTHROUGH, pipe_format="y4m") == []
    assert decode_raw(tmp_path / "out.y4m", pixel_format) == decode_raw(source, pixel_format)
    assert read_streams(tmp_path / "out.y4m")[0]["r_frame_rate"] == "24000/1001"


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(
    "options",
    [pytest.param({"factor": 1.5}, marks=pytest.mark.slow), {"fps": "1", "ending": "trim"}],
)
def test_y4m_is_interpolated_as_it_arrives(options, tmp_path, monkeypatch):
    monkeypatch.setattr(pipe_job, "_HEAD_SIZE", 20_000)
    frames = create_steady_pan(5)[np.arange(90).clip(0, 2) + (np.arange(90) - 87).clip(0)]
    source = encode_video(tmp_path / "in.y4m", frames, "-pix_fmt", "yuv420p")
    settings, pipe, positions = replace(DOUBLE, **options), Pipe(source.read_bytes()), []

    def record_position(*_):
        positions.append(pipe.tell())

    interpolate_video(pipe, tmp_path / "piped.mkv", settings, LOSSLESS, progress=record_position)
    assert positions[0] < source.stat().st_size
    interpolate_video(source, tmp_path / "plain.mkv", settings, LOSSLESS)
    results = tmp_path / "piped.mkv", tmp_path / "plain.mkv"
    assert decode_raw(results[0], "yuv420p") == decode_raw(results[1], "yuv420p")
    assert read_timestamps(results[0]) == read_timestamps(results[1])
    assert_refused(Pipe(source.read_bytes()[:-99]), tmp_path / "a.mkv", "cut off", PASSTHROUGH)


def test_a_closed_pipe_gives_a_one_line_error(plain_video):
    class ClosedPipe(io.RawIOBase):
        def writable(self):
            return True

        def write(self, _):
            raise BrokenPipeError(32, "Broken pipe")

    with pytest.raises(PINetError, match="cannot write to the pipe: Broken pipe"):
        interpolate_video(plain_video, ClosedPipe(), PASSTHROUGH)


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe as EINVAL")
def test_a_closed_stdout_does_not_fail_again_at_exit(plain_video, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        with pytest.raises(SystemExit, match="Broken pipe"):
            main(["interpolate", str(plain_video), "-", "--factor=1", "--no-detect-cuts"])
        stdout.flush()


def test_the_result_is_not_appended_to_the_source(plain_video):
    with plain_video.open("ab") as output, pytest.raises(PINetError, match="to the source"):
        interpolate_video(plain_video, output, PASSTHROUGH)


@pytest.mark.parametrize("name", ["out.gif", "out.webp"])
def test_an_animation_keeps_colours_times_and_transparency(name, tmp_path):
    alpha = np.full((4, 64, 96, 1), 255, np.uint8)
    for index, plane in enumerate(alpha):
        plane[:, 16 * index :][:, :16] = 0
    frames = np.concatenate([create_steady_pan(4), alpha], axis=3)
    source = encode_video(tmp_path / "in.mkv", frames, "-c:v", "ffv1", rate=25)
    interpolate_video(source, tmp_path / name, PASSTHROUGH)
    with Image.open(tmp_path / name) as animation:
        assert animation.info["loop"] == 0
        for image, expected in zip(ImageSequence.Iterator(animation), frames, strict=True):
            actual = np.asarray(image.convert("RGBA"))
            assert image.info["duration"] == 40
            assert np.array_equal(actual[..., 3], expected[..., 3])
            assert compute_psnr(actual[:, 64:, :3], expected[:, 64:, :3]) > 27


def test_a_gif_returns_to_the_first_palette(tmp_path):
    frames = np.zeros((4, 64, 96, 3), np.uint8)
    frames[0::2, ..., 0] = frames[1::2, ..., 2] = 255
    source = encode_video(tmp_path / "in.mkv", frames, "-c:v", "ffv1")
    interpolate_video(source, tmp_path / "out.gif", PASSTHROUGH)
    assert np.array_equal(decode_frames(tmp_path / "out.gif"), frames)


def test_a_gif_with_frames_under_20_ms_is_refused(plain_video, tmp_path):
    (tmp_path / "times.txt").write_text("# timestamp format v2\n0\n100\n110\n200\n300\n")
    settings = replace(PASSTHROUGH, timecodes=tmp_path / "times.txt")
    assert_refused(plain_video, tmp_path / "out.gif", "variable rate exceeds 50", settings)


def test_a_gif_too_fast_for_browsers_is_refused(plain_video, tmp_path):
    assert_refused(plain_video, tmp_path / "out.gif", "holds 50", replace(DOUBLE, fps="60"))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp4", "mpeg4", ("bf=2",)), ("a.mov", "mjpeg", ()), ("a.nut", "utvideo", ())],
)
@pytest.mark.parametrize("resume", [False, True])
def test_any_encoder_of_pyav_can_be_used(name, codec, options, resume, plain_video, tmp_path):
    encoding = Encoding(codec=codec, encoder_option=options)
    interpolate_video(plain_video, tmp_path / name, PASSTHROUGH, encoding, resume=resume)
    [stream] = read_streams(tmp_path / name)
    assert (stream["codec_name"], stream["has_b_frames"]) == (codec, len(options))
    assert compute_psnr(decode_frames(tmp_path / name), decode_frames(plain_video)) > 32
    assert read_timestamps(tmp_path / name) == read_timestamps(plain_video)


def test_the_preset_and_options_reach_the_encoder(plain_video, tmp_path):
    options = (
        "--encoder-preset ultrafast --encoder-option b=300k --encoder-option x264-params=ref=2"
    )
    main(["interpolate", str(plain_video), str(tmp_path / "a.mp4"), "--factor=1", *options.split()])
    for setting in (b"subme=0", b"bitrate=300", b"ref=2", b"stitchable=1"):
        assert setting in (tmp_path / "a.mp4").read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"codec": "h265"}, "not 'h265'"),
        ({"codec": "aac"}, "not 'aac'"),
        ({"codec": "h263"}, "encoder h263 cannot open for 96x64"),
        ({"codec": "utvideo"}, "mp4 cannot hold utvideo"),
        ({"codec": "mpeg4", "crf": 20}, "mpeg4 has no option crf"),
        ({"encoder_preset": "quick"}, "libx264 cannot open .*preset=quick"),
        ({"encoder_option": ("speed=9",)}, "libx264 has no option speed"),
        ({"encoder_option": ("speed",)}, "KEY=VALUE"),
    ],
)
def test_a_bad_encoder_is_refused_before_any_work(options, cause, plain_video, tmp_path):
    def fail(*_):
        raise AssertionError("the source was probed")

    encoding = Encoding(**options)
    assert_refused(plain_video, tmp_path / "out.mp4", cause, DOUBLE, encoding, progress=fail)


def test_prefetch_works_while_its_consumer_is_busy():
    is_produced = Event()

    def produce():
        yield 1
        is_produced.set()
        yield 2

    items = prefetch(produce(), 2)
    assert next(items) == 1 and is_produced.wait(30) and list(items) == [2]


def test_prefetch_closes_its_generator_after_an_interrupt_in_thread_start(monkeypatch):
    """The pool has not yet recorded that worker, so its `shutdown` does not join it."""
    is_running, has_returned, events = Event(), Event(), []
    start_thread = Thread.start

    def produce():
        try:
            is_running.set()
            has_returned.wait(0.5)  # times out if `prefetch` waits for this step, as it must
            events.append("yield")
            yield 1
        finally:
            events.append("close")

    def start_and_interrupt(thread):
        start_thread(thread)
        if thread.name.startswith("pinet-prefetch"):
            assert is_running.wait(60)
            raise KeyboardInterrupt

    monkeypatch.setattr(Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        next(prefetch(produce(), 2))
    events.append("return")
    has_returned.set()
    assert events == ["yield", "close", "return"]


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"ramp": "0=1,0.5=1/2", "start": 0.1}, marks=pytest.mark.slow)]
)
def test_a_resumed_run_equals_a_plain_one(options, tmp_path, monkeypatch):
    monkeypatch.setattr(interpolate, "DEFAULT_CHUNK_SIZE", 2)
    source = encode_video(tmp_path / "in.mp4", create_steady_pan(6), *BEEP, "-pix_fmt", "yuv420p")
    settings, result, numbers = replace(DOUBLE, **options), tmp_path / "resumed.mkv", []

    def interrupt_once(done, total):
        numbers.extend([done] * (total is not None))
        if total and len(numbers) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interpolate_video(source, result, settings, LOSSLESS, resume=True, progress=interrupt_once)
    assert not result.exists()
    interpolate_video(source, result, settings, LOSSLESS, resume=True, progress=interrupt_once)
    assert numbers[6] >= 4
    interpolate_video(source, tmp_path / "plain.mkv", settings, LOSSLESS)
    assert decode_raw(result, "yuv420p") == decode_raw(tmp_path / "plain.mkv", "yuv420p")
    assert read_timestamps(result) == read_timestamps(tmp_path / "plain.mkv")
    assert np.array_equal(decode_audio(result), decode_audio(tmp_path / "plain.mkv"))
    assert not list(tmp_path.glob(".pinet*"))


def test_resume_takes_a_codec_that_nut_lacks(plain_video, tmp_path, monkeypatch):
    monkeypatch.setattr(interpolate, "DEFAULT_CHUNK_SIZE", 2)
    results, encoding = (tmp_path / "resumed.mov", tmp_path / "plain.mov"), Encoding(codec="qtrle")
    interpolate_video(plain_video, results[0], PASSTHROUGH, encoding, resume=True)
    interpolate_video(plain_video, results[1], PASSTHROUGH, encoding)
    assert np.array_equal(*map(decode_frames, results))
    assert read_timestamps(results[0]) == read_timestamps(plain_video)


def test_resume_is_refused_where_chunks_cannot_be_joined(plain_video, tmp_path):
    assert_refused(plain_video, tmp_path / "out.gif", "not gif", DOUBLE, resume=True)
    assert_refused(io.BytesIO(), tmp_path / "out.mp4", "not pipes", DOUBLE, resume=True)
