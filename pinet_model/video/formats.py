"""Which codec and pixel format keep what a source has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import av

from ..core.errors import PINetError
from ..core.frames import Family
from .codecs import Codec, list_codecs
from .containers import Container
from .pixels import PixelLayout
from .probe import FrameProperties
from .settings import Encoding

_PACKED_FORMATS = {
    *("argb", "bgr0", "bgra", "rgb24", "rgba", "rgb48be", "rgba64be", "rgb48le", "rgba64le"),
    *("gray16be", "nv12", "p010le"),
}


@dataclass(frozen=True)
class OutputFormat:
    """How a result is stored."""

    container: Container
    codec: Codec
    pixel_format: str
    """For GIF, the format from which the palette is made."""
    user_options: Mapping[str, str] = field(default_factory=dict)

    @property
    def pixels(self) -> PixelLayout:
        return PixelLayout.from_name(self.pixel_format)

    @property
    def keeps_aspect(self) -> bool:
        """PyAV cannot write Matroska's own field, so there it takes a codec that has one."""
        if self.container.muxer in ("matroska", "webm"):
            return self.codec.standard in ("h264", "hevc", "ffv1")
        return self.container.muxer not in ("gif", "webp")


def choose_format(
    properties: FrameProperties, container: Container, encoding: Encoding
) -> OutputFormat:
    """Return the first codec, and its pixel format, of those that lose the least."""
    source = replace(properties.pixels, alpha=properties.pixels.alpha and encoding.alpha)
    if (source.bits == 32) != (container.codecs == ("exr",)):
        raise PINetError(
            "floating-point frames hold linear light, so they can be written only as .exr images, "
            "and .exr only from them: convert the colours first"
        )
    candidates = [
        OutputFormat(container, codec, pixel_format, encoding.get_user_options())
        for codec in list_codecs(container, encoding)
        for pixel_format in _list_pixel_formats(codec, properties, container)
        if PixelLayout.from_name(pixel_format).alpha or not source.alpha
    ]
    if not candidates and source.alpha:
        raise PINetError(
            f"the source has transparency, which {encoding.codec or container.muxer} cannot hold "
            "here: write .mov (prores), .webm (vp9), .mkv (ffv1) or .png images, "
            "or drop it with --no-alpha"
        )
    if not candidates:
        raise PINetError(
            f"{encoding.codec} cannot hold {properties.width}x{properties.height} frames from "
            "main memory: choose another codec"
        )
    return min(candidates, key=lambda candidate: _rank_loss(source, properties, candidate))


def _list_accepted_formats(codec: Codec, source: PixelLayout, container: Container) -> list[str]:
    if codec.name in ("gif", "webp"):  # WebP's own YUV is always BT.601
        return ["bgra"]
    if container.muxer == "yuv4mpegpipe":
        depth = source.bits if source.family != "rgb" or source.bits == 8 else 16
        chroma = source.chroma if source.chroma in ("411", "420", "422") else "444"
        family: Family = "grey" if source.family == "grey" else "yuv"
        return [PixelLayout(family, depth, chroma=chroma).planar]
    if (formats := av.Codec(codec.encoder, "w").video_formats) is None:  # it takes any
        return [source.planar, replace(source, alpha=False).planar]
    # A hardware surface has no components.
    return [layout.name for layout in formats if layout.components]


def _list_pixel_formats(
    codec: Codec, properties: FrameProperties, container: Container
) -> Iterator[str]:
    """Yield the pixel formats in which `codec` can store such frames, for players to show."""
    is_odd_size = properties.width % 2 or properties.height % 2
    if min(properties.width, properties.height) < codec.min_side:
        return
    for name in _list_accepted_formats(codec, properties.pixels, container):
        if not (name in _PACKED_FORMATS or name.startswith(("yuv", "gbr", "gray"))):
            continue
        pixels = PixelLayout.from_name(name)
        supports_alpha = codec.standard not in ("h264", "hevc", "av1")
        if codec.standard in ("vp8", "vp9"):
            supports_alpha = container.muxer in ("matroska", "webm") and pixels.chroma == "420"
        if (
            name in (pixels.planar, *_PACKED_FORMATS)
            and (pixels.bits == 32) == (codec.name == "exr")
            and (supports_alpha or not pixels.alpha)
            and not (codec.needs_even_size and is_odd_size and pixels.chroma != "444")
        ):
            yield name


def _get_target_layout(
    source: PixelLayout, properties: FrameProperties, output_format: OutputFormat
) -> PixelLayout:
    """Return the preferred layout. Images that never were video become what all players take."""
    if output_format.container.muxer is None and source.family == "yuv":
        return replace(source, family="rgb", chroma="444")
    if output_format.codec.lossless:
        return source
    if source.family != "yuv" or properties.is_image_sequence:
        source = replace(source, family="yuv", chroma="420")
    return replace(source, bits=10) if source.bits > 12 else source  # no lossy codec has more


def _rank_loss(
    source: PixelLayout, properties: FrameProperties, output_format: OutputFormat
) -> tuple[int, ...]:
    """Return what is lost and then what is wasted, the worst first."""
    target, candidate = _get_target_layout(source, properties, output_format), output_format.pixels
    return (
        candidate.family == "grey" != target.family,
        candidate.bits < source.bits,
        max(target.bits - candidate.bits, 0),
        candidate.family != target.family,
        candidate.chroma < target.chroma,
        candidate.alpha != target.alpha,
        candidate.bits != target.bits,
        {target.chroma: 0, "422": 1, "444": 2}.get(candidate.chroma, 3),
        max(candidate.bits - target.bits, 0),
        output_format.codec.name == "h264" and candidate.bits > 8,  # few players take that
    )
