"""Names what a result lacks of its source's pixel format and side data."""

from collections.abc import Iterator

from .encoder import get_output_tags
from .encoder_options import HDR_PARAMETERS
from .formats import OutputFormat
from .pixels import FULL, UNSPECIFIED
from .probe import FrameProperties
from .side_data import DESCRIPTIONS, SideData


def list_image_losses(properties: FrameProperties, output_format: OutputFormat) -> Iterator[str]:
    source, result, codec = properties.pixels, output_format.pixels, output_format.codec
    if result.bits < source.bits:
        yield f"{source.bits} bits became {result.bits}: .mkv with ffv1 keeps them all"
    is_yuv_video = source.family == "yuv" and not properties.is_image_sequence
    if is_yuv_video and result.chroma < source.chroma:
        before, after = (":".join(pixels.chroma) for pixels in (source, result))
        yield f"{before} chroma became {after}: .mkv with ffv1 keeps it"
    if properties.aspect != 1 and not output_format.keeps_aspect:
        yield "the image was resized to square pixels: .mp4 and .mov keep its size"
    if (properties.mastering or properties.light_levels) and codec.name not in HDR_PARAMETERS:
        yield "HDR10's light levels are left out: hevc and av1 keep them"
    if codec.name == "rawvideo" and result.family == "yuv":
        tags = get_output_tags(properties, output_format)
        values = {"colorspace": tags.matrix, "color_primaries": tags.primaries}
        values["color_trc"] = tags.transfer
        lost = [f"{name}={value}" for name, value in values.items() if value != UNSPECIFIED]
        lost += ["range=full"] * (tags.range == FULL and output_format.container.muxer == "nut")
        if lost:
            yield f"raw video has no colour tags: give FFmpeg `-vf setparams={':'.join(lost)}`"


def list_side_data_losses(source: SideData, result: SideData) -> Iterator[str]:
    for name, description in DESCRIPTIONS.items():
        expected, actual = source.get(name, b""), result.get(name, b"")
        if name == "stereo_3d":  # the type and the flags, which are 0 for a 2D video
            expected, actual = expected[:8].strip(b"\0"), actual[:8].strip(b"\0")
        if expected and not actual:
            yield f"{description} is left out"
        elif expected and actual != expected:
            yield f"{description} is kept only in part"
