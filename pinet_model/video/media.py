"""Opening and decoding what the user named, with errors that name the file."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, cast

import av
from av import VideoFrame
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from ..core.errors import PINetError

Media = Path | BinaryIO
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore WebM's alpha."""
_CURSOR_LOCK = Lock()


class _FileCursor:
    """A position of its own in a file object, as video and audio are demuxed on two threads."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def read(self, size: int) -> bytes:
        with _CURSOR_LOCK:
            self._file.seek(self._position)
            data = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _CURSOR_LOCK:
            self._file.seek(self._position)
            self._position = self._file.seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position


def get_media_name(media: Media) -> str:
    return str(media) if isinstance(media, Path) else "the video"


def get_file_url(path: Path) -> str:
    """For FFmpeg, which would take the start of `take:2.mp4` for a protocol."""
    return f"file:{path}"


def to_fraction(ratio: Any) -> Fraction:
    """PyAV gives a Fraction, its own rational or None, by version. Unknown becomes 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


@contextmanager
def translate_read_errors(media: Media) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        cause = "it is damaged, cut off or not a video"
        raise PINetError(
            f"cannot read {get_media_name(media)}: "
            f"{error.strerror if isinstance(error, OSError) else cause}"
        ) from error


def open_media(media: Media) -> InputContainer:
    if isinstance(media, Path) and media.exists():
        if not media.is_file():
            raise PINetError(f"{media} is a pipe or a device, and this command needs a file")
        if not media.stat().st_size:
            raise PINetError(f"{media} is empty")
    file = get_file_url(media) if isinstance(media, Path) else _FileCursor(media)
    with translate_read_errors(
        media
    ):  # without pattern_type, %d in an image's name would number a sequence
        container: InputContainer = av.open(file, "r", options={"pattern_type": "none"})
    return container


def get_video_stream(
    container: InputContainer, media: Media, index: int | None = None
) -> VideoStream:
    """Return the video stream at `index`, by default the first that is not cover art."""
    streams = [s for s in _list_video_streams(container) if index in (None, s.index)]
    if not streams:
        raise PINetError(f"{get_media_name(media)} has no video")
    if streams[0].codec_context is None:
        raise PINetError(f"{get_media_name(media)} is in a video codec that PyAV cannot decode")
    return streams[0]


def _list_video_streams(container: InputContainer) -> list[VideoStream]:
    return [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]


def find_main_stream_index(media: Media) -> int:
    """Return the index of the default video stream, or of the first. A still ranks last."""
    with open_media(media) as container, translate_read_errors(media):
        streams = _list_video_streams(container)
        if len(streams) < 2:
            return get_video_stream(container, media).index
        streams.sort(key=lambda stream: not stream.disposition & Disposition.default)
        packet_counts = {stream.index: 0 for stream in streams}
        for packet in container.demux(*streams):
            packet_counts[packet.stream_index] += bool(packet.size)
            if packet_counts[streams[0].index] > 1:
                break
        return min(packet_counts, key=lambda index: packet_counts[index] < 2)


def decode(stream: VideoStream, packets: Iterable[av.Packet[Any]]) -> Iterator[VideoFrame]:
    decoder = stream.codec_context
    metadata = {key.lower(): value for key, value in stream.metadata.items()}
    if metadata.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
        decoder = cast(Any, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
    decoder.thread_type = "AUTO"
    has_started = False
    for packet in packets:
        try:
            frames = decoder.decode(packet) if packet.size else []
        except av.InvalidDataError:
            if has_started:
                raise
            continue  # a recording may begin between key frames
        has_started = has_started or bool(frames)
        yield from frames
    yield from decoder.decode(None)
