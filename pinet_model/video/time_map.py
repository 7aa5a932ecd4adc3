"""Maps times on the source container's clock to the result's, for the tracks beside the video."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer
from av.stream import Stream

from .edit import Edit
from .media import to_fraction
from .probe import Video

_MAX_CODEC_LEAD = Fraction(1, 10)
"""Codecs start their audio a little early. Only a longer lead delays the video."""
_PRE_ROLL_SECONDS = 1
"""Audio is decoded from this long before a range, as a packet depends on those before it."""
_MAX_INTERLEAVING_SECONDS = 5
"""How far the packets of other tracks may lie from the video packets of the same time."""


class TimeMap:
    """`audio_start` is the container time of the earliest audio."""

    def __init__(self, video: Video, edit: Edit, audio_start: Fraction) -> None:
        self._video, self._ramp, self.constant_speed = video, edit.ramp, edit.ramp.constant_speed
        self.start = None if edit.start is None else video.start + edit.start
        """The container time before which the source is cut."""
        self.end = None if edit.end is None else video.start + edit.end
        self.origin = video.start if self.start is None else self.start
        """The container time at which the result starts."""
        if self.start is None and video.start - audio_start > _MAX_CODEC_LEAD:
            self.origin = audio_start
        self._output_origin = self._ramp.get_output_time(self.origin - video.start)
        self.video_delay = max(self.get_output_time(video.start), Fraction(0))
        self.output_duration = None if self.end is None else self.get_output_time(self.end)

    def get_output_time(self, source_time: Fraction) -> Fraction:
        return self._ramp.get_output_time(source_time - self._video.start) - self._output_origin

    def get_source_time(self, output_time: Fraction) -> Fraction:
        return self._video.start + self._ramp.get_source_time(output_time + self._output_origin)

    def map_interval(self, start: int, end: int, time_base: Fraction) -> tuple[int, int] | None:
        """Return the result's timestamps for the source's, clipped to the range if they meet it."""
        first, last = start * time_base, end * time_base
        if self.start is not None and first < self.start:
            if last <= self.start:
                return None
            first = self.start
        if self.end is not None:
            if first >= self.end:
                return None
            last = min(last, self.end)
        return (
            round(self.get_output_time(first) / time_base),
            round(self.get_output_time(last) / time_base),
        )

    def _is_early_audio(self, packet: av.Packet[Any]) -> bool:
        is_audio = packet.stream is not None and packet.stream.type == "audio"
        if self.start is None or packet.pts is None or not is_audio:
            return False
        end_time = (packet.pts + (packet.duration or 0)) * to_fraction(packet.time_base)
        return end_time < self.start - _PRE_ROLL_SECONDS

    def demux(self, source: InputContainer, streams: Sequence[Stream]) -> Iterator[av.Packet[Any]]:
        """Yield the packets of `streams` in and around the range, then an empty one for each."""
        video_stream = source.streams[self._video.stream_index]
        time_base = to_fraction(video_stream.time_base)
        # A cue may start any time before the range, and still be shown in it.
        if self.start is not None and all(stream.type != "subtitle" for stream in streams):
            seek_time = self.start - _MAX_INTERLEAVING_SECONDS
            if self._video.keyframes and seek_time > self._video.start:
                source.seek(int(seek_time / time_base), stream=video_stream)
        end = None if self.end is None else (self.end + _MAX_INTERLEAVING_SECONDS) / time_base
        for packet in source.demux(*streams, video_stream):
            if packet.stream_index != video_stream.index:
                if not self._is_early_audio(packet):
                    yield packet
            elif end is not None and packet.pts is not None and packet.pts > end:
                for stream in streams:
                    empty: av.Packet[Any] = av.Packet()
                    empty.stream = stream
                    yield empty
                return
