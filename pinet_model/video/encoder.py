"""Turns frames into packets that carry the source's tags."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
from av import VideoFrame
from av.video.codeccontext import VideoCodecContext

from .encoder_options import get_encoder_options
from .filters import (
    SCALE_FLAGS,
    FilterChain,
    FilterStep,
    get_conversion_steps,
    get_rotation_steps,
    get_square_pixel_size,
    quantize_to_palette,
)
from .formats import OutputFormat
from .pixels import BT709, CENTER, FULL, LEFT, LIMITED, RGB, UNSPECIFIED, ColourTags
from .probe import FrameProperties

_MAX_RATE_TERM = 65_535
"""MPEG-4 stores its time base in 16 bits."""


@contextmanager
def restore_scheduling_policy() -> Iterator[None]:
    """Surround the opening of an encoder with this.

    As root, SVT-AV1 gives the calling thread real-time priority. The network's threads would
    inherit it, and starve every other process.
    """
    with ExitStack() as stack:
        if sys.platform == "linux":
            stack.callback(os.sched_setscheduler, 0, os.sched_getscheduler(0), os.sched_getparam(0))
        yield


class Encoder:
    """Sets up a codec context, and feeds it."""

    def __init__(
        self,
        context: VideoCodecContext,
        properties: FrameProperties,
        output_format: OutputFormat,
        rate: Fraction,
    ) -> None:
        self._context, self._output_format = context, output_format
        # The rate only guides rate control: the writer gives the packets their real times.
        rate = min(rate, output_format.codec.max_rate).limit_denominator(100_000)
        self._time_base = (1 / rate).limit_denominator(_MAX_RATE_TERM)
        matrix = None if output_format.container.rotates else properties.display_matrix
        self._geometry_steps, is_transposed = get_rotation_steps(matrix)
        width, height, aspect = properties.width, properties.height, properties.aspect
        if is_transposed:
            width, height, aspect = height, width, 1 / aspect
        if not output_format.keeps_aspect and aspect != 1:
            width, height = get_square_pixel_size(width, height, aspect)
            self._geometry_steps.append(("scale", f"{width}:{height}:flags=lanczos"))
            aspect = Fraction(1)
        self._aspect, self._has_palette = aspect, output_format.codec.name == "gif"
        self._tags = tags = get_output_tags(properties, output_format)
        context.width, context.height, context.sample_aspect_ratio = width, height, aspect
        context.pix_fmt = "pal8" if self._has_palette else output_format.pixel_format
        context.time_base, context.framerate = self._time_base, 1 / self._time_base
        context.colorspace, context.color_range = tags.matrix, tags.range
        context.color_primaries, context.color_trc = tags.primaries, tags.transfer
        context.thread_type = "AUTO"
        context.options = {"chroma_sample_location": str(tags.chroma_location)}
        context.options.update(get_encoder_options(properties, output_format, float(rate)))
        os.environ.setdefault("SVT_LOG", "1")  # the only way to quieten that encoder

    def encode(self, frames: Iterable[VideoFrame]) -> Iterator[av.Packet[Any]]:
        """Yield packets whose `pts` counts the `frames`, which `from_core` made, from 0."""
        chain = None
        for number, frame in enumerate(frames):
            chain = chain or FilterChain(*self._get_steps(frame))
            [video_frame] = chain.push(frame)
            if self._has_palette:
                video_frame = quantize_to_palette(video_frame)
            self._tags.apply_to(video_frame)
            video_frame.pts, video_frame.duration = number, 1
            video_frame.time_base = self._time_base
            yield from self._context.encode(video_frame)
        yield from self._context.encode(None)

    def _get_steps(self, frame: VideoFrame) -> list[FilterStep]:
        name, pixels = self._output_format.pixel_format, self._output_format.pixels
        steps = [*get_conversion_steps(frame, name, self._tags), *self._geometry_steps]
        is_lossless = self._output_format.codec.lossless
        if self._geometry_steps and pixels.chroma != "444" and not is_lossless:
            # Flipping subsampled planes would move the chroma away from its tagged location.
            full_chroma = replace(pixels, chroma="444").planar
            steps = get_conversion_steps(frame, full_chroma, self._tags)
            location, levels = self._tags.chroma_location or LEFT, self._tags.range or LIMITED
            subsample = f"out_chroma_loc={location}:in_range={levels}:out_range={levels}"
            steps += [*self._geometry_steps, ("format", full_chroma)]
            steps.append(("scale", f"{SCALE_FLAGS}:{subsample}"))
        # FFV1 takes the aspect from the frames.
        aspect = f"{self._aspect}:max={max(self._aspect.as_integer_ratio())}"
        return [*steps, ("format", name), *[("setsar", aspect)] * (self._aspect != 1)]


def get_output_tags(properties: FrameProperties, output_format: OutputFormat) -> ColourTags:
    """Return the tags of the result, which are the source's as far as the codec can signal them."""
    tags, family, standard = (
        properties.tags,
        output_format.pixels.family,
        output_format.codec.standard,
    )
    if family != properties.pixels.family:
        if family != "yuv":
            return replace(tags, matrix=RGB, range=FULL, chroma_location=0)
        primaries, transfer = (
            BT709 if code == UNSPECIFIED else code for code in (tags.primaries, tags.transfer)
        )
        tags = ColourTags(BT709, LIMITED, primaries, transfer, LEFT)
    if standard == "mjpeg":
        return replace(tags, range=FULL)
    if tags.range == FULL and standard in ("prores", "dnxhd", "mpeg2video"):
        tags = replace(tags, range=LIMITED)
    if tags.chroma_location == CENTER and standard in ("av1", "prores", "vp9"):
        tags = replace(tags, chroma_location=LEFT)
    return tags
