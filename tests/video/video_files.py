"""Makes and inspects test files with FFmpeg's own commands, which share no code with PINet."""

import json
import subprocess
from fractions import Fraction

import cv2
import numpy as np
import pytest

from pinet_model import PINetError
from pinet_model.video import Encoding, Settings, interpolate_video

WIDTH, HEIGHT, STEP = 96, 64, 4
PASSTHROUGH = Settings(factor=1, detect_cuts=False, model="lite")
"""Every output is a source frame, so that a test sees the reader and the writer alone."""
LOSSLESS = Encoding(codec="ffv1")
BEEP_AT = 0.5
BEEP = ["-f", "lavfi", "-i", f"aevalsrc='sin(2*PI*4000*t)*between(t,{BEEP_AT},0.6)':s=48000:d=1"]


def run_ffmpeg(*arguments, data=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=data or b"", stdout=subprocess.PIPE, check=True).stdout


def run_ffprobe(file, *arguments):
    command = ["ffprobe", "-v", "error", "-of", "json", *arguments, f"file:{file}"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def read_streams(file):
    return run_ffprobe(file, "-show_streams")["streams"]


def read_timestamps(file):
    """When each frame is shown, in seconds."""
    found = run_ffprobe(
        file, "-select_streams", "v", "-show_entries", "packet=pts:stream=time_base"
    )
    tick = Fraction(found["streams"][0]["time_base"])
    return sorted(packet["pts"] * tick for packet in found["packets"])


def create_pan(positions, width=WIDTH, height=HEIGHT):
    """RGB frames of a colourful texture, moved left by whole pixels."""
    rng = np.random.default_rng(1)
    size = 1024, height + 32
    texture = sum(
        cv2.resize(rng.normal(size=(size[1] // cell, size[0] // cell, 3)), size, interpolation=2)
        * weight
        for cell, weight in ((16, 30), (6, 18))
    )
    texture = (128 + texture).clip(0, 255).astype(np.uint8)
    return np.stack([texture[:height, x : x + width] for x in positions])


def create_steady_pan(count, **size):
    return create_pan(range(0, STEP * count, STEP), **size)


def encode_video(file, frames, *arguments, rate=10):
    """Encode RGB or RGBA frames. `arguments` may start with more inputs."""
    _, height, width, channels = frames.shape
    run_ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "rgb24" if channels == 3 else "rgba"),
        *("-s", f"{width}x{height}", "-r", rate, "-i", "-", *arguments, f"file:{file}"),
        data=frames.tobytes(),
    )
    return file


def decode_raw(file, pixel_format, *before):
    """Every frame as a player shows it, as bytes."""
    output = ["-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", pixel_format, "-"]
    return run_ffmpeg(*before, "-i", f"file:{file}", "-map", "0:v", *output)


def decode_frames(file, width=WIDTH, height=HEIGHT, pixel_format="rgb24", before=()):
    data = np.frombuffer(decode_raw(file, pixel_format, *before), np.uint8)
    return data.reshape(-1, height, width, 4 if pixel_format == "rgba" else 3)


def create_numbered_frames(count):
    """Frames of 32x16 whose columns spell their index in binary, which survives compression."""
    bits = np.arange(count)[:, None] >> np.arange(32) // 2 & 1
    return np.tile(255 * bits.astype(np.uint8)[:, None, :, None], (1, 16, 1, 3))


def read_frame_numbers(file):
    bits = decode_frames(file, 32, 16)[:, 8, ::2, 1] > 127
    return (bits @ (1 << np.arange(16))).tolist()


def decode_audio(file):
    """Mono samples at 48 kHz, from the time of the first frame on."""
    start = round(read_timestamps(file)[0] * 48000)
    filters = f"aresample=48000:async=1:min_hard_comp=0.002:first_pts={start}"
    data = run_ffmpeg("-copyts", "-i", f"file:{file}", "-vn", "-af", filters, "-f", "f32le", "-")
    return np.frombuffer(data, np.float32)


def compute_psnr(one, other):
    assert one.shape == other.shape
    return 10 * np.log10(255**2 / max(np.mean((one.astype(float) - other) ** 2), 1e-9))


def find_beep_time(file):
    """When the audio starts, in seconds after the first frame."""
    output = [
        "-af",
        "aresample=48000:async=1:min_hard_comp=0.001:first_pts=0",
        "-ac",
        1,
        "-f",
        "f32le",
        "-",
    ]
    samples = np.frombuffer(run_ffmpeg("-copyts", "-i", f"file:{file}", "-vn", *output), np.float32)
    return np.argmax(abs(samples) > 0.3) / 48000 - float(read_timestamps(file)[0])


def assert_refused(source, result, cause, *arguments, **options):
    before = sorted(result.parent.iterdir())
    with pytest.raises(PINetError, match=cause) as raised:
        interpolate_video(source, result, *arguments, **options)
    assert "\n" not in str(raised.value)
    assert sorted(result.parent.iterdir()) == before
