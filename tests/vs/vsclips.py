"""Arrays to VapourSynth clips, and back."""

import hashlib
import subprocess

import numpy as np
import vapoursynth as vs

core = vs.core


def make_clip(images, format=None, fps=10, props=None):
    """A clip of [H, W, C] arrays, RGBS or GRAYS by default. `props` is a dict by frame number."""
    height, width, channels = images[0].shape
    format = format or (vs.RGBS if channels == 3 else vs.GRAYS)

    def load_frame(n, f):
        frame = f.copy()
        for plane in range(channels):
            np.copyto(np.asarray(frame[plane]), images[n][..., plane])
        frame.props.update((props or {}).get(n, {}))
        return frame

    blank = core.std.BlankClip(
        width=width, height=height, format=format, length=len(images), fpsnum=fps
    )
    return blank.std.ModifyFrame(blank, load_frame)


def encode_clip(images, path, options):
    """Encode RGB arrays at 30 fps with FFmpeg's `options`, and open the file with BestSource."""
    height, width = images[0].shape[:2]
    source = f"ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r 30 -i -"
    command = f"{source} -c:v libx264 -pix_fmt yuv420p -threads 1 {options}"
    samples = (np.stack(images).clip(0, 1) * 255).round().astype(np.uint8)
    subprocess.run([*command.split(), path], input=samples.tobytes(), check=True)
    return core.bs.VideoSource(str(path), cachemode=0)


def convert_clip(clip, format, **options):
    family = core.get_video_format(format).color_family
    return clip.resize.Bicubic(
        format=format, matrix_s=None if family == vs.RGB else "709", **options
    )


def read_image(clip, n):
    return np.dstack([np.asarray(plane) for plane in clip.get_frame(n)])


def get_frame_bytes(frame):
    return b"".join(np.asarray(plane).tobytes() for plane in frame)


def hash_frame(frame):
    """Replaces the bytes in comparisons, whose failures pytest would take minutes to print."""
    return hashlib.sha1(get_frame_bytes(frame)).hexdigest()


def read_props(clip, name):
    return [frame.props[name] for frame in clip.frames()]
