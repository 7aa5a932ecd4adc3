"""Collects the signs of damage while a source is decoded: truncation and concealed errors."""

import io
import math
from collections.abc import Collection, Iterator
from typing import Any

import av
from av import VideoFrame
from av.container import InputContainer
from av.video.stream import VideoStream

from ..core.errors import PINetError
from .media import Media, get_media_name, open_media, to_fraction
from .truncation import is_truncated

SIZED_DEMUXERS = ("avi", "flv", "matroska", "mov", "mxf")
"""Their structure shows truncation, so a damaged last frame is no sign of it."""
_DURATION_TOLERANCE = 0.25
_REORDER_DEPTH = 4
_PLACEHOLDER_FRAME_COUNT = 2**30
"""What FFmpeg declares when it writes to a pipe."""


def _create_truncation_error(media: Media) -> PINetError:
    return PINetError(
        f"{get_media_name(media)} is cut off: copy it again, "
        "or keep what is there with `ffmpeg -i IN -c:v ffv1 -c:a copy OUT.mkv`"
    )


def check_structure(media: Media) -> None:
    """Refuse a file whose structure shows that it is truncated, without decoding it."""
    with open_media(media) as container:
        if is_truncated(media, container.format.name):
            raise _create_truncation_error(media)


def is_damaged(frame: VideoFrame) -> bool:
    return bool(frame.is_corrupt or frame.decode_error_flags)


def describe_damage(indices: Collection[int]) -> list[str]:
    """Return a note on the damaged source frames at `indices`, if there are any."""
    if not indices:
        return []
    return [
        f"the decoder concealed damage in {len(indices)} of the source's frames, "
        f"first in frame {min(indices)}"
    ]


class DamageMonitor:
    """Finds the damage that only the packets and frames of `stream` show."""

    def __init__(self, media: Media, container: InputContainer, stream: VideoStream) -> None:
        self._media, self._container, self._stream = media, container, stream
        self.demuxer = container.format.name.split(",")[0]
        self._end_time = 0.0
        self._last_packet: av.Packet[Any] | None = None
        self._frame_count = self._packet_count = 0
        self.damaged_indices: list[int] = []

    def demux(self) -> Iterator[av.Packet[Any]]:
        """Yield the video stream's packets, and record where those of all streams end."""
        for packet in self._container.demux():
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end_time = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                self._end_time = max(self._end_time, end_time)
            if packet.stream_index == self._stream.index:
                if packet.size:
                    self._last_packet, self._packet_count = packet, self._packet_count + 1
                yield packet

    def add_frame(self, frame: VideoFrame) -> None:
        if is_damaged(frame):
            self.damaged_indices.append(self._frame_count)
        self._frame_count += 1

    def check_complete(self) -> None:
        """Refuse a truncated file. Call it after the last packet."""
        if self._is_shorter_than_declared() or self._ends_inside_frame():
            raise _create_truncation_error(self._media)

    def _is_shorter_than_declared(self) -> bool:
        container, stream = self._container, self._stream
        if self.demuxer == "mov" and len(index := stream.index_entries):
            return index[-1].pos + index[-1].size > (container.size or math.inf)
        if self.demuxer in ("avi", "ivf") and stream.frames < _PLACEHOLDER_FRAME_COUNT:
            duration = float(stream.frames * to_fraction(stream.time_base))
        elif self.demuxer in ("flv", "matroska", "mxf"):
            duration = (container.duration or 0) / av.time_base
        else:
            return False
        # FLV's packets have no duration.
        last_duration = self._end_time / self._packet_count if self.demuxer == "flv" else 0
        return self._end_time + last_duration < duration - _DURATION_TOLERANCE

    def _ends_inside_frame(self) -> bool:
        packet = self._last_packet
        if packet is None or self.demuxer in SIZED_DEMUXERS:
            return False
        if self.demuxer == "yuv4mpegpipe":
            return (packet.pos or 0) + packet.size < (self._container.size or 0)
        if self.demuxer in ("jpeg_pipe", "mjpeg"):
            return is_truncated(io.BytesIO(packet))
        # With B-frames, the last packet is not the last frame.
        last_damaged = max(self.damaged_indices, default=-math.inf)
        return packet.is_corrupt or last_damaged >= self._frame_count - _REORDER_DEPTH
