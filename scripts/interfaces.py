"""One job through each interface, for the benchmarks. Only the returned `Work` is timed."""

import importlib
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import fetch_comfyui
import numpy as np
import peers
import torch
import vapoursynth as vs
from torch import Tensor

from pinet_model import Frame, Interpolator, Timing, load_model
from pinet_model.core.frames import Plane
from pinet_model.video import Encoding, Settings, interpolate_video
from pinet_model.video.pixels import ColourTags, PixelLayout, from_core
from pinet_vs.convert import read_frame

core = vs.core
Work = Callable[[], object]
SOURCE_RATE = 24


def cache_clip(clip: vs.VideoNode) -> vs.VideoNode:
    """Return a clip that serves the frames of `clip` from memory."""
    frames = list(clip.frames())
    blank = core.std.BlankClip(clip, keep=True)
    return blank.std.ModifyFrame(blank, lambda n, f: frames[n])


def load_clip(video: Path, height: int, frame_count: int, every: int = 1) -> vs.VideoNode:
    """Return up to `frame_count` frames in memory, as YUV420P8 of `height` at `SOURCE_RATE`."""
    source = core.bs.VideoSource(str(video), cachemode=0)[::every][:frame_count]
    width = 2 * round(height * source.width / source.height / 2)
    scaled = source.resize.Spline36(width, height, format=vs.YUV420P8)
    return cache_clip(scaled.std.AssumeFPS(fpsnum=SOURCE_RATE))


def convert_to_arrays(clip: vs.VideoNode, is_float: bool = False) -> list[Plane]:
    """Return [H, W, C] RGB or RGBA: uint8, uint16 for any deeper integers, or float32."""
    is_float = is_float or clip.format.sample_type == vs.FLOAT
    format = vs.RGBS if is_float else vs.RGB24 if clip.format.bits_per_sample == 8 else vs.RGB48
    rgb = peers.in_format(clip, format)
    if "_Alpha" in clip.get_frame(0).props:
        grey = rgb.format.replace(color_family=vs.GRAY)
        rgb = rgb.std.ClipToProp(clip.std.PropToClip().resize.Point(format=grey))
    return [read_frame(frame).to_array() for frame in rgb.frames()]


def convert_to_images(clip: vs.VideoNode) -> Tensor:
    """Return ComfyUI's IMAGE batch."""
    return torch.from_numpy(np.stack(convert_to_arrays(clip, is_float=True)))


def write_uncompressed(clip: vs.VideoNode, directory: Path) -> Path:
    """Write a 4:2:0 clip with its alpha as NUT, or a float RGB one as EXR. Return the path."""
    frames, is_float = [read_frame(frame) for frame in clip.frames()], clip.format.id == vs.RGBS
    family, has_alpha = frames[0].family, frames[0].alpha is not None
    pixels = PixelLayout(family, clip.format.bits_per_sample, has_alpha, "420")
    path = directory / ("source%04d.exr" if is_float else "source.nut")
    with av.open(path, "w") as container:
        stream: Any = container.add_stream("exr" if is_float else "rawvideo", SOURCE_RATE)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = clip.width, clip.height, pixels.planar
        for frame in frames:
            container.mux(stream.encode(from_core(frame, pixels, ColourTags())))
        container.mux(stream.encode(None))
    return path


@cache
def import_image_nodes() -> Any:
    """Import `nodes/images.py` as ComfyUI does from a clone."""
    sys.path += [str(fetch_comfyui.fetch())]
    importlib.import_module("comfy.cli_args").args.cpu = not torch.accelerator.is_available()
    # The clone shares this process's `pinet_model`, so that its models and patches apply.
    for name in [name for name in sys.modules if name.startswith("pinet_model")]:
        sys.modules[f"clone.{name}"] = sys.modules[name]
    path = Path(__file__).parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("clone", path)
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return importlib.import_module("clone.nodes.images")


def _get_ramp_speeds(factor: int) -> list[float]:
    """Return the first and the last speed of a ramp that has as many outputs as `factor`."""
    return [1.25 / factor, 0.75 / factor]


def prepare_filter(clip: vs.VideoNode, factor: int, has_ramp: bool = False, **options: Any) -> Work:
    if has_ramp:
        speeds = _get_ramp_speeds(factor)
        output = core.pinet.Retime(clip, frames=[0, len(clip) - 1], speeds=speeds, **options)
    else:
        output = core.pinet.Interpolate(clip, factor=factor, ending="trim", **options)
    return lambda: sum(1 for _ in output.frames(close=True))


def prepare_command_line(
    clip: vs.VideoNode, factor: int, has_ramp: bool = False, **options: Any
) -> Work:
    """What `pinet interpolate` runs, from an uncompressed source to an uncompressed result."""
    directory = tempfile.TemporaryDirectory()
    source = write_uncompressed(clip, Path(directory.name))
    if has_ramp:
        first_speed, last_speed = _get_ramp_speeds(factor)
        options["ramp"] = f"0={first_speed},{len(clip) - 1}f={last_speed}"
    settings = Settings(factor=None if has_ramp else factor, ending="trim", **options)
    model = settings.load_model()

    def work() -> object:
        if source.suffix == ".exr":  # the only output format for floats
            pattern = Path(directory.name, "result", "%04d.exr")
            encoding = Encoding(encoder_option=("compression=none",))
            return interpolate_video(source, pattern, settings, encoding, model=model)
        with open(os.devnull, "wb") as pipe:
            return interpolate_video(source, pipe, settings, model=model)

    return work


def prepare_api(clip: vs.VideoNode, factor: int, has_ramp: bool = False, **options: Any) -> Work:
    """`Interpolator`, from interleaved RGB arrays to such arrays."""
    frames, count = [Frame.from_array(array) for array in convert_to_arrays(clip)], len(clip)
    timing = Timing.by_factor(count, factor, "trim")
    if has_ramp:
        timing = Timing.ramp(count, [0, count - 1], _get_ramp_speeds(factor))
    outputs = Interpolator(timing, **options).stream(frames.__getitem__)
    return lambda: sum(output.frame.to_array().size for output in outputs)


def prepare_node(clip: vs.VideoNode, factor: int, has_ramp: bool = False, **options: Any) -> Work:
    """PINet Interpolate or PINet Retime on an image batch, called as ComfyUI calls it."""
    nodes, images = import_image_nodes(), convert_to_images(clip)
    options["model"] = load_model(options.get("model"), preset=options.get("preset", "default"))
    if has_ramp:
        ramp = "0%: {}, 100%: {}".format(*_get_ramp_speeds(factor))
        return lambda: nodes.PINetRetime.execute(images, ramp, **options)
    return lambda: nodes.PINetInterpolate.execute(images, factor, **options)


class Cost(NamedTuple):
    """In seconds. `cpu` sums all threads."""

    wall: float
    cpu: float


def measure_cost(work: Work) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    cost = Cost(time.perf_counter() - wall, time.process_time() - cpu)
    del result  # freeing it is not timed
    return cost


def repeat_clip(clip: vs.VideoNode, pair_count: int) -> vs.VideoNode:
    """Return `pair_count` pairs, by playing `clip` forwards and backwards."""
    return (clip[:-1] + clip[:0:-1]).std.Loop(pair_count)[: pair_count + 1]
