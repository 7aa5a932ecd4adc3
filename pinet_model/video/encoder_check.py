"""Opens an encoder and its muxer on trial, so that a job fails before any work."""

import io
import warnings
from fractions import Fraction
from typing import Any

import av

from ..core.errors import PINetError
from .encoder import Encoder, restore_scheduling_policy
from .formats import OutputFormat
from .probe import FrameProperties


@restore_scheduling_policy()
def check_encoder(properties: FrameProperties, output_format: OutputFormat, rate: Fraction) -> None:
    codec, muxer = output_format.codec, output_format.container.muxer
    context: Any = av.CodecContext.create(codec.encoder, "w")
    Encoder(context, properties, output_format, rate)
    try:
        with warnings.catch_warnings(action="ignore"):  # of unused options, which are refused below
            context.open()
    except av.FFmpegError as error:
        options = "".join(f", {key}={value}" for key, value in output_format.user_options.items())
        raise PINetError(
            f"the encoder {codec.encoder} cannot open for {properties.width}x{properties.height} "
            f"{output_format.pixel_format}{options}: {error.strerror}; check its options, and "
            "for a hardware encoder its device and driver"
        ) from error
    if unused := sorted(context.options.keys() & output_format.user_options.keys()):
        raise PINetError(
            f"the encoder {codec.encoder} has no option {', '.join(unused)}: "
            f"`ffmpeg -h encoder={codec.encoder}` lists its options"
        )
    if muxer is None or codec.name in output_format.container.codecs:
        return
    try:
        with av.open(io.BytesIO(), "w", muxer) as output:
            stream: Any = output.add_stream(codec.encoder)
            Encoder(stream.codec_context, properties, output_format, rate)
            output.start_encoding()
    except (av.FFmpegError, ValueError) as error:
        raise PINetError(f"{muxer} cannot hold {codec.name}: try .mkv, .mov or .nut") from error
