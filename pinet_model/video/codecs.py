"""The video codecs that PINet has settings for, and any other encoder that PyAV has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import av

from ..core.errors import PINetError
from .containers import MAX_FRAME_RATE, Container
from .settings import Encoding

_MAX_REORDER_DEPTH = 8
"""Assumed of an unknown encoder. Decoding timestamps that are too early do no harm."""


@dataclass(frozen=True)
class Codec:
    name: str
    """The value of `Encoding.codec`."""
    encoder: str
    options: Mapping[str, str] = field(default_factory=dict)
    crf: tuple[int, int] | None = None
    """The default, and the largest."""
    lossless: bool = False
    needs_even_size: bool = False
    """Whether subsampled chroma needs an even size."""
    min_side: int = 1
    reorder_depth: int = 0
    """How many frames decoding may run ahead of showing."""
    max_rate: Fraction = Fraction(MAX_FRAME_RATE)
    """The highest frame rate that the encoder can be told."""

    @property
    def is_builtin(self) -> bool:
        return self.name in _CODECS

    @property
    def standard(self) -> str:
        """FFmpeg's name for the bitstream: `hevc` for hevc_nvenc and for libx265."""
        return av.Codec(self.encoder, "w").canonical_name


_CODECS = {
    codec.name: codec
    for codec in (
        Codec("h264", "libx264", crf=(16, 51), needs_even_size=True, reorder_depth=2),
        Codec("hevc", "libx265", crf=(16, 51), needs_even_size=True, min_side=16, reorder_depth=2),
        Codec("av1", "libsvtav1", crf=(18, 63), min_side=64, max_rate=Fraction(240)),
        Codec("vp9", "libvpx-vp9", {"cpu-used": "3", "row-mt": "1", "g": "240"}, crf=(18, 63)),
        Codec("prores", "prores_ks", {"vendor": "apl0"}),
        Codec("ffv1", "ffv1", {"g": "1", "level": "3"}, lossless=True),
        Codec("rawvideo", "rawvideo", lossless=True),
        # GIF's frame differencing compares indices, although each frame has its own palette.
        Codec("gif", "gif", {"gifflags": "0"}),
        Codec("webp", "libwebp_anim", {"quality": "90"}),
        Codec("png", "png", lossless=True),
        Codec("tiff", "tiff", {"compression_algo": "deflate"}, lossless=True),
        Codec("exr", "exr", {"compression": "zip16"}, lossless=True),
    )
}
_DELIVERY_CODECS = ("h264", "hevc", "av1", "vp9", "prores", "ffv1")
"""For these, `Container.codecs` lists where players take them."""


def _find_codec(name: str) -> Codec:
    for codec in _CODECS.values():
        if name in (codec.name, codec.encoder):
            return codec
    try:
        encoder = av.Codec(name, "w")
    except ValueError:
        encoder = None
    if encoder is None or encoder.type != "video":
        raise PINetError(
            f"codec must be one of {', '.join(_DELIVERY_CODECS)} or a video encoder of the "
            f"installed PyAV, not {name!r}"
        )
    return Codec(
        name,
        encoder.name,
        lossless=encoder.lossless and not encoder.lossy,
        reorder_depth=_MAX_REORDER_DEPTH if encoder.reorder else 0,
    )


def list_codecs(container: Container, encoding: Encoding) -> list[Codec]:
    """Return the codecs that `encoding` allows in `container`, checked against the quality."""
    codecs = [_find_codec(name) for name in container.codecs]
    if encoding.codec is not None:
        codec = _find_codec(encoding.codec)
        is_muxer_asked = codec.name not in _DELIVERY_CODECS or container.muxer == "nut"
        if codec not in codecs and not (container.is_multitrack and is_muxer_asked):
            raise PINetError(
                f"{container.muxer or 'this image format'} takes {', '.join(container.codecs)}, "
                f"not {encoding.codec}: choose one of those, or write .mkv"
            )
        codecs = [codec]
    codec = codecs[0]
    if encoding.crf is not None and codec.is_builtin:
        if codec.crf is None:
            raise PINetError(f"{codec.name} has a fixed quality: leave out --crf")
        if not 0 <= encoding.crf <= codec.crf[1]:
            raise PINetError(
                f"crf must be from 0 to {codec.crf[1]} for {codec.name}, not {encoding.crf}"
            )
    return codecs
