"""Small clips whose true in-between frames are known."""

import subprocess

import av
import cv2
import numpy as np


def make_texture(size=(96, 320)):
    """Detail at several scales, from 0 to 1."""
    random = np.random.default_rng(0)
    layers = (random.random((size[0] // s, size[1] // s, 3), np.float32) for s in (4, 8, 16))
    mean = sum(cv2.resize(a, size[::-1], interpolation=cv2.INTER_CUBIC) for a in layers) / 3
    return (2 * mean - 0.5).clip(0, 1)


def render_pan(positions, height=64, width=96):
    image = make_texture()
    return np.stack([image[:height, x : x + width] for x in positions])


def find_pan_positions(frames):
    """Where each frame is in `render_pan`, to the nearest pixel."""
    candidates = render_pan(range(200), *frames.shape[1:3])[:, 8:-8, 16:-16]
    return [
        int(np.abs(candidates - frame[8:-8, 16:-16]).mean((1, 2, 3)).argmin()) for frame in frames
    ]


def write_video(path, frames, rate):
    """An H.264 file with a 440 Hz tone of the same length."""
    count, height, width, _ = frames.shape
    command = f"""ffmpeg -v error -y -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -
        -f lavfi -i sine=440:r=48000:d={float(count / rate)} -pix_fmt yuv420p -crf 10"""
    pixels = (frames * 255).round().astype(np.uint8).tobytes()
    subprocess.run([*command.split(), path], input=pixels, check=True)


def read_video(path):
    """Frames from 0 to 1, their rate, and the audio's (seconds, pitch) or None."""
    with av.open(path) as file:
        rate = file.streams.video[0].average_rate
        frames = np.stack([f.to_ndarray(format="rgb24") for f in file.decode(video=0)]) / 255
    with av.open(path) as file:
        if not file.streams.audio:
            return frames, rate, None
        wave = np.concatenate([f.to_ndarray()[0] for f in file.decode(audio=0)])
        seconds = len(wave) / file.streams.audio[0].codec_context.sample_rate
    return frames, rate, (seconds, np.abs(np.fft.rfft(wave)).argmax() / seconds)
