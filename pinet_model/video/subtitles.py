"""Text subtitles, from one container's format to another's."""

from collections.abc import Iterator
from typing import Any

import av
from av.subtitles.subtitle import SubtitleSet


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


class SubtitleTranscoder:
    """Cues that overlap are shown as one, as MP4 can show only one at a time."""

    def __init__(self, source: Any, output_stream: Any) -> None:
        self._decoder, self._encoder = source.codec_context, output_stream.codec_context
        self._decoder.open(strict=False)
        self._encoder.subtitle_header = self._decoder.subtitle_header
        self._encoder.time_base = self._time_base = source.time_base
        self._active_cues: list[tuple[int, bytes]] = []
        """The end and the ASS line of each cue that is on screen at `_now`."""
        self._time = self._cue_count = self._recoded_count = self._damaged_count = 0

    def convert(self, packet: av.Packet[Any]) -> Iterator[av.Packet[Any]]:
        """The packets that are complete by the time of this one. An empty packet ends the track."""
        if packet.pts is None:
            yield from self._encode_until(max((end for end, _ in self._active_cues), default=0))
        elif packet.size and packet.duration:
            yield from self._encode_until(packet.pts)
            lines = self._decode(packet)
            self._active_cues += [(packet.pts + packet.duration, line.ass) for line in lines]

    def get_notes(self) -> Iterator[str]:
        if self._recoded_count:
            yield f"{self._recoded_count} cues are not UTF-8, and were read as Windows-1252"
        if self._damaged_count:
            yield f"{self._damaged_count} cues cannot be decoded, and are left out"

    def _decode(self, packet: av.Packet[Any]) -> Any:
        data = bytes(packet)
        if self._decoder.name != "mov_text" and not _is_utf8(data):  # mov_text is binary
            self._recoded_count += 1
            packet = av.Packet(data.decode("cp1252", "replace").encode())
        try:
            return self._decoder.decode2(packet) or ()
        except av.InvalidDataError:
            self._damaged_count += 1
            return ()

    def _encode_until(self, time: int) -> Iterator[av.Packet[Any]]:
        while self._active_cues and self._time < time:
            stop = min(time, *(end for end, _ in self._active_cues))
            # An ASS line has its number, seven fields of style, and its text.
            fields = [line.split(b",", 8) for _, line in self._active_cues]
            text = b"\\N".join(parts[8] for parts in fields)
            line = b",".join([b"%d" % self._cue_count, *fields[0][1:8], text])
            packet = self._encoder.encode_subtitle(SubtitleSet.create(line, 0, 0))
            packet.pts, packet.duration, packet.time_base = (
                self._time,
                stop - self._time,
                self._time_base,
            )
            yield packet
            self._active_cues = [cue for cue in self._active_cues if cue[0] > stop]
            self._time, self._cue_count = stop, self._cue_count + 1
        self._time = time
