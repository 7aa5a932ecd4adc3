"""The times of a file's frames from its packets, and a sample of frames to verify them with."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

import av
from av import VideoFrame

from .media import Media, decode, get_video_stream, open_media, translate_read_errors

_MAX_RUN_COUNT, _MIN_RUN_LENGTH = 16, 20
"""A run shows several cycles of pulldown, and 16 of them hit any tenth of a file."""
MIN_INDEXED_FRAME_COUNT = 8 * _MIN_RUN_LENGTH
"""A shorter file is decoded whole, as a sample would have a single run."""
_PROGRESS_INTERVAL = 1000


@dataclass(frozen=True)
class PacketIndex:
    timestamps: Sequence[int]
    """In decoding order, without the frames that an edit list hides."""
    keyframe_timestamps: Sequence[int]
    last_duration: int


def read_packet_index(
    packets: Iterable[av.Packet[Any]], report_progress: Callable[[], object]
) -> PacketIndex | None:
    """Return None unless each packet has a presentation timestamp of its own."""
    timestamps: list[int] = []
    keyframe_timestamps, last = [], (0, 0)
    for packet in packets:
        if not packet.size or packet.is_discard:
            continue
        if packet.pts is None:
            return None
        if not timestamps or packet.pts > last[0]:
            last = packet.pts, packet.duration or 0
        timestamps.append(packet.pts)
        if packet.is_keyframe:
            keyframe_timestamps.append(packet.pts)
        if len(timestamps) % _PROGRESS_INTERVAL == 0:
            report_progress()
    if len(set(timestamps)) < len(timestamps):
        return None
    return PacketIndex(timestamps, sorted(keyframe_timestamps), last[1])


def decode_sample(
    media: Media, stream_index: int, timestamps: Sequence[int], keyframe_timestamps: Sequence[int]
) -> Iterator[tuple[bool, VideoFrame]]:
    """Yield runs of frames from across the file, at most a quarter of it, starting with its first.

    Each frame comes with whether it starts a run. `timestamps` are sorted.
    """
    sample_size = min(len(timestamps) // 4, _MAX_RUN_COUNT * _MIN_RUN_LENGTH)
    run_count = sample_size // _MIN_RUN_LENGTH
    targets = (timestamps[i * len(timestamps) // run_count] for i in range(1, run_count))
    indices = sorted({bisect_left(keyframe_timestamps, target) for target in targets})
    starts = [None, *(keyframe_timestamps[i] for i in indices if i < len(keyframe_timestamps))]
    for start in starts:
        with open_media(media) as container, translate_read_errors(media):
            stream = get_video_stream(container, media, stream_index)
            if start is not None:
                container.seek(start, stream=stream)
            frames = decode(stream, container.demux(stream))
            if start is not None:
                frames = dropwhile(lambda frame: not frame.key_frame, frames)
            for offset, frame in enumerate(islice(frames, sample_size // len(starts))):
                yield offset == 0, frame
