"""The containers of results, and which one an output path asks for."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from ..core.errors import PINetError
from .sequences import is_pattern

MAX_FRAME_RATE = 10_000


@dataclass(frozen=True)
class Container:
    muxer: str | None
    """None for numbered images."""
    codecs: tuple[str, ...]
    """The most widely played first."""
    audio_codecs: tuple[str, ...] | None = ()
    """The audio codecs that are copied, or None for any that the muxer takes."""
    audio_encoder: str = "aac"
    text_encoder: str | None = "mov_text"
    time_base: Fraction | None = None
    """The unit of its timestamps, where that is fixed."""
    rotates: bool = False
    """Whether players obey its rotation tag."""
    max_rate: int = MAX_FRAME_RATE
    needs_constant_rate: bool = False

    @property
    def is_multitrack(self) -> bool:
        """Whether it holds other tracks than the video, and takes other codecs than `codecs`."""
        return self.audio_codecs != ()


_MP4 = Container(
    "mp4",
    ("h264", "hevc", "vp9", "av1"),
    ("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"),
    rotates=True,
)
_PCM_CODECS = ("pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be")
_MILLISECOND = Fraction(1, 1000)
CONTAINERS = {
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": Container(
        "mov",
        ("h264", "hevc", "prores"),
        ("aac", "ac3", "eac3", "alac", *_PCM_CODECS),
        rotates=True,
    ),
    ".mkv": Container(
        "matroska",
        ("h264", "hevc", "vp9", "av1", "ffv1", "prores"),
        None,
        text_encoder="ass",
        time_base=_MILLISECOND,
        max_rate=1000,
    ),
    ".webm": Container(
        "webm",
        ("vp9", "av1"),
        ("opus", "vorbis"),
        "libopus",
        "webvtt",
        _MILLISECOND,
        max_rate=1000,
    ),
    ".nut": Container("nut", ("rawvideo",), _PCM_CODECS, "pcm_f32le", None),
    ".y4m": Container("yuv4mpegpipe", ("rawvideo",), needs_constant_rate=True),
    # Browsers show a frame of 10 ms or less for 100 ms.
    ".gif": Container("gif", ("gif",), time_base=Fraction(1, 100), max_rate=50),
    ".webp": Container("webp", ("webp",), max_rate=90, needs_constant_rate=True),
    ".png": Container(None, ("png",)),
    ".tif": Container(None, ("tiff",)),
    ".tiff": Container(None, ("tiff",)),
    ".exr": Container(None, ("exr",)),
}


def find_container(path: Path) -> Container:
    suffix = path.suffix.lower()
    if suffix not in CONTAINERS or (is_pattern(path) and CONTAINERS[suffix].muxer):
        raise PINetError(
            f"cannot write {path}: the name must end in .mp4, .mov, .mkv, .webm, .nut, .y4m, .gif "
            "or .webp, or number .png, .tif or .exr images, as frames/%04d.png does"
        )
    if CONTAINERS[suffix].muxer is None and not is_pattern(path):
        raise PINetError(f"{path} would be one image: number them, as in frames/%04d{suffix}")
    return CONTAINERS[suffix]
